-- The source of a profile of a recording, whose samples say how their stacks can be found.
local abi = require "perfbpf.event.abi"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local linux = require "perfbpf.system.linux"
local notes = require "perfbpf.util.notes"
local playback = require "perfbpf.tools.playback"
local rate = require "perfbpf.event.rate"
local traits = require "perfbpf.event.traits"
local unwinding = require "perfbpf.tools.unwinding"

local recorded_source = {}

local USUAL_DEPTH = 127

---@class perfbpf.tools.RecordedSource
---@field playback perfbpf.tools.Playback
---@field unwinding perfbpf.tools.Unwinding
---@field deepest integer how many addresses a chain of the kernel's has at most
---@field private collector perfbpf.tools.Collector
local Source = {}
Source.__index = Source

---@param attr perfbpf.Attr
---@return string?
local function why_unfit(attr)
  return playback.lacking(attr, "tid")
    or not traits.samples(attr, "callchain") and playback.lacking(attr, "ip") or nil
end

---@param attr perfbpf.Attr
---@param machine string
---@return string? why_not
local function why_not_unwound(attr, machine)
  if not unwinding.REGISTERS_BY_MACHINE[machine] then
    return "stacks are unwound only for x86-64 and arm64, and it comes from " .. machine
  end
  return playback.lacking(attr, "stack_user", "regs_user") and "its samples have no copy of the stack"
    or select(2, core.has_libdw())
end

---@param played perfbpf.tools.Playback
---@param request perfbpf.tools.SourceRequest
---@return perfbpf.tools.Unwinding?, string?, integer?
local function choose_unwinding(played, request)
  local attr, method = played.event.attr, request.options.unwind
  local machine = played.reader.recording.arch or linux.architecture()
  local has_branches = attr.branch_sample_type & abi.BRANCH.call_stack ~= 0
  local has_chain = traits.samples(attr, "callchain") and not attr.exclude_callchain_user
  local why_not = why_not_unwound(attr, machine)
  if method ~= "fp" and not why_not then
    return { is_recorded = true, machine = machine, stack_size = attr.sample_stack_user }
  elseif method == "dwarf" then
    return nil, ("cannot unwind the stacks of %s: %s"):format(played.name, why_not), errno.EINVAL
  elseif traits.samples(attr, "stack_user") and not has_chain then
    local allowed, message, code = notes.fallback(request.notes, request.options.strict,
      ("user frames have no callers, as %s has no frame pointers, and its stacks are not unwound: %s")
        :format(played.name, why_not or 'unwind = "fp"'))
    if not allowed then
      return nil, message, code
    end
  end
  return {
    is_recorded = true, machine = unwinding.NO_MACHINE, is_without_pointers = has_branches or not has_chain,
  }
end

---@param event any
---@param target table with `file`
---@param request perfbpf.tools.SourceRequest
---@return perfbpf.tools.RecordedSource?, string?, integer?
function recorded_source.open(event, target, request)
  local played, message, code = playback.open {
    tool = "profile", target = target, event = event, options = request.options, why_unfit = why_unfit,
    notes = request.notes, guard = request.guard,
  }
  if not played then
    return nil, message, code
  end
  local chosen, reason, choice_code = choose_unwinding(played, request)
  local depth = played.event.attr.sample_max_stack
  return chosen and setmetatable({
    playback = played, unwinding = chosen, deepest = depth > 0 and depth or USUAL_DEPTH,
  }, Source), reason, choice_code
end

--- Folds the whole recording.
---@param collector perfbpf.tools.Collector
---@return table?, string?, integer?
function Source:run(collector)
  local reader = self.playback.reader
  self.collector = collector
  collector:follow(reader)
  return self.playback:run(function() reader:poll() end)
end

---@param fields table
---@return perfbpf.tools.Counted
function Source:conclude(fields)
  local counted, event = self.collector:counted(), self.playback.event
  fields.event, fields.rate, fields.is_clock =
    event.name, rate.phrase(event.attr), traits.is_clock(event.attr)
  fields.unit, fields.target = counted.period_varies and "events" or "samples", self.playback.name
  fields.started = self.playback:started()
  return counted
end

return recorded_source
