-- Readers of BPF ring buffers and perf event arrays.
local Rings = require "perfbpf.records.rings"
local Streams = require "perfbpf.records.streams"
local abi = require "perfbpf.event.abi"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local cpus = require "perfbpf.system.cpus"
local errno = require "perfbpf.util.errno"
local handle = require "perfbpf.util.handle"
local named_types = require "perfbpf.types.named"
local notes = require "perfbpf.util.notes"
local perf_reader = require "perfbpf.records.perf_reader"
local reader = require "perfbpf.records.reader"
local sampling = require "perfbpf.perf.sampling"
local specs = require "perfbpf.event.spec"
local traits = require "perfbpf.event.traits"

local map_reader = {}

local OPTIONS = check.join_rules(reader.OPTIONS, {
  replace = "boolean", sample_type = "string|table|number",
  bytes = function(value, what) return check.texts(value, what, "a member's name") end,
})

---@type table<perfbpf.Map, perfbpf.Reader>
local readers = setmetatable({}, { __mode = "k" })

---@param map perfbpf.Map
---@return string
local function name_of(map)
  return (map.name or "") ~= "" and map.name or map.type
end

---@param map perfbpf.Map|table
---@param options perfbpf.ReaderOptions
---@param data perfbpf.Type?
---@return perfbpf.Reader?, string?, integer?
local function open_ring_buffer(map, options, data)
  for _, name in ipairs { "pages", "overwrite", "existing", "sample_type" } do
    if options[name] then
      check.raise("reader: %s is for perf rings; a ringbuf has the size that its map was given, and "
        .. "carries only what programs write", name)
    end
  end
  local guard <close> = handle.guard()
  local native, message, code = guard:hold(core.map_bpf_ring(map:fileno(), map.max_entries))
  if not native then
    return nil, ("cannot map the %s: %s"):format(map:label(), message), code
  end
  local streams = Streams.new()
  streams:add(name_of(map), nil, data)
  local members = { { event = map.native } }
  local opened
  opened, message, code = reader.new {
    name = "the " .. map:label(), stream_name = name_of(map), notes = {}, owned = { native },
    rings = { { native = native, cpu = -1, size = map.max_entries, chatty = true, members = members } },
    cursor = core.ring_cursor(streams.list, { native }, { 1 }, {}, {}),
    streams = streams, lost = function() return map:lost() end,
  }
  if opened then
    guard:release()
  end
  return opened, message, code
end

--- The attr for the empty slots. It goes by the script's own events, so that all can be merged.
---@param options perfbpf.ReaderOptions
---@param model perfbpf.Attr?
---@return perfbpf.Attr
local function output_attr(options, model)
  local attr = specs.attr(abi.TYPE.software, abi.SOFTWARE.bpf_output)
  attr.sample_period = 1
  attr.sample_type = (options.sample_type or 0) --[[@as integer]]
  attr.write_backward = options.overwrite or model ~= nil and model.write_backward
  local needs_time = options.ordered or attr.write_backward
  attr.sample_type = attr.sample_type | abi.SAMPLE.raw | (needs_time and abi.SAMPLE.time or 0)
  attr.read_format = abi.FORMAT.lost
  sampling.set_clock_and_watermark(attr, {}, options)
  if model then
    attr.use_clockid, attr.clockid = model.use_clockid, model.clockid
  end
  return attr
end

---@param spec perfbpf.event.Spec
---@param cpu integer
---@return table? descriptor
---@return string? message
---@return integer? errno
local function open_output(spec, cpu)
  local attr = spec.attr
  local event, _, code = core.perf_event_open(attr, -1, cpu, nil, 0)
  if code == errno.EINVAL and attr.read_format ~= 0 then
    attr.read_format = 0 -- before Linux 6.0; the reader says so if it ever matters
    event, _, code = core.perf_event_open(attr, -1, cpu, nil, 0)
  end
  if not event then
    ---@cast code integer
    return nil, require("perfbpf.perf.diagnose").explain(spec, attr, -1, cpu, nil, code), code
  end
  return { event = event, attr = attr, spec = spec, variant = spec.variants[1], cpu = cpu, tid = -1 }
end

