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
---@return integer? shift
local function whole_register(name)
  local numbered, letter = name:match("^(r%d+)[bwdl]?$"), name:match("^[re]?([abcd])[xlh]$")
  local pair = name:match("^[re]?([sdbi][ip])l?$")
  return numbered or letter and "r" .. letter .. "x" or pair and "r" .. pair or name,
    name:find("^[abcd]h$") and 8 or nil
end

---@param text string
---@return integer?
local function integer(text)
  return text == "" and 0 or numbers.signed(text)
end

---@param text string
---@return table?
local function x86_operand(text)
  local displacement, inside = text:match("^([^(]*)%((.*)%)$")
  if inside then
    local base, index, scale = inside:match("^%%?(%w*),?%%?(%w*),?(%d*)$")
    return base and integer(displacement) and {
      displacement = integer(displacement), register = base ~= "" and whole_register(base) or nil,
      index = index ~= "" and whole_register(index) or nil, scale = tonumber(scale) or 1,
    }
  elseif text:find("^%%%w+$") then
    local register, shift = whole_register(text:sub(2))
    return { register = register, shift = shift }
  end
  local constant = text:find("^%$.") and integer(text:sub(2))
  return constant and { constant = constant } or nil
end

---@param text string
---@return table?
local function arm_operand(text)
  text = text:gsub("#", ""):gsub("%f[%w]w(%d)", "x%1")
  local base, rest = text:match("^%[(%w+),?(.*)%]$")
  if base then
    local index, shift = rest:match("^(x%d+),?l?s?l?(%d*)$")
    return (index or integer(rest)) and {
      register = base, displacement = index and 0 or integer(rest), index = index,
      scale = 1 << (tonumber(shift) or 0),
    } or nil
  end
  local constant = text:find("^[xw]zr$") and 0 or integer(text)
  return constant and { constant = constant } or text:find("^%w+$") and { register = text } or nil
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
  local argument = (is_x86 and x86_operand or arm_operand)(operand or spec) ---@type table?
  if argument then
    argument.size, argument.signed = tonumber(size) or 8, sign == "-"
  end
  return argument
end

return usdt
