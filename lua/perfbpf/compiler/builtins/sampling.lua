-- Builtins that work through a map of a special type: stacks, counters and control groups.
local errno = require "perfbpf.util.errno"
local maps = require "perfbpf.compiler.maps"
local memory = require "perfbpf.compiler.memory"
local values = require "perfbpf.compiler.values"

---@type table<string, perfbpf.compiler.Builtin>
local sampling = {}

local USER_STACK, CURRENT_CPU, LOWEST_ERROR = 1 << 8, 0xffffffff, -4095

---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.Value
---@param builtin string
---@param map_type string
---@return perfbpf.compiler.Variable
local function map_argument(lowering, value, builtin, map_type)
  local expected = ('a pb.map { type = "%s" }'):format(map_type)
  local map = lowering:expect(value, builtin .. "'s argument", "map", expected).map
  if map.type ~= map_type then
    lowering:refuse("%s needs %s, not one of type %s", builtin, expected, map.type)
  end
  return maps.pointer(lowering, map)
end

---@param name "stack"|"user_stack"
---@param flags integer
---@return perfbpf.compiler.Builtin
local function stack_taker(name, flags)
  return function(lowering, map)
    if map == nil then
      return require("perfbpf.compiler.stacks")[name](lowering)
    end
    local graph = lowering.graph
    local stacks = map_argument(lowering, map, "k." .. name, "stack_trace")
    local id = graph:call("get_stackid", lowering.ctx, stacks, flags)
    -- EFAULT says that there is no such stack; the others, that there was no room for it.
    local stored = graph:assume(id, "<", 0)
    local empty = graph:assume(id, "~=", -errno.EFAULT)
    lowering:count_drop(map.map, id)
    graph:join { stored, empty, graph.block }
    return id
  end
end

sampling.stack = stack_taker("stack", 0)
sampling.user_stack = stack_taker("user_stack", USER_STACK)

---@param lowering perfbpf.compiler.Lowering
---@param map perfbpf.compiler.Value
---@param builtin string
---@return perfbpf.compiler.Variable
local function events_argument(lowering, map, builtin)
  lowering.absence_hint = ("; %s gives nil until map:open_perf_event has filled its map"):format(builtin)
  return map_argument(lowering, map, builtin, "perf_event_array")
end

-- Some kernels refuse the newer helper, which also gives the times.
function sampling.counter(lowering, map)
  local graph = lowering.graph
  local events = events_argument(lowering, map, "k.counter")
  local count = graph:call("perf_event_read", events, CURRENT_CPU)
  lowering:also(graph:assume(count, "ult", LOWEST_ERROR), values.ABSENT)
  return count
end

function sampling.counter_times(lowering, map)
  local graph = lowering.graph
  local events = events_argument(lowering, map, "k.counter_times")
  local place = graph:buffer(24)
  local status = graph:call("perf_event_read_value", events, CURRENT_CPU, graph:address(place), 24)
  lowering:also(graph:assume(status, "==", 0), values.ABSENT, values.ABSENT, values.ABSENT)
  return memory.load(graph, place, 8), memory.load(graph, memory.at(place, 8), 8),
    memory.load(graph, memory.at(place, 16), 8)
end

function sampling.in_cgroup(lowering, map, slot)
  local graph = lowering.graph
  local groups = map_argument(lowering, map, "k.in_cgroup", "cgroup_array")
  local answer = graph:call("current_task_under_cgroup", groups, lowering:integer(slot or 0, "the slot"))
  lowering:also(graph:assume(answer, "==", 1), false)
  return true
end

return sampling
