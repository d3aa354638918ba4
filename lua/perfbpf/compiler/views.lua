-- Typed data in memory: reading it as Lua values, and changing its fields and elements in place.
local encode = require "perfbpf.compiler.encode"
local integers = require "perfbpf.compiler.integers"
local memory = require "perfbpf.compiler.memory"
local values = require "perfbpf.compiler.values"

local records = {}

--- Data of a known type at a place.
---@class perfbpf.compiler.View
---@field kind "memory"
---@field type perfbpf.Type
---@field base perfbpf.compiler.Variable
---@field offset integer
---@field bit_offset? integer
---@field bit_size? integer
---@field in_map? boolean
---@field in_context? boolean

local alu = integers.alu
local BYTE = { kind = "int", size = 1 }
local READ_STRING = "probe_read_kernel_str"
local FURTHEST_OFFSET = 0x3fff -- an instruction's offset has 16 bits, and a sign

---@param graph perfbpf.compiler.Graph
---@param record perfbpf.compiler.View
---@param place perfbpf.compiler.Place
---@param part_type perfbpf.Type
---@return perfbpf.compiler.View
local function part(graph, record, place, part_type)
  if place.offset > FURTHEST_OFFSET then
    place = { base = graph:address(place), offset = 0 }
  end
  return {
    kind = "memory", type = part_type, base = place.base, offset = place.offset,
    in_map = record.in_map, in_context = record.in_context,
  }
end

---@param lowering perfbpf.compiler.Lowering
---@param record perfbpf.compiler.View
---@return perfbpf.compiler.Operand
local function load_integer(lowering, record)
  local graph, signed = lowering.graph, record.type.signed
  local size = encode.width(lowering, record.type, record)
  if not record.bit_size then
    return memory.load(graph, record, size, signed)
  end
  local shifted = alu(graph, "shr", memory.load(graph, record, size), record.bit_offset)
  return integers.extend(graph, shifted, record.bit_size, signed)
end

---@type table<string, fun(lowering: perfbpf.compiler.Lowering, record: perfbpf.compiler.View): any>
local READERS = { int = load_integer, float = load_integer }

function READERS.bool(lowering, record)
  local graph = lowering.graph
  return values.boolean(alu(graph, "shr", alu(graph, "sub", 0, load_integer(lowering, record)), 63))
end

function READERS.string(lowering, record)
  local limit = not record.type.flexible and record.type.size + 1 or nil
  local strings = require "perfbpf.compiler.strings"
  local value = strings.read(lowering, READ_STRING, lowering.graph:address(record), limit)
  value.unstable = not record.in_context
  return value
end

--- A tracepoint's word that says where in the record the data is.
function READERS.dynamic(lowering, record)
  local graph = lowering.graph
  if record.type.element.kind ~= "string" then
    lowering:refuse("of a tracepoint's fields of variable length, only strings can be read")
  end
  local start = { base = record.base, offset = record.type.relative and record.offset + 4 or 0 }
  local text = memory.element(graph, start, memory.load(graph, record, 2), 1 << 16, 1)
  return require("perfbpf.compiler.strings").read(lowering, READ_STRING, graph:address(text))
end

--- The Lua value of a record: the record itself for a struct or an array.
---@param lowering perfbpf.compiler.Lowering
---@param record perfbpf.compiler.View
---@return perfbpf.compiler.Value
function records.read(lowering, record)
  local reader = READERS[record.type.kind]
  if reader then
    return reader(lowering, record)
  elseif record.type.flexible then
    lowering:refuse("an array of unknown length cannot be read")
  end
  return record
end

--- Finds a field or an element. The block that it gives is where the index is out of range.
---@param lowering perfbpf.compiler.Lowering
---@param record perfbpf.compiler.View
---@param key perfbpf.compiler.Value
---@return perfbpf.compiler.View
---@return perfbpf.compiler.Block? outside
function records.locate(lowering, record, key)
  local graph, described = lowering.graph, record.type
  if described.fields then
    local field, offset = encode.field(lowering, described, key, record.in_context and "ctx")
    local member = part(graph, record, memory.at(record, offset), field.type)
    member.bit_offset, member.bit_size = field.bit_offset, field.bit_size
    return member
  end
  local element, count = described.element or BYTE, described.count or described.size
  local position = alu(graph, "add", lowering:integer(key, "an array's index"), -1)
  local outside = graph:assume(position, "ult", count)
  if record.in_context and type(position) ~= "number" then
    -- The verifier allows ctx only at constant offsets.
    local copy = graph:buffer(described.size)
    memory.copy(graph, copy, record, described.size)
    record = { kind = "memory", type = described, base = copy.base, offset = 0, in_context = true }
  end
  return part(graph, record, memory.element(graph, record, position, count, element.size), element),
    outside
end

--- A short array in ctx, such as a system call's arguments, is searched rather than copied.
local LONGEST_SEARCHED = 8

---@param lowering perfbpf.compiler.Lowering
---@param record perfbpf.compiler.View
---@param key perfbpf.compiler.Value
---@return perfbpf.compiler.Value
function records.index(lowering, record, key)
  local graph, count = lowering.graph, record.type.count
  if record.in_context and type(key) == "table" and count and count <= LONGEST_SEARCHED then
    local keys = table.move({ 1, 2, 3, 4, 5, 6, 7, 8 }, 1, count, 1, {})
    key = lowering:integer(key, "an array's index")
    graph.block = require("perfbpf.compiler.constants").switch(graph, key, keys, function(found)
      local item = records.index(lowering, record, found)
      lowering:also(graph.block, item)
    end)
    return values.ABSENT
  end
  local found, outside = records.locate(lowering, record, key)
  if outside and not outside.dead then
    lowering:also(outside, values.ABSENT)
  end
  return records.read(lowering, found)
end

--- As `locate`, but an index out of range ends the run.
---@param lowering perfbpf.compiler.Lowering
---@param record perfbpf.compiler.View
---@param key perfbpf.compiler.Value
---@return perfbpf.compiler.View
function records.target(lowering, record, key)
  local found, outside = records.locate(lowering, record, key)
  if outside then
    lowering:fail_at(outside)
  end
  return found
end

---@param lowering perfbpf.compiler.Lowering
---@param record perfbpf.compiler.View
---@param key perfbpf.compiler.Value
---@param value perfbpf.compiler.Value
function records.assign(lowering, record, key, value)
  local what = type(key) == "string" and ("the field '%s'"):format(key) or "the element"
  local target = records.target(lowering, record, key)
  encode.overwrite(lowering, target, encode.plan(lowering, target.type, value, what, target.bit_size))
end

--- Adds to an integer in memory, atomically.
---@param lowering perfbpf.compiler.Lowering
---@param place perfbpf.compiler.Place|perfbpf.compiler.View
---@param described perfbpf.Type
---@param amount perfbpf.compiler.Operand
function records.add(lowering, place, described, amount)
  local size = described.size
  if described.kind ~= "int" or size ~= 4 and size ~= 8 or place.bit_size or place.offset % size > 0 then
    lowering:refuse("the kernel adds atomically only to aligned integers of 32 or 64 bits; "
      .. "make it a u64")
  end
  lowering.graph:emit { op = "atomic_add", size = size, offset = place.offset, place.base, amount }
end

return records
