-- How often an event is sampled.
local check = require "perfbpf.util.check"
local format = require "perfbpf.util.format"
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

---@param options { period: integer?, frequency: integer? }
---@param call string
function rate.check(options, call)
  if options.frequency and options.period then
    check.raise("%s: give frequency or period, not both", call)
  end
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

--- Whether its samples may have their period. With a fixed one above 1, asking for it makes a software event
--- sample every hit.
---@param attr perfbpf.Attr
---@return boolean
function rate.can_show_period(attr)
  return attr.freq or attr.sample_period == 1
end

--- How many hits each sample stands for; nil at a frequency.
---@param attr perfbpf.Attr
---@return integer?
function rate.fixed_period(attr)
  if attr.freq then
    return nil
  end
  local takes_every_hit = traits.counts_hits(attr) and traits.samples(attr, "period")
  return takes_every_hit and attr.sample_period ~= 0 and 1 or attr.sample_period
end

--- A phrase such as "at 999 Hz".
---@param attr perfbpf.Attr
---@return string
function rate.phrase(attr)
  local period = rate.fixed_period(attr)
  if not period then
    return ("at %s Hz"):format(format.number(attr.sample_freq))
  elseif period == 0 then
    return "(read by its group's leader)"
  elseif traits.is_clock(attr) then
    return "every " .. format.duration(period)
  end
  return period == 1 and "(every one)" or ("(one in %s)"):format(format.number(period))
end

return rate
