-- The kernel side of pb.funcstat.
--
-- The counters are per CPU. Each thread that has entered a function gets a virtual copy of them,
-- which is the CPU's counter plus a base that every context switch of that thread corrects.
local Map = require "perfbpf.bpf.map"
local abi = require "perfbpf.event.abi"
local k = require "perfbpf.compiler.k"

local kernel_side = {}

kernel_side.BUCKETS = 64
local BUCKETS, SOFTWARE = kernel_side.BUCKETS, abi.SOFTWARE
-- A glob may match thousands of functions, of which few threads call more than a few.
local MATCHES_PER_THREAD, MOST_CHARTED_PER_CPU = 8, 16

---@class perfbpf.tools.FuncstatMaps
---@field counters table[] a perf_event_array for each event
---@field running table one flag; nothing is recorded while it is 0
---@field unseen table one number: the context switches that the kernel did not report
---@field threads table task address -> its virtual counters
---@field rows table function index << 32 | tid -> its totals, and its call in progress
---@field histograms table for each function: wall time's buckets, then each event's
---@field calls? table for probes in place: a call's place -> the call, if it is an outermost one
---@field regions? table and a region of stack -> the depths of its latest call, and of the outermost round it

--- An outermost call in progress. `ledger.lua` explains `inner` and `salvage`.
---@param events integer
---@return table
function kernel_side.call_type(events)
  local counts = { array = "s64", count = events }
  local start = { { "task", "u64" }, { "time", "u64" }, { "counts", counts } }
  return {
    { "start", start }, { "recursive_calls", "u64" }, { "inner_place", "s64" }, { "inner", start },
    { "salvage", { { "calls", "u64" }, { "wall_time", "u64" }, { "counts", counts } } },
  }
end

---@param events integer
---@param functions perfbpf.tools.Measured[]
---@param most_threads integer
---@return table<string, table>
local function map_options(events, functions, most_threads)
  local matches = 0
  for _, measured in ipairs(functions) do
    matches = matches + (measured.glob and 1 or 0)
  end
  local rows_per_thread = #functions - matches + math.min(matches, MATCHES_PER_THREAD)
  local counts = { array = "s64", count = events }
  local thread = {
    { "switches", "u64" }, { "away", "u64" }, { "left_cpu", "u64" }, { "base", counts }, { "now", counts },
  }
  local row = {
    { "stack", "u64" }, { "call", kernel_side.call_type(events) }, { "latest", "u64" }, { "counts", counts },
    { "calls", "u64" }, { "wall_time", "u64" }, { "recursive_calls", "u64" }, { "abandoned", "u64" },
    { "unread", "u64" }, { "overlapped", "u64" }, { "moved", "u64" }, { "salvaged", "u64" },
    { "pid", "u32" }, { "tid", "u32" }, { "comm", "char[16]" },
  }
  return {
    running = { type = "array", key = "u32", value = "u32", max_entries = 1 },
    unseen = { type = "array", key = "u32", value = "u64", max_entries = 1 },
    threads = { type = "hash", key = "u64", value = thread, max_entries = most_threads },
    rows = { type = "hash", key = "u64", value = row, max_entries = most_threads * rows_per_thread },
    histograms = {
      type = #functions > MOST_CHARTED_PER_CPU and "array" or "percpu_array", key = "u32", value = "u64",
      max_entries = #functions * (events + 1) * BUCKETS,
    },
  }
end

--- All but `counters`, which the caller adds.
---@param events integer how many
---@param functions perfbpf.tools.Measured[]
---@param most_threads integer
---@param guard perfbpf.Guard takes the maps
---@return perfbpf.tools.FuncstatMaps?, string?, integer?
function kernel_side.maps(events, functions, most_threads, guard)
  local wanted = map_options(events, functions, most_threads)
  for name, options in pairs(wanted) do
    options.name = "pb_" .. name
  end
  return Map.open_all(wanted, guard)
end

--- Where a software event is counted with the kernel included.
---@param specs perfbpf.event.Spec[]
---@param config integer
---@return integer[]
local function indexes_of(specs, config)
  local indexes = {}
  for index, spec in ipairs(specs) do
    local attr = spec.attr
    if attr.type == abi.TYPE.software and attr.config == config and not attr.exclude_kernel then
      indexes[#indexes + 1] = index
    end
  end
  return indexes
end

--- Gives a kernel-side function for a thread whose counters were read only after it resumed. By
--- then the kernel has counted the switch itself, which belongs to the thread.
---@param specs perfbpf.event.Spec[]
---@param unseen table
---@return fun(thread: table)
local function switch_crediter(specs, unseen)
  local switches = indexes_of(specs, SOFTWARE.context_switches)
  local migrations = indexes_of(specs, SOFTWARE.cpu_migrations)
  local cgroup_switches = indexes_of(specs, SOFTWARE.cgroup_switches)

  local function add_one(thread, indexes)
    for at = 1, #indexes do
      thread.base[indexes[at]] = thread.base[indexes[at]] + 1
    end
  end

  return function(thread)
    add_one(thread, switches)
    if thread.left_cpu ~= k.cpu() then
      add_one(thread, migrations)
    end
    if #cgroup_switches > 0 then -- whether it was one depends on a task that was not seen
      unseen:add(0, 1)
    end
  end
end

--- The functions for the raw tracepoints, by name.
---@param maps perfbpf.tools.FuncstatMaps
---@param specs perfbpf.event.Spec[] the events that its counters count
---@return table<string, function> needed
---@return table<string, function> optional
function kernel_side.hooks(maps, specs)
  local counters, threads, unseen = maps.counters, maps.threads, maps.unseen
  local credit_switch = switch_crediter(specs, unseen)

  local function change_over(leaving, arriving)
    for index = 1, #counters do
      local count = k.counter(counters[index]) or 0
      if leaving then
        leaving.base[index] = leaving.base[index] + count
      end
      if arriving then
        arriving.base[index] = arriving.base[index] - count
      end
    end
    if leaving then
      leaving.away, leaving.switches, leaving.left_cpu = 1, leaving.switches + 1, k.cpu()
    end
    if arriving then
      arriving.away = 0
    end
  end

  --- The thread, unless the kernel did not report its previous switch.
  local function in_step(task, away)
    local thread = threads:get(task)
    if thread and thread.away ~= away then
      unseen:add(0, 1)
      return nil
    end
    return thread
  end

  local function on_switch()
    local leaving, arriving = in_step(k.arg(2), 0), in_step(k.arg(3), 1)
    if leaving or arriving then
      change_over(leaving, arriving)
    end
  end

  -- sched_switch runs in the task that leaves, and a kernel may keep BPF out of some tasks. This
  -- runs just after it, in the task that arrives (Linux 6.16).
  local function on_resume()
    local thread = threads:get(k.task())
    if thread and thread.away == 1 then
      change_over(nil, thread)
      credit_switch(thread)
    end
  end

  return { sched_switch = on_switch, sched_process_free = function() threads:delete(k.arg(1)) end },
    { sched_exit_tp = on_resume }
end

return kernel_side
