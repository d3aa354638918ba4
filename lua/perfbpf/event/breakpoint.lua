-- Hardware breakpoints: "mem:ADDRESS[/LENGTH][:ACCESS]".
local abi = require "perfbpf.event.abi"
local check = require "perfbpf.util.check"
local grammar = require "perfbpf.event.grammar"
local numbers = require "perfbpf.util.numbers"
local specs = require "perfbpf.event.spec"

local breakpoint = {}

local DEFAULT_LENGTH, LONGEST = 4, 8

-- x86-64 insists that an execute breakpoint covers a long, and arm64 accepts that.
local EXECUTE_LENGTH = 8

---@param text string what follows "mem:"
---@return perfbpf.event.Spec? spec
---@return string rest the modifiers, or what is wrong
function breakpoint.parse(text)
  local place, rest = text:match("^([^:]*)(.*)$")
  local address_text, slash, length_text = place:match("^([^/]*)(/?)(.*)$")
  local address = numbers.unsigned(grammar.trim(address_text))
  local length = numbers.unsigned(grammar.trim(length_text))
  if not address then
    return nil, "a breakpoint needs an address, as in 'mem:0x601040/8:w', got "
      .. check.describe(address_text)
  elseif slash ~= "" and not (length and length >= 1 and length <= LONGEST) then
    return nil, "a breakpoint's length is 1 to 8 bytes, got " .. check.describe(length_text)
  end
  rest = rest:gsub("%s", "")
  local letters, after = rest:lower():match("^:([rwx]+)()")
  local access = abi.ACCESS[letters]
  if not letters or letters == "wr" then
    access = abi.ACCESS.rw
  elseif not access then
    return nil, "a breakpoint's access is r, w, rw or x, got " .. check.describe(letters)
  end
  local attr = specs.attr(abi.TYPE.breakpoint, 0)
  attr.bp_type, attr.bp_addr = access, address
  local usual_length = letters == "x" and EXECUTE_LENGTH or DEFAULT_LENGTH
  attr.bp_len = length or usual_length
  local spec = specs.new("breakpoint", { { attr = attr } })
  spec.given = { bp_addr = true, bp_len = length and true, bp_type = letters and true }
  return spec, rest:sub(after or 1)
end

return breakpoint
