-- A type that a script gives by its name in BTF, or spells out.
local check = require "perfbpf.util.check"
local copy_of = require "perfbpf.util.copy"
local core = require "perfbpf.native"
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
  local hint = suggest.hint(spec, btf:names())
  if hint:find("%?$") then
    return check.raise("%s: the object's BTF has no type %s%s", what, check.describe(spec), hint)
  end
  return check.raise("%s: the object's BTF has no type %s%s. Source keeps the types that it defines at file "
    .. "scope; a compiled object needs a global such as `const %s *unused;`. Other types are %s", what,
    check.describe(spec), hint, spec:sub(1, 60), types.VALID_NAMES)
end

--- Copies a struct and those in it, and lists the copies of their `char` arrays.
---@param struct perfbpf.Type
---@param prefix string
---@param strings table<string, perfbpf.Field> by path, such as "file.name"
---@return perfbpf.Type
local function copy_members(struct, prefix, strings)
  local copy = copy_of(struct)
  copy.fields = {}
  for index, original in ipairs(struct.fields) do
    local field = copy_of(original)
    if field.type.fields then
      field.type = copy_members(field.type, field.name and prefix .. field.name .. "." or prefix, strings)
    elseif field.type.kind == "string" then
      strings[prefix .. field.name] = field
    end
    copy.fields[index] = field
  end
  return copy
end

--- A struct in which some `char` arrays are bytes, and so do not end at their first NUL.
---@param struct perfbpf.Type?
---@param paths string[]
---@return perfbpf.Type
function named.with_bytes(struct, paths)
  if not (struct and struct.fields) then
    return check.raise("reader: bytes names members of a struct, so give one as data")
  end
  core.layout(struct) -- which raises for a type that is too large to copy
  local strings = {}
  local copy = copy_members(struct, "", strings)
  for _, path in ipairs(paths) do
    local field = check.choice(path, "char array", strings)
    field.type = { kind = "bytes", size = field.type.size, align = 1, flexible = field.type.flexible }
  end
  return copy
end

return named
