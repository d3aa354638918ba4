-- Builtins that follow pointers.
local values = require "perfbpf.compiler.values"

---@type table<string, perfbpf.compiler.Builtin>
local reading = {}

local LONGEST_STRING = 16384

---@param helper string
---@return perfbpf.compiler.Builtin
local function string_reader(helper)
  return function(lowering, address, size)
    address = lowering:integer(address, "the string's address")
    if size ~= nil and size ~= values.NIL then
      return require("perfbpf.compiler.strings").read(lowering, helper, address,
        lowering:constant(size, "the string's size", 1, LONGEST_STRING))
    end
    return require("perfbpf.compiler.strings").read(lowering, helper, address)
  end
end

reading.string = string_reader("probe_read_kernel_str")
reading.user_string = string_reader("probe_read_user_str")

--- Copies a value of a type from an address. It is absent if that fails.
function reading.fetch(lowering, helper, described, address)
  local graph = lowering.graph
  local place = graph:buffer(described.size)
  local status = graph:call(helper, graph:address(place), described.size, address)
  lowering:also(graph:assume(status, "==", 0), values.ABSENT)
  return require("perfbpf.compiler.views").read(lowering,
    { kind = "memory", type = described, base = place.base, offset = 0 })
end

---@param helper string
---@return perfbpf.compiler.Builtin
local function typed_reader(helper)
  return function(lowering, spec, address)
    local is_constant, described = lowering:export(spec)
    if not is_constant or type(described) ~= "string" and type(described) ~= "table" then
      lowering:refuse('the type comes first, as a constant such as "u64" or a field list')
    elseif type(described) == "string" or not (described.kind and described.size) then
      described = lowering:evaluate(require("perfbpf.types").parse, described, "read")
    end
    return reading.fetch(lowering, helper, described, lowering:integer(address, "the address"))
  end
end

reading.read = typed_reader("probe_read_kernel")
reading.user_read = typed_reader("probe_read_user")

return reading
