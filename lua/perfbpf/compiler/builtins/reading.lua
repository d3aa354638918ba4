-- Builtins that follow pointers.
local strings = require "perfbpf.compiler.strings"
local types = require "perfbpf.types"
local values = require "perfbpf.compiler.values"
local views = require "perfbpf.compiler.views"

---@type table<string, perfbpf.compiler.Builtin>
local reading = {}

---@param helper string
---@param failure string a clause for the note on reads that fail
---@return perfbpf.compiler.Builtin
local function string_reader(helper, failure)
  return function(lowering, address, size)
    address = lowering:address(address, "the string's address")
    local limit = size ~= nil and size ~= values.NIL
      and lowering:constant(size, "the string's size", 1, strings.LONGEST) or nil
    return strings.fetch(lowering, helper, address, limit, failure)
  end
end

reading.string = string_reader("probe_read_kernel_str", 'k.string gave "" for a string that it could not '
  .. "read: its address is not in kernel memory; use k.user_string for a program's strings")
reading.user_string = string_reader("probe_read_user_str", 'k.user_string gave "" for a string that it could '
  .. "not read: its address is bad, or its page is not resident and a program cannot wait for it; "
  .. "read it later, as when the call returns")

---@param where "user"|"kernel"
---@return perfbpf.compiler.Builtin
local function bytes_reader(where)
  return function(lowering, address, count)
    address = lowering:address(address, "the bytes' address")
    count = lowering:integer(count, "the count of bytes")
    if type(count) == "number" and count < 0 then
      lowering:refuse("the count of bytes must be 0 or more, and is %d", count)
    end
    return require("perfbpf.compiler.spans").at(lowering, where, address, count)
  end
end

reading.bytes = bytes_reader("kernel")
reading.user_bytes = bytes_reader("user")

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
    return views.fetch(lowering, helper, described, lowering:address(address, "the address"))
  end
end

reading.read = typed_reader("probe_read_kernel")
reading.user_read = typed_reader("probe_read_user")

return reading
