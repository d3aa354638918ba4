-- Views of typed data in memory: reading it as Lua values, and changing its fields and
-- elements in place.
local call_strings = require "perfbpf.compiler.call_strings"
local encode = require "perfbpf.compiler.encode"
local integers = require "perfbpf.compiler.integers"
local memory = require "perfbpf.compiler.memory"
local objects = require "perfbpf.compiler.objects"
local strings = require "perfbpf.compiler.strings"
local values = require "perfbpf.compiler.values"

local views = {}

--- Data of a known type at a place.
---@class perfbpf.compiler.View
---@field kind "memory"
---@field type perfbpf.Type
---@field base perfbpf.compiler.Variable
---@field offset integer
---@field bit_offset? integer
---@field bit_size? integer
---@field object? perfbpf.compiler.Object what it holds, if it is a struct or an array that can change
---@field in_map? boolean
---@field in_context? boolean

local alu = integers.alu
local BYTE = { kind = "int", size = 1 }
local READ_STRING = "probe_read_kernel_str"
local WORD = 8
local FURTHEST_OFFSET = 0x3fff -- an instruction's offset has 16 bits, and a sign

---@param graph perfbpf.compiler.Graph
---@param view perfbpf.compiler.View
---@param place perfbpf.compiler.Place
---@param part_type perfbpf.Type
---@param key perfbpf.compiler.Value
---@return perfbpf.compiler.View
local function part(graph, view, place, part_type, key)
  local object
  if view.object and objects.is_aggregate(part_type) then
    local hop = { key = key, stride = part_type.size }
    if place.base == view.base then
      hop.offset = place.offset - view.offset
      local pointer = graph:pointer { op = "address", offset = place.offset // WORD * WORD, place.base }
      pointer.of_member = true
      place = { base = pointer, offset = place.offset % WORD }
    end
    object = objects.member(view.object, part_type, hop)
  elseif place.offset > FURTHEST_OFFSET then
    place = { base = graph:address(place), offset = 0 }
  end
  return objects.hold(graph, {
    kind = "memory", type = part_type, base = place.base, offset = place.offset,
    in_map = view.in_map, in_context = view.in_context,
  }, object)
end

---@param lowering perfbpf.compiler.Lowering
---@param view perfbpf.compiler.View
---@return perfbpf.compiler.Operand
local function load_integer(lowering, view)
  local graph, signed = lowering.graph, view.type.signed
  local size = encode.width(lowering, view.type, view)
  if not view.bit_size then
    return memory.load(graph, view, size, signed)
  end
  local shifted = alu(graph, "shr", memory.load(graph, view, size), view.bit_offset)
  return integers.extend(graph, shifted, view.bit_size, signed)
end

---@type table<string, fun(lowering: perfbpf.compiler.Lowering, view: perfbpf.compiler.View): any>
local READERS = { int = load_integer, float = load_integer }

function READERS.bool(lowering, view)
  local graph = lowering.graph
  return values.boolean(alu(graph, "shr", alu(graph, "sub", 0, load_integer(lowering, view)), 63))
end

function READERS.string(lowering, view)
  local limit = not view.type.flexible and view.type.size + 1 or nil
  local value = strings.read(lowering, READ_STRING, lowering.graph:address(view), limit)
  value.unstable = not view.in_context
  return value
end

--- A tracepoint's word that says where in the record the data is.
function READERS.dynamic(lowering, view)
  local graph = lowering.graph
  if view.type.copy then
    return call_strings.read(lowering, view.type.copy)
  elseif view.type.element.kind ~= "string" then
    lowering:refuse("of a tracepoint's fields of variable length, only strings can be read")
  end
  local start = { base = view.base, offset = view.type.relative and view.offset + 4 or 0 }
  local text = memory.element(graph, start, memory.load(graph, view, 2), 1 << 16, 1)
  return strings.read(lowering, READ_STRING, graph:address(text))
end

--- The Lua value of a view: the view itself for a struct or an array.
---@param lowering perfbpf.compiler.Lowering
---@param view perfbpf.compiler.View
---@return perfbpf.compiler.Value
function views.read(lowering, view)
  local reader = READERS[view.type.kind]
  if reader then
    return reader(lowering, view)
  elseif view.type.flexible then
    lowering:refuse("an array of unknown length cannot be read")
  end
  return view
end

--- The Lua value of what a helper has put in a buffer.
---@param lowering perfbpf.compiler.Lowering
---@param described perfbpf.Type
---@param buffer perfbpf.compiler.Variable
---@return perfbpf.compiler.Value
function views.read_buffer(lowering, described, buffer)
  local view = { kind = "memory", type = described, base = buffer, offset = 0 }
  return views.read(lowering, objects.hold(lowering.graph, view, objects.whole(described, buffer)))
end

--- Copies a value of a type from an address. It is absent if that fails.
---@param lowering perfbpf.compiler.Lowering
---@param helper "probe_read_kernel"|"probe_read_user"
---@param described table a type, of which an integer's needs only `kind`, `size` and `signed`
---@param address perfbpf.compiler.Operand
---@return perfbpf.compiler.Value
function views.fetch(lowering, helper, described, address)
  local graph = lowering.graph
  local place = graph:buffer(described.size)
  local status = graph:call(helper, graph:address(place), described.size, address)
  lowering:also(graph:assume(status, "==", 0), values.ABSENT)
  return views.read_buffer(lowering, described, place.base)
end

--- Finds a field or an element. The block that it gives is where the index is out of range.
---@param lowering perfbpf.compiler.Lowering
---@param view perfbpf.compiler.View
---@param key perfbpf.compiler.Value
---@return perfbpf.compiler.View
---@return perfbpf.compiler.Block? outside
function views.locate(lowering, view, key)
  local graph, described = lowering.graph, view.type
  if described.fields then
    local field, offset = encode.field(lowering, described, key, view.in_context and "ctx")
    local member = part(graph, view, memory.at(view, offset), field.type, key)
    member.bit_offset, member.bit_size = field.bit_offset, field.bit_size
    return member
  end
  local element, count = described.element or BYTE, described.count or described.size
  key = lowering:integer(key, "an array's index")
  local position = alu(graph, "add", key, -1)
  local outside = graph:assume(position, "ult", count)
  if view.in_context and type(position) ~= "number" then
    -- The verifier allows ctx only at constant offsets.
    local copy = graph:buffer(described.size)
    memory.copy(graph, copy, view, described.size)
    view = { kind = "memory", type = described, base = copy.base, offset = 0, in_context = true }
  end
  return part(graph, view, memory.element(graph, view, position, count, element.size), element, key),
    outside
end

--- A short array in ctx, such as a system call's arguments, is searched rather than copied.
local LONGEST_SEARCHED = 8

---@param lowering perfbpf.compiler.Lowering
---@param view perfbpf.compiler.View
---@param key perfbpf.compiler.Value
---@return perfbpf.compiler.Value
function views.index(lowering, view, key)
  local graph, count = lowering.graph, view.type.count
  if view.in_context and type(key) == "table" and count and count <= LONGEST_SEARCHED then
    local keys = table.move({ 1, 2, 3, 4, 5, 6, 7, 8 }, 1, count, 1, {})
    key = lowering:integer(key, "an array's index")
    graph.block = require("perfbpf.compiler.constants").switch(graph, key, keys, function(found)
      local item = views.index(lowering, view, found)
      lowering:also(graph.block, item)
    end)
    return values.ABSENT
  end
  local found, outside = views.locate(lowering, view, key)
  if outside and not outside.dead then
    lowering:also(outside, values.ABSENT)
  end
  objects.mark(graph, "use", view, key)
  return views.read(lowering, found)
end

--- As `locate`, but an index out of range ends the run.
---@param lowering perfbpf.compiler.Lowering
---@param view perfbpf.compiler.View
---@param key perfbpf.compiler.Value
---@return perfbpf.compiler.View
function views.target(lowering, view, key)
  local found, outside = views.locate(lowering, view, key)
  if outside then
    lowering:fail_at(outside, "the index is outside the array")
  end
  return found
end

---@param lowering perfbpf.compiler.Lowering
---@param view perfbpf.compiler.View
---@param key perfbpf.compiler.Value
---@param value perfbpf.compiler.Value
function views.assign(lowering, view, key, value)
  local what = type(key) == "string" and ("the field '%s'"):format(key) or "the element"
  local graph, target = lowering.graph, views.target(lowering, view, key)
  local plan = encode.plan(lowering, target.type, value, what, target)
  objects.mark(graph, "change", view, key)
  encode.overwrite(lowering, target, plan)
  for _, piece in ipairs(plan.aggregates) do
    if piece.object then
      objects.share(graph, piece.object, piece.value)
    end
  end
end

--- Adds to an integer in memory, atomically.
---@param lowering perfbpf.compiler.Lowering
---@param place perfbpf.compiler.Place|perfbpf.compiler.View
---@param described perfbpf.Type
---@param amount perfbpf.compiler.Operand
function views.add(lowering, place, described, amount)
  local size = described.size
  if described.kind ~= "int" or size ~= 4 and size ~= 8 or place.bit_size or place.offset % size > 0 then
    lowering:refuse("the kernel adds atomically only to aligned integers of 32 or 64 bits; "
      .. "make it a u64")
  end
  lowering.graph:emit { op = "atomic_add", size = size, offset = place.offset, place.base, amount }
end

return views
