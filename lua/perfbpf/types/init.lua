-- Type descriptions: the one form that BTF, field lists and tracepoint formats all become. The C
-- codec and the kernel-side compiler both read it. This file needs no C.
local check = require "perfbpf.util.check"
local suggest = require "perfbpf.util.suggest"

local types = {}

--- The last three have no size, and only a pointer leads to them.
---@alias perfbpf.TypeKind "int"|"bool"|"float"|"string"|"bytes"|"array"|"struct"|"union"|"dynamic"
---| "void"|"opaque"|"function"

---@class perfbpf.Type
---@field kind perfbpf.TypeKind
---@field size integer in bytes; 4 for "dynamic", a tracepoint's __data_loc or __rel_loc word
---@field align? integer
---@field name? string
---@field signed? boolean for "int"
---@field values? table<string, integer> an enum is an "int" with these names
---@field element? perfbpf.Type of an "array" or a "dynamic", whose text has a "string" element
---@field count? integer of an "array"
---@field flexible? boolean an "array" or "string" of size 0 that runs to the payload's end
---@field relative? boolean a "dynamic" that is __rel_loc
---@field fields? perfbpf.Field[] of a "struct" or "union"
---@field copy? perfbpf.Copy of a "dynamic" that holds what a system call's argument points to
---@field target? fun(): perfbpf.Type a pointer is an "int" with this; see types/c.lua for it and the rest
---@field character? perfbpf.Type of a "string" that C declares
---@field alias? perfbpf.Alias of a typedef or a qualified type
---@field define? fun(): perfbpf.Type? looks for the definition of an "opaque" struct or union
---@field prototype? perfbpf.Prototype of a "function"

---@class perfbpf.Alias
---@field of perfbpf.Type
---@field typedef? string
---@field qualifier? string such as "const" or "__user"

---@class perfbpf.Prototype
---@field name? string
---@field parameters { name: string?, type: perfbpf.Type }[]
---@field result? perfbpf.Type nil for void
---@field is_variadic? boolean

---@class perfbpf.Copy
---@field argument perfbpf.Field
---@field is_sized boolean another argument says where it ends, and no NUL

---@class perfbpf.Field
---@field name? string nil for an anonymous struct or union, whose members belong to the parent
---@field type perfbpf.Type
---@field offset integer in bytes
---@field bit_offset? integer 0 to 7, from `offset`
---@field bit_size? integer

--- The layout of a C value. A name is written as "u64", "char[16]" or "u32[4]". A struct is a *field list*,
--- of `{ name, type }` or `{ name, type, bits = n }`, as in `{ { "pid", "u32" }, { "comm", "char[16]" } }`;
--- the list may have `union = true` or `packed = true`. An array is `{ array = type, count = n }`, and an
--- enum is `{ enum = { NAME = n }, type = "u8" }`.
---@alias perfbpf.TypeSpec string|table

local LARGEST_SIZE = 1 << 30
local DEEPEST_NESTING = 32
-- As in the C codec. A type counts wherever it is used, since that is how often it is converted.
local MOST_MEMBERS = 1 << 18

--- The names of types, for messages.
types.VALID_NAMES = "u8, u16, u32, u64, s8, s16, s32, s64, C's names for them, bool, float, double, "
  .. "arrays such as u32[4], char[16] for text and byte[16] for raw bytes"

---@type table<string, perfbpf.Type>
local SCALARS = {
  bool = { kind = "bool", size = 1, align = 1, name = "bool" },
  float = { kind = "float", size = 4, align = 4, name = "float" },
  double = { kind = "float", size = 8, align = 8, name = "double" },
}
for _, size in ipairs { 1, 2, 4, 8 } do
  for prefix, signed in pairs { u = false, s = true } do
    local name = prefix .. size * 8
    SCALARS[name] = { kind = "int", size = size, align = size, signed = signed, name = name }
  end
end
for alias, name in pairs {
  i8 = "s8", i16 = "s16", i32 = "s32", i64 = "s64", char = "s8", byte = "u8", short = "s16",
  int = "s32", long = "s64", unsigned = "u32", ["unsigned char"] = "u8", ["unsigned short"] = "u16",
  ["unsigned int"] = "u32", ["unsigned long"] = "u64", ["long long"] = "s64",
  ["unsigned long long"] = "u64", size_t = "u64", pid_t = "s32", pointer = "u64",
} do
  SCALARS[alias] = SCALARS[name]
