-- Lua's integer operators in terms of BPF's unsigned ones. Most are free of branches, because the
-- verifier walks every path. Constants are folded, and interval analysis picks shorter sequences.
-- Throughout, the left operand lies in a..b and the right one in c..d. "sar" by 63 gives a value's sign
-- as a mask: all ones if it is negative, or else 0.
local Graph = require "perfbpf.compiler.graph"
local numbers = require "perfbpf.util.numbers"

local integers = {}

local log2, range = numbers.log2, Graph.range
local MIN, MAX = math.mininteger, math.maxinteger

---@param x integer
---@param count integer 0 to 63
---@return integer
local function shift_signed(x, count)
  return x < 0 and ~(~x >> count) or x >> count
end

---@param x integer
---@param y integer not zero
---@return integer
local function divide_unsigned(x, y)
  if y < 0 then
    return math.ult(x, y) and 0 or 1
  end
  local quotient = (x >> 1) // y << 1
  return math.ult(x - quotient * y, y) and quotient or quotient + 1
end

---@param x integer
---@return boolean
local function is_power_of_two(x)
  return x > 0 and x & (x - 1) == 0
end

---@param limit integer
---@param a integer
---@param b integer
---@param c integer
---@param d integer
---@return boolean
local function within(limit, a, b, c, d)
  return a > -limit and b < limit and c > -limit and d < limit
end

---@param a integer
---@param b integer
---@param c integer
---@param d integer
---@return integer? min
---@return integer? max
local function bits_range(a, b, c, d)
  if a >= 0 and c >= 0 then
    return 0, (2 << log2(b | d)) - 1
  end
  return nil
end

---@class perfbpf.compiler.Operator
---@field fold fun(x: integer, y: integer): integer
---@field range fun(a: integer, b: integer, c: integer, d: integer): integer?, integer? of a..b, c..d
---@field neutral? integer the right operand that changes nothing
---@field commutes? boolean

