-- The source of "off-cpu" and "wall" profiles. A sample at each context switch gives the stack with which a
-- thread leaves its CPU, and the kernel's records of switches say why, and for how long.
local census = require "perfbpf.tools.profile.time.census"
local core = require "perfbpf.native"
local denial = require "perfbpf.perf.denial"
local errno = require "perfbpf.util.errno"
local format = require "perfbpf.util.format"
local gaps = require "perfbpf.tools.gaps"
local ledger = require "perfbpf.tools.profile.time.ledger"
local machine = require "perfbpf.system.machine"
local notes = require "perfbpf.util.notes"
local rate = require "perfbpf.event.rate"
local ring_size = require "perfbpf.records.ring_size"
local sampled_pair = require "perfbpf.perf.sampled_pair"
local sampler = require "perfbpf.tools.sampler"
local targets = require "perfbpf.system.target"
local timeline = require "perfbpf.tools.profile.time.timeline"
local unwinding = require "perfbpf.tools.unwinding"

local time_source = {}

local SWITCH_EVENT = 1 -- the first in the reader

-- The rings for switches are so much smaller than those for stacks. The small one leaves those room in what
-- any user may lock.
local SWITCH_RING_DIVISOR, SMALL_SWITCH_RING = 4, 128 << 10

local NOT_SAMPLED_SHARE_WORTH_A_NOTE = 0.1

---@class perfbpf.tools.TimeSource: perfbpf.tools.Source
---@field events perfbpf.perf.SampledPair
---@field kind "off-cpu"|"wall"
---@field clock perfbpf.event.Spec?
---@field has_stacks boolean
---@field notes string[] the run's
---@field private collector perfbpf.tools.Collector
---@field private reader perfbpf.Reader
---@field private census perfbpf.tools.Census
---@field private ledger perfbpf.tools.TimeLedger
---@field private timeline perfbpf.tools.Timeline
local Source = {}
Source.__index = Source

--- Gives a function that tells whether any of the rings has been full since its last call.
---@param rings perfbpf.records.Ring[]
---@return fun(): boolean
local function watch_fullness(rings)
  local last_marks, was_still_full = 0, false
  return function()
    local marks, is_still_full = 0, false
    for _, ring in ipairs(rings) do
      local tally = ring.native:tally()
      marks, is_still_full = marks + tally.full_at, is_still_full or tally.ended_full
    end
    local has_filled = marks ~= last_marks
    local answer = has_filled or was_still_full -- it goes on dropping until it is next read
    last_marks, was_still_full = marks, has_filled and is_still_full
    return answer
  end
end

---@param list integer[]?
---@return table<integer, boolean>?
local function as_set(list)
  local set = {}
  for _, item in ipairs(list or {}) do
    set[item] = true
  end
  return list and set
end

---@param collector perfbpf.tools.Collector
---@param reader perfbpf.Reader
---@param splice? fun(node: integer, time: integer): integer
function Source:follow(collector, reader, splice)
  local switches = self.events.side_band
  self.collector, self.reader = collector, reader
  self.census = census.new(switches, collector)
  self.ledger = ledger.new(collector, self.kind == "wall", self.has_stacks)
  local threads = timeline.new {
    ledger = self.ledger, may_have_lost = watch_fullness(switches.rings.list),
    follows_forks = switches.descriptors[1].attr.inherit or not targets.follows_tasks(switches.target),
    cpus = as_set(self.set.target.cpus),
  }
  self.timeline = threads
  collector:follow(reader, function(node, tid, time, period, event)
    local thread = threads:thread_at(tid, time)
    if thread and event == SWITCH_EVENT then
      thread.node = splice and splice(node, time) or node
    elseif thread then
      ledger.clock(thread, splice and splice(node, time) or node, period)
    end
  end)
  for _, kind in ipairs { "switch", "switch_cpu_wide" } do
    reader:on(kind, function(record) threads:switch(record) end)
  end
  for _, kind in ipairs { "fork", "comm", "exit" } do
    reader:on(kind, function(record)
      if not record.existing then
        threads[kind](threads, record) -- first, while the thread still has its old name
      end
      collector.namer.processes:apply(record)
    end)
  end
end

---@return true?, string?, integer?
function Source:start()
  local earlier = self.census:take()
  local done, message, code = self.events:enable()
  self.timeline:begin(core.now(), self.census:take(earlier))
  return done, message, code
end

--- The switches stop last, so that a thread which exits meanwhile is not taken for one that had gone.
---@return true?, string?, integer?
function Source:stop()
  self.timeline.ended = core.now()
  self.set:disable()
  self.reader:poll(0)
  self.census:mark_gone(self.timeline.threads)
  return self.events:disable()
end

--- The events stay enabled, as the thread's time goes on.
function Source:catch_up()
  pcall(self.reader.poll, self.reader, 0)
  self.collector:leave_rings()
end

