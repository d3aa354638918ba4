-- Prepares events for sampling stacks, and sizes their rings.
local PROBE_KINDS = require "perfbpf.event.probe_kinds"
local core = require "perfbpf.native"
local cpus = require "perfbpf.system.cpus"
local errno = require "perfbpf.util.errno"
local event = require "perfbpf.event"
local machine = require "perfbpf.system.machine"
local notes = require "perfbpf.util.notes"
local proc = require "perfbpf.system.proc"
local processor = require "perfbpf.event.processor"
local rate = require "perfbpf.event.rate"
local ring_size = require "perfbpf.records.ring_size"
local specs = require "perfbpf.event.spec"
local targets = require "perfbpf.system.target"
local traits = require "perfbpf.event.traits"
local unwinding = require "perfbpf.tools.unwinding"

local sampler = {}

local SIDE_BAND = { "mmap", "mmap2", "comm", "comm_exec", "task" }

-- The usual ring cannot hold what a fast rate writes while symbols load, or what a function writes
-- while nothing reads.
local FAST_FREQUENCY, FAST_BYTES, FUNCTION_BYTES = 2000, 4 << 20, 16 << 20

-- Threads that hit a probe in a loop write gigabytes a second, and keep the reader from the CPUs meanwhile.
local PROBE_BYTES, ALL_PROBE_BYTES, PROBE_MEMORY_DIVISOR = 128 << 20, 256 << 20, 16

--- Has an event report the mappings and the names that give samples their meaning.
---@param attr perfbpf.Attr
function sampler.ask_for_side_band(attr)
  for _, bit in ipairs(SIDE_BAND) do
    attr[bit] = true
  end
  attr.ksymbol = not attr.exclude_kernel and machine.may_watch_kernel()
  attr.build_id = false -- it takes the place of the inode, by which files are recognised
end

---@param spec perfbpf.event.Spec
---@param attr perfbpf.Attr
---@param options perfbpf.ProfileOptions
local function configure(spec, attr, options)
  rate.set(spec, attr, options)
  local fields = "tid|callchain" .. (rate.can_show_period(attr) and "|period" or "")
  attr.sample_type = fields .. (specs.needs_counter(spec) and "|ip" or "") --[[@as integer]]
  sampler.ask_for_side_band(attr)
end

---@param spec perfbpf.event.Spec of the kind "tool"
---@return string
function sampler.why_not_sampled(spec)
  return ("'%s' cannot be sampled, as it is no kernel event; use cpu-clock"):format(spec.name)
end

--- Whether it is a probe that is to cover later threads and children, which takes BPF.
---@param spec perfbpf.event.Spec
---@param request perfbpf.tools.SourceRequest
---@return boolean
function sampler.must_follow(spec, request)
  local kind = request.target.kind
  return PROBE_KINDS[spec.kind] ~= nil and request.options.inherit ~= false
    and (kind == "process" or kind == "child")
end

--- Why BPF cannot take a probe's samples.
---@param spec perfbpf.event.Spec
---@return string?
function sampler.why_not_followed(spec)
  if spec.attr.freq then
    return "that keeps no frequency, so give a period instead"
  end
  return spec.group and "that takes no group, so name the probe outside the braces" or nil
end

--- Opens events on the threads that exist, where a probe cannot be had for the later ones too.
---@generic T
---@param subject string what then covers less
---@param cause string?
---@param request perfbpf.tools.SourceRequest
---@param open fun(inherit: false): T?, string?, integer?
---@return T?, string?, integer?
function sampler.open_without_following(subject, cause, request, open)
  local opened, message, code = open(false)
  if not opened then
    return nil, message, code
  end
  local allowed, refusal, refusal_code = notes.fallback(request.notes, request.options.strict,
    ("%s covers only the threads that exist now, as following the later ones takes BPF: %s")
      :format(subject, cause))
  return allowed and opened, refusal, refusal_code
end

