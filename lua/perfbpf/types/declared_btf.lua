-- Reads a file of BTF into descriptions as C declares them, with their typedefs and qualifiers. A struct's
-- members and their types are converted on first use: one `task_struct` leads to most of the kernel.
local btf = require "perfbpf.types.btf"
local c = require "perfbpf.types.c"
local core = require "perfbpf.native"

local declared = {}

local Btf, KINDS, TRAILER = btf.Btf, btf.KINDS, btf.TRAILER

---@class perfbpf.types.DeclaredBtf: perfbpf.types.Btf
---@field native perfbpf.core.BtfFile
---@field base? perfbpf.types.DeclaredBtf the kernel's, of a module's
---@field module? string
---@field first_id integer
---@field define fun(name: string): perfbpf.Type? finds a struct or union that is only declared here
local Declared = setmetatable({}, Btf)
Declared.__index = Declared

---@type table<integer, perfbpf.types.Reader>
local READERS = setmetatable({}, { __index = Btf.readers })
Declared.readers = READERS

---@param id integer
---@return perfbpf.types.Record
function Declared:record(id)
  return Btf.record(id < self.first_id and self.base or self, id)
end

---@param id integer
---@param depth? integer
---@return perfbpf.Type
function Declared:type(id, depth)
  return id == 0 and c.VOID or Btf.type(id < self.first_id and self.base or self, id, depth)
end

local LAZY_IN_FIELD = { type = Declared.type }

---@param record perfbpf.types.Record
---@return perfbpf.Field[]
function Declared:fields(record)
  local fields = {}
  for index = 0, record.count - 1 do
    local field, id = self:member(record, index)
    -- A nameless bit field is only padding.
    if field.name or not field.bit_size then
      fields[#fields + 1] = c.lazy(field, LAZY_IN_FIELD, self, id)
    end
  end
  return fields
end

---@param record perfbpf.types.Record
---@param depth? integer
---@return perfbpf.Prototype
function Declared:prototype(record, depth)
  local prototype = { parameters = {}, result = record.size ~= 0 and self:type(record.size, depth) or nil }
  for index = 1, record.count do
    local name, id = ("I4I4"):unpack(record.bytes, TRAILER + (index - 1) * 8)
    if id == 0 then
      prototype.is_variadic = true
    else
      prototype.parameters[index] = { name = self.native:text(name), type = self:type(id, depth) }
    end
  end
  return prototype
end

local LAZY_IN_STRUCT = { fields = Declared.fields }

READERS[KINDS.STRUCT] = function(self, record)
  local kind = record.kind == KINDS.STRUCT and "struct" or "union"
  local name = record.name and kind .. " " .. record.name
  return c.lazy({ kind = kind, size = record.size, name = name }, LAZY_IN_STRUCT, self, record)
end
READERS[KINDS.UNION] = READERS[KINDS.STRUCT]

READERS[KINDS.FORWARD] = function(self, record)
  ---@cast self perfbpf.types.DeclaredBtf
  local name = (record.flag and "union " or "struct ") .. (record.name or "")
  return c.opaque(name, function() return self.define(name) end)
end

READERS[KINDS.ARRAY] = function(self, record, depth)
  local element, _, count = ("I4I4I4"):unpack(record.bytes, TRAILER)
  return c.array(self:type(element, depth), count)
end

READERS[KINDS.PROTOTYPE] = function(self, record, depth)
  ---@cast self perfbpf.types.DeclaredBtf
  return c.callable(self:prototype(record, depth))
end

READERS[KINDS.TYPEDEF] = function(self, record, depth)
  return c.typedef(record.name or "", self:type(record.size, depth))
end

local QUALIFIERS = { [KINDS.CONST] = "const", [KINDS.VOLATILE] = "volatile" }

-- The tag "user" is the kernel's `__user`.
READERS[KINDS.TYPE_TAG] = function(self, record, depth)
  local qualifier = QUALIFIERS[record.kind] or ("__%s"):format(record.name)
  return c.qualified(qualifier, self:type(record.size, depth))
end
READERS[KINDS.CONST], READERS[KINDS.VOLATILE] = READERS[KINDS.TYPE_TAG], READERS[KINDS.TYPE_TAG]

---@param path string
---@param define fun(name: string): perfbpf.Type?
---@param base? perfbpf.types.DeclaredBtf
---@return perfbpf.types.DeclaredBtf?, string?, integer?
function declared.open(path, define, base)
  local native, message, code = core.btf_file(path, base and base.native)
  if not native then
    return nil, message, code
  end
  return setmetatable({
    native = native, known = {}, base = base, first_id = native:first_id(), define = define,
  }, Declared)
end

return declared
