-- The source of a profile of one event, in which each sample weighs its period.
local PROBE_KINDS = require "perfbpf.event.probe_kinds"
local Set = require "perfbpf.perf.set"
local gaps = require "perfbpf.tools.gaps"
local notes = require "perfbpf.util.notes"
local processor = require "perfbpf.event.processor"
local sampler = require "perfbpf.tools.profile.sampler"
local traits = require "perfbpf.event.traits"
local unwinding = require "perfbpf.tools.profile.unwinding"

local event_source = {}

---@class perfbpf.tools.EventSource: perfbpf.tools.Source
---@field notes string[] the run's
---@field link perfbpf.Link? that has a probe's samples taken
---@field private collector perfbpf.tools.Collector
---@field private reader perfbpf.Reader
local Source = {}
Source.__index = Source

---@param collector perfbpf.tools.Collector
---@param reader perfbpf.Reader
---@param splice? fun(node: integer, time: integer): integer
function Source:follow(collector, reader, splice)
  self.collector, self.reader = collector, reader
  collector:follow(reader, splice and function(node, tid, time, period)
    collector:add(splice(node, time), tid, 1, period)
  end)
end

---@return true?, string?, integer?
function Source:start()
  return self.events:enable()
end

---@return true?, string?, integer?
function Source:stop()
  return self.events:disable()
end

--- The event is disabled meanwhile, or reading the ring would be sampled into it.
function Source:catch_up()
  self.events:disable()
  pcall(self.collector.drain, self.collector, self.reader)
  self.collector:leave_rings()
  self.events:enable()
end

---@param fields table
---@return perfbpf.tools.Counted
function Source:conclude(fields)
  local counted = self.collector:counted()
  fields.event, fields.rate = self.spec.name, sampler.rate(self.spec)
  fields.unit = counted.period_varies and "events" or "samples"
  fields.is_clock = traits.is_clock(self.spec.attr)
  if self.link and self.link:stats().missed > 0 then
    notes.add(self.notes, ("the kernel skipped hits of %s that came while a BPF program was running on their "
      .. "CPU, and some may have been the target's"):format(self.spec.name))
  end
  gaps.note_losses(self.notes, self.set, self.reader)
  gaps.note_short_tasks(self.notes, self.set, counted, self.collector.namer.processes.tasks_started)
  return counted
end

---@param source perfbpf.tools.EventSource
---@param request perfbpf.tools.SourceRequest
---@param inherit boolean?
---@return perfbpf.tools.EventSource?, string?, integer?
local function open_plainly(source, request, inherit)
  local set, message, code = sampler.open({ source.spec }, request, source.unwinding, function(options)
    options.inherit = inherit
    return Set.open({ source.spec }, request.target, options)
  end)
  if not set then
    return nil, message, code
  end
  source.set, source.events = request.guard:hold(set), set
  return source
end

--- Opens a probe on the threads that exist, where it cannot be had for the later ones too.
---@param source perfbpf.tools.EventSource
---@param request perfbpf.tools.SourceRequest
---@param cause string?
---@return perfbpf.tools.EventSource?, string?, integer?
local function open_without_following(source, request, cause)
  local opened, message, code = open_plainly(source, request, false)
  if not opened then
    return nil, message, code
  end
  local allowed, refusal, refusal_code = notes.fallback(request.notes, request.options.strict,
    ("'%s' covers only the threads that exist now, as following the later ones takes BPF: %s")
      :format(source.spec.name, cause))
  return allowed and source, refusal, refusal_code
end

---@param source perfbpf.tools.EventSource
---@param request perfbpf.tools.SourceRequest
---@return perfbpf.tools.EventSource?, string?, integer?
local function open_followed_probe(source, request)
  if source.spec.attr.freq then
    return open_without_following(source, request, "that keeps no frequency, so give a period instead")
  end
  local probe_sampler = require "perfbpf.bpf.probe_sampler"
  local output = probe_sampler.output_of(source.spec)
  local open = probe_sampler.opener(source.spec, output, request.target)
  local opened, cause = sampler.open({ output }, request, source.unwinding, open)
  if not opened then
    return open_without_following(source, request, cause)
  end
  source.events, source.link = request.guard:hold(opened.pair), request.guard:hold(opened.link)
  source.set = opened.pair.samples
  return source
end

---@param given perfbpf.OneEvent
---@param request perfbpf.tools.SourceRequest
---@return perfbpf.tools.EventSource?, string?, integer?
local function open_event(given, request)
  local options, target = request.options, request.target
  local spec, message, code = sampler.spec(given, options, target)
  if not spec then
    return nil, message, code
  end
  local chosen, reason, choice_code = unwinding.choose(options, sampler.suits_copies(spec))
  if not chosen then
    return nil, reason, choice_code
  end
  local source = setmetatable({ spec = spec, unwinding = chosen, notes = request.notes }, Source)
  local follows = options.inherit ~= false and (target.kind == "process" or target.kind == "child")
  if follows and PROBE_KINDS[spec.kind] then
    return open_followed_probe(source, request)
  end
  return open_plainly(source, request, options.inherit)
end

--- Cycles, or the clock where they cannot be sampled.
---@param request perfbpf.tools.SourceRequest
---@return perfbpf.tools.EventSource?, string?, integer?
local function open_default_event(request)
  local cycles, reason = open_event("cycles", request)
  if cycles then
    return cycles
  end
  local clock, message, code = open_event("cpu-clock", request)
  if not clock then
    return nil, message, code
  end
  if not processor.of().cores[1] then
    reason = "this machine has no hardware PMU"
  end
  local allowed, refusal, refusal_code =
    notes.fallback(request.notes, request.options.strict, "cpu-clock stands in for cycles: " .. reason)
  return allowed and clock, refusal, refusal_code
end

--- Opens the event, disabled unless it waits for a child's exec.
---@param given perfbpf.OneEvent? nil for the default
---@param request perfbpf.tools.SourceRequest
---@return perfbpf.tools.EventSource?, string?, integer?
function event_source.open(given, request)
  if given == nil then
    return open_default_event(request)
  end
  return open_event(given, request)
end

return event_source
