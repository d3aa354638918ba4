-- The arguments of a USDT probe, which its note gives in the assembler's syntax, such as
-- "8@%rdi -4@-20(%rbp)" on x86-64 or "8@x0 -4@[sp, 12]" on arm64.
local numbers = require "perfbpf.util.numbers"

local usdt = {}

---@class perfbpf.compiler.UsdtArgument
---@field size integer
---@field signed boolean
---@field constant? integer
---@field register? string
---@field shift? integer of ah, bh, ch and dh
---@field displacement? integer the argument is in memory, at register + index * scale + this
---@field index? string
---@field scale? integer

--- The 64-bit register that a name is part of.
---@param name string
---@return string
local function whole_register(name)
  local letter = name:match("^[re]?([abcd])[xlh]$") -- as in eax or al
  if letter then
    return "r" .. letter .. "x"
  end
  local pair = name:match("^[re]?([sdbi][ip])l?$") -- as in esi or bpl
  if pair then
    return "r" .. pair
  end
  return name:match("^(r%d+)[bwdl]?$") or name
end

---@param text string
---@return integer?
local function integer(text)
  return text == "" and 0 or numbers.signed(text)
end

--- An operand of the form displacement(%base,%index,scale), any part of which may be missing.
---@param before string what precedes the parentheses
---@param inside string
---@return table?
local function x86_memory(before, inside)
  local base, index, scale = inside:match("^%%?(%w*),?%%?(%w*),?(%d*)$")
  local displacement = integer(before)
  if not base or not displacement then
    return nil
  end
  local operand = { displacement = displacement, scale = tonumber(scale) or 1 }
  if base ~= "" then
    operand.register = whole_register(base)
  end
  if index ~= "" then
    operand.index = whole_register(index)
  end
  return operand
end

---@param text string
---@return table?
local function x86_operand(text)
  local before, inside = text:match("^([^(]*)%((.*)%)$")
  if inside then
    return x86_memory(before, inside)
  elseif text:find("^%%%w+$") then
    local name = text:sub(2)
    local is_high_byte = name:find("^[abcd]h$")
    return { register = whole_register(name), shift = is_high_byte and 8 or nil }
  end
  local constant = text:find("^%$.") and integer(text:sub(2))
  if constant then
    return { constant = constant }
  end
  return nil
end

---@param text string
---@return table?
local function arm_operand(text)
  -- Register wN is the low half of xN.
  text = text:gsub("#", ""):gsub("%f[%w]w(%d)", "x%1")
  local base, rest = text:match("^%[(%w+),?(.*)%]$")
  if base then
    local index, shift = rest:match("^(x%d+),?l?s?l?(%d*)$")
    local displacement = index and 0 or integer(rest)
    if not displacement then
      return nil
    end
    local scale = 1 << (tonumber(shift) or 0)
    return { register = base, displacement = displacement, index = index, scale = scale }
  end
  local is_zero_register = text:find("^[xw]zr$")
  local constant = is_zero_register and 0 or integer(text)
  if constant then
    return { constant = constant }
  elseif text:find("^%w+$") then
    return { register = text }
  end
  return nil
end

--- Splits a note's text into arguments; the spaces inside brackets do not count.
---@param text string
---@return string[]
function usdt.split(text)
  local specs = {}
  for spec in text:gsub("%b[]", function(inside) return (inside:gsub(" ", "")) end):gmatch("%S+") do
    specs[#specs + 1] = spec
  end
  return specs
end

--- Gives nil for what the kernel cannot fetch: a float, or an address that needs a symbol.
---@param spec string
---@param is_x86 boolean
---@return perfbpf.compiler.UsdtArgument?
function usdt.parse(spec, is_x86)
  local sign, size, operand = spec:match("^(%-?)([1248])@(.+)$")
  local parse_operand = is_x86 and x86_operand or arm_operand
  local argument = parse_operand(operand or spec) ---@type table?
  if argument then
    argument.size, argument.signed = tonumber(size) or 8, sign == "-"
  end
  return argument
end

return usdt
