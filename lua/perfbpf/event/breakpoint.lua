-- Hardware breakpoints: "mem:ADDRESS[/LENGTH][:ACCESS]", where a name may stand for the address.
local abi = require "perfbpf.event.abi"
local check = require "perfbpf.util.check"
local errno = require "perfbpf.util.errno"
local grammar = require "perfbpf.event.grammar"
local numbers = require "perfbpf.util.numbers"
local specs = require "perfbpf.event.spec"
local printable = require("perfbpf.util.text").printable

local breakpoint = {}

local DEFAULT_LENGTH, LONGEST = 4, 8

-- x86-64 insists that an execute breakpoint covers a long, and arm64 accepts that.
local EXECUTE_LENGTH = 8

local IS_WHOLE_LENGTH = { [1] = true, [2] = true, [4] = true, [8] = true }

--- Takes "NAME" or "NAME+OFFSET" from the front. A C++ name holds pairs of colons.
---@param text string
---@return string? name
---@return integer? offset
---@return string rest
local function split_name(text)
  local name, rest = text:match("^%s*([%a_][%w_.$]*)(.*)$")
  if not name then
    return nil, nil, text
  end
  while rest:find("^::[%a_]") do
    local part, after = rest:match("^(::[%w_.$]+)(.*)$")
    name, rest = name .. part, after
  end
  local digits, after = rest:match("^%+(%w+)(.*)$")
  local offset = digits and numbers.unsigned(digits)
  return name, offset, offset and after or rest
end

--- Points a breakpoint at a variable or a function. A variable is watched whole, or as far as is said.
---@param spec perfbpf.event.Spec
---@param name string
---@param offset integer?
---@param target perfbpf.system.Target?
---@return true?, string?, integer?
local function aim(spec, name, offset, target)
  local found, message, code = require("perfbpf.event.sites.variables").find(name, target)
  if not found then
    return nil, printable(message --[[@as string]]), code
  elseif offset and found.size > 0 and not math.ult(offset, found.size) then
    return nil, ("'%s' is only %d bytes long"):format(name, found.size), errno.ERANGE
  end
  local attr, given = spec.variants[1].attr, spec.given --[[@as table]]
  attr.bp_addr = found.address + (offset or 0)
  if found.is_code and not given.bp_type then
    attr.bp_type, attr.bp_len = abi.ACCESS.x, given.bp_len and attr.bp_len or EXECUTE_LENGTH
  elseif not given.bp_len and attr.bp_type ~= abi.ACCESS.x then
    if offset or not IS_WHOLE_LENGTH[found.size] then
      return nil, ("'%s' has %d bytes, and a breakpoint covers 1, 2, 4 or 8; say which, as in 'mem:%s+%d/4'")
        :format(name, found.size, name, offset or 0), errno.EINVAL
    end
    attr.bp_len = found.size
  end
  return true
end

---@param text string what follows "mem:"
---@param target perfbpf.system.Target? in which a name is looked up
---@return perfbpf.event.Spec? spec
---@return string rest the modifiers, or what is wrong
---@return integer? errno
function breakpoint.parse(text, target)
  local name, offset, after_name = split_name(text)
  local place, rest = after_name:match("^([^:]*)(.*)$")
  local address_text, slash, length_text = place:match("^([^/]*)(/?)(.*)$")
  local address = numbers.unsigned(grammar.trim(address_text))
  local length = numbers.unsigned(grammar.trim(length_text))
  if name and address_text:find("%S") or not (name or address) then
    return nil, "a breakpoint needs an address or a variable, as in 'mem:0x601040/8:w', got "
      .. check.describe(text:match("^[^:/]*"))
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
  attr.bp_type, attr.bp_addr = access, address or 0
  local usual_length = letters == "x" and EXECUTE_LENGTH or DEFAULT_LENGTH
  attr.bp_len = length or usual_length
  local spec = specs.new("breakpoint", { { attr = attr } })
  spec.given = { bp_addr = true, bp_len = length and true, bp_type = letters and true }
  if name then
    local is_aimed, message, code = aim(spec, name, offset, target)
    if not is_aimed then
      return nil, message --[[@as string]], code
    end
  end
  return spec, rest:sub(after or 1)
end

return breakpoint
