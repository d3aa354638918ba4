-- What sampling adds to a set of events: the attr fields that a reader needs, and the rings.
local check = require "perfbpf.util.check"
local errno = require "perfbpf.util.errno"
local handle = require "perfbpf.util.handle"
local ring_size = require "perfbpf.records.ring_size"
local traits = require "perfbpf.event.traits"

local sampling = {}

--- The rules for the options of `pb.open` that concern rings.
sampling.OPTIONS = { pages = check.range(1, ring_size.MOST_PAGES), overwrite = "boolean" }

local SAMPLE, FORMAT = traits.SAMPLE, traits.FORMAT
local CLOCK_MONOTONIC = 1

--- Whether any of the events writes records.
---@param specs perfbpf.event.Spec[]
---@return boolean
function sampling.wanted(specs)
  for _, spec in ipairs(specs) do
    for _, variant in ipairs(spec.variants) do
      if traits.writes_records(variant.attr) then
        return true
      end
    end
  end
  return false
end

---@param attr perfbpf.Attr
---@param given table<string, boolean?>
---@param options { pages: integer? }
function sampling.set_clock_and_watermark(attr, given, options)
  if not given.use_clockid and not attr.use_clockid then
    attr.use_clockid, attr.clockid = true, given.clockid and attr.clockid or CLOCK_MONOTONIC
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
  if spec.given.sample_type or attr.sample_type & ~(spec.sample_bits or 0) ~= 0 then
    return 0
  end
  local has_payload = attr.type == traits.TRACEPOINT or traits.is_bpf_output(attr)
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
  if not (options.only_throttles and require("perfbpf.system.linux").is_older_than("6.0")) then
    attr.read_format = attr.read_format | FORMAT.lost | (spec.group and FORMAT.id or 0)
  end
  attr.write_backward = attr.write_backward or options.overwrite == true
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
---@param options? { pages: integer?, overwrite: boolean?, only_throttles: boolean? }
---@return true
function sampling.prepare(specs, options)
  for _, spec in ipairs(specs) do
    for _, variant in ipairs(spec.variants) do
      sampling.set_clock_and_watermark(variant.attr, spec.given, options or {})
      if traits.writes_records(variant.attr) then
        prepare_writer(spec, variant.attr, options or {})
      end
    end
  end
  return true
end

--- Maps rings for those of the descriptors that write records.
---@param descriptors table[]
---@param options? { pages: integer?, strict: boolean? }
---@param notes string[]
---@return perfbpf.records.Rings?, string?, integer?
function sampling.map(descriptors, options, notes)
  local writers = {}
  for _, descriptor in ipairs(descriptors) do
    writers[#writers + 1] = traits.writes_records(descriptor.attr) and descriptor or nil
  end
  if #writers == 0 then
    local name = descriptors[1] and descriptors[1].spec.name or "these events"
    return nil, ("cannot read records from %s: it only counts; give it a sample_period, a sample_freq "
      .. "or a side-band bit such as comm"):format(name), errno.EINVAL
  end
  return require("perfbpf.records.rings").open(writers, options or {}, notes)
end

---@param options any
---@return perfbpf.ReaderOptions
---@return perfbpf.Type? data
local function check_options(options)
  options = check.options(options, "reader", require("perfbpf.records.reader").OPTIONS)
  return options, options.data and require("perfbpf.types.named").resolve(options.data, "data")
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
  return require("perfbpf.records.perf_reader").open {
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
  local notes, reader = {}, nil
  local rings, message, code = guard:hold(sampling.map(descriptors, options, notes))
  if rings then
    reader, message, code = require("perfbpf.records.perf_reader").open {
      rings = rings, options = options, notes = notes, data = data, owned = { rings },
    }
  end
  if not reader then
    return nil, message, code
  end
  guard:release()
  return reader
end

return sampling
