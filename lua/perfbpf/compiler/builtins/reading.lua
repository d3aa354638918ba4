-- Builtins that follow pointers.
local strings = require "perfbpf.compiler.strings"
local types = require "perfbpf.types"
local values = require "perfbpf.compiler.values"
local views = require "perfbpf.compiler.views"

---@type table<string, perfbpf.compiler.Builtin>
local reading = {}

---@param helper string
---@return perfbpf.compiler.Builtin
local function string_reader(helper)
  return function(lowering, address, size)
    address = lowering:integer(address, "the string's address")
    if size ~= nil and size ~= values.NIL then
      return strings.read(lowering, helper, address,
        lowering:constant(size, "the string's size", 1, strings.LONGEST))
    end
    return strings.read(lowering, helper, address)
  end
end

reading.string = string_reader("probe_read_kernel_str")
reading.user_string = string_reader("probe_read_user_str")

---@param helper "probe_read_kernel"|"probe_read_user"
---@return perfbpf.compiler.Builtin
local function typed_reader(helper)
  return function(lowering, spec, address)
    local is_constant, described = lowering:export(spec)
    if not is_constant or type(described) ~= "string" and type(described) ~= "table" then
      lowering:refuse('the type comes first, as a constant such as "u64" or a field list')
    elseif type(described) == "string" or not (described.kind and described.size) then
      described = lowering:evaluate(types.parse, described, "read")
    end
    return views.fetch(lowering, helper, described, lowering:integer(address, "the address"))
  end
end

reading.read = typed_reader("probe_read_kernel")
reading.user_read = typed_reader("probe_read_user")

return reading
