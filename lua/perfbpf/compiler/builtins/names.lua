-- k.name and k.address: from numbers to names, and back.
local boxed = require "perfbpf.compiler.boxed"
local codes = require "perfbpf.compiler.codes"

---@type table<string, perfbpf.compiler.Builtin>
local names = {}

function names.name(lowering, kind, value)
  if type(kind) ~= "string" then
    lowering:refuse('k.name takes a constant kind first, such as "errno"')
  end
  local found, problem = lowering.options.services.kind_of_name(kind)
  if not found then
    return lowering:refuse("k.name: %s", problem)
  elseif found.lower then
    return found.lower(lowering, value)
  end
  local words = { lowering:integer(value, "k.name's value") }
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
