-- How often an event is sampled.
local specs = require "perfbpf.event.spec"
local traits = require "perfbpf.event.traits"

local rate = {}

-- Just off 1000, so that samples do not fall in step with the timers of what is sampled.
local DEFAULT_FREQUENCY = 999

--- Whether it fires so often that it is sampled by frequency, and the kernel may throttle it.
---@param spec perfbpf.event.Spec
---@return boolean
function rate.is_continuous(spec)
  return traits.is_clock(spec.attr) or specs.needs_counter(spec)
end

--- Sets the rate that the options give. Without one, an attr keeps its own, or gets the default.
---@param spec perfbpf.event.Spec
---@param attr perfbpf.Attr of one of its variants
---@param options { period: integer?, frequency: integer? }
function rate.set(spec, attr, options)
  if options.period then
    attr.sample_period = options.period
  elseif options.frequency then
    attr.sample_freq = options.frequency
  elseif attr.sample_period == 0 and rate.is_continuous(spec) then
    attr.sample_freq = DEFAULT_FREQUENCY
  elseif attr.sample_period == 0 then
    attr.sample_period = 1
  end
end

return rate
