-- Cuts the life of each thread into spans in which it ran, was blocked, or waited for a CPU, by the
-- kernel's records of switches, forks and exits.
--
-- A span is wrong if a switch inside it was lost, and the kernel tells of a loss only afterwards. So spans
-- wait for the next check of the rings, and those that a loss may have touched count as "lost".
local core = require "perfbpf.native"

local timeline = {}

local CHECK_EVERY_NS = 20000000

---@alias perfbpf.tools.ThreadState "running"|"blocked"|"preempted"|"lost"

--- A node of the collector's tree; false where no stack was to be had, and nil where one was lost.
---@alias perfbpf.tools.SpanStack integer|false|nil

--- A thread, for as long as it keeps one name.
---@class perfbpf.tools.Thread
---@field pid integer
---@field tid integer
---@field state perfbpf.tools.ThreadState
---@field since integer
---@field cpu integer? on which that state began
---@field node perfbpf.tools.SpanStack with which it last left a CPU
---@field sighting perfbpf.tools.Sighting? stands for its state until its first record
---@field is_gone boolean? it was no longer in the target when the run ended, and has no record of an exit

---@class perfbpf.tools.TimelineOptions
---@field ledger perfbpf.tools.TimeLedger takes the spans
---@field may_have_lost fun(): boolean whether records may have been dropped since it was last asked
---@field follows_forks boolean the events cover the threads that are started
---@field cpus table<integer, boolean>? only the spans that begin on these count

---@class perfbpf.tools.Timeline: perfbpf.tools.TimelineOptions
---@field threads table<integer, perfbpf.tools.Thread|false> false once it has exited
---@field enabled_at integer earlier records are passed over, as the events of some CPUs were not yet enabled
---@field began integer time counts from then
---@field ended integer
---@field private unchecked any[] a thread, a state, a stack and nanoseconds for each span
---@field private unchecked_size integer
---@field private retired perfbpf.tools.Thread[] since the last check
---@field private next_check integer
---@field private sound_since integer no record has been lost since then
local Timeline = {}
Timeline.__index = Timeline

---@param options perfbpf.tools.TimelineOptions
---@return perfbpf.tools.Timeline
function timeline.new(options)
  local self = setmetatable(options --[[@as perfbpf.tools.Timeline]], Timeline)
  self.threads, self.unchecked, self.unchecked_size, self.retired = {}, {}, 0, {}
  self.enabled_at, self.began, self.ended, self.next_check, self.sound_since = 0, 0, math.maxinteger, 0, 0
  return self
end

--- Hands the spans so far to the ledger.
---@private
function Timeline:check()
  local has_lost, now = self.may_have_lost(), core.now()
  local spans, ledger = self.unchecked, self.ledger
  for at = 1, self.unchecked_size, 4 do
    ledger:charge(spans[at], has_lost and "lost" or spans[at + 1], spans[at + 2], spans[at + 3])
  end
  for _, thread in ipairs(self.retired) do
    ledger:settle(thread)
  end
  self.unchecked_size, self.retired, self.next_check = 0, {}, now + CHECK_EVERY_NS
  if has_lost then
    self.sound_since = now
  end
end

---@private
---@param thread perfbpf.tools.Thread
---@param state perfbpf.tools.ThreadState
---@param time integer
function Timeline:end_span(thread, state, time)
  local since = thread.since
  local nanoseconds = time - (since > self.began and since or self.began)
  if nanoseconds > 0 and (not self.cpus or self.cpus[thread.cpu]) then
    local spans, size = self.unchecked, self.unchecked_size
    spans[size + 1], spans[size + 2] = thread, since < self.sound_since and "lost" or state
    spans[size + 3], spans[size + 4] = thread.node, nanoseconds
    self.unchecked_size = size + 4
  end
  thread.since = time
  if time >= self.next_check then
    self:check()
  end
end

--- Ends a span in which the thread must have run, since it now does something.
---@private
---@param thread perfbpf.tools.Thread
---@param time integer
function Timeline:end_running(thread, time)
  self:end_span(thread, (thread.state == "running" or thread.sighting) and "running" or "lost", time)
  thread.sighting = nil
end

--- Ends a span in which the thread must have been off the CPUs, since it now gets one.
---@private
---@param thread perfbpf.tools.Thread
---@param time integer
function Timeline:end_waiting(thread, time)
  local state, sighting = thread.state, thread.sighting
  if sighting then
    state, thread.sighting = sighting.is_blocked and "blocked" or "preempted", nil
    thread.node = sighting.node
  end
  self:end_span(thread, state == "running" and "lost" or state, time)
  thread.node = nil
