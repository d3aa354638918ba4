-- The kernel removes the events of a process that runs a setuid program or the like, even for root, and
-- tells nobody.
local command = require "perfbpf.system.command"
local core = require "perfbpf.native"
local file = require "perfbpf.system.file"
local format = require "perfbpf.util.format"
local launchers = require "perfbpf.system.launchers"
local text = require "perfbpf.util.text"

local privileged = {}

local CAUSES = {
  setuid = "is setuid", setgid = "is setgid", capabilities = "has file capabilities",
  unreadable = "this user may not read",
}
local REMEDY = "measure a cgroup or whole CPUs, or give { pid = n } once it runs"
local LEAST_UNCOVERED_NS = 20000000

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
  for _, each in ipairs(launchers.commands_in(checked)) do
    local path = command.find_program(each) or ""
    local reached = each.cwd and path:find("^[^/]") and each.cwd .. "/" .. path or path
    local privilege = core.exec_privilege(reached)
    if privilege and not is_script(reached) and file.integer("/proc/sys/fs/suid_dumpable") ~= 1 then
      return ("the kernel removes a process's events when it runs %s, which %s, so their counts and "
        .. "samples stop there; %s"):format(text.printable(path), CAUSES[privilege], REMEDY)
    end
  end
  return nil
end

--- Shows the loss afterwards, wherever among a command's descendants it came, if it is large. Time in the
--- kernel proves nothing, as the fork, the exec and each process's end are never covered.
---@param covered integer nanoseconds for which an event was enabled
---@param used integer nanoseconds of CPU that the command used in user space
---@return string? sentence
function privileged.note_on_coverage(covered, used)
  if used - covered < math.max(LEAST_UNCOVERED_NS, used // 2) then
    return nil
  end
  return ("the events cover only %s of CPU time, and the command spent %s in user space. They leave a "
    .. "process that runs a setuid program or the like; if one did, %s")
    :format(format.duration(covered), format.duration(used), REMEDY)
end

return privileged
