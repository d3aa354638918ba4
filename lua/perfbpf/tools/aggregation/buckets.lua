-- Where a histogram counts a value. The kernel keeps 16 fine buckets for each power of two, from which come
-- both the buckets that are shown and the percentiles. Those 16 are one cell of a map, so that a key takes
-- room only for the powers that it has met.
local k = require "perfbpf.compiler.k"

local buckets = {}

--- Linear buckets.
---@alias perfbpf.tools.Steps { min: integer, max: integer, step: integer }

local FINE_BITS, GROUP_BITS = 4, 7
local FINE_IN_CELL = 1 << FINE_BITS
local NEGATIVE = 1 << 10 -- in a fine bucket's number
buckets.FINE_IN_CELL, buckets.GROUPS = FINE_IN_CELL, 1 << GROUP_BITS

--- How many linear buckets lie between the two open ones.
---@param steps perfbpf.tools.Steps
---@return integer
function buckets.count(steps)
  return (steps.max - steps.min - 1) // steps.step + 1
end

--- Runs in the kernel too.
---@param value integer
---@param steps perfbpf.tools.Steps?
---@return integer cell its linear bucket, if there are any, and its power of two
---@return integer slot its fine bucket in that cell, from 1
function buckets.locate(value, steps)
  local sign = -(value >> 63)
  local magnitude = value ~ sign
  local shift = k.log2(magnitude | FINE_IN_CELL) - FINE_BITS & 63
  local fine = (shift << FINE_BITS) + (magnitude >> shift) | sign & NEGATIVE
  local linear = 0
  if steps and value >= steps.max then
    linear = buckets.count(steps) + 1
  elseif steps and value >= steps.min then
    linear = (value - steps.min) // steps.step + 1
  end
  return linear << GROUP_BITS | fine >> FINE_BITS, (fine & FINE_IN_CELL - 1) + 1
end

--- One number for a cell and a slot.
---@param cell integer
---@param slot integer
---@return integer place
function buckets.place(cell, slot)
  return cell << FINE_BITS | slot - 1
end

--- The least and the greatest value of a fine bucket.
---@param place integer
---@return integer least
---@return integer greatest
local function fine_range(place)
  local fine, shift = place & NEGATIVE - 1, 0
  if fine >= 2 * FINE_IN_CELL then
    shift, fine = (fine >> FINE_BITS) - 1, FINE_IN_CELL + fine % FINE_IN_CELL
  end
  local least, greatest = fine << shift, (fine << shift) + (1 << shift) - 1
  if place & NEGATIVE ~= 0 then
    return ~greatest, ~least
  end
  return least, greatest
end

--- The bucket that is shown for a place. It holds `low` and not `high`, but for the largest integer.
---@param place integer
---@param steps perfbpf.tools.Steps?
---@return integer low
---@return integer high
function buckets.shown(place, steps)
  if steps then
    local linear = place >> GROUP_BITS + FINE_BITS
    if linear == 0 then
      return math.mininteger, steps.min
    elseif linear > buckets.count(steps) then
      return steps.max, math.maxinteger
    end
    local low = steps.min + (linear - 1) * steps.step
    return low, low + math.min(steps.step, steps.max - low)
  end
  local least = fine_range(place)
  if least <= 0 then
    return least < 0 and math.mininteger or 0, least < 0 and 0 or 1
  end
  local low = 1 << k.log2(least)
  return low, low < 1 << 62 and low * 2 or math.maxinteger
end

--- All that is known of where the values at a place lie.
---@param place integer
---@param steps perfbpf.tools.Steps?
---@return integer least
---@return integer greatest
function buckets.range(place, steps)
  local least, greatest = fine_range(place)
  local low, high = buckets.shown(place, steps)
  return math.max(least, low), math.min(greatest, high == math.maxinteger and high or high - 1)
end

return buckets
