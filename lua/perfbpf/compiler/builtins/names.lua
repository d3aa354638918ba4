-- k.name and k.address: from numbers to names, and back.
local boxed = require "perfbpf.compiler.boxed"
local codes = require "perfbpf.compiler.codes"
local integers = require "perfbpf.compiler.integers"
local memory = require "perfbpf.compiler.memory"
local objects = require "perfbpf.compiler.objects"
local pointers = require "perfbpf.compiler.pointers"
local values = require "perfbpf.compiler.values"

---@type table<string, perfbpf.compiler.Builtin>
local names = {}

local WORD, IPV4_SIZE, IPV6_SIZE = 8, 4, 16
local VALUE = "k.name's value"

-- Its words are the address's size and its bytes. One class serves both families, so that paths can join.
local IP = codes.class("name", "ip", 3, 'a name of kind "ip"')

--- The size of a struct or an array, and a function that loads some of its bytes.
---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.Value
---@return integer? size
---@return fun(offset: integer, size: integer): perfbpf.compiler.Operand
local function bytes_of(lowering, value)
  if values.kind(value) == "memory" then
    objects.mark(lowering.graph, "use", value)
    return value.type.size, function(offset, size)
      return memory.load(lowering.graph, memory.at(value, offset), size)
    end
  end
  local extent = pointers.extent(value)
  return extent and extent.size, function(offset, size)
    return pointers.load(lowering, value, offset, size)
  end
end

---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.Value
---@return perfbpf.compiler.Boxed
local function ip_address(lowering, value)
  value = lowering:definite(values.or_nil(value), VALUE)
  if values.kind(value) == "int" then
    return boxed.new(IP, IPV4_SIZE, integers.extend(lowering.graph, value, IPV4_SIZE * 8), 0)
  end
  local size, load = bytes_of(lowering, value)
  if size == IPV4_SIZE then
    return boxed.new(IP, IPV4_SIZE, load(0, IPV4_SIZE), 0)
  elseif size ~= IPV6_SIZE then
    lowering:refuse("an IP address is a 32-bit integer in network order, or an array or a struct of 4 or 16 "
      .. "bytes; this is %s%s", values.describe(value), size and (" of %d bytes"):format(size) or "")
  end
  return boxed.new(IP, size, load(0, WORD), load(WORD, WORD))
end

function names.name(lowering, kind, value)
  if type(kind) ~= "string" then
    lowering:refuse('k.name takes a constant kind first, such as "errno"')
  end
  local found, problem = lowering.options.services.kind_of_name(kind)
  if not found then
    return lowering:refuse("k.name: %s", problem)
  elseif kind == "ip" then
    return ip_address(lowering, value)
  elseif kind == "user_symbol" then
    return require("perfbpf.compiler.stacks").user_symbol(lowering, lowering:integer(value, VALUE))
  end
  local words = { lowering:integer(value, VALUE) }
  if found.qualify then
    words[2] = type(words[1]) == "number" and 0 or found.qualify(lowering)
  end
  local class = codes.class("name", kind, #words, ('a name of kind "%s"'):format(kind))
  return boxed.new(class, table.unpack(words))
end

function names.address(lowering, symbol)
  if type(symbol) ~= "string" then
    lowering:refuse('k.address takes the constant name of a kernel symbol, such as "vfs_read"')
  end
  local address, problem = lowering.options.services.kernel_address(symbol)
  return address or lowering:refuse("k.address: %s", problem)
end

return names
