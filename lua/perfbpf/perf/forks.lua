-- Forks that are under way. A new task copies its creator's events early in the fork, and shows in /proc
-- only at its end. It misses whatever is done to those events in between, and so do its own offspring.
local abi = require "perfbpf.event.abi"
local core = require "perfbpf.native"
local handle = require "perfbpf.util.handle"
local lineage = require "perfbpf.system.lineage"
local proc = require "perfbpf.system.proc"
local specs = require "perfbpf.event.spec"

local forks = {}

local RECENT_NS = 1000000000
local CPU_TO_FORK_NS = 200000 -- several times what starting a thread takes
local LONGEST_SPIN_NS = 300000
local MOST_REPEATS = 8
local TRUSTED_NS = 1000000 -- for so long a target that was calm is taken to be so still

--- How long to wait for a thread that gets no CPU, before it is taken to be at other work: if tasks have
--- lately been started, and if one has been seen to start just now.
forks.BRIEFLY_NS, forks.PATIENTLY_NS = 20000000, 200000000

--- Whether a process has lately started a thread, or been started. The others are spared the waiting.
---@param pid integer
---@return boolean
function forks.are_recent(pid)
  local stat = proc.stat(pid, proc.newest_thread(pid))
  return not stat or proc.uptime() - stat.started_at < RECENT_NS
end

--- An event whose time advances only while a thread is on a CPU.
---@param tid integer
---@return perfbpf.core.Event?
local function open_clock(tid)
  local attr = specs.attr(abi.TYPE.software, abi.SOFTWARE.dummy)
  attr.exclude_kernel, attr.read_format = true, abi.FORMAT.total_time_enabled
  return (core.perf_event_open(attr, tid, -1, nil, 0))
end

---@param clock perfbpf.core.Event?
---@return boolean
local function has_run_enough(clock)
  local count, reading
  if clock then
    count, reading = clock:read()
  end
  return not count or reading.time_enabled >= CPU_TO_FORK_NS
end

--- Waits until each thread has slept, exited, or run for longer than a fork takes.
---@param tids integer[]
---@param longest integer nanoseconds
---@param is_pointless? fun(): boolean ends the wait early
function forks.await(tids, longest, is_pointless)
  local guard <close> = handle.guard()
  local began, own, clocks = core.now(), core.gettid(), {}
  while tids[1] do
    local busy = {}
    for _, tid in ipairs(tids) do
      if tid ~= own and proc.is_busy(tid) then
        clocks[tid] = clocks[tid] or guard:hold(open_clock(tid))
        busy[#busy + 1] = not has_run_enough(clocks[tid]) and tid or nil
      end
    end
    tids = busy
    local waited = core.now() - began
    if not tids[1] or waited > longest or is_pointless and is_pointless() then
      return
    elseif waited > LONGEST_SPIN_NS then
      core.wait_readable(-1, 1)
    end
  end
end

---@param before integer[]
---@param after integer[]
---@return boolean
function forks.has_newcomers(before, after)
  local known = {}
  for _, id in ipairs(before) do
    known[id] = true
  end
  for _, id in ipairs(after) do
    if not known[id] then
      return true
    end
  end
  return false
end

--- The threads of those processes, and of their descendants, that have lately started any. The calling
--- thread is starting none.
---@param pids integer[]
---@return integer[] tids
local function breeding_threads(pids)
  local all, own = {}, core.gettid()
  lineage.walk(pids, function(pid)
    for _, tid in ipairs(forks.are_recent(pid) and proc.threads(pid) or {}) do
      all[#all + 1] = tid ~= own and tid or nil
    end
    return proc.children(pid)
  end)
  return all
end

--- What one set has seen of the machine's tasks, which spares it walking /proc at each switch.
---@class perfbpf.perf.ForkHistory
---@field last_id string? of the task that the machine started last
---@field is_calm boolean? the latest walk found no thread breeding
---@field since integer? when that id was first seen
---@field asked_at integer? and when it was last asked for

---@param history perfbpf.perf.ForkHistory
---@param pids integer[]
---@return integer[] tids
local function suspects(history, pids)
  local now = core.now()
  if history.is_calm and now - history.asked_at < TRUSTED_NS then
    return {}
  end
  local last_id = proc.last_id()
  history.asked_at = now
  if last_id ~= history.last_id then
    history.last_id, history.since = last_id, now
  elseif history.is_calm or now - history.since > forks.BRIEFLY_NS then
    return {}
  end
  local tids = breeding_threads(pids)
  history.is_calm = not tids[1]
  return tids
end

--- Enables or disables inherited events, and does so again for the tasks that were being started,
--- until none is. If tasks never stop starting, each round still leaves only a few in a hundred of those
--- that the one before it missed.
---@param counter perfbpf.core.Counter
---@param on boolean
---@param pids integer[] the processes that the events were opened on
---@param history perfbpf.perf.ForkHistory
---@return true?, string?, integer?
function forks.switch(counter, on, pids, history)
  -- The search is made while the events are off, as they may be counting this very thread.
  local tids = on and suspects(history, pids)
  local done, message, code = counter:switch(on)
  tids = tids or suspects(history, pids)
  for round = 1, MOST_REPEATS do
    if not (done and tids[1]) then
      break
    end
    forks.await(tids, round == 1 and forks.BRIEFLY_NS or forks.PATIENTLY_NS)
    done, message, code = counter:switch(on)
    local now = breeding_threads(pids)
    tids = forks.has_newcomers(tids, now) and now or {}
  end
  return done, message, code
end

return forks
