-- Whether a sampled event that has a program needs rings, and how large they are.
local rate = require "perfbpf.event.rate"
local ring_size = require "perfbpf.records.ring_size"
local traits = require "perfbpf.event.traits"

local attach_rings = {}

--- The kernel pauses a clock or a counter that fires too often, and says so only in its ring.
---@param specs perfbpf.event.Spec[]
---@return boolean
function attach_rings.can_be_throttled(specs)
  for _, spec in ipairs(specs) do
    if rate.is_continuous(spec) then
      return true
    end
  end
  return false
end

--- Whether a sampled event's rings get more than news of throttling.
---@param program perfbpf.Program
---@param spec perfbpf.event.Spec
---@return boolean
function attach_rings.has_records(program, spec)
  return program.passes_samples ~= false or traits.has_side_band(spec.attr)
end

--- Few programs let samples through, so the rings of the rest stay small unless asked for.
---@param program perfbpf.Program
---@return integer?
function attach_rings.default_pages(program)
  return not program.passes_samples and ring_size.pages_for(ring_size.SMALL_BYTES) or nil
end

return attach_rings
