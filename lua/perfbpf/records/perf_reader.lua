-- Makes a reader over perf rings: works out how each event's records decode.
local Streams = require "perfbpf.records.streams"
local abi = require "perfbpf.event.abi"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local event = require "perfbpf.event"
local notes = require "perfbpf.util.notes"
local reader = require "perfbpf.records.reader"
local traits = require "perfbpf.event.traits"

local perf_reader = {}

-- In place of a ring's stream: it has several, and each record's id tells which.
local BY_ID = 0

---@class perfbpf.records.PerfReading
---@field rings perfbpf.records.Rings
---@field options perfbpf.ReaderOptions
---@field notes string[]
---@field name? string
---@field data? perfbpf.Type the layout of BPF output
---@field target? table
---@field owned? table[]

---@param reading perfbpf.records.PerfReading
---@param member table
---@param has_bpf_output boolean
---@return perfbpf.Type? payload
---@return string? why_not
local function payload_of(reading, member, has_bpf_output)
  local attr = member.attr
  if not traits.samples(attr, "raw") then
    return nil
  elseif reading.data and (traits.is_bpf_output(attr) or not has_bpf_output) then
    return reading.data
  elseif attr.type == abi.TYPE.tracepoint then
    local payload, message = event.payload_of_id(attr.config)
    return payload, message
  end
end

--- Makes one stream for each variant of an event, however many descriptors it has.
---@param reading perfbpf.records.PerfReading
---@param members table[]
---@return perfbpf.records.Streams?, string?, integer?
local function describe(reading, members)
  local streams, has_bpf_output = Streams.new(), false
  for _, member in ipairs(members) do
    has_bpf_output = has_bpf_output or traits.is_bpf_output(member.attr)
  end
  for _, member in ipairs(members) do
    if not streams.index[member.variant] then
      local payload, why_not = payload_of(reading, member, has_bpf_output)
      if why_not then
        local allowed, message, code = notes.fallback(reading.notes, reading.options.strict,
          ("the payloads of %s arrive as bytes in `raw`: %s"):format(member.spec.name, why_not))
        if not allowed then
          return nil, message, code
        end
      end
      streams.index[member.variant] = streams:add(member.spec.name, member.attr, payload)
    end
  end
  return streams
end

---@param members table[]
---@return string? why_not
local function why_not_ordered(members)
  local first = members[1].attr
  for _, member in ipairs(members) do
    local attr = member.attr
    local has_untimed_side_band = traits.has_side_band(attr) and not attr.sample_id_all
    if not traits.samples(attr, "time") or has_untimed_side_band then
      return ("the records of %s have no time; add \"time\" to its sample_type, and set "
        .. "sample_id_all"):format(member.spec.name)
    elseif attr.use_clockid ~= first.use_clockid or attr.clockid ~= first.clockid then
      return ("%s and %s use different clocks; give them the same use_clockid and clockid")
        :format(members[1].spec.name, member.spec.name)
    end
  end
end

--- Whether only this thread writes records, so that none is under way while it reads.
---@param members table[]
---@return boolean
local function is_own_thread(members)
  for _, member in ipairs(members) do
    local is_this_thread = member.tid == 0 or member.tid == core.gettid()
    if member.attr.inherit or not is_this_thread then
      return false
    end
  end
  return true
end

---@param rings perfbpf.records.Rings
---@param streams perfbpf.records.Streams
---@param ordered boolean?
---@param settled boolean
---@return perfbpf.core.Cursor
local function new_cursor(rings, streams, ordered, settled)
  local natives, ring_streams, ids, id_streams = {}, {}, {}, {}
  for index, ring in ipairs(rings.list) do
    natives[index] = ring.native
    ring_streams[index] = streams.index[ring.members[1].variant]
    for _, member in ipairs(ring.members) do
      if member.variant ~= ring.members[1].variant then
        ring_streams[index] = BY_ID
      end
    end
    if ring_streams[index] == BY_ID then
      for _, member in ipairs(ring.members) do
        ids[#ids + 1] = assert(member.event:id())
        id_streams[#ids] = streams.index[member.variant]
      end
    end
  end
  return core.ring_cursor(streams.list, natives, ring_streams, ids, id_streams, ordered, settled)
end

---@param reading perfbpf.records.PerfReading
---@param members table[]
---@return string? why_not
---@return integer? errno
local function why_not_readable(reading, members)
  local rings, options = reading.rings, reading.options
  if rings.reader and not rings.reader.closed then
    return "it has a reader already; use that one, or close it first", errno.EBUSY
  elseif options.overwrite and not rings.overwrite then
    return "overwriting is chosen when an event is opened; give overwrite = true to pb.open, or set "
      .. "write_backward in the attr", errno.EINVAL
  elseif options.ordered then
    return why_not_ordered(members), errno.EINVAL
  end
  return nil
end

---@param reading perfbpf.records.PerfReading
---@return perfbpf.Reader?, string?, integer?
function perf_reader.open(reading)
  local rings, members = reading.rings, {}
  local name = reading.name or rings.name
  for _, ring in ipairs(rings.list) do
    table.move(ring.members, 1, #ring.members, #members + 1, members)
  end
  local message, code = why_not_readable(reading, members)
  if message then
    return nil, ("cannot read %s: %s"):format(name, message), code
  end
  local streams, existing
  streams, message, code = describe(reading, members)
  if not streams then
    return nil, message, code
  end
  if reading.options.existing then
    existing, message, code = require("perfbpf.records.existing").records(members, reading)
    if message then
      return nil, message, code
    end
  end
  rings.reader, message, code = reader.new {
    name = name, rings = rings.list, overwrite = rings.overwrite, notes = reading.notes,
    owned = reading.owned, existing = existing, streams = streams,
    cursor = new_cursor(rings, streams, reading.options.ordered or rings.overwrite,
      rings.overwrite or is_own_thread(members)),
  }
  if not rings.reader then
    return nil, message, code
  end
  return rings.reader
end

return perf_reader