--- The events that the script put in the slots, each once.
---@param map perfbpf.Map|table
---@return table[]
local function adopted(map)
  local slots, descriptors, seen = {}, {}, {}
  for slot in pairs(map.slots) do
    slots[#slots + 1] = slot
  end
  table.sort(slots)
  for _, slot in ipairs(slots) do
    local descriptor = map.slots[slot]
    if not seen[descriptor.event] then
      seen[descriptor.event] = true
      descriptors[#descriptors + 1] = descriptor
    end
  end
  return descriptors
end

---@param map perfbpf.Map|table
---@param options perfbpf.ReaderOptions
---@param descriptors table[]
---@return string? why_not
---@return integer? errno
local function why_not_readable(map, options, descriptors)
  if map.foreign and not options.replace then
    return "its slots may hold another process's events, which cannot be read back; replace = true "
      .. "takes them over", errno.EBUSY
  end
  for _, descriptor in ipairs(descriptors) do
    if descriptor.event:is_closed() then
      return "an event in its slots has been closed; keep it open, or delete its slot", errno.EBADF
    elseif not traits.writes_records(descriptor.attr) then
      return ("its slots hold %s, which only counts; BPF output needs bpf-output events, or empty "
        .. "slots"):format(descriptor.spec.name), errno.EINVAL
    end
  end
end

--- Opens an event for each online CPU whose slot is empty.
---@param map perfbpf.Map|table
---@param attr perfbpf.Attr
---@param guard perfbpf.Guard
---@return table[]?, string?, integer?
local function open_missing(map, attr, guard)
  local spec = specs.new("software", { { attr = attr } })
  spec.name = name_of(map)
  local descriptors = {}
  for _, cpu in ipairs(cpus.online()) do
    if cpu < map.max_entries and not map.slots[cpu] then
      local descriptor, message, code = open_output(spec, cpu)
      if not descriptor then
        return nil, message, code
      end
      guard:hold(descriptor.event)
      descriptors[#descriptors + 1] = descriptor
    end
  end
  return descriptors
end

--- Puts our events in the map, which would keep them and their rings alive if they stayed there.
---@param map perfbpf.Map|table
---@param own table[]
---@param guard perfbpf.Guard
---@return true?, string?, integer?
local function fill_slots(map, own, guard)
  for _, descriptor in ipairs(own) do
    local cpu = descriptor.cpu
    guard:hold { close = function()
      if not map.foreign and not map.slots[cpu] and not map.native:is_closed() then
        map.native:delete(("I4"):pack(cpu))
      end
    end }
    local stored, message, code = map:put_event(cpu, descriptor.event)
    if not stored then
      return nil, message, code
    end
  end
  return true
end

---@param map perfbpf.Map|table
---@param options perfbpf.ReaderOptions
---@param list string[] notes
---@return true?, string?, integer?
local function check_slot_count(map, options, list)
  local online = cpus.online()
  if online[#online] < map.max_entries then
    return true
  end
  return notes.fallback(list, options.strict, ("the %s has %d slots, so "
    .. "programs cannot write to it on higher CPUs; give it no max_entries")
    :format(map:label(), map.max_entries), errno.E2BIG)
end

--- Fills the empty slots with events, which get their rings before a program can write to them.
---@param map perfbpf.Map|table
---@param descriptors table[] the script's own events; it gains the new ones
---@param options perfbpf.ReaderOptions
---@param list string[] notes
---@param guard perfbpf.Guard
---@return perfbpf.records.Rings?, string?, integer?
local function map_rings(map, descriptors, options, list, guard)
  local model = descriptors[1] and descriptors[1].attr
  local own, message, code = open_missing(map, output_attr(options, model), guard)
  if not own then
    return nil, message, code
  end
  table.move(own, 1, #own, #descriptors + 1, descriptors)
  local rings, reason, ring_code = guard:hold(Rings.open(descriptors, options, list))
  if not rings then
    return nil, reason, ring_code
  end
  local filled, refusal, fill_code = fill_slots(map, own, guard)
  return filled and rings, refusal, fill_code
end

---@param map perfbpf.Map|table
---@param options perfbpf.ReaderOptions
---@param data perfbpf.Type?
---@return perfbpf.Reader?, string?, integer?
local function open_event_array(map, options, data)
  local descriptors, list = adopted(map), {}
  local message, code = why_not_readable(map, options, descriptors)
  if message then
    return nil, ("cannot read the %s: %s"):format(map:label(), message), code
  end
  local allowed
  allowed, message, code = check_slot_count(map, options, list)
  if not allowed then
    return nil, message, code
  end
  local guard <close> = handle.guard()
  local rings
  rings, message, code = map_rings(map, descriptors, options, list, guard)
  if not rings then
    return nil, message, code
  end
  local opened
  opened, message, code = perf_reader.open {
    name = "the " .. map:label(), rings = rings, options = options, notes = list, data = data,
    owned = guard.held,
  }
  if opened then
    guard:release()
  end
  return opened, message, code
end

local OPENERS = { ringbuf = open_ring_buffer, perf_event_array = open_event_array }

---@param map perfbpf.Map|table
---@param options? perfbpf.ReaderOptions
---@return perfbpf.Reader?, string?, integer?
function map_reader.open(map, options)
  options = check.options(options, "reader", OPTIONS)
  if not OPENERS[map.type] then
    check.raise("the %s has no records; a ringbuf or a perf_event_array has", map:label())
  elseif readers[map] and not readers[map].closed then
    return nil, ("cannot read the %s: it has a reader already; use that one, or close it first")
      :format(map:label()), errno.EBUSY
  end
  local data, message, code = map:payload_type(options.data)
  if message then
    return nil, message, code
  elseif options.bytes then
    data = named_types.with_bytes(data, options.bytes)
  end
  local guard <close> = handle.guard()
  local opened
  opened, message, code = guard:hold(OPENERS[map.type](map, options, data))
  if not opened then
    return nil, message, code
  end
  readers[map] = opened
  opened.state.overflows = function() return map:review_links().overflows end
  map:own(opened)
  guard:release()
  return opened
end

return map_reader
