-- k.name("ip", value): an address of either family, as words that the script spells out.
local boxed = require "perfbpf.compiler.boxed"
local codes = require "perfbpf.compiler.codes"
local integers = require "perfbpf.compiler.integers"
local memory = require "perfbpf.compiler.memory"
local objects = require "perfbpf.compiler.objects"
local pointers = require "perfbpf.compiler.pointers"
local values = require "perfbpf.compiler.values"

local ip_addresses = {}

local WORD, IPV4_SIZE, IPV6_SIZE = 8, 4, 16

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
function ip_addresses.name(lowering, value)
  value = lowering:definite(values.or_nil(value), "k.name's value")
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

return ip_addresses
