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
    lowering:refuse("k.name: %s", problem)
  end
  local class = codes.class("name", kind, 1, ('a name of kind "%s"'):format(kind))
  return boxed.new(class, lowering:integer(value, "k.name's value"))
end

return names