--- Calls `open` with the events. Without any it takes cycles, or the clock where those cannot be sampled.
---@generic T
---@param given any
---@param request perfbpf.tools.SourceRequest
---@param open fun(given: any, request: any): T?, string?, integer?
---@return T?, string?, integer?
function sampler.open_or_default(given, request, open)
  if given ~= nil then
    return open(given, request)
  end
  local cycles, reason = open("cycles", request)
  if cycles then
    return cycles
  end
  local clock, message, code = open("cpu-clock", request)
  if not clock then
    return nil, message, code
  end
  if not processor.of().cores[1] then
    reason = "this machine has no hardware PMU"
  end
  local allowed, refusal, refusal_code =
    notes.fallback(request.notes, request.options.strict, "cpu-clock stands in for cycles: " .. reason)
  return allowed and clock, refusal, refusal_code
end

--- Resolves the event, and sets its rate and what it records.
---@param given perfbpf.OneEvent
---@param options perfbpf.ProfileOptions
---@param target perfbpf.system.Target
---@return perfbpf.event.Spec?, string?, integer?
function sampler.spec(given, options, target)
  local spec, message, code = event.parse_one(given, { target = target })
  if not spec then
    return nil, message, code
  elseif spec.kind == "tool" then
    return nil, sampler.why_not_sampled(spec), errno.EINVAL
  end
  for _, variant in ipairs(spec.variants) do
    configure(spec, variant.attr, options)
  end
  return spec
end

--- Whether it is worth copying the stack at each of its samples, unless the script says otherwise.
---@param spec perfbpf.event.Spec
---@return boolean
function sampler.suits_copies(spec)
  return spec.attr.freq or rate.is_continuous(spec) or spec.attr.sample_period > 1
    or PROBE_KINDS[spec.kind] ~= nil
end

---@param ring_count integer
---@return integer
local function probe_ring_bytes(ring_count)
  local bytes, all = PROBE_BYTES, math.min(ALL_PROBE_BYTES, proc.memory_size() // PROBE_MEMORY_DIVISOR)
  while bytes * ring_count > all do
    bytes = bytes // 2
  end
  return bytes
end

--- The size of each ring, where the script gave none; nil for the usual.
---@param attr perfbpf.Attr
---@param target perfbpf.system.Target
---@param is_function boolean
---@return integer? bytes
local function ring_bytes(attr, target, is_function)
  if is_function then
    return FUNCTION_BYTES
  elseif traits.samples(attr, "stack_user") then
    local ring_count = #(target.cpus or cpus.online())
    local least = traits.is_bpf_output(attr) and probe_ring_bytes(ring_count) or 0
    return math.max(unwinding.ring_bytes(attr, ring_count), least)
  end
  return attr.freq and attr.sample_freq > FAST_FREQUENCY and FAST_BYTES or nil
end

--- Has the samples carry the stack, if that was chosen, and calls `open` with smaller and smaller rings until
--- they fit in locked memory.
---@generic T
---@param sampled perfbpf.event.Spec[] the first decides the size
---@param request perfbpf.tools.SourceRequest
---@param chosen perfbpf.tools.Unwinding
---@param open fun(options: perfbpf.perf.SetOptions): T?, string?, integer?
---@return T?, string?, integer?
function sampler.open(sampled, request, chosen, open)
  local options, attrs = request.options, {}
  for _, spec in ipairs(sampled) do
    for _, variant in ipairs(spec.variants) do
      unwinding.configure(chosen, variant.attr)
      attrs[#attrs + 1] = variant.attr
    end
  end
  local function open_with(pages)
    -- The usual watermark would wake the reader for every few stacks.
    local watermark = pages and chosen.stack_size and pages * core.page_size() // 4 or 0
    for _, attr in ipairs(attrs) do
      attr.watermark, attr.wakeup_watermark = watermark > 0, watermark
    end
    return open {
      strict = options.strict, inherit = options.inherit, pages = pages,
      enabled = targets.is_held(request.target), -- which then waits for the exec
    }
  end
  local bytes = not options.pages and ring_bytes(attrs[1], request.target, request.is_function)
  while bytes and bytes > ring_size.MODEST_BYTES do
    local opened, message, code = open_with(ring_size.pages_for(bytes))
    if not ring_size.was_too_large(message, code) then
      return opened, message, code
    end
    bytes = bytes // 2
  end
  return open_with(options.pages)
end

return sampler
