-- Where /proc shows a process's memory and files.
local core = require "perfbpf.native"

local proc = {}

--- Once the main thread has exited, only the directories of the others show them.
---@param pid integer
---@return string
function proc.directory_of(pid)
  local own = "/proc/" .. pid
  for _, tid in ipairs(not core.stat(own .. "/root") and core.list_directory(own .. "/task") or {}) do
    if tid:find("^%d") and core.stat(("/proc/%s/root"):format(tid)) then
      return "/proc/" .. tid
    end
  end
  return own
end

return proc
