-- What a reader has read and what it has missed: its statistics, and the notes about them.
local Rings = require "perfbpf.records.rings"
local abi = require "perfbpf.event.abi"
local check = require "perfbpf.util.check"
local json = require "perfbpf.util.json"
local linux = require "perfbpf.system.linux"
local notes = require "perfbpf.util.notes"
local traits = require "perfbpf.event.traits"

local accounts = {}

---@class perfbpf.records.Ring
---@field note_on_throttling? string on the first ring, once pb.on_note has heard it

--- A reader's totals since its rings were mapped. `side_band`, `unhandled`, `late` and `overwritten` are nil
--- when they would be 0.
---@class perfbpf.ReaderStats
---@field records integer Records taken from the rings, not counting those that report loss or throttling.
---@field lost integer? Records that were dropped. It is nil where the kernel does not count them: in a BPF
--- ring buffer that a C program writes, and in an `overwrite` ring that has wrapped.
---@field throttled integer How often the kernel paused an event that sampled too fast.
---@field side_band integer? How many of `records` were not samples.
---@field unhandled integer? How many of `records` were skipped because their kind had no callback.
---@field late integer? How many of `records` reached an ordered reader too late to be put in order.
---@field overwritten integer? Bytes of old records that an `overwrite` ring replaced with newer ones.
local Stats = { __name = "perfbpf.reader_stats" }
Stats.__index = Stats

local check_stats = check.instance_of(Stats, "stats")

--- The fields, as JSON.
---@return string
function Stats:json()
  return json.encode(json.object(check_stats(self),
    "records lost throttled side_band unhandled late overwritten"))
end

-- The statistics that are left out when they are 0.
local RARE = {
  { field = "side_band", label = "side-band" }, { field = "unhandled", label = "without a callback" },
  { field = "late", label = "out of order" }, { field = "overwritten", label = "bytes overwritten" },
}

