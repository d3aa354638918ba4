-- Reads BTF into type descriptions.
local c = require "perfbpf.types.c"
local core = require "perfbpf.native"
local types = require "perfbpf.types"

local btf = {}

local KINDS = {
  INT = 1, POINTER = 2, ARRAY = 3, STRUCT = 4, UNION = 5, ENUM = 6, FORWARD = 7, TYPEDEF = 8, VOLATILE = 9,
  CONST = 10, RESTRICT = 11, FUNCTION = 12, PROTOTYPE = 13, VARIABLE = 14, SECTION = 15, FLOAT = 16,
  TYPE_TAG = 18, ENUM64 = 19,
}
local TRAILER = 13 -- where the bytes after `struct btf_type` start
local DEEPEST_NESTING = 64

local KINDS_BY_KEYWORD = {
  struct = { KINDS.STRUCT }, union = { KINDS.UNION }, enum = { KINDS.ENUM, KINDS.ENUM64 },
  [""] = { KINDS.TYPEDEF, KINDS.STRUCT, KINDS.UNION, KINDS.ENUM, KINDS.ENUM64, KINDS.INT, KINDS.FLOAT },
}

---@class perfbpf.types.Record
---@field name string?
---@field kind integer
---@field count integer
---@field flag boolean
---@field size integer or, for kinds that refer to another type, its id
---@field bytes string

---@class perfbpf.types.Btf
---@field native perfbpf.core.Btf
---@field known table<integer, perfbpf.Type>
---@field has_signed_enum boolean?
local Btf = {}
Btf.__index = Btf
btf.Btf, btf.KINDS, btf.TRAILER = Btf, KINDS, TRAILER

---@param id integer
---@return perfbpf.types.Record
function Btf:record(id)
  local bytes = self.native:record(id) or ("\0"):rep(TRAILER - 1)
  local name, info, size = ("I4I4I4"):unpack(bytes)
  return {
    name = self.native:text(name), kind = info >> 24 & 0x1f, count = info & 0xffff,
    flag = info >> 31 == 1, size = size, bytes = bytes,
  }
end

---@alias perfbpf.types.Reader fun(self: perfbpf.types.Btf, record: table, depth: integer): table
---@type table<integer, perfbpf.types.Reader>
local READERS = {}
Btf.readers = READERS

---@param id integer
---@param depth? integer
---@return perfbpf.Type
function Btf:type(id, depth)
  depth = depth or 1
  if not self.known[id] then
    local record = self:record(id)
    local reader = depth < DEEPEST_NESTING and self.readers[record.kind]
    self.known[id] = reader and reader(self, record, depth + 1) or types.bytes(0)
  end
  return self.known[id]
end

local INTEGER_SIZES = { [1] = true, [2] = true, [4] = true, [8] = true }

READERS[KINDS.INT] = function(_, record)
  if not INTEGER_SIZES[record.size] then
    return types.bytes(record.size)
  end
  local encoding = ("I4"):unpack(record.bytes, TRAILER) >> 24
  return {
    kind = encoding & 4 ~= 0 and "bool" or "int", size = record.size, align = record.size,
    signed = encoding & 1 ~= 0, name = record.name,
  }
end

READERS[KINDS.POINTER] = function(self, record)
  return c.pointer(function() return record.size == 0 and c.VOID or self:type(record.size) end)
end

READERS[KINDS.FLOAT] = function(_, record)
  if record.size ~= 4 and record.size ~= 8 then
    return types.bytes(record.size)
  end
  return { kind = "float", size = record.size, align = record.size, name = record.name }
end

local TEXT_KINDS = { char = "string", byte = "bytes" }

READERS[KINDS.ARRAY] = function(self, record, depth)
  local element_id, _, count = ("I4I4I4"):unpack(record.bytes, TRAILER)
  local element = self:type(element_id, depth)
  local text_kind = element.size == 1 and TEXT_KINDS[element.name]
  if element.size == 0 then
    return types.bytes(0)
  elseif text_kind then
    return { kind = text_kind, size = count, align = 1, flexible = count == 0 }
  end
  return {
    kind = "array", element = element, count = count, size = element.size * count,
    align = element.align, flexible = count == 0,
  }
end

--- Without the struct's flag, a bit field's place is written in its integer type.
---@param id integer
---@return integer extra_offset
---@return integer bit_size 0 for a whole integer
function Btf:bits_of_integer(id)
  local record = self:record(id)
  local encoding = record.kind == KINDS.INT and ("I4"):unpack(record.bytes, TRAILER) or 0
  local bits = encoding & 0xff
  return encoding >> 16 & 0xff, bits ~= record.size * 8 and bits or 0
end

