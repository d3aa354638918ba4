-- What sampling adds to a set of events: the attr fields that a reader needs, and the rings.
local Rings = require "perfbpf.records.rings"
local abi = require "perfbpf.event.abi"
local check = require "perfbpf.util.check"
local errno = require "perfbpf.util.errno"
local handle = require "perfbpf.util.handle"
local linux = require "perfbpf.system.linux"
local named_types = require "perfbpf.types.named"
local perf_reader = require "perfbpf.records.perf_reader"
local readers = require "perfbpf.records.reader"
local ring_size = require "perfbpf.records.ring_size"
local traits = require "perfbpf.event.traits"

local sampling = {}

local SAMPLE, FORMAT = abi.SAMPLE, abi.FORMAT

---@param attr perfbpf.Attr
---@param given table<string, boolean?>
---@param options { pages: integer? }
function sampling.set_clock_and_watermark(attr, given, options)
  if not given.use_clockid and not attr.use_clockid then
    attr.use_clockid = true
    if not given.clockid then
      attr.clockid = abi.CLOCK.monotonic
    end
  end
  if attr.wakeup_events == 0 and traits.writes_records(attr) then
    attr.watermark, attr.wakeup_watermark = true, ring_size.watermark(options.pages)
  end
end

--- The fields of an event whose sample_type the script left open.
---@param spec perfbpf.event.Spec
---@param attr perfbpf.Attr
---@return integer
local function usual_fields(spec, attr)
  local has_own_fields = attr.sample_type & ~(spec.sample_bits or 0) ~= 0
  if spec.given.sample_type or has_own_fields then
    return 0
  end
  local has_payload = attr.type == abi.TYPE.tracepoint or traits.is_bpf_output(attr)
  return SAMPLE.tid | (has_payload and SAMPLE.raw or SAMPLE.ip) | (attr.freq and SAMPLE.period or 0)
end

---@param spec perfbpf.event.Spec
---@param attr perfbpf.Attr
---@param options { overwrite: boolean?, only_throttles: boolean? }
local function prepare_writer(spec, attr, options)
  attr.sample_type = attr.sample_type | usual_fields(spec, attr)
    | SAMPLE.identifier | SAMPLE.time | SAMPLE.cpu
  attr.sample_id_all = true
  -- Where no samples are written, an old kernel's lack of `lost` is not worth a fallback.
  if not (options.only_throttles and linux.is_older_than("6.0")) then
    attr.read_format = attr.read_format | FORMAT.lost | (spec.group and FORMAT.id or 0)
  end
  if options.overwrite == true then
    attr.write_backward = true
  end
  -- Without `mmap` the kernel does not look for events that have `mmap2`.
  attr.mmap = attr.mmap or attr.mmap2
  if traits.is_bpf_output(attr) then
    attr.sample_type = attr.sample_type | SAMPLE.raw
    attr.sample_period = math.max(attr.sample_period, 1)
  end
end

--- Adds what a reader needs to each variant's attr. Events that only count get just the clock, which
--- the members of a group must agree on.
---@param specs perfbpf.event.Spec[]
---@param options { pages: integer?, overwrite: boolean?, only_throttles: boolean? }
function sampling.prepare(specs, options)
  for _, spec in ipairs(specs) do
    for _, variant in ipairs(spec.variants) do
      sampling.set_clock_and_watermark(variant.attr, spec.given, options)
      if traits.writes_records(variant.attr) then
        prepare_writer(spec, variant.attr, options)
      end
    end
  end
end

--- Maps rings for those of the descriptors that write records.
---@param descriptors table[]
---@param options? { pages: integer?, strict: boolean? }
---@param notes string[]
---@return perfbpf.records.Rings?, string?, integer?
function sampling.map(descriptors, options, notes)
  local writers = {}
  for _, descriptor in ipairs(descriptors) do
    if traits.writes_records(descriptor.attr) then
      writers[#writers + 1] = descriptor
    end
  end
  if #writers == 0 then
    local name = descriptors[1] and descriptors[1].spec.name or "these events"
    return nil, ("cannot read records from %s: it only counts; give it a sample_period, a sample_freq "
      .. "or a side-band bit such as comm"):format(name), errno.EINVAL
  end
  return Rings.open(writers, options or {}, notes)
end

---@param options any
---@return perfbpf.ReaderOptions
---@return perfbpf.Type? data
local function check_options(options)
  options = check.options(options, "reader", readers.OPTIONS)
  return options, options.data and named_types.resolve(options.data, "data")
end

--- A set's reader. The rings stay the set's, and are mapped now if they were not yet.
---@param set perfbpf.Set|table
---@param given? perfbpf.ReaderOptions
---@return perfbpf.Reader?, string?, integer?
function sampling.reader(set, given)
  local options, data = check_options(given)
  local notes = {}
  if not set.rings then
    local rings, message, code = sampling.map(set.descriptors, options, notes)
    if not rings then
      return nil, message, code
    end
    set.rings = rings
  elseif options.pages and ring_size.round_up(options.pages) ~= set.rings.pages then
    check.raise("reader: the rings were mapped with %d pages when the events were opened; give "
      .. "pages = %d there", set.rings.pages, options.pages)
  end
  return perf_reader.open {
    rings = set.rings, options = options, notes = notes, data = data, target = set.target,
  }
end

--- A reader that maps rings of its own.
---@param descriptors table[]
---@param given? perfbpf.ReaderOptions
---@return perfbpf.Reader?, string?, integer?
function sampling.reader_of(descriptors, given)
  local options, data = check_options(given)
  local guard <close> = handle.guard()
  local notes = {}
  local rings, message, code = guard:hold(sampling.map(descriptors, options, notes))
  if not rings then
    return nil, message, code
  end
  local reader
  reader, message, code = perf_reader.open {
    rings = rings, options = options, notes = notes, data = data, owned = { rings },
  }
  if not reader then
    return nil, message, code
  end
  guard:release()
  return reader
end

return sampling