---@type table<string, perfbpf.compiler.Operator>
local MACHINE = {
  add = {
    neutral = 0, commutes = true, fold = function(x, y) return x + y end,
    range = function(a, b, c, d)
      if within(1 << 62, a, b, c, d) then return a + c, b + d end
    end,
  },
  sub = {
    neutral = 0, fold = function(x, y) return x - y end,
    range = function(a, b, c, d)
      if within(1 << 62, a, b, c, d) then return a - d, b - c end
    end,
  },
  mul = {
    neutral = 1, commutes = true, fold = function(x, y) return x * y end,
    range = function(a, b, c, d)
      if a >= 0 and c >= 0 and (d == 0 or b <= MAX // d) then return a * c, b * d end
    end,
  },
  div = {
    neutral = 1, fold = divide_unsigned,
    range = function(a, b, c)
      if a >= 0 then return 0, b // math.max(c, 1) end
    end,
  },
  mod = {
    fold = function(x, y) return x - divide_unsigned(x, y) * y end,
    range = function(_, _, c, d)
      if c >= 0 then return 0, math.max(d - 1, 0) end
    end,
  },
  band = {
    neutral = -1, commutes = true, fold = function(x, y) return x & y end,
    range = function(a, b, c, d)
      if a >= 0 or c >= 0 then return 0, math.min(a >= 0 and b or MAX, c >= 0 and d or MAX) end
    end,
  },
  bor = { neutral = 0, commutes = true, fold = function(x, y) return x | y end, range = bits_range },
  xor = { neutral = 0, commutes = true, fold = function(x, y) return x ~ y end, range = bits_range },
  shl = {
    neutral = 0, fold = function(x, y) return x << y end,
    range = function(a, b, c, d)
      if a >= 0 and b <= MAX >> d then return a << c, b << d end
    end,
  },
  shr = {
    neutral = 0, fold = function(x, y) return x >> y end,
    range = function(a, b, c, d)
      if a >= 0 then return a >> d, b >> c end
      if c > 0 then return 0, -1 >> c end
    end,
  },
  sar = {
    neutral = 0, fold = shift_signed,
    range = function(a, b, c) return shift_signed(a, c), shift_signed(b, c) end,
  },
}

--- One machine operation. Shift counts must be 0 to 63, and divisors not zero.
---@param graph perfbpf.compiler.Graph
---@param op string
---@param x perfbpf.compiler.Operand
---@param y perfbpf.compiler.Operand
---@return perfbpf.compiler.Operand
local function alu(graph, op, x, y)
  local operator = MACHINE[op]
  if type(x) == "number" then
    if type(y) == "number" then
      return operator.fold(x, y)
    elseif operator.commutes then
      x, y = y, x
    end
  end
  if y == operator.neutral then
    return x
  elseif op == "mul" and type(y) == "number" and is_power_of_two(y) then
    return alu(graph, "shl", x, log2(y))
  end
  local a, b = range(x)
  local min, max = operator.range(a, b, range(y))
  if min and min == max then
    return min
  elseif op == "mul" and y == 0 then
    return 0
  end
  return graph:integer({ op = op, x, y }, min, max)
end
integers.alu = alu

--- Narrows what is known of a result that the caller has just computed.
---@param graph perfbpf.compiler.Graph
---@param operand perfbpf.compiler.Operand
---@param min integer
---@param max integer
---@return perfbpf.compiler.Operand
local function bounded(graph, operand, min, max)
  local low, high = range(operand)
  if low == high or (low >= min and high <= max) then
    return operand
  end
  return graph:integer({ op = "move", operand }, math.max(low, min), math.min(high, max))
end
integers.bounded = bounded

--- The lesser of two numbers that are not negative, with no branch.
---@param graph perfbpf.compiler.Graph
---@param x perfbpf.compiler.Operand
---@param y perfbpf.compiler.Operand
---@return perfbpf.compiler.Operand
function integers.least(graph, x, y)
  local _, b = range(x)
  local c, d = range(y)
  if b <= c then
    return x
  end
  local excess = alu(graph, "sub", x, y)
  local shortfall = alu(graph, "band", excess, alu(graph, "sar", excess, 63))
  return bounded(graph, alu(graph, "add", shortfall, y), 0, math.min(b, d))
end

--- The number, or 0 if it is negative.
---@param graph perfbpf.compiler.Graph
---@param x perfbpf.compiler.Operand
---@return perfbpf.compiler.Operand
function integers.not_negative(graph, x)
  local a, b = range(x)
  if a >= 0 then
    return x
  end
  local kept = alu(graph, "band", x, alu(graph, "xor", alu(graph, "sar", x, 63), -1))
  return bounded(graph, kept, 0, math.max(b, 0))
end

--- The lesser of an unsigned value and a constant, as a size that the verifier accepts for a helper.
---@param graph perfbpf.compiler.Graph
---@param operand perfbpf.compiler.Operand
---@param most integer below 2^31
---@return perfbpf.compiler.Operand
function integers.capped(graph, operand, most)
  if type(operand) == "number" then
    return math.ult(operand, most) and operand or most
  end
  local capped = graph:integer({ op = "cap", operand, most }, 0, most)
  capped.tracked = true
  return capped
end

--- A shift that gives 0 unless the count is 0 to 63.
---@param graph perfbpf.compiler.Graph
---@param op string
---@param x perfbpf.compiler.Operand
---@param count perfbpf.compiler.Operand
---@return perfbpf.compiler.Operand
local function shift_one_way(graph, op, x, count)
  local min, max = range(count)
  if max < 0 or min > 63 then
    return 0
  elseif min >= 0 and max <= 63 then
    return alu(graph, op, x, count)
  end
  -- All ones if count >> 6 is 0, or else 0.
  local mask = alu(graph, "sar", alu(graph, "add", alu(graph, "shr", count, 6), -1), 63)
  return alu(graph, "band", alu(graph, op, x, alu(graph, "band", count, 63)), mask)
end

---@param graph perfbpf.compiler.Graph
---@param op string
---@param reverse string what a negative count does
---@param x perfbpf.compiler.Operand
---@param count perfbpf.compiler.Operand
---@return perfbpf.compiler.Operand
local function shift(graph, op, reverse, x, count)
  local forward = shift_one_way(graph, op, x, count)
  if range(count) >= 0 then
    return forward
  end
  return alu(graph, "bor", forward, shift_one_way(graph, reverse, x, alu(graph, "sub", 0, count)))
end

--- Floor division by anything but zero. For y > 0 and x < 0 it is ~(~x / y).
---@param graph perfbpf.compiler.Graph
---@param x perfbpf.compiler.Operand
---@param y perfbpf.compiler.Operand
---@return perfbpf.compiler.Operand
local function divide(graph, x, y)
  if type(y) == "number" and is_power_of_two(y) then
    return alu(graph, "sar", x, log2(y))
  end
  local flip = alu(graph, "sar", y, 63)
  local flipped = alu(graph, "xor", x, flip)
  local dividend = alu(graph, "sub", flipped, flip)
  local divisor = alu(graph, "sub", alu(graph, "xor", y, flip), flip)
  -- The most negative integer stays negative when it is negated; `flipped` has the true sign.
  local sign = alu(graph, "sar", flip == 0 and x or alu(graph, "band", dividend, flipped), 63)
  return alu(graph, "xor", alu(graph, "div", alu(graph, "xor", dividend, sign), divisor), sign)
end

---@param graph perfbpf.compiler.Graph
---@param x perfbpf.compiler.Operand
---@param y perfbpf.compiler.Operand
---@return perfbpf.compiler.Operand
local function modulo(graph, x, y)
  local min, max = range(y)
  if min == max and is_power_of_two(min) then
    return alu(graph, "band", x, min - 1)
  elseif min >= 0 and range(x) >= 0 then
    return alu(graph, "mod", x, y)
  end
  local rest = alu(graph, "sub", x, alu(graph, "mul", divide(graph, x, y), y))
  return bounded(graph, rest, min < 0 and min + 1 or 0, max > 0 and max - 1 or 0)
end

local DIRECT = {
  ["+"] = "add", ["-"] = "sub", ["*"] = "mul", ["&"] = "band", ["|"] = "bor", ["~"] = "xor",
}

--- Applies one of Lua's binary operators. The caller has ruled out a zero divisor.
---@param graph perfbpf.compiler.Graph
---@param operator string
---@param x perfbpf.compiler.Operand
---@param y perfbpf.compiler.Operand
---@return perfbpf.compiler.Operand
function integers.binary(graph, operator, x, y)
  if DIRECT[operator] then
    return alu(graph, DIRECT[operator], x, y)
  elseif operator == "<<" then
    return shift(graph, "shl", "shr", x, y)
  elseif operator == ">>" then
    return shift(graph, "shr", "shl", x, y)
  elseif operator == "//" then
    return divide(graph, x, y)
  end
  return modulo(graph, x, y)
end

--- Extends the low `bits` of a value to 64.
---@param graph perfbpf.compiler.Graph
---@param x perfbpf.compiler.Operand
---@param bits integer
---@param signed boolean?
---@return perfbpf.compiler.Operand
function integers.extend(graph, x, bits, signed)
  if not signed and bits < 32 then
    return alu(graph, "band", x, (1 << bits) - 1)
  end
  return alu(graph, signed and "sar" or "shr", alu(graph, "shl", x, 64 - bits), 64 - bits)
end

---@param graph perfbpf.compiler.Graph
---@param x perfbpf.compiler.Operand
---@return perfbpf.compiler.Operand
function integers.absolute(graph, x)
  local sign = alu(graph, "sar", x, 63)
  local result = alu(graph, "sub", alu(graph, "xor", x, sign), sign)
  local min, max = range(x)
  if min == MIN then
    return result -- the most negative integer is its own absolute value
  end
  return bounded(graph, result, 0, math.max(-min, max))
end

--- A binary search for the highest set bit. A negative number counts as 0.
---@param graph perfbpf.compiler.Graph
---@param x perfbpf.compiler.Operand
---@return perfbpf.compiler.Operand
function integers.log2(graph, x)
  x = alu(graph, "band", x, alu(graph, "xor", alu(graph, "sar", x, 63), -1))
  local result = 0 ---@type perfbpf.compiler.Operand
  for power = 5, 1, -1 do
    local above = alu(graph, "sar", alu(graph, "sub", (1 << (1 << power)) - 1, x), 63)
    local step = alu(graph, "band", above, 1 << power)
    x = alu(graph, "shr", x, step)
    result = alu(graph, "bor", result, step)
  end
  return bounded(graph, alu(graph, "bor", result, alu(graph, "shr", x, 1)), 0, 63)
end

--- Sets the top bit of a word's lowest zero byte, and none below it. It gives 0 if no byte is zero.
---@param graph perfbpf.compiler.Graph
---@param word perfbpf.compiler.Operand
---@return perfbpf.compiler.Operand marks
function integers.mark_zero_bytes(graph, word)
  local lowered = alu(graph, "sub", word, 0x0101010101010101)
  return alu(graph, "band", alu(graph, "band", lowered, alu(graph, "xor", word, -1)), 0x8080808080808080)
end

--- Which byte has the lowest mark, from 0. It gives 0 if there is none.
---@param graph perfbpf.compiler.Graph
---@param marks perfbpf.compiler.Operand
---@return perfbpf.compiler.Operand
function integers.first_marked_byte(graph, marks)
  local lowest = alu(graph, "shr", alu(graph, "band", marks, alu(graph, "sub", 0, marks)), 7)
  -- Multiplying shifts the constant by whole bytes, which leaves the count in its top byte.
  return bounded(graph, alu(graph, "shr", alu(graph, "mul", lowest, 0x0001020304050607), 56), 0, 7)
end

return integers
