-- Pid namespaces. BPF sees the ids of the initial one, and the script sees those of its own.
local core = require "perfbpf.native"
local proc = require "perfbpf.system.proc"

local namespace = {}

local INITIAL_INODE = 0xeffffffc

---@class perfbpf.system.Namespace
---@field dev integer
---@field ino integer

---@param process integer|"self"
---@return perfbpf.system.Namespace?
local function of(process)
  local status = core.stat(("/proc/%s/ns/pid"):format(process))
  return status and status.inode ~= INITIAL_INODE and { dev = status.device, ino = status.inode }
    or nil
end

--- This process's namespace; nil for the initial one.
---@return perfbpf.system.Namespace?
function namespace.own()
  return of("self")
end

--- BPF can ask for a task's id only in the initial namespace or in the task's innermost one.
---@param id integer a pid or a tid, as the script knows it
---@return integer id
---@return perfbpf.system.Namespace? namespace which that id belongs to; nil for the initial one
function namespace.locate(id)
  local own = namespace.own()
  local proc_is_ours = own and core.read_link("/proc/self") == tostring(core.getpid())
  local status = proc_is_ours and proc.status(id)
  if status and status.inner_tid then
    return status.inner_tid, of(id)
  end
  return id, own
end

return namespace
