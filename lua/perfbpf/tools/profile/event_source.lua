-- The source of a profile of one event, in which each sample weighs its period.
local Set = require "perfbpf.perf.set"
local gaps = require "perfbpf.tools.gaps"
local rate = require "perfbpf.event.rate"
local sampler = require "perfbpf.tools.sampler"
local traits = require "perfbpf.event.traits"
local unwinding = require "perfbpf.tools.unwinding"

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
  fields.event, fields.rate = self.spec.name, rate.phrase(self.spec.attr)
  fields.unit = counted.period_varies and "events" or "samples"
  fields.is_clock = traits.is_clock(self.spec.attr)
  gaps.note_missed_hits(self.notes, { self.link }, self.spec.name)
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

---@param source perfbpf.tools.EventSource
---@param request perfbpf.tools.SourceRequest
---@return perfbpf.tools.EventSource?, string?, integer?
local function open_followed_probe(source, request)
  local function fall_back(cause)
    return sampler.open_without_following(("'%s'"):format(source.spec.name), cause, request,
      function(inherit) return open_plainly(source, request, inherit) end)
  end
  local why_not = sampler.why_not_followed(source.spec)
  if why_not then
    return fall_back(why_not)
  end
  local probe_sampler = require "perfbpf.bpf.probe_sampler"
  local output = probe_sampler.output_of(source.spec)
  local open = probe_sampler.opener({ source.spec }, { output }, request.target, {})
  local opened, cause = sampler.open({ output }, request, source.unwinding, open)
  if not opened then
    return fall_back(cause)
  end
  source.events, source.link = request.guard:hold(opened.pair), request.guard:hold(opened.links[1])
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
  if sampler.must_follow(spec, request) then
    return open_followed_probe(source, request)
  end
  return open_plainly(source, request, options.inherit)
end

--- Opens the event, disabled unless it waits for a child's exec.
---@param given perfbpf.OneEvent? nil for the default
---@param request perfbpf.tools.SourceRequest
---@return perfbpf.tools.EventSource?, string?, integer?
function event_source.open(given, request)
  return sampler.open_or_default(given, request, open_event)
end

return event_source
