-- The events of a recording as its reader needs them: their names, and how their records decode.
local Streams = require "perfbpf.records.streams"
local abi = require "perfbpf.event.abi"
local describe = require "perfbpf.event.describe"
local format = require "perfbpf.event.format"
local traits = require "perfbpf.event.traits"

local events = {}

local SAMPLE = abi.SAMPLE
local BEFORE_ID = SAMPLE.ip | SAMPLE.tid | SAMPLE.time | SAMPLE.addr

--- perf's modifiers for what an attr leaves out, as perf shows an event whose name it was not told.
---@param attr perfbpf.Attr
---@return string
local function modifiers_of(attr)
  local letters = ""
  if attr.exclude_kernel or attr.exclude_user or attr.exclude_hv then
    letters = (attr.exclude_kernel and "" or "k") .. (attr.exclude_user and "" or "u")
      .. (attr.exclude_hv and "" or "h")
  end
  letters = letters .. ("p"):rep(attr.precise_ip)
  if attr.exclude_host or attr.exclude_guest == (letters ~= "") then
    letters = letters .. (attr.exclude_host and "" or "H") .. (attr.exclude_guest and "" or "G")
  end
  return letters == "" and "" or ":" .. letters
end

---@param attr perfbpf.Attr
---@param facts perfbpf.recording.Facts
---@return perfbpf.recording.Format?
local function format_of(attr, facts)
  return attr.type == abi.TYPE.tracepoint and facts.tracing and facts.tracing.formats[attr.config] or nil
end

---@param attr perfbpf.Attr
---@param facts perfbpf.recording.Facts
---@return string
local function name_from(attr, facts)
  local tracepoint, pmu = format_of(attr, facts), facts.pmus and facts.pmus[attr.type]
  if tracepoint then
    return tracepoint.name
  end
  local name = describe.portable_name(attr)
  return name and name .. modifiers_of(attr) or describe.by_numbers(attr, pmu)
end

--- Gives every event a name.
---@param header perfbpf.recording.Header
function events.name(header)
  local named = header.facts.named_events or {}
  for index, event in ipairs(header.events) do
    local listed = named[index] and named[index].name ~= "" and named[index].name
    event.name = event.name or listed or name_from(event.attr, header.facts)
  end
end

--- Where an event's samples have its id, as a number that is equal for equal places; nil if they have none.
---@param attr perfbpf.Attr
---@return integer?
local function place_of_id(attr)
  if traits.samples(attr, "identifier") then
    return 0
  end
  local bits, place = attr.sample_type & BEFORE_ID, 0
  while bits ~= 0 do
    bits, place = bits & bits - 1, place + 1
  end
  return traits.samples(attr, "id") and place or nil
end

--- Whether the event of each sample can be told.
---@param list perfbpf.recording.Event[]
---@return boolean
function events.are_told_apart(list)
  local first = place_of_id(list[1].attr)
  for index = 2, #list do
    if not first or place_of_id(list[index].attr) ~= first then
      return false
    end
  end
  return true
end

---@param attr perfbpf.Attr
---@param facts perfbpf.recording.Facts
---@param data perfbpf.Type? the script's layout for BPF output
---@return perfbpf.Type? payload
---@return string? why_not
local function payload_of(attr, facts, data)
  if not traits.samples(attr, "raw") then
    return nil
  elseif attr.type ~= abi.TYPE.tracepoint then
    return data
  end
  local tracepoint = format_of(attr, facts)
  if not tracepoint then
    return nil, "the recording lacks its format"
  elseif not (tracepoint.payload or tracepoint.problem) then
    local payload, problem = format.parse(tracepoint.text, tracepoint.name, tracepoint.long_size)
    tracepoint.problem = payload and format.damage_in(tracepoint.text, payload) or problem
    tracepoint.payload = not tracepoint.problem and payload or nil
  end
  return tracepoint.payload, tracepoint.problem
end

--- A stream for each event. One that only counts has its samples taken by its group's leader, and in
--- the leader's form.
---@param header perfbpf.recording.Header
---@param data perfbpf.Type? the script's layout for BPF output
---@return perfbpf.records.Streams
---@return string[] fallbacks
function events.streams(header, data)
  local streams, fallbacks, leader = Streams.new(header.facts.arch), {}, nil
  for _, event in ipairs(header.events) do
    if traits.writes_records(event.attr) then
      leader = traits.samples(event.attr, "read") and event.attr or nil
    end
    local attr = (leader or event.attr):clone()
    attr.sample_type = attr.sample_type | SAMPLE.period
    local payload, why_not = payload_of(attr, header.facts, data)
    if why_not then
      fallbacks[#fallbacks + 1] =
        ("the payloads of %s arrive as bytes in `raw`: %s"):format(event.name, why_not)
    end
    streams:add(event.name --[[@as string]], attr, payload)
  end
  return streams, fallbacks
end

return events