end

--- Raw bytes, for data whose type is unknown.
---@param size integer
---@return perfbpf.Type
function types.bytes(size)
  return { kind = "bytes", size = size, align = 1 }
end

---@param element perfbpf.Type
---@param count any
---@param what string
---@return perfbpf.Type
local function array_of(element, count, what)
  count = check.integer(count, what .. ": array length", 1, LARGEST_SIZE // element.size)
  return {
    kind = "array", element = element, count = count, size = element.size * count,
    align = element.align,
  }
end

---@param text string
---@param what string
---@return perfbpf.Type
local function parse_name(text, what)
  local base, suffix = text:sub(1, 256):gsub("%s+", " "):match("^ ?([^[]-) ?%f[[\0](.*)$")
  if not base or #text > 256 or suffix:gsub(" ?%[ ?%d+ ?%] ?", "") ~= "" then
    check.raise("%s: cannot read the type %s; write it as 'u64' or 'char[16]'", what,
      check.describe(text))
  end
  base = base:gsub("^__", ""):gsub("^uint(%d+)_t$", "u%1"):gsub("^int(%d+)_t$", "s%1")
  local result = SCALARS[base]
  if not result then
    check.raise("%s: unknown type %s%s The types are %s", what, check.describe(base),
      suggest.hint(base, suggest.keys(SCALARS)):match(".*%?$") or ".", types.VALID_NAMES)
  end
  local counts = {}
  for digits in suffix:gmatch("%d+") do
    counts[#counts + 1] = tonumber(digits)
  end
  for index = #counts, 1, -1 do
    result = array_of(result, counts[index], what)
    if index == #counts and base == "char" then
      result = { kind = "string", size = result.size, align = 1 }
    elseif index == #counts and base == "byte" then
      result = types.bytes(result.size)
    end
  end
  return result
end

---@param offset integer
---@param alignment integer
---@return integer
local function round_up(offset, alignment)
  return (offset + alignment - 1) // alignment * alignment
end

--- Places a member as a C compiler does: a bit field never straddles a unit of its own type.
---@param field perfbpf.Field
---@param first_free_bit integer
---@param packed boolean?
---@return integer end_bit
local function place(field, first_free_bit, packed)
  local unit = packed and 8 or field.type.align * 8
  local bits, start = field.bit_size, first_free_bit
  if not bits or not packed and start // unit ~= (start + bits - 1) // unit then
    start = round_up(start, unit)
  end
  field.offset, field.bit_offset = start // 8, bits and start % 8
  return start + (bits or field.type.size * 8)
end

--- A type that has been laid out, with how deep it nests and how many members it has in all.
---@alias perfbpf.types.Parsed { type: perfbpf.Type, height: integer, members: integer }

--- Where the parsing of one type has got to.
---@class perfbpf.types.Parsing
---@field what string the whole type's name in messages
---@field known table<table, perfbpf.types.Parsed> a table that is used many times is laid out once
---@field depth integer
---@field deepest integer within the table that is being laid out
---@field members integer

local parse

---@param entry any
---@param what string
---@param parsing perfbpf.types.Parsing
---@return perfbpf.Field
local function parse_field(entry, what, parsing)
  if type(entry) ~= "table" or type(entry[1]) ~= "string" or entry[2] == nil or entry[3] then
    check.raise('%s: each field is a name and a type, such as { "pid", "u32" }', what)
  end
  what = what .. "." .. check.text(entry[1], what .. ": field name")
  local bits = check.options(entry, what, { "any", bits = "any" }).bits
  local field = { name = entry[1], type = parse(entry[2], what, parsing), offset = 0 }
  if bits ~= nil then
    if field.type.kind ~= "int" and field.type.kind ~= "bool" then
      check.raise("%s: only integers and booleans can be bit fields", what)
    end
    field.bit_size = check.integer(bits, what .. ": bits", 1, field.type.size * 8)
  end
  return field
end

---@param spec table
---@param what string
---@param parsing perfbpf.types.Parsing
---@return perfbpf.Type
local function parse_fields(spec, what, parsing)
  if spec[1] == nil then
    check.raise('%s: a field list is ordered, such as { { "pid", "u32" }, { "n", "u64" } }', what)
  end
  local options = check.options(spec, what, { "any", union = "boolean", packed = "boolean" })
  local is_union, packed = options.union, options.packed
  options.union, options.packed = nil, nil
  local fields, seen, align, end_bit = {}, {}, 1, 0
  for index, entry in ipairs(check.list(options, what)) do
    local field = parse_field(entry, what, parsing)
    if seen[field.name] then
      check.raise("%s has two fields named '%s'", what, field.name)
    end
    fields[index], seen[field.name] = field, true
    end_bit = math.max(end_bit, place(field, is_union and 0 or end_bit, packed))
    align = packed and 1 or math.max(align, field.type.align)
  end
  local size = check.integer(round_up(end_bit, align * 8) // 8, what .. ": size", 1, LARGEST_SIZE)
  return { kind = is_union and "union" or "struct", fields = fields, size = size, align = align }
end

---@param spec table
---@param what string
---@return perfbpf.Type
local function parse_enum(spec, what)
  local options = check.options(spec, what, { enum = "table", type = "string" })
  local base, values = parse_name(options.type or "s32", what), {}
  if base.kind ~= "int" then
    check.raise("%s: an enum's type must be an integer type", what)
  end
  for name, value in pairs(options.enum) do
    values[check.text(name, what .. ": enum name")] = check.integer(value, what .. "." .. name)
  end
  return {
    kind = "int", size = base.size, align = base.align, signed = base.signed, values = values,
    name = "enum",
  }
end

---@param spec table
---@param what string
---@param parsing perfbpf.types.Parsing
---@return perfbpf.Type
local function parse_table(spec, what, parsing)
  if spec.enum ~= nil then
    return parse_enum(spec, what)
  elseif spec.array ~= nil then
    local options = check.options(spec, what, { array = "any", count = "any" })
    return array_of(parse(options.array, what, parsing), options.count, what)
  end
  return parse_fields(spec, what, parsing)
end

---@param parsing perfbpf.types.Parsing
---@param height integer
---@param members integer
local function count_in(parsing, height, members)
  parsing.deepest = math.max(parsing.deepest, parsing.depth + height)
  parsing.members = parsing.members + members
  if parsing.deepest > DEEPEST_NESTING then
    check.raise("%s nests more than %d deep, or contains itself", parsing.what, DEEPEST_NESTING)
  elseif parsing.members > MOST_MEMBERS then
    check.raise("%s has more than %d members, counting a nested type each time that it is used",
      parsing.what, MOST_MEMBERS)
  end
end

---@param spec any
---@param what string
---@param parsing perfbpf.types.Parsing
---@return perfbpf.Type
function parse(spec, what, parsing)
  local known = parsing.known[check.type(spec, what, "string|table")]
  if type(spec) == "string" then
    count_in(parsing, 0, 1)
    return parse_name(spec, what)
  elseif known then
    count_in(parsing, known.height, known.members)
    return known.type
  end
  local depth, deepest, members = parsing.depth, parsing.deepest, parsing.members
  parsing.deepest = depth
  count_in(parsing, 1, 1)
  parsing.depth = depth + 1
  local result = parse_table(spec, what, parsing)
  parsing.known[spec] = {
    type = result, height = parsing.deepest - depth, members = parsing.members - members,
  }
  parsing.depth, parsing.deepest = depth, math.max(deepest, parsing.deepest)
  return result
end

--- Lays a type out by C's rules, or raises.
---@param spec perfbpf.TypeSpec
---@param what string its name in messages, such as "key"
---@return perfbpf.Type
function types.parse(spec, what)
  return parse(spec, what, { what = what, known = {}, depth = 0, deepest = 0, members = 0 })
end

--- A type in a few words, for printing.
---@param described perfbpf.Type
---@return string
function types.describe(described)
  if described.kind == "string" or described.kind == "bytes" then
    return ("%s[%d]"):format(described.kind == "string" and "char" or "byte", described.size)
  elseif described.kind == "array" then
    local element, dimensions = types.describe(described.element):match("^([^[]*)(.*)$")
    return ("%s[%d]%s"):format(element, described.count, dimensions)
  elseif described.name or not described.fields then
    return described.name or described.kind
  end
  local names = {}
  for index, field in ipairs(described.fields) do
    names[index] = field.name or types.describe(field.type)
  end
  return "{ " .. table.concat(names, ", ") .. " }"
end

return types
