-- The kernel removes the events of a process that runs a setuid program or the like, even for root, and
-- tells nobody.
local command = require "perfbpf.system.command"
local core = require "perfbpf.native"
local file = require "perfbpf.system.file"
local format = require "perfbpf.util.format"
local text = require "perfbpf.util.text"

local privileged = {}

local CAUSES = {
  setuid = "is setuid", setgid = "is setgid", capabilities = "has file capabilities",
  unreadable = "this user may not read",
}
local REMEDY = "measure a cgroup or whole CPUs, or give { pid = n } once it runs"
local LEAST_UNCOVERED_NS = 20000000

-- Programs whose arguments name the one that is meant.
local LAUNCHERS = {}
for name in ("sh bash dash env nice ionice chrt taskset numactl timeout time nohup setsid"):gmatch("%S+") do
  LAUNCHERS[name] = true
end
local MOST_WORDS = 32

--- The command's program, and those that it may launch.
---@param checked perfbpf.system.Command
---@return string[] names
local function programs_in(checked)
  local names = { checked.arguments[1] }
  if LAUNCHERS[names[1]:match("[^/]*$")] then
    for word in table.concat(checked.arguments, " ", 2):gmatch("[^%s;&|()'\"]+") do
      if #names == MOST_WORDS then
        break
      end
      names[#names + 1] = word:find("^[^-%d$]") and word or nil
    end
  end
  return names
end

--- The kernel gives a script no privileges.
---@param path string
---@return boolean
local function is_script(path)
  local stream <close> = io.open(path, "rb")
  return stream ~= nil and stream:read(2) == "#!"
end

--- What must be said before a command starts.
---@param checked perfbpf.system.Command
---@return string? sentence
function privileged.note_on_command(checked)
  local where = { search_path = checked.search_path, cwd = checked.cwd, as_shell = true }
  for _, name in ipairs(programs_in(checked)) do
    local path = command.search(name, where)
    local reached = path and (checked.cwd and path:sub(1, 1) ~= "/" and checked.cwd .. "/" .. path or path)
    local privilege = reached and core.exec_privilege(reached)
    if privilege and not is_script(reached) and file.integer("/proc/sys/fs/suid_dumpable") ~= 1 then
      return ("the kernel removes a process's events when it runs %s, which %s, so their counts and "
        .. "samples stop there; %s"):format(text.printable(path), CAUSES[privilege], REMEDY)
    end
  end
  return nil
end

--- Shows the loss afterwards, wherever among a command's descendants it came, if it is large. The end of
--- each process is never covered, so a small difference means nothing.
---@param covered integer nanoseconds for which an event was enabled
---@param used integer nanoseconds of CPU that the command used
---@return string? sentence
function privileged.note_on_coverage(covered, used)
  if used - covered < math.max(LEAST_UNCOVERED_NS, used // 2) then
    return nil
  end
  return ("the events cover only %s of the command's %s of CPU time. They leave a process when it runs a "
    .. "setuid program or the like; if one did, %s"):format(format.duration(covered), format.duration(used),
    REMEDY)
end

return privileged
