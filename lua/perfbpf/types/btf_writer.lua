-- Writes type descriptions as BTF. The kernel keeps it, so that a map made in Lua has its types
-- when it is opened again, and a program has its source lines.
local btf_writer = {}

local INT, ARRAY, STRUCT, UNION, FUNCTION, PROTOTYPE, FLOAT = 1, 3, 4, 5, 12, 13, 16
local SIGNED, BOOLEAN = 1, 4
local MAGIC, HEADER_SIZE = 0xeb9f, 24

local U32 = { kind = "int", size = 4, name = "u32" }
local TEXT_ELEMENTS = {
  string = { kind = "int", size = 1, signed = true, name = "char" },
  bytes = { kind = "int", size = 1, name = "byte" },
}

---@class perfbpf.types.BtfWriter
---@field records string[]
---@field ids table<perfbpf.Type, integer>
---@field strings string[]
---@field offsets table<string, integer>
---@field strings_size integer
local Writer = {}
Writer.__index = Writer

---@param text string?
---@return integer offset
function Writer:text(text)
  text = text or ""
  if not self.offsets[text] then
    self.offsets[text] = self.strings_size
    self.strings[#self.strings + 1] = text .. "\0"
    self.strings_size = self.strings_size + #text + 1
  end
  return self.offsets[text]
end

---@param name string?
---@param info integer
---@param size integer
---@param trailer? string
---@return integer id
function Writer:record(name, info, size, trailer)
  self.records[#self.records + 1] = ("I4I4I4"):pack(self:text(name), info, size) .. (trailer or "")
  return #self.records
end

---@param described perfbpf.Type
---@return integer id
function Writer:struct(described)
  local members = {}
  for index, field in ipairs(described.fields) do
    local place = (field.bit_size or 0) << 24 | field.offset * 8 + (field.bit_offset or 0)
    members[index] = ("I4I4I4"):pack(self:text(field.name), self:type(field.type),
      place & 0xffffffff)
  end
  local info = 1 << 31 | (described.kind == "union" and UNION or STRUCT) << 24 | #members
  return self:record(nil, info, described.size, table.concat(members))
end

--- An enum is written as a plain integer, since older kernels cannot record that an enum is signed.
---@param described perfbpf.Type
---@return integer id
function Writer:type(described)
  local id, kind, size = self.ids[described], described.kind, described.size
  if id then
    return id
  elseif described.fields then
    id = self:struct(described)
  elseif kind == "float" then
    id = self:record(described.name, FLOAT << 24, size)
  elseif kind == "int" or kind == "bool" then
    local encoding = 0
    if kind == "bool" then
      encoding = BOOLEAN
    elseif described.signed then
      encoding = SIGNED
    end
    id = self:record(described.name, INT << 24, size, ("I4"):pack(encoding << 24 | size * 8))
  else
    local element = self:type(described.element or TEXT_ELEMENTS[kind])
    local trailer = ("I4I4I4"):pack(element, self:type(U32), described.count or size)
    id = self:record(nil, ARRAY << 24, 0, trailer)
  end
  self.ids[described] = id
  return id
end

---@param name string a C identifier
---@return integer id
function Writer:func(name)
  return self:record(name, FUNCTION << 24, self:record(nil, PROTOTYPE << 24, self:type(U32)))
end

---@return string
function Writer:bytes()
  local records = table.concat(self.records)
  return ("I2BBI4I4I4I4I4"):pack(MAGIC, 1, 0, HEADER_SIZE, 0, #records, #records, self.strings_size)
    .. records .. table.concat(self.strings)
end

---@return perfbpf.types.BtfWriter
function btf_writer.new()
  local writer = { records = {}, ids = {}, strings = {}, offsets = {}, strings_size = 0 }
  setmetatable(writer, Writer):text("")
  return writer
end

return btf_writer
