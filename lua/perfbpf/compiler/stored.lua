-- A value of the function's as it is stored in a pb.table: its shape (shapes.lua), and its bytes.
local Graph = require "perfbpf.compiler.graph"
local Lowering = require "perfbpf.compiler.front.lowering"
local Packing = require "perfbpf.compiler.packing"
local boxed = require "perfbpf.compiler.boxed"
local encode = require "perfbpf.compiler.encode"
local integers = require "perfbpf.compiler.integers"
local memory = require "perfbpf.compiler.memory"
local objects = require "perfbpf.compiler.objects"
local paths = require "perfbpf.compiler.front.paths"
local shapes = require "perfbpf.compiler.shapes"
local source = require "perfbpf.compiler.source"
local strings = require "perfbpf.compiler.strings"
local values = require "perfbpf.compiler.values"

local stored = {}

local WORD = 8
local CUT = "a string was cut short at the %d bytes that the pb.table has for it; the first function that "
  .. "stores there sets that size"
local kind_of = values.kind

--- A value that has been checked, with what is in it.
---@class perfbpf.compiler.Stored
---@field value perfbpf.compiler.Value
---@field shape perfbpf.compiler.Shape
---@field fields? table<string|integer, perfbpf.compiler.Stored> of a table; those that are nil are left out

--- Takes the step again for each thing that a value may be, since each is stored in its own way.
---@param lowering perfbpf.compiler.Lowering
---@param mixed perfbpf.compiler.Value
local function retake_for_each_case(lowering, mixed)
  for _, path in ipairs(paths.split(lowering.graph, lowering.step.path, mixed)) do
    table.insert(lowering.step.again, path)
  end
  lowering.graph.block = Graph.dead_block()
  error(Lowering.ABANDONED, 0)
end

local examine

---@param lowering perfbpf.compiler.Lowering
---@param item perfbpf.compiler.Stored of a table
---@param depth integer
local function examine_fields(lowering, item, depth)
  if depth > shapes.DEEPEST then
    lowering:refuse("%s", shapes.TOO_DEEP)
  end
  local names, fields = encode.entries(lowering, item.value)
  item.fields, item.shape.names, item.shape.fields = {}, {}, {}
  for _, name in ipairs(names) do
    if type(name) ~= "string" and math.type(name) ~= "integer" then
      lowering:refuse("the fields of a pb.table's value go by names or integers, not by %s", tostring(name))
    end
    item.fields[name] = examine(lowering, fields[name], ("the field '%s'"):format(name), depth + 1)
    if item.fields[name] then
      table.insert(item.shape.names, name)
      item.shape.fields[name] = item.fields[name].shape
    end
  end
end

---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.Value
---@param what string
---@param depth integer
---@return perfbpf.compiler.Stored?
function examine(lowering, value, what, depth)
  value = paths.resolve(lowering.step.path, value)
  local kind, shape = kind_of(value), { where = source.where(lowering.graph.site) }
  local item = { value = value, shape = shape }
  if kind == "nil" and value.owner ~= _G then
    return nil
  elseif kind == "mixed" then
    retake_for_each_case(lowering, value)
  elseif kind == "bool" then
    shape.kind = "boolean"
  elseif kind == "string" then
    if type(value) == "string" and value:find("\0") then
      lowering:refuse("%s has a NUL, which a string in a pb.table cannot hold", what)
    end
    shape.kind, shape.size = "string", math.max(strings.size_of(value, shapes.STRING_SIZE), 2 * WORD)
  elseif boxed.operation(value, "code") or boxed.operation(value, "zero_is_nil") then
    shape.kind, shape.class, shape.words = "boxed", value.class, #value
  elseif kind == "table" or kind == "host" and type(value.value) == "table" then
    shape.kind = "table"
    examine_fields(lowering, item, depth)
  elseif kind == "memory" and value.type.shape then
    item.shape = value.type.shape
  elseif kind == "int" or kind == "nil" or boxed.operation(value, "integer") then
    shape.kind, item.value = "integer", lowering:integer(value, what)
  else
    lowering:refuse("%s is %s, which a pb.table cannot hold; store the integers and strings in it",
      lowering:name(value, what), values.describe(value))
  end
  return item
end

--- Refuses what cannot be stored, and gives nothing for nil. It may take the step again, so it comes first.
---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.Value
---@return perfbpf.compiler.Stored?
function stored.examine(lowering, value)
  return examine(lowering, value, "the value", 1)
end

--- Writes into memory that holds zeros.
---@param lowering perfbpf.compiler.Lowering
---@param place perfbpf.compiler.Place
---@param shape perfbpf.compiler.Shape fixed, and with room for the item
---@param item perfbpf.compiler.Stored
local function write(lowering, place, shape, item)
  local graph, value, payload = lowering.graph, item.value, memory.at(place, WORD)
  if kind_of(value) == "memory" then
    if value.type.shape ~= shape then
      lowering:refuse("this entry is laid out for another place; store a new table of its fields")
    end
    objects.mark(graph, "use", value)
    return memory.copy(graph, place, value, value.type.size)
  end
  local tag = shape.kind == "boolean" and integers.alu(graph, "add", values.bit(value), shapes.FALSE)
  memory.store(graph, place, WORD, tag or shapes.TRUE)
  if shape.kind == "string" and strings.is_counted(value) then
    strings.store(lowering, payload, shape.size - 1, value) -- which ends the run if it holds a NUL
  elseif shape.kind == "string" then
    Packing.store_string(lowering, payload, shape.size, value, CUT, true)
  elseif shape.kind == "table" then
    local offsets = shapes.offsets(shape)
    for _, name in ipairs(item.shape.names) do
      write(lowering, memory.at(place, offsets[name]), shape.fields[name], item.fields[name])
    end
  elseif shape.kind ~= "boolean" then
    for word, operand in ipairs(shape.kind == "boxed" and value or { value }) do
      memory.store(graph, memory.at(place, word * WORD), WORD, operand)
    end
  end
end

--- Lays a value out in fresh memory.
---@param lowering perfbpf.compiler.Lowering
---@param described perfbpf.Type|table from `shapes.type_of`
---@param item perfbpf.compiler.Stored? nil for a field that becomes nil
---@return perfbpf.compiler.View
function stored.pack(lowering, described, item)
  if item and kind_of(item.value) == "memory" and item.value.type == described then
    return item.value
  end
  local place = lowering.graph:buffer(described.size)
  memory.zero(lowering.graph, place, described.size)
  if item then
    write(lowering, place, described.shape, item)
  end
  return Packing.view(place, described)
end

return stored
