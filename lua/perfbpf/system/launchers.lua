-- The programs that a command names for a launcher such as sh or env to run. This is a guess from its
-- words, so it serves only where one program too many does no harm.
local command = require "perfbpf.system.command"
local core = require "perfbpf.native"
local text = require "perfbpf.util.text"

local launchers = {}

local IS_LAUNCHER = {}
for name in ("sh bash dash env nice ionice chrt taskset numactl timeout time nohup setsid"):gmatch("%S+") do
  IS_LAUNCHER[name] = true
end
local MOST_WORDS = 32

--- The command, and then one with no arguments for each program that it may launch.
---@param checked perfbpf.system.Command
---@return perfbpf.system.Command[]
function launchers.commands_in(checked)
  local commands, environment, count = { checked }, checked.environment, 0
  if not IS_LAUNCHER[text.base_name(checked.arguments[1])] then
    return commands
  end
  for word in table.concat(checked.arguments, " ", 2):gmatch("[^%s;&|()'\"]+") do
    count = count + 1
    if count > MOST_WORDS then
      break
    end
    local launched = {
      arguments = { word }, cwd = checked.cwd, search_path = checked.search_path, environment = environment,
    }
    if word:find("^[%w_]+=") then -- the first entry for a name is the one that counts
      local earlier = environment or core.environment()
      environment = table.move(earlier, 1, #earlier, 2, { word })
    elseif word:find("^[^-%d$]") and command.find_program(launched) then
      commands[#commands + 1] = launched
    end
  end
  return commands
end

return launchers
