-- Builtins that say who is running, where and when.
local calls = require "perfbpf.compiler.front.calls"
local integers = require "perfbpf.compiler.integers"
local memory = require "perfbpf.compiler.memory"
local strings = require "perfbpf.compiler.strings"

---@type table<string, perfbpf.compiler.Builtin>
local task = {}

local COMM_SIZE = 16
local LARGEST_U32 = 0xffffffff

--- Calls a helper whose answer stays the same for the whole run.
---@param lowering perfbpf.compiler.Lowering
---@param helper string
---@param min? integer
---@param max? integer
---@return perfbpf.compiler.Variable
local function ask(lowering, helper, min, max)
  local graph = lowering.graph
  return graph:once(helper, function()
    return graph:integer({ op = "call", helper = helper }, min, max)
  end)
end

---@param lowering perfbpf.compiler.Lowering
---@param pair perfbpf.compiler.Operand
---@return perfbpf.compiler.Operand
local function high_half(lowering, pair)
  return integers.alu(lowering.graph, "shr", pair, 32)
end

---@param lowering perfbpf.compiler.Lowering
---@param pair perfbpf.compiler.Operand
---@return perfbpf.compiler.Operand
local function low_half(lowering, pair)
  return integers.extend(lowering.graph, pair, 32)
end

function task.ids_in(lowering, device, inode)
  local graph = lowering.graph
  device, inode = lowering:integer(device, "the device"), lowering:integer(inode, "the inode")
  local function read_ids()
    -- The helper writes the thread's id and then the process's, or zeros in another namespace.
    local ids = graph:buffer(8)
    graph:call("get_ns_current_pid_tgid", device, inode, graph:address(ids), 8)
    return memory.load(graph, ids, 8)
  end
  if type(device) == "number" and type(inode) == "number" then
    return graph:once(("ids in %d:%d"):format(device, inode), read_ids)
  end
  return read_ids()
end

---@param lowering perfbpf.compiler.Lowering
---@return perfbpf.compiler.Operand
local function own_ids(lowering)
  local namespace = lowering.options.pid_namespace
  return namespace and task.ids_in(lowering, namespace.dev, namespace.ino)
    or ask(lowering, "get_current_pid_tgid")
end

function task.pid(lowering)
  return high_half(lowering, own_ids(lowering))
end

function task.tid(lowering)
  return low_half(lowering, own_ids(lowering))
end

function task.global_pid(lowering)
  return high_half(lowering, ask(lowering, "get_current_pid_tgid"))
end

function task.global_tid(lowering)
  return low_half(lowering, ask(lowering, "get_current_pid_tgid"))
end

function task.uid(lowering)
  return low_half(lowering, ask(lowering, "get_current_uid_gid"))
end

function task.gid(lowering)
  return high_half(lowering, ask(lowering, "get_current_uid_gid"))
end

function task.cpu(lowering)
  return ask(lowering, "get_smp_processor_id", 0, LARGEST_U32)
end

function task.task(lowering)
  return ask(lowering, "get_current_task")
end

function task.cgroup(lowering)
  return ask(lowering, "get_current_cgroup_id")
end

function task.time(lowering)
  return lowering.graph:integer({ op = "call", helper = "ktime_get_ns" }, 0, math.maxinteger)
end

function task.random(lowering)
  return low_half(lowering, lowering.graph:integer { op = "call", helper = "get_prandom_u32" })
end

function task.comm(lowering)
  return strings.read(lowering, "get_current_comm", nil, COMM_SIZE)
end

function task.in_target(lowering)
  local test = lowering.options.in_target
  if not test then
    return true
  end
  calls.inline(lowering, lowering:import(test), {})
end

return task
