-- A type that a script gives by its name in BTF, or spells out.
local check = require "perfbpf.util.check"
local suggest = require "perfbpf.util.suggest"
local types = require "perfbpf.types"

local named = {}

---@param spec any a BTF type name, a scalar's name or a field list
---@param what string
---@param btf perfbpf.types.Btf?
---@return perfbpf.Type
function named.resolve(spec, what, btf)
  if type(spec) ~= "string" then
    return types.parse(spec, what)
  end
  local found = btf and btf:find(check.text(spec:sub(1, 256), what))
  if found then
    return found
  end
  local is_scalar, scalar = pcall(types.parse, spec, what)
  if is_scalar then
    return scalar
  elseif not btf then
    return spec:find("^%s*struct%s") and check.raise("%s: this map has no BTF in which to find %s; "
      .. 'give a field list, such as { { "pid", "u32" } }', what, check.describe(spec))
      or types.parse(spec, what)
  end
  return check.raise("%s: the object's BTF has no type %s%s (clang keeps only the types that "
    .. "globals use: declare `const %s *unused;`). Other types are %s", what, check.describe(spec),
    suggest.hint(spec, btf:names()), spec:sub(1, 60), types.VALID_NAMES)
end

return named
