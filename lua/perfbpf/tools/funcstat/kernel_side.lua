-- The kernel side of pb.funcstat.
--
-- The counters are per CPU. Each thread that has entered a function gets a virtual copy of them,
-- which is the CPU's counter plus a base that every context switch of that thread corrects.
local Map = require "perfbpf.bpf.map"
local abi = require "perfbpf.event.abi"
local k = require "perfbpf.compiler.k"
local linux = require "perfbpf.system.linux"

local kernel_side = {}

kernel_side.BUCKETS = 64
local BUCKETS, SOFTWARE = kernel_side.BUCKETS, abi.SOFTWARE
local READ_ATTEMPTS = 3

---@class perfbpf.tools.FuncstatMaps
---@field counters table[] a perf_event_array for each event
---@field running table one flag; nothing is recorded while it is 0
---@field unseen table one number: the context switches that the kernel did not report
---@field threads table task address -> its virtual counters
---@field rows table function index << 32 | tid -> its totals, and its call in progress
---@field histograms table for each function: wall time's buckets, then each event's

---@param events integer
---@param functions integer
---@param most_threads integer
---@return table<string, table>
local function map_options(events, functions, most_threads)
  local counts = { array = "s64", count = events }
  local thread = {
    { "switches", "u64" }, { "away", "u64" }, { "left_cpu", "u64" }, { "base", counts }, { "now", counts },
  }
  local row = {
    { "stack", "u64" }, { "entered", "u64" }, { "at_entry", counts }, { "counts", counts },
    { "calls", "u64" }, { "wall_time", "u64" }, { "recursive_calls", "u64" },
    { "abandoned", "u64" }, { "unread", "u64" }, { "pid", "u32" }, { "tid", "u32" },
    { "comm", "char[16]" },
  }
  return {
    running = { type = "array", key = "u32", value = "u32", max_entries = 1 },
    unseen = { type = "array", key = "u32", value = "u64", max_entries = 1 },
    threads = { type = "hash", key = "u64", value = thread, max_entries = most_threads },
    rows = { type = "hash", key = "u64", value = row, max_entries = most_threads * functions },
    histograms = {
      type = "percpu_array", key = "u32", value = "u64",
      max_entries = functions * (events + 1) * BUCKETS,
    },
  }
end

---@param counters table[]
---@param functions integer how many
---@param most_threads integer
---@param guard perfbpf.Guard takes the maps
---@return perfbpf.tools.FuncstatMaps?, string?, integer?
function kernel_side.maps(counters, functions, most_threads, guard)
  local wanted = map_options(#counters, functions, most_threads)
  for name, options in pairs(wanted) do
    options.name = "pb_" .. name
  end
  local maps, message, code = Map.open_all(wanted, guard)
  if not maps then
    return nil, message, code
  end
  maps.counters = counters
  return maps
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

--- Gives a kernel-side function that copies a thread's virtual counters to an array.
---@param counters table[]
---@return fun(thread: table, into: integer[], row: table)
local function counter_reader(counters)
  return function(thread, into, row)
    -- A uprobe's program can be preempted between reading a counter and reading its base.
    for _ = 1, READ_ATTEMPTS do
      local switches = thread.switches
      for index = 1, #counters do
        local count = k.counter(counters[index])
        -- A kprobe inside the scheduler can run after its thread was switched out.
        into[index] = thread.base[index] + (thread.away == 0 and count or 0)
      end
      if thread.switches == switches then
        return
      end
    end
    row.unread = row.unread + 1
  end
end

--- A return probe swaps the return address for its trampoline, which starts a page.
---@param address integer?
---@return boolean
local function is_trampoline(address)
  return address ~= nil and address ~= 0 and address & 0xfff == 0
end

-- Whether a call is inside the one in progress, by their stack pointers: the kernel drops returns
-- past 64 deep, so counting depth would fail. If it is not, longjmp left the earlier one. A tail
-- call has the same stack pointer, and already returns to the trampoline.
local IS_NESTED = {
  x86_64 = function(outer, stack)
    return outer - stack >= 0 and is_trampoline(k.user_read("u64", outer))
  end,
  aarch64 = function(outer, stack)
    return outer - stack > 0 or outer == stack and is_trampoline(k.register("x30"))
  end,
  kernel = function(outer, stack) return outer - stack > 0 end,
}

--- The functions for one measured function's entry and return.
---@param maps perfbpf.tools.FuncstatMaps
---@param number integer the function's, from 0
---@param in_kernel boolean
---@return function on_entry
---@return function on_return
function kernel_side.probes(maps, number, in_kernel)
  local running, threads, rows, histograms = maps.running, maps.threads, maps.rows, maps.histograms
  local machine, events = linux.architecture(), #maps.counters
  local is_nested = IS_NESTED[in_kernel and "kernel" or machine]
  local popped_by_return = machine == "x86_64" and 8 or 0
  local read_counters, first_bucket = counter_reader(maps.counters), number * (events + 1) * BUCKETS

  local function on_entry()
    if running:get(0) == 0 then
      return
    end
    local thread, stack = threads:ensure(k.task()), k.sp()
    local row = thread and rows:ensure(number << 32 | k.global_tid())
    if not thread or not row then
      return
    elseif row.stack ~= 0 and is_nested(row.stack, stack) then
      row.recursive_calls = row.recursive_calls + 1
      return
    elseif row.stack ~= 0 then
      row.abandoned = row.abandoned + 1
    elseif row.calls == 0 then
      row.pid, row.tid, row.comm = k.pid(), k.tid(), k.comm()
    end
    row.stack, row.entered = stack, k.time()
    read_counters(thread, row.at_entry, row)
  end

  local function on_return()
    local thread = threads:get(k.task())
    local row = thread and rows:get(number << 32 | k.global_tid())
    if not thread or not row or row.stack == 0 or k.sp() - row.stack < popped_by_return
      or running:get(0) == 0 then
      return
    end
    read_counters(thread, thread.now, row)
    local wall_time = k.time() - row.entered
    row.stack, row.calls, row.wall_time = 0, row.calls + 1, row.wall_time + wall_time
    histograms:add(first_bucket + k.log2(wall_time), 1)
    for index = 1, events do
      local count = thread.now[index] - row.at_entry[index]
      if count < 0 then -- the counter has failed since the entry
        row.unread = row.unread + 1
      else
        row.counts[index] = row.counts[index] + count
        histograms:add(first_bucket + index * BUCKETS + k.log2(count), 1)
      end
    end
  end

  return on_entry, on_return
end

return kernel_side