--- A member of a struct or a union.
---@param record perfbpf.types.Record
---@param index integer from 0
---@return table field which lacks its type
---@return integer type_id
function Btf:member(record, index)
  local name, id, place = ("I4I4I4"):unpack(record.bytes, TRAILER + index * 12)
  local bit, bits = place & 0xffffff, place >> 24
  if not record.flag then
    bit, bits = self:bits_of_integer(id)
    bit = bit + place
  end
  local field = { name = self.native:text(name), offset = bit // 8 }
  if bits > 0 then
    field.bit_offset, field.bit_size = bit % 8, bits
  end
  return field, id
end

READERS[KINDS.STRUCT] = function(self, record, depth)
  local fields, align = {}, 1
  for index = 0, record.count - 1 do
    local field, id = self:member(record, index)
    field.type = self:type(id, depth)
    if field.type.flexible and index < record.count - 1 then
      field.type = types.bytes(0) -- an empty array that is not the last member only marks a place
    end
    -- A nameless member that is no struct is only padding.
    if field.name or field.type.fields then
      fields[#fields + 1] = field
      align = math.max(align, field.type.align or 1)
    end
  end
  local kind = record.kind == KINDS.STRUCT and "struct" or "union"
  return {
    kind = kind, fields = fields, size = record.size, align = align,
    name = record.name and kind .. " " .. record.name,
  }
end
READERS[KINDS.UNION] = READERS[KINDS.STRUCT]

--- Compilers before clang 15 mark no enum as signed. There a small negative value means signed,
--- while a value such as 1 << 31 is taken for a flag.
---@param record perfbpf.types.Record
---@return boolean
function Btf:is_signed_enum(record)
  if record.flag or record.kind == KINDS.ENUM64 then
    return record.flag
  end
  for index = 0, record.count - 1 do
    local value = ("i4"):unpack(record.bytes, TRAILER + index * 8 + 4)
    if value < 0 and value > -(1 << 30) then
      return not self:marks_signed_enums()
    end
  end
  return false
end

---@return boolean
function Btf:marks_signed_enums()
  if self.has_signed_enum == nil then
    self.has_signed_enum = self.native:has_signed_enum()
  end
  return self.has_signed_enum
end

READERS[KINDS.ENUM] = function(self, record)
  if not INTEGER_SIZES[record.size] then
    return types.bytes(record.size)
  end
  local signed = self:is_signed_enum(record)
  local format = signed and "I4i4" or "I4I4"
  if record.kind == KINDS.ENUM64 then
    format = "I4i8"
  end
  local values, position = {}, TRAILER
  for _ = 1, record.count do
    local name, value
    name, value, position = format:unpack(record.bytes, position)
    values[self.native:text(name) or ""] = value
  end
  return {
    kind = "int", size = record.size, align = record.size, signed = signed, values = values,
    name = "enum " .. (record.name or ""),
  }
end
READERS[KINDS.ENUM64] = READERS[KINDS.ENUM]

for _, kind in ipairs { "TYPEDEF", "VOLATILE", "CONST", "RESTRICT", "TYPE_TAG", "VARIABLE" } do
  READERS[KINDS[kind]] = function(self, record, depth)
    return self:type(record.size, depth)
  end
end

-- A data section reads as a struct of its variables.
READERS[KINDS.SECTION] = function(self, record, depth)
  local fields = {}
  for index = 0, record.count - 1 do
    local id, offset = ("I4I4"):unpack(record.bytes, TRAILER + index * 12)
    local field = { name = self:record(id).name, type = self:type(id, depth), offset = offset }
    if field.name then
      fields[#fields + 1] = field
    end
  end
  return { kind = "struct", fields = fields, size = record.size, align = 8, name = record.name }
end

--- Finds a type by its C name, such as "struct event" or "pid_t".
---@param name string
---@return perfbpf.Type?
function Btf:find(name)
  local keyword, tag = name:match("^%s*(%l+)%s+([%w_]+)%s*$")
  if not KINDS_BY_KEYWORD[keyword] then
    keyword, tag = "", name:match("^%s*([%w_ ]*[%w_])%s*$") or ""
  end
  if tag == "" then
    return nil
  end
  for _, kind in ipairs(KINDS_BY_KEYWORD[keyword]) do
    local id = self.native:find(tag, kind)
    if id then
      return self:type(id)
    end
  end
  return nil
end

--- The names of the structs and unions, for suggestions.
---@return string[]
function Btf:names()
  local names = {}
  for id = 1, self.native:count() do
    local record = self:record(id)
    if record.name and (record.kind == KINDS.STRUCT or record.kind == KINDS.UNION) then
      names[#names + 1] = (record.kind == KINDS.STRUCT and "struct " or "union ") .. record.name
    end
  end
  return names
end

---@param bytes_or_id string|integer raw BTF, or the id of BTF in the kernel
---@return perfbpf.types.Btf?, string?, integer?
function btf.open(bytes_or_id)
  local native, message, code = core.btf(bytes_or_id)
  if not native then
    return nil, message, code
  end
  return setmetatable({ native = native, known = {} }, Btf)
end

return btf