end

---@private
---@param ids { pid: integer, tid: integer }
---@param state perfbpf.tools.ThreadState
---@param time integer
---@param cpu integer?
---@return perfbpf.tools.Thread
function Timeline:add(ids, state, time, cpu)
  local thread = { pid = ids.pid, tid = ids.tid, state = state, since = time, cpu = cpu, node = false }
  self.threads[ids.tid] = thread
  return thread
end

--- For a thread that gets no more spans.
---@private
---@param thread perfbpf.tools.Thread
function Timeline:retire(thread)
  self.ledger:keep_name(thread)
  self.retired[#self.retired + 1] = thread
end

--- Starts the time. A sighting made since `enabled_at` is outdated only if records say what came after.
---@param enabled_at integer
---@param sightings table<integer, perfbpf.tools.Sighting>
function Timeline:begin(enabled_at, sightings)
  self.enabled_at, self.began = enabled_at, core.now()
  for _, sighting in pairs(sightings) do
    local state = sighting.is_blocked and "blocked" or "running"
    self:add(sighting, state, enabled_at, sighting.cpu).sighting = sighting
  end
end

--- The thread that a sample belongs to; nil if the sample is not of the run.
---@param tid integer
---@param time integer
---@return perfbpf.tools.Thread?
function Timeline:thread_at(tid, time)
  return time <= self.ended and self.threads[tid] or nil
end

---@param record table a switch, of a task or of a CPU
function Timeline:switch(record)
  local ids = record.sample_id
  local thread, time = self.threads[ids.tid], ids.time
  -- The idle task has the id 0, and a CPU's events see the last switches of a task after its exit.
  if thread == false or ids.tid <= 0 or time < self.enabled_at or time > self.ended then
    return
  elseif not thread then
    thread = self:add(ids, record.out and "running" or "preempted", time, record.cpu)
  end
  if record.out then
    self:end_running(thread, time)
    thread.state = record.preempt and "preempted" or "blocked"
  else
    self:end_waiting(thread, time)
    thread.state = "running"
  end
  thread.cpu = record.cpu
end

--- A new thread waits for its first CPU.
---@param record table a fork
function Timeline:fork(record)
  local time = record.sample_id.time
  if self.follows_forks and record.tid > 0 and time >= self.enabled_at and time <= self.ended then
    local earlier = self.threads[record.tid]
    if earlier then
      self:retire(earlier)
    end
    self:add(record, "preempted", time, record.cpu)
  end
end

--- Goes on with a thread under a new name, which another thread may have given it.
---@private
---@param thread perfbpf.tools.Thread
---@param record table a comm
function Timeline:rename(thread, record)
  local ids = record.sample_id
  if ids.tid == thread.tid or thread.state == "running" and not thread.sighting then
    self:end_running(thread, ids.time)
    thread.state = "running"
  end
  self:retire(thread)
  local renamed = self:add(thread, thread.state, thread.since, thread.cpu)
  renamed.node, renamed.sighting, renamed.is_gone = thread.node, thread.sighting, thread.is_gone
end

--- A command's time starts at its exec. Any thread that execs takes over the id of its process.
---@param record table a comm
function Timeline:comm(record)
  local thread, time = self.threads[record.tid], record.sample_id.time
  if thread and time > self.ended then
    self.ledger:keep_name(thread)
  elseif thread and time >= self.enabled_at then
    self:rename(thread, record)
  elseif not thread and record.exec and record.tid > 0 and time <= self.ended then
    self:add(record, "running", time, record.cpu)
  end
end

---@param record table an exit
function Timeline:exit(record)
  local thread, time = self.threads[record.tid], record.sample_id.time
  if thread and time > self.ended then
    thread.is_gone = false
    return
  elseif thread then
    self:end_running(thread, time)
    self:retire(thread)
  end
  self.threads[record.tid] = false
end

--- Ends the spans that were still open when the run ended.
function Timeline:finish()
  for _, thread in pairs(self.threads) do
    if thread then
      if thread.sighting then
        thread.node = thread.sighting.node
      end
      if not thread.is_gone then
        self:end_span(thread, thread.state, self.ended)
      end
      self:retire(thread)
    end
  end
  self:check()
end

return timeline
