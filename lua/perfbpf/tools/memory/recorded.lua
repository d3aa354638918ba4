-- What pb.memory takes from a recording: the event whose samples have data addresses.
local abi = require "perfbpf.event.abi"
local notes = require "perfbpf.util.notes"
local playback = require "perfbpf.tools.playback"
local traits = require "perfbpf.event.traits"

local recorded = {}

local AT_A_FREQUENCY =
  "the shares are of samples and not of events: %s was sampled at a frequency, so memory "
  .. "that is used in bursts counts for too little; record with a period (perf record -c)"

---@param attr perfbpf.Attr
---@return string?
local function why_unfit(attr)
  local lacking = playback.lacking(attr, "addr", "time", "tid", "ip")
  if traits.is_clock(attr) or attr.type == abi.TYPE.tracepoint then
    lacking = "touch no data"
  end
  return lacking and lacking .. "; record with perf mem record, or with perf record -d -e page-faults -c 1"
end

--- Opens the recording, and describes its event as `choice` does a live one.
---@param target table with `file`
---@param run perfbpf.memory.Run
---@return perfbpf.tools.Playback? played
---@return perfbpf.memory.Choice|string chosen or the message
---@return integer? errno
function recorded.open(target, run)
  local played, message, code = playback.open {
    tool = "memory", target = target, event = run.event, options = run.options, why_unfit = why_unfit,
    notes = run.notes, guard = run.guard,
  }
  if not played then
    return nil, message --[[@as string]], code
  end
  local attr = played.event.attr
  if attr.freq then
    local allowed, refusal, refusal_code =
      notes.fallback(run.notes, run.options.strict, AT_A_FREQUENCY:format(played.event.name))
    if not allowed then
      return nil, refusal --[[@as string]], refusal_code
    end
  end
  local is_precise = attr.type ~= abi.TYPE.software and attr.type ~= abi.TYPE.breakpoint
  return played, {
    spec = played.event --[[@as any]], subject = "", precise = is_precise, is_ibs = false, shortfalls = {},
    has_levels = is_precise and traits.samples(attr, "data_src"),
    lacks_latency = not (traits.samples(attr, "weight") or traits.samples(attr, "weight_struct")),
  }
end

return recorded