---@private
function Source:note_gaps()
  local sums, stack_size = self.ledger, self.unwinding.stack_size
  local more_pages = gaps.more_pages(self.set.rings)
  local stacks_lost = sums.stackless[ledger.STACK_LOST] - (self.kind == "wall" and sums.time.lost or 0)
  if sums.time.lost > 0 then
    notes.add(self.notes, ("records of switches were lost, so it is not known what the threads did for %s; "
      .. "profile fewer threads, or %s"):format(format.duration(sums.time.lost), more_pages))
  end
  if stacks_lost > 0 then
    local smaller = stack_size and ("lower stack_size from %d, or "):format(stack_size) or ""
    notes.add(self.notes, ("%s of the time is under %s, as its samples found a ring full; %s%s")
      :format(format.percent(stacks_lost, sums.weight), ledger.STACK_LOST, smaller, more_pages))
  end
  local lost = self.reader:stats().lost or 0
  if lost > 0 and sums.time.lost == 0 and stacks_lost <= 0 then
    notes.add(self.notes, "samples were lost, so the shares of the running time may be off; " .. more_pages)
  end
  local unsampled = sums.stackless[ledger.NOT_SAMPLED]
  if unsampled > sums.weight * NOT_SAMPLED_SHARE_WORTH_A_NOTE then
    local cause = "each thread has some after its last sample; raise frequency"
    if lost > 0 then
      cause = "samples of the clock were lost too"
    elseif not self.has_stacks then
      cause = "the kernel is not sampled"
    end
    notes.add(self.notes, ("%s of the time is running time under %s, as %s")
      :format(format.percent(unsampled, sums.weight), ledger.NOT_SAMPLED, cause))
  end
end

---@param fields table
---@return perfbpf.tools.Counted
function Source:conclude(fields)
  self.timeline:finish()
  fields.event, fields.rate = self.kind, self.clock and rate.phrase(self.clock.attr) or "(every switch)"
  fields.unit, fields.is_clock, fields.time = "nanoseconds", false, self.ledger.time
  notes.adopt_all(self.notes, self.set.notes)
  notes.adopt_all(self.notes, self.reader.notes)
  self:note_gaps()
  local counted = self.collector:counted()
  counted.is_timed = true
  return counted
end

---@param stack_pages integer? nil for the usual size
---@return integer?
local function switch_pages(stack_pages)
  if stack_pages then
    return stack_pages // SWITCH_RING_DIVISOR
  end
  return not machine.is_capable("ipc_lock") and ring_size.pages_for(SMALL_SWITCH_RING) or nil
end

--- The switches are followed on every CPU, since a thread may come back on any.
---@param sampled perfbpf.event.Spec[]
---@param request perfbpf.tools.SourceRequest
---@param chosen perfbpf.tools.Unwinding
---@return perfbpf.perf.SampledPair?, string?, integer?
local function open_events(sampled, request, chosen)
  local switches = sampled_pair.take_side_band(sampled)
  switches.attr.context_switch = true
  return sampler.open(sampled, request, chosen, function(options)
    local pages = request.options.pages or switch_pages(options.pages)
    return sampled_pair.open(options, { specs = sampled, target = request.target, pages = options.pages },
      { specs = { switches }, target = targets.on_any_cpu(request.target), pages = pages })
  end)
end

--- Opens the events, disabled unless they wait for a child's exec.
---@param kind "off-cpu"|"wall"
---@param request perfbpf.tools.SourceRequest
---@return perfbpf.tools.TimeSource?, string?, integer?
function time_source.open(kind, request)
  local options, target = request.options, request.target
  local chosen, message, code = unwinding.choose(options, true)
  if not chosen then
    return nil, message, code
  end
  -- A switch happens in the kernel. A user who may not sample there still gets its records.
  local leaving_event = machine.may_watch_kernel() and "context-switches" or "dummy:u"
  local leaving = assert(sampler.spec(leaving_event, {}, target))
  local clock = kind == "wall" and assert(sampler.spec("cpu-clock", options, target)) or nil
  leaving.name = kind
  local pair, reason, open_code = request.guard:hold(open_events({ leaving, clock }, request, chosen))
  if not pair then
    return nil, reason, open_code
  end
  local has_stacks = not pair.samples.descriptors[1].attr.exclude_kernel
  if not has_stacks then
    local allowed, refusal, refusal_code = notes.fallback(request.notes, options.strict,
      ("waiting is timed for each thread, but is under %s: a switch is sampled in the kernel, and %s")
        :format(ledger.NO_STACK, denial.of_kernel_mode()), errno.EACCES)
    if not allowed then
      return nil, refusal, refusal_code
    end
  end
  return setmetatable({
    kind = kind, spec = leaving, clock = clock, has_stacks = has_stacks, unwinding = chosen,
    events = pair, set = pair.samples, notes = request.notes,
  }, Source)
end

return time_source
