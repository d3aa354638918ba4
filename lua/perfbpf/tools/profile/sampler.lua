-- Opens an event for sampling stacks.
local Set = require "perfbpf.perf.set"
local errno = require "perfbpf.util.errno"
local event = require "perfbpf.event"
local format = require "perfbpf.util.format"
local machine = require "perfbpf.system.machine"
local rate = require "perfbpf.event.rate"
local ring_size = require "perfbpf.records.ring_size"
local specs = require "perfbpf.event.spec"
local targets = require "perfbpf.system.target"
local traits = require "perfbpf.event.traits"

local sampler = {}

local SIDE_BAND = { "mmap", "mmap2", "comm", "comm_exec", "task" }

-- The usual ring cannot hold what a fast rate writes while symbols load, or what a function writes
-- while nothing reads.
local FAST_FREQUENCY, FAST_BYTES, FUNCTION_BYTES = 2000, 4 << 20, 16 << 20

---@param spec perfbpf.event.Spec
---@param attr perfbpf.Attr
---@param options perfbpf.ProfileOptions
local function configure(spec, attr, options)
  rate.set(spec, attr, options)
  -- With any other fixed period, asking for it makes a software event sample every hit.
  local has_period = attr.freq or attr.sample_period == 1
  local fields = "tid|callchain" .. (has_period and "|period" or "")
  attr.sample_type = fields .. (specs.needs_counter(spec) and "|ip" or "") --[[@as integer]]
  for _, bit in ipairs(SIDE_BAND) do
    attr[bit] = true
  end
  attr.ksymbol = not attr.exclude_kernel and machine.may_watch_kernel()
  attr.build_id = false -- it takes the place of the inode, by which files are recognised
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
    return nil, ("'%s' cannot be sampled, as it is no kernel event; use cpu-clock"):format(spec.name),
      errno.EINVAL
  end
  for _, variant in ipairs(spec.variants) do
    configure(spec, variant.attr, options)
  end
  return spec
end

--- A phrase such as "at 999 Hz".
---@param spec perfbpf.event.Spec
---@return string
function sampler.rate(spec)
  local period = spec.attr.sample_period
  if spec.attr.freq then
    return ("at %s Hz"):format(format.number(spec.attr.sample_freq))
  elseif traits.is_clock(spec.attr) then
    return "every " .. format.duration(period)
  end
  return period == 1 and "(every one)" or ("(one in %s)"):format(format.number(period))
end

--- Opens the event, disabled unless it waits for a child's exec.
---@param spec perfbpf.event.Spec
---@param target perfbpf.system.Target
---@param options perfbpf.ProfileOptions
---@param is_function boolean
---@return perfbpf.Set?, string?, integer?
function sampler.open(spec, target, options, is_function)
  local is_fast = spec.attr.freq and spec.attr.sample_freq > FAST_FREQUENCY
  local pages = options.pages
  if not pages and (is_function or is_fast) then
    pages = ring_size.pages_for(is_function and FUNCTION_BYTES or FAST_BYTES)
  end
  local settings = {
    strict = options.strict, inherit = options.inherit,
    enabled = targets.is_held(target),
    pages = pages,
  }
  local set, message, code = Set.open({ spec }, target, settings)
  if settings.pages ~= options.pages and (code == errno.EPERM or code == errno.ENOMEM) then
    settings.pages = nil
    return Set.open({ spec }, target, settings)
  end
  return set, message, code
end

return sampler
