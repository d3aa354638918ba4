-- pb.type: the layout of one of the kernel's types, or of a program's.
local c = require "perfbpf.types.c"
local check = require "perfbpf.util.check"
local csv = require "perfbpf.util.csv"
local errno = require "perfbpf.util.errno"
local format = require "perfbpf.util.format"
local json = require "perfbpf.util.json"
local kernel = require "perfbpf.types.kernel"
local notes = require "perfbpf.util.notes"
local suggest = require "perfbpf.util.suggest"
local text = require "perfbpf.util.text"

local layouts = {}

--- A C type. It prints as a table of its fields or its values.
---@class perfbpf.Layout
---@field name string the type's name, as C spells it
---@field definition string the name with its typedefs resolved, such as "int" for "pid_t"
---@field size integer in bytes
---@field fields? table<integer|string, perfbpf.LayoutField> the fields of a struct or a union, by position
--- and also by name
---@field values? table<string, integer> the values of an enum, by name
local Layout = { __name = "perfbpf.type" }
Layout.__index = Layout

local check_self = check.instance_of(Layout, "layout")

--- A field of a struct or a union. The fields of an anonymous member are listed as fields of its parent.
---@class perfbpf.LayoutField
---@field name string
---@field type string as C spells it, such as "struct sock *"
---@field declaration string such as "char comm[16]"
---@field offset integer in bytes
---@field size integer the size of the field's type, in bytes
---@field bit_offset? integer for a bit field, where it starts: 0 to 7 bits from `offset`
---@field bit_size? integer for a bit field, its width in bits
local Field = { __name = "perfbpf.type_field" }

---@param field perfbpf.LayoutField
---@return string
function Field.__tostring(field)
  return text.printable(("%s, at byte %d"):format(field.declaration, field.offset))
end

---@param fields perfbpf.LayoutField[]
---@return string
local function show_fields(fields)
  local rows = { { "offset", "size", "field" } }
  for index, field in ipairs(fields) do
    local offset, size = tostring(field.offset), tostring(field.size)
    if field.bit_size then
      offset, size = ("%d.%d"):format(field.offset, field.bit_offset), ""
    end
    rows[index + 1] = { offset, size, field.declaration }
  end
  return format.table(rows, "rrl")
end

local FIELDS = { __tostring = show_fields }

---@param values table<string, integer>
---@return string[] names by their values
local function in_order(values)
  local names = suggest.keys(values)
  table.sort(names, function(a, b) return values[a] < values[b] or values[a] == values[b] and a < b end)
  return names
end

---@param values table<string, integer>
---@return string
local function show_values(values)
  local rows = { { "value", "name" } }
  for index, name in ipairs(in_order(values)) do
    rows[index + 1] = { tostring(values[name]), name }
  end
  return format.table(rows, "rl")
end

local VALUES = { __tostring = show_values }

---@param layout perfbpf.Layout
---@return string
function Layout.__tostring(layout)
  local title = layout.name == layout.definition and layout.name or layout.name .. " = " .. layout.definition
  local heading = text.printable(("%s: %d byte%s"):format(title, layout.size, layout.size == 1 and "" or "s"))
  local parts = layout.fields or layout.values
  return parts and heading .. "\n" .. tostring(parts) or heading
end

local FIELD_FIELDS = "name type declaration offset size bit_offset bit_size"

--- The fields, as JSON.
---@return string
function Layout:json()
  return json.encode(json.object(check_self(self), "name definition size fields values", {
    fields = self.fields and json.objects(self.fields, FIELD_FIELDS),
    values = self.values and json.object(self.values, in_order(self.values)),
  }))
end

--- A row for each field, or for each of an enum's values, as CSV.
---@return string
function Layout:csv()
  if not check_self(self).values then
    return csv.encode(FIELD_FIELDS, self.fields or {})
  end
  local rows = {}
  for index, name in ipairs(in_order(self.values)) do
    rows[index] = { name = name, value = self.values[name] }
  end
  return csv.encode("name value", rows)
end

---@param described perfbpf.Type
---@return table<integer|string, perfbpf.LayoutField>
local function fields_of(described)
  local fields = {}
  for index, member in ipairs(c.members(described)) do
    fields[index] = setmetatable({
      name = member.name, type = c.spell(member.type), offset = member.offset, size = member.type.size,
      declaration = c.spell(member.type, member.name) .. (member.bit_size and ":" .. member.bit_size or ""),
      bit_offset = member.bit_offset, bit_size = member.bit_size,
    }, Field)
    fields[member.name] = fields[member.name] or fields[index]
  end
  return setmetatable(fields, FIELDS)
end

---@param described perfbpf.Type
---@return perfbpf.Layout
local function layout_of(described)
  local plain = c.defined(described)
  local layout = { name = c.spell(described), definition = c.spell(plain), size = plain.size }
  layout.fields = plain.fields and fields_of(plain)
  if plain.values then
    layout.values = setmetatable({}, VALUES)
    for name, value in pairs(plain.values) do
      layout.values[name] = value
    end
  end
  return setmetatable(layout, Layout)
end

---@param name string
---@param file_name string
---@return perfbpf.Type?, string?, integer?
local function type_in_file(name, file_name)
  local remarks = {}
  local files, message, code = require("perfbpf.event.sites.library").find(file_name, nil, remarks)
  if not files then
    return nil, message, code
  end
  notes.add_all({}, remarks)
  local info
  info, message, code = require("perfbpf.symbols.debug_info").open(files[1].path)
  if not info then
    return nil, message, code
  end
  return info:type(name)
end

--- Gives the layout of a C type. Without `path` the type is one of the kernel's or its modules'; with `path`
--- it comes from that file's debug information. An unknown type is a refusal, whose message suggests similar
--- names.
---@param name string such as "struct sock", "enum pid_type" or "pid_t"
---@param path? string a program or a library, named as in a probe: "./app" or "libc"
---@return perfbpf.Layout? layout
---@return string? message
---@return integer? errno
function layouts.find(name, path)
  name = check.text(name, "pb.type: name")
  local described, message, code
  if path == nil then
    described, message, code = kernel.type(name)
  else
    described, message, code = type_in_file(name, check.text(path, "pb.type: path"))
  end
  if described then
    return (layout_of(described))
  elseif code == errno.EINVAL then
    check.raise("pb.type: %s", message)
  end
  return nil, message, code
end

return layouts