---@return string
function Stats:__tostring()
  local parts = { self.records .. " records", self.lost and self.lost .. " lost" or "losses unknown" }
  if self.throttled > 0 then
    parts[#parts + 1] = ("throttled %d times"):format(self.throttled)
  end
  for _, rare in ipairs(RARE) do
    if self[rare.field] then
      parts[#parts + 1] = self[rare.field] .. " " .. rare.label
    end
  end
  return table.concat(parts, ", ")
end

-- As in enum pb_news.
local LOST, FILLED, THROTTLED, UNDECODED, LATE, PADDED = 1, 2, 4, 8, 16, 32

local SENTENCES = {
  lost = "%s lost records because a ring was full; reader:stats().lost counts them. Give it %s, or "
    .. "do less for each record (reader:fields is the cheapest)",
  dropped = "the kernel dropped records of %s although no ring was full, as it does when output is "
    .. "paused or a record does not fit; reader:stats().lost counts them",
  unknown = "%s was nearly full, and the kernel does not count what a ring buffer drops. Make it "
    .. "larger, or count failed reservations in the program",
  short = "a ring of %s was full, and the kernel reports such losses only when another record "
    .. "follows, so `lost` may be too low. read_format \"lost\" (Linux 6.0) makes it exact",
  derived = "a ring of %s was full, so `lost` comes from the event's count, and includes any sample "
    .. "that a BPF program held back. read_format \"lost\" (Linux 6.0) makes it exact",
  undecoded = "some records of %s are shorter than their layout or name no known event; they arrive "
    .. "as bytes in `raw`, and as false from reader:fields",
  late = "some records of %s reached their ring too late to be put in order; reader:stats().late "
    .. "counts them",
  padded = "some records of %s end inside their last array, and the kernel pads a perf record with up to "
    .. "7 stale bytes, which may show as more elements; go by a count in the record, or use a ringbuf",
}

---@param state perfbpf.records.State
---@param key string
---@param detail any
local function note(state, key, detail)
  if not state.noted[key] then
    state.noted[key] = true
    local sentence = state.recorded and state.recorded.sentences[key] or SENTENCES[key]
    notes.add(state.notes, sentence:format(state.name, detail))
  end
end

---@param state perfbpf.records.State
function accounts.leave_losses_unsaid(state)
  state.noted.lost, state.noted.dropped = true, true
end

--- The kernel's own count of an event's losses; nil if it keeps none.
---@param member table
---@return integer?
function accounts.lost_by(member)
  if member.attr.read_format & abi.FORMAT.lost == 0 or member.event:is_closed() then
    return nil
  end
  local count, reading = member.event:read()
  if not count then
    return nil
  elseif reading.lost or #reading == 1 then
    return reading.lost or reading[1].lost
  end
  local id = member.event:id()
  for _, entry in ipairs(reading) do
    if entry.id == id then
      return entry.lost
    end
  end
end

--- A link and its reader share their rings, and pb.on_note hears from only the first of them.
---@param rings perfbpf.records.Ring[]
---@param name string of the events
---@param list string[] notes
function accounts.note_throttling(rings, name, list)
  local first = rings[1]
  if first.note_on_throttling then
    notes.adopt(list, first.note_on_throttling)
    return
  end
  first.note_on_throttling = ("the kernel throttled %s, so samples are missing: it allows "
    .. "kernel.perf_event_max_sample_rate (now %s) a second on each CPU. Sample less often, or raise that "
    .. "sysctl"):format(name, linux.sysctl("perf_event_max_sample_rate") or "unknown")
  notes.add(list, first.note_on_throttling)
end

---@param state perfbpf.records.State
local function note_throttled(state)
  if state.recorded then
    note(state, "throttled")
  else
    accounts.note_throttling(state.rings, state.name, state.notes)
  end
end

---@param ring perfbpf.records.Ring
---@return boolean
local function samples_every_hit(ring)
  for _, member in ipairs(ring.members) do
    if member.attr and not traits.samples_every_hit(member.attr) then
      return false
    end
  end
  return true
end

--- How often the kernel has paused the events of rings that may have no reader.
---@param rings perfbpf.records.Ring[]
---@param get_no_samples boolean no samples are written, so every two lost records were a pause and its end
---@return integer
function accounts.throttles(rings, get_no_samples)
  local seen, lost = 0, 0
  for _, ring in ipairs(rings) do
    -- Searching what is unread takes long in a flood, and the events that flood are not paused.
    local here = samples_every_hit(ring) and ring.native:tally().throttled or ring.native:throttles()
    seen = seen + here
    if get_no_samples and here > 0 then
      for _, member in ipairs(ring.members) do
        lost = lost + (accounts.lost_by(member) or 0)
      end
    end
  end
  return seen + lost // 2
end

--- Estimates the losses of a ring that ended full, as the events' hits less the samples that arrived.
---@param state perfbpf.records.State
---@param ring perfbpf.records.Ring
---@param tally perfbpf.core.RingTally
---@return integer
local function estimate(state, ring, tally)
  local hits = ring.counted_before and Rings.hits(ring)
  local waiting, holds = state.cursor:survey()
  if waiting > 0 or holds then
    return tally.lost
  elseif not hits then
    note(state, "short")
    return tally.lost
  end
  local missing = hits - ring.counted_before - tally.samples
  if missing > tally.lost then
    note(state, "derived")
  end
  return math.max(missing, tally.lost)
end

--- A LOST record is written only when a later record fits, so the events are asked as well.
---@param state perfbpf.records.State
---@param ring perfbpf.records.Ring
---@param tally perfbpf.core.RingTally
---@return integer?
local function lost_in(state, ring, tally)
  if state.lost then
    return state.lost()
  end
  local total, is_complete = 0, true
  for _, member in ipairs(ring.members) do
    local lost = accounts.lost_by(member)
    if lost then
      total = total + lost
    else
      is_complete = false
    end
  end
  if not is_complete and tally.ended_full then
    return math.max(total, estimate(state, ring, tally))
  end
  return math.max(total, tally.lost)
end

---@param state perfbpf.records.State
local function note_loss(state)
  if state.noted.lost then
    return
  end
  local overflows = state.overflows and state.overflows() or {}
  if overflows[1] then -- the programs have said it, and with their lines
    state.noted.lost = true
    return notes.adopt_all(state.notes, overflows)
  end
  local is_only_the_processors = state.recorded and state.lost() == 0
  local was_full = state.lost ~= nil and not is_only_the_processors
  for _, ring in ipairs(state.rings) do
    if not was_full and not ring.native:is_closed() then
      was_full = ring.native:tally().was_full
    end
  end
  note(state, was_full and "lost" or "dropped", state.lost and "a larger ring buffer" or "more pages")
end

---@param state perfbpf.records.State
---@return perfbpf.ReaderStats
function accounts.stats(state)
  local stats = { records = 0, lost = 0, throttled = 0, side_band = 0, overwritten = 0 }
  for _, ring in ipairs(state.rings) do
    local tally = ring.native:tally()
    local lost = lost_in(state, ring, tally)
    stats.records = stats.records + tally.records
    stats.throttled = stats.throttled + tally.throttled
    stats.side_band = stats.side_band + tally.records - tally.samples
    stats.overwritten = stats.overwritten + tally.overwritten
    if lost and stats.lost then
      stats.lost = stats.lost + lost + tally.lost_samples
    else
      stats.lost = nil -- unknown for one ring is unknown for all
    end
  end
  stats.unhandled, stats.late = state.cursor:tally()
  if state.recorded then
    stats.late = state.recorded.replay:tally().late
  end
  for _, rare in ipairs(RARE) do
    if stats[rare.field] <= 0 then
      stats[rare.field] = nil
    end
  end
  if stats.overwritten then
    stats.lost = nil
  elseif stats.lost and stats.lost > 0 and not state.overwrite then
    note_loss(state)
  end
  return setmetatable(stats, Stats)
end

--- Adds a "lost" record for each ring that has losses of which the script has not heard.
---@param state perfbpf.records.State
---@param pending perfbpf.Record[]
function accounts.announce_losses(state, pending)
  for _, ring in ipairs(state.rings) do
    if state.cursor:is_closed() then
      return
    end
    local tally = ring.native:tally()
    local total, fresh = nil, 0
    if tally.ended_full or state.lost then
      total = lost_in(state, ring, tally)
    end
    if total and not state.cursor:is_closed() then
      fresh = ring.native:announce(total)
    end
    if fresh > 0 then
      local member = ring.members[1]
      pending[#pending + 1] = {
        kind = "lost", event = member.spec and member.spec.name or state.stream_name, lost = fresh,
        cpu = ring.cpu >= 0 and ring.cpu or nil,
      }
      note_loss(state)
    elseif state.lost and not total then
      note(state, "unknown")
    end
  end
end

--- Acts on what the last pass found.
---@param state perfbpf.records.State
---@param news integer
---@param pending perfbpf.Record[]
function accounts.review(state, news, pending)
  if news & FILLED ~= 0 then
    accounts.announce_losses(state, pending)
  end
  if news & LOST ~= 0 and not state.overwrite then
    note_loss(state)
  end
  if news & THROTTLED ~= 0 then
    note_throttled(state)
  end
  if news & UNDECODED ~= 0 then
    note(state, "undecoded")
  end
  if news & LATE ~= 0 then
    note(state, "late")
  end
  if news & PADDED ~= 0 then
    note(state, "padded")
  end
end

--- Notes the losses and the throttling that no pass has come to, as the script has stopped reading.
---@param state perfbpf.records.State
function accounts.settle(state)
  if state.overwrite or state.cursor:is_closed() then
    return
  end
  local is_throttled = accounts.throttles(state.rings, false) > 0
  accounts.stats(state)
  if is_throttled then
    note_throttled(state)
  end
end

return accounts
