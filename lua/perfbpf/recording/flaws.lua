-- Words what a recording lacks.
local core = require "perfbpf.native"
local format = require "perfbpf.util.format"
local headers = require "perfbpf.recording.header"
local suggest = require "perfbpf.util.suggest"

local flaws = {}

local MOST_NAMED = 4

flaws.AGAINST_LOSSES = "record with larger rings (pages, or perf record -m), or sample less often"

--- In the place of a live reader's sentences, whose remedies are for this machine and this script.
flaws.SENTENCES = {
  lost = "records were lost while %s was recorded, and reader:stats().lost counts them; "
    .. flaws.AGAINST_LOSSES,
  dropped = "the processor dropped samples while %s was recorded, as it does when it cannot tell which "
    .. "precise event took one; reader:stats().lost counts them",
  undecoded = "some records of %s are damaged, or name no known event, and so have no fields",
  throttled = "the kernel throttled the events while %s was recorded, so samples are missing; sample less "
    .. "often, or raise kernel.perf_event_max_sample_rate there",
}

---@type table<string, fun(tally: perfbpf.core.ReplayTally): string>
local ENDINGS = {
  cut = function(tally)
    return ("is cut short, and ends with its last whole record, at byte %d"):format(tally.position)
  end,
  damaged = function(tally)
    return ("is damaged at byte %d, and is read only up to there"):format(tally.position)
  end,
  unreadable = function(tally)
    return ("is read only up to byte %d: %s"):format(tally.position, core.strerror(tally.error))
  end,
  ["new event"] = function(tally)
    return ("is read only up to byte %d, where it adds an event after its records have begun")
      :format(tally.position)
  end,
  ["without zstd"] = function(tally)
    return ("is read only up to byte %d: %s"):format(tally.position, headers.NEEDS_ZSTD)
  end,
}

--- Those that the header shows.
---@param name string
---@param header perfbpf.recording.Header
---@return string[]
function flaws.of_header(name, header)
  local lacking = suggest.keys(header.lacking)
  local listed = lacking[1] and format.some_of(lacking, MOST_NAMED)
  if header.cut then
    return { ("%s is cut short: %s. It ends with its last whole record%s"):format(name, header.cut,
      listed and ", and lacks what perf writes last, such as build ids and the events' names" or "") }
  end
  return {
    listed and ("%s is cut short or damaged after its records, and lacks its %s"):format(name, listed),
  }
end

--- Why its records end too soon, unless the header has shown that.
---@param name string
---@param header perfbpf.recording.Header
---@param tally perfbpf.core.ReplayTally
---@return string?
function flaws.of_ending(name, header, tally)
  local ending = not (header.cut and tally.ending == "cut") and ENDINGS[tally.ending]
  return ending and name .. " " .. ending(tally) or nil
end

--- Those that have come to light among the records.
---@param name string
---@param header perfbpf.recording.Header
---@return string[]
function flaws.of_records(name, header)
  local tally = header.replay:tally()
  local found = { flaws.of_ending(name, header, tally) }
  local function add(is_so, sentence)
    found[#found + 1] = is_so and name .. " " .. sentence or nil
  end
  add(tally.trace_bytes > 0, "holds AUX data, such as a processor's trace, which is passed over; perf script "
    .. "--itrace decodes it, and perf inject --itrace turns it into samples")
  add(tally.late > 0,
    "has records too far out of order to be put in their place; reader:stats().late counts them")
  add(tally.unjoined > 0,
    "has samples whose deferred user frames never came, so their call chains end in the kernel")
  add(tally.uncounted > 0, "has the counts of too many threads to follow, so the later threads are left out")
  add(header.has_unknown_records, "has records of a newer perf's own, which are passed over")
  return found
end

return flaws
