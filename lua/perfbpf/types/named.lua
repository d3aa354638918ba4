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
  return check.raise("%s: the object's BTF has no type %s%s. A compiled object keeps only the types that "
    .. "globals use: load its source, or declare `const %s *unused;`. Other types are %s", what,
    check.describe(spec), suggest.hint(spec, btf:names()), spec:sub(1, 60), types.VALID_NAMES)
end

---@param original table
---@return table
local function copy_of(original)
  local copy = {}
  for key, value in pairs(original) do
    copy[key] = value
  end
  return copy
end

--- A struct in which some `char` arrays are bytes, and so do not end at their first NUL.
---@param struct perfbpf.Type?
---@param names string[]
---@return perfbpf.Type
function named.with_bytes(struct, names)
  if not (struct and struct.fields) then
    return check.raise("reader: bytes names members of a struct, so give one as data")
  end
  local copy, strings = copy_of(struct), {}
  copy.fields = {}
  for index, field in ipairs(struct.fields) do
    copy.fields[index] = copy_of(field)
    if field.name and field.type.kind == "string" then
      strings[field.name] = copy.fields[index]
    end
  end
  for _, name in ipairs(names) do
    local field = check.choice(name, "char array", strings)
    field.type = { kind = "bytes", size = field.type.size, align = 1, flexible = field.type.flexible }
  end
  return copy
end

return named
