-- The script's values as the bytes of a pb.table's entries, and back. compiler/shapes.lua has the layout.
local check = require "perfbpf.util.check"
local pretty = require "perfbpf.util.pretty"
local shapes = require "perfbpf.compiler.shapes"
local unpacking = require "perfbpf.bpf.unpacking"

local table_values = {}

local WORD = 8
local LONGEST_STRING, SHORTEST_ROOM = 4096, 64

---@param a string|integer
---@param b string|integer
---@return boolean
local function in_order(a, b)
  return shapes.member(a) < shapes.member(b)
end

--- Raises for a value that cannot be stored.
---@param value any
---@param where string
---@param depth? integer
---@return perfbpf.compiler.Shape
function table_values.shape_of(value, where, depth)
  local kind, what = type(value), "a pb.table's value"
  if kind == "boolean" then
    return { kind = "boolean", where = where }
  elseif kind == "number" then
    check.integer(value, what)
    return { kind = "integer", where = where }
  elseif kind == "string" then
    check.integer(#check.text(value, what), "the length of " .. what, 0, LONGEST_STRING)
    return { kind = "string", size = math.max(#value + 1, SHORTEST_ROOM), where = where }
  elseif kind ~= "table" then
    check.wrong_type(value, what, "an integer, a boolean, a string or a table of those")
  elseif (depth or 1) > shapes.DEEPEST then
    check.raise("%s", shapes.TOO_DEEP)
  end
  local shape = { kind = "table", where = where, names = {}, fields = {} }
  for name, field in next, value do
    if type(name) ~= "string" and math.type(name) ~= "integer" then
      check.wrong_type(name, "the name of a field in " .. what, "a string or an integer")
    end
    table.insert(shape.names, name)
    shape.fields[name] = table_values.shape_of(field, where, (depth or 1) + 1)
  end
  table.sort(shape.names, in_order)
  return shape
end

---@param shape perfbpf.compiler.Shape fixed, and merged with the value's
---@param value any
---@return string
function table_values.encode(shape, value)
  local pieces = { ("j"):pack(value == nil and shapes.NIL or value and shapes.TRUE or shapes.FALSE) }
  if type(value) == "number" then
    pieces[2] = ("j"):pack(value)
  elseif type(value) == "string" then
    if #value >= shape.size then
      check.raise("the pb.table has room for %d bytes of that string, as set at %s", shape.size - 1,
        shape.where)
    end
    pieces[2] = value
  elseif type(value) == "table" then
    for index, name in ipairs(shape.names) do
      pieces[index + 1] = table_values.encode(shape.fields[name], rawget(value, name))
    end
  end
  return ("c" .. shapes.size_of(shape)):pack(table.concat(pieces))
end

---@param shape perfbpf.compiler.Shape fixed
---@param bytes string
---@param notes string[]
---@param offset? integer
---@return any
function table_values.decode(shape, bytes, notes, offset)
  offset = offset or 0
  local tag, payload = ("j"):unpack(bytes, offset + 1)
  if tag == shapes.NIL then
    return nil
  elseif shape.kind == "string" then
    return (("z"):unpack(bytes, payload))
  elseif shape.kind == "table" then
    local fields = {}
    for name, start in pairs(shapes.offsets(shape)) do
      fields[name] = table_values.decode(shape.fields[name], bytes, notes, offset + start)
    end
    return (pretty(fields))
  elseif shape.class and shape.class.code then
    local node = { kind = "coded", code = shape.class.code, offset = offset + WORD }
    return unpacking.reader(node, { notes = notes })(bytes)
  elseif shape.kind == "integer" or shape.kind == "boxed" then
    local word = ("j"):unpack(bytes, payload)
    return (word ~= 0 or shape.kind == "integer") and word or nil -- a null pointer is nil
  end
  return tag == shapes.TRUE
end

return table_values
