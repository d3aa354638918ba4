-- The kernel-side accounting of calls, whichever way their entries and returns are paired.
--
-- A longjmp or an exception leaves a call with no sign, and a later call from deeper in the stack can then
-- look like a recursive one. So a call that only looks it is measured too, as its outer call's `inner`, and
-- added to that call's `salvage`, which counts if the outer call never returns.
local ARCHITECTURES = require "perfbpf.compiler.registers"
local fired = require "perfbpf.bpf.fired"
local k = require "perfbpf.compiler.k"
local linux = require "perfbpf.system.linux"

local ledger = {}

local BUCKETS = require("perfbpf.tools.funcstat.kernel_side").BUCKETS
local READ_ATTEMPTS = 3
local LINK = ARCHITECTURES[linux.architecture()].link

--- The bytes that a call puts on the stack.
ledger.PUSHED = LINK and 0 or 8

--- In the kernel, at the entry of a function of user space.
---@return integer
function ledger.return_address()
  return LINK and k.register(LINK) or k.user_read("u64", k.sp()) or 0
end

--- In the kernel, at such an entry: whether the function has called itself.
---@param sizes integer[] of the functions
---@return boolean
function ledger.is_own_caller(sizes)
  return math.ult(ledger.return_address() - k.ip() - 1, sizes[fired.index()])
end

--- In the kernel: the number of the function that fired, from 0, above an id.
---@param id integer
---@return integer
function ledger.key_for(id)
  return fired.index() - 1 << 32 | id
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

--- Moves what a call that never returned holds to a row. It runs in the kernel, and in the script.
---@param row table
---@param call table
---@param events integer
function ledger.abandon(row, call, events)
  local salvage = call.salvage
  row.abandoned, row.salvaged = row.abandoned + 1, row.salvaged + salvage.calls
  row.recursive_calls = row.recursive_calls + call.recursive_calls - salvage.calls
  row.calls, row.wall_time = row.calls + salvage.calls, row.wall_time + salvage.wall_time
  for index = 1, events do
    row.counts[index] = row.counts[index] + salvage.counts[index]
  end
end

--- Kernel-side functions. A `place` tells an inner call from the others, and is never 0.
---@class perfbpf.tools.Ledger
---@field open fun(): table?, table? gives the thread and its row, unless this hit is not to be counted
---@field enter fun(thread: table, row: table, call: table)
---@field leave fun(thread: table, row: table, call: table)
---@field enter_inner fun(thread: table, row: table, outer: table, place: integer, is_certain: boolean)
---@field leave_inner fun(thread: table, row: table, outer: table, place: integer)

---@param maps perfbpf.tools.FuncstatMaps
---@return perfbpf.tools.Ledger
function ledger.of(maps)
  local running, threads, rows, histograms = maps.running, maps.threads, maps.rows, maps.histograms
  local events, read = #maps.counters, counter_reader(maps.counters)
  local steps = {}

  --- Each function has a histogram of wall time, and then one for each event.
  local function chart(series, value)
    histograms:add(((fired.index() - 1) * (events + 1) + series) * BUCKETS + k.log2(value), 1)
  end

  local function begin(thread, row, start)
    start.task, start.time = k.task(), k.time()
    read(thread, start.counts, row)
  end

  local function add_counts(thread, row, start, totals, is_charted)
    for index = 1, events do
      local count = thread.now[index] - start.counts[index]
      if count < 0 then -- the counter has failed since the entry
        row.unread = row.unread + 1
      else
        totals.counts[index] = totals.counts[index] + count
        if is_charted then
          chart(index, count)
        end
      end
    end
  end

  local function finish(thread, row, start, totals, is_charted)
    read(thread, thread.now, row)
    local wall_time = k.time() - start.time
    totals.calls, totals.wall_time = totals.calls + 1, totals.wall_time + wall_time
    if is_charted then
      chart(0, wall_time)
    end
    if start.task == k.task() then
      add_counts(thread, row, start, totals, is_charted)
    elseif is_charted then
      row.moved = row.moved + 1
    end
  end

  function steps.open()
    local thread = running:get(0) ~= 0 and threads:ensure(k.task()) or nil
    local row = thread and rows:ensure(ledger.key_for(k.global_tid()))
    if row and row.tid == 0 then
      row.pid, row.tid, row.comm = k.pid(), k.tid(), k.comm()
    end
    return thread, row
  end

  function steps.enter(thread, row, call)
    call.recursive_calls, call.inner_place, call.salvage = 0, 0, {}
    begin(thread, row, call.start)
  end

  function steps.leave(thread, row, call)
    finish(thread, row, call.start, row, true)
    row.recursive_calls = row.recursive_calls + call.recursive_calls
  end

  function steps.enter_inner(thread, row, outer, place, is_certain)
    outer.recursive_calls, outer.inner_place = outer.recursive_calls + 1, is_certain and 0 or place
    if not is_certain then
      begin(thread, row, outer.inner)
    end
  end

  function steps.leave_inner(thread, row, outer, place)
    if outer.inner_place == place then
      outer.inner_place = 0
      finish(thread, row, outer.inner, outer.salvage, false)
    end
  end

  return steps
end

return ledger
