-- Integers read from text, exactly, and powers of two.
local numbers = {}

local LARGEST_UNSIGNED = "18446744073709551615"

--- An unsigned 64-bit number, in decimal or with 0x; nil if it is malformed or too large.
---@param text string
---@return integer?
function numbers.unsigned(text)
  if text:find("^0[xX]%x+$") then
    local digits = text:match("^0[xX]0*(.*)")
    return #digits <= 16 and tonumber("0" .. digits, 16) or nil
  elseif text:find("^%d+$") then
    local digits = text:match("^0*(.*)")
    local fits = #digits < #LARGEST_UNSIGNED or #digits == #LARGEST_UNSIGNED and digits <= LARGEST_UNSIGNED
    return fits and tonumber("0" .. digits, 10) or nil
  end
  return nil
end

--- As `unsigned`, after an optional sign.
---@param text string
---@return integer?
function numbers.signed(text)
  local sign, digits = text:match("^([+-]?)(.*)$")
  local magnitude = numbers.unsigned(digits)
  if magnitude and sign == "-" then
    return -magnitude
  end
  return magnitude
end

--- The position of the highest set bit, and 0 for anything below 2.
---@param n integer
---@return integer
function numbers.log2(n)
  local bit = 0
  while n > 1 do
    n, bit = n >> 1, bit + 1
  end
  return bit
end

--- The smallest power of two that is not below `n`.
---@param n integer at most 2^62
---@return integer
function numbers.round_up_to_power_of_two(n)
  return n <= 1 and 1 or 2 << numbers.log2(n - 1)
end

return numbers
