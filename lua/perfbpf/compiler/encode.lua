-- Lua values as keys, map values and payloads. A plan is made first, which may refuse the value or
-- end the run; writing it then cannot fail, so a ring's reservation is never left open.
local Graph = require "perfbpf.compiler.graph"
local boxed = require "perfbpf.compiler.boxed"
local integers = require "perfbpf.compiler.integers"
local memory = require "perfbpf.compiler.memory"
local objects = require "perfbpf.compiler.objects"
local strings = require "perfbpf.compiler.strings"
local suggest = require "perfbpf.util.suggest"
local tables = require "perfbpf.compiler.tables"
local types = require "perfbpf.types"
local values = require "perfbpf.compiler.values"

local encode = {}

--- A scalar, a string or a record, and where in the whole it goes.
---@class perfbpf.compiler.Piece
---@field offset integer
---@field type perfbpf.Type
---@field value perfbpf.compiler.Value
---@field bit_offset? integer
---@field bit_size? integer
---@field parent? perfbpf.compiler.Piece
---@field key? string|integer in its parent
---@field object? perfbpf.compiler.Object the member that it is assigned to

---@class perfbpf.compiler.Plan
---@field [integer] perfbpf.compiler.Piece
---@field size integer
---@field aggregates perfbpf.compiler.Piece[] the tables, structs and arrays in the value, the outermost first
---@field is_key? boolean every byte counts, padding included

local alu, kind_of = integers.alu, values.kind
local BYTE = { kind = "int", size = 1 }
local LONGEST_CONVERTED = 1024

--- How many bytes hold an integer, which may be a bit field.
---@param lowering perfbpf.compiler.Lowering
---@param described perfbpf.Type
---@param bits { bit_offset: integer?, bit_size: integer? }
---@return integer
function encode.width(lowering, described, bits)
  local size = bits.bit_size and (bits.bit_offset + bits.bit_size + 7) // 8 or described.size
  if described.kind == "float" then
    lowering:refuse("the kernel has no floats; give this field an integer type")
  elseif size > 8 then
    lowering:refuse("this integer spans more than 64 bits; describe it as an array of u64")
  end
  return size
end

--- Visits a struct's fields, and those of its anonymous members.
---@param described perfbpf.Type
---@param offset integer
---@param visit fun(field: perfbpf.Field, offset: integer)
local function each_field(described, offset, visit)
  for _, field in ipairs(described.fields) do
    if field.name then
      visit(field, offset + field.offset)
    elseif field.type.fields then
      each_field(field.type, offset + field.offset, visit)
    end
  end
end

---@param lowering perfbpf.compiler.Lowering
---@param described perfbpf.Type
---@param name perfbpf.compiler.Value
---@param what string|false|nil
---@return perfbpf.Field
---@return integer offset
function encode.field(lowering, described, name, what)
  local found, found_at, names = nil, 0, {}
  each_field(described, 0, function(field, offset)
    names[#names + 1] = field.name
    if field.name == name then
      found, found_at = field, offset
    end
  end)
  if type(name) ~= "string" then
    lowering:refuse("the fields of %s go by constant names: %s", what or "a struct",
      table.concat(names, ", "))
  elseif not found then
    lowering:refuse("%s has no field '%s'%s", what or "the struct", name,
      suggest.hint(name, names))
  end
  return found --[[@as perfbpf.Field]], found_at
end

--- Whether the same bytes mean the same value in two types.
---@param a any
---@param b any
---@return boolean
local function same_layout(a, b)
  if a == b or type(a) ~= "table" or type(b) ~= "table" then
    return a == b
  elseif a.kind ~= b.kind or a.size ~= b.size or not a.signed ~= not b.signed then
    return false
  elseif not a.fields then
    return same_layout(a.element, b.element)
  end
  for index = 1, math.max(#a.fields, #b.fields) do
    local left, right = a.fields[index] or {}, b.fields[index] or {}
    local same_place = left.offset == right.offset and left.bit_offset == right.bit_offset
      and left.bit_size == right.bit_size
    if left.name ~= right.name or not same_place or not same_layout(left.type, right.type) then
      return false
    end
  end
  return true
end

--- Whether a value of a type may hold bytes that are no part of it: padding, or what follows a string.
---@param described perfbpf.Type
---@return boolean
local function has_slack(described)
  if described.kind ~= "struct" then
    return described.kind == "string" or described.element ~= nil and has_slack(described.element)
  end
  local bits = 0
  for _, field in ipairs(described.fields) do
    if has_slack(field.type) then
      return true
    end
    bits = bits + (field.bit_size or field.type.size * 8)
  end
  return bits < described.size * 8
end

--- Whether a field counts as left out of its table. An undefined global does not: it is probably a
--- misspelling, and keeping it gets it refused.
---@param field perfbpf.compiler.Value
---@return boolean
local function is_left_out(field)
  if field == nil then
    return true
  end
  return kind_of(field) == "nil" and field.tag == values.NIL.tag and field.owner ~= _G
end

--- The keys and values of a table, whether the function built it or the script did.
---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.Value
---@return any[] keys
---@return table<any, perfbpf.compiler.Value> fields
function encode.entries(lowering, value)
  local keys, fields = {}, {}
  if value.kind == "table" then
    fields = lowering.step.path.heap[value]
    for _, key in ipairs(tables.keys(lowering, value)) do
      if not is_left_out(fields[key]) then
        keys[#keys + 1] = key
      end
    end
    return keys, fields
  end
  for key, field in next, value.value do
    keys[#keys + 1] = key
    fields[key] = lowering:import(field)
  end
  table.sort(keys, function(a, b) return tostring(a) < tostring(b) end)
  return keys, fields
end

--- As `encode.entries`, for a struct or an array.
---@param lowering perfbpf.compiler.Lowering
---@param view perfbpf.compiler.View
---@return any[] keys
---@return table<any, perfbpf.compiler.Value> fields
local function members(lowering, view)
  local keys, fields = {}, {}
  if view.type.fields then
    each_field(view.type, 0, function(field) keys[#keys + 1] = field.name end)
  end
  for index = 1, view.type.count or 0 do
    keys[index] = index
  end
  for _, key in ipairs(keys) do
    fields[key] = require("perfbpf.compiler.views").index(lowering, view, key)
  end
  return keys, fields
end

--- Whether a struct or an array is stored member by member, because a copy of its bytes would be wrong.
---@param plan perfbpf.compiler.Plan
---@param from perfbpf.Type
---@param to perfbpf.Type
---@return boolean
local function needs_converting(plan, from, to)
  local has_members = from.kind == "struct" or from.kind == "array" and from.count <= LONGEST_CONVERTED
  if not has_members or from.kind ~= to.kind then
    return false
  end
  return not same_layout(from, to) or plan.is_key == true and has_slack(to)
end

local add_pieces

---@param lowering perfbpf.compiler.Lowering
---@param plan perfbpf.compiler.Plan
---@param whole perfbpf.compiler.Piece
---@param what string
local function add_members(lowering, plan, whole, what)
  local described, element = whole.type, whole.type.element or BYTE
  local keys, fields = (whole.value.kind == "memory" and members or encode.entries)(lowering, whole.value)
  for _, key in ipairs(keys) do
    local piece = { value = fields[key], type = element, parent = whole, key = key }
    if described.fields then
      local field, offset = encode.field(lowering, described, key, what)
      piece.type, piece.offset = field.type, whole.offset + offset
      piece.bit_offset, piece.bit_size = field.bit_offset, field.bit_size
    elseif math.type(key) == "integer" and key >= 1 and key <= (described.count or described.size) then
      piece.offset = whole.offset + (key - 1) * element.size
    else
      lowering:refuse("%s is a list of %d, and has no item %s", what,
        described.count or described.size, tostring(key))
    end
    if whole.object and objects.is_aggregate(piece.type) then
      piece.object = objects.member(whole.object, piece.type, { key = key })
    end
    local name = described.fields and "field '%s' of %s" or "item %s of %s"
    add_pieces(lowering, plan, piece, name:format(key, what))
  end
end

--- Ends the run unless an integer fits its field. A 32-bit field takes either sign, because a C
--- `int` arrives in a 64-bit register with either extension.
---@param lowering perfbpf.compiler.Lowering
---@param piece perfbpf.compiler.Piece
---@param value perfbpf.compiler.Operand
---@param what string
---@return perfbpf.compiler.Operand
local function fitted(lowering, piece, value, what)
  local bits, signed = piece.bit_size or piece.type.size * 8, piece.type.signed
  local min, max = 0, (1 << bits) - 1
  if bits == 32 then
    min = -(1 << 31)
  elseif signed then
    min, max = -(1 << (bits - 1)), (1 << (bits - 1)) - 1
  end
  local lowest, highest = Graph.range(value)
  if bits == 64 or (lowest >= min and highest <= max) then
    return value
  elseif type(value) == "number" then
    lowering:refuse("%s has %d bits, and cannot hold %d", what, bits, value)
  end
  if lowest >= 0 then
    min = 0 -- which saves the subtraction
  end
  return lowering.graph:once(("%p is from %d to %d"):format(value, min, max), function()
    lowering:check(alu(lowering.graph, "sub", value, min), "ult", max - min + 1,
      ("%s does not fit in its %d %sbits"):format(what, bits, (signed or bits == 32) and "" or "unsigned "))
    return value
  end)
end

---@param lowering perfbpf.compiler.Lowering
---@param piece perfbpf.compiler.Piece
---@param what string
---@return perfbpf.compiler.Operand
local function scalar(lowering, piece, what)
  local described, value = piece.type, piece.value
  encode.width(lowering, described, piece)
  if described.kind == "bool" then
    return values.bit(lowering:expect(value, what, "bool", "a boolean"))
  elseif described.values and type(value) == "string" then
    return described.values[value] or lowering:refuse("%s has no value '%s'%s", what, value,
      suggest.hint(value, suggest.keys(described.values)))
  elseif piece.parent and boxed.operation(value, "zero_is_nil") then
    value = value[1] -- a field that is nil is left out, and so is 0
  end
  return fitted(lowering, piece, lowering:integer(value, what), what)
end

---@param lowering perfbpf.compiler.Lowering
---@param plan perfbpf.compiler.Plan
---@param piece perfbpf.compiler.Piece
---@param what string
function add_pieces(lowering, plan, piece, what)
  local described, value = piece.type, lowering:definite(piece.value, what)
  if boxed.operation(value, "copy") and objects.is_aggregate(described) then
    value = value.class.copy(lowering, value, described)
  end
  local kind, size = kind_of(value), described.size
  local is_table = kind == "table" or (kind == "host" and type(value.value) == "table")
  piece.value = value
  if kind == "table" or kind == "memory" then
    table.insert(plan.aggregates, piece)
    objects.mark(lowering.graph, "use", value)
  end
  if described.kind == "int" or described.kind == "bool" or described.kind == "float" then
    piece.value = scalar(lowering, piece, what)
  elseif described.kind == "string" or (described.kind == "bytes" and kind == "string") then
    if kind == "int" and type(value) == "table" then
      lowering:refuse("%s must be a string, but is an integer; %s", lowering:name(value, what),
        strings.READ_IT)
    end
    lowering:expect(value, what, "string", "a string")
    if size == 0 or (type(value) == "string" and #value > size) then
      lowering:refuse("%s holds %d bytes, and the string is longer", what, size)
    end
    piece.value = strings.fit(lowering, value, described)
  elseif is_table or kind == "memory" and needs_converting(plan, value.type, described) then
    return add_members(lowering, plan, piece, what)
  elseif kind == "int" and described.kind == "bytes" and size <= 8 then
    piece.type = { kind = "int", size = size }
    fitted(lowering, piece, value, what)
  elseif kind ~= "memory" or not same_layout(value.type, described) then
    lowering:refuse("%s must be a table for %s, but is %s%s", what,
      types.describe(described), values.describe(value),
      kind == "memory" and " of another type" or "")
  end
  plan[#plan + 1] = piece
end

---@param lowering perfbpf.compiler.Lowering
---@param described perfbpf.Type
---@param value perfbpf.compiler.Value
---@param what string
---@param member? perfbpf.compiler.View the field or element that it is assigned to
---@return perfbpf.compiler.Plan
function encode.plan(lowering, described, value, what, member)
  local plan = { size = described.size, aggregates = {} }
  local whole = { offset = 0, type = described, value = values.or_nil(value) }
  whole.object = member and member.object
  if member and member.bit_size then
    whole.bit_offset, whole.bit_size = 0, member.bit_size
  end
  add_pieces(lowering, plan, whole, what)
  return plan
end

--- Plans a map's key.
---@param lowering perfbpf.compiler.Lowering
---@param described perfbpf.Type
---@param value perfbpf.compiler.Value
---@return perfbpf.compiler.Plan
function encode.key(lowering, described, value)
  local plan = { size = described.size, aggregates = {}, is_key = true }
  add_pieces(lowering, plan, { offset = 0, type = described, value = values.or_nil(value) }, "the key")
  return plan
end

--- The object that a plan stores, if it is all of one.
---@param plan perfbpf.compiler.Plan
---@return perfbpf.compiler.Object?
function encode.stored_object(plan)
  local whole = plan.aggregates[1]
  return whole and whole == plan[1] and whole.value.object or nil
end

---@param lowering perfbpf.compiler.Lowering
---@param place perfbpf.compiler.Place
---@param piece perfbpf.compiler.Piece
---@param ragged? boolean
local function write_piece(lowering, place, piece, ragged)
  local graph, kind, size = lowering.graph, kind_of(piece.value), piece.type.size
  if kind == "string" then
    strings.store(lowering, place, size, piece.value, ragged and piece.type.kind == "string")
  elseif kind == "memory" then
    memory.copy(graph, place, piece.value, size)
  elseif piece.bit_size then
    size = encode.width(lowering, piece.type, piece)
    local mask = ((1 << piece.bit_size) - 1) << piece.bit_offset
    local bits = alu(graph, "band", alu(graph, "shl", piece.value, piece.bit_offset), mask)
    local rest = alu(graph, "band", memory.load(graph, place, size), ~mask)
    memory.store(graph, place, size, alu(graph, "bor", rest, bits))
  else
    memory.store(graph, place, size, piece.value)
  end
end

--- Writes the whole value, with zeros for padding and for what the table leaves out.
---@param lowering perfbpf.compiler.Lowering
---@param place perfbpf.compiler.Place
---@param plan perfbpf.compiler.Plan
---@param ragged? boolean whatever follows a string's NUL may stay
function encode.write(lowering, place, plan, ragged)
  -- The gaps between the pieces are zeroed first; a marker at the end closes the last gap. Bit fields
  -- count as gaps, since each is merged into the bytes that are already there.
  local by_offset = { { offset = plan.size, type = BYTE } }
  for _, piece in ipairs(plan) do
    if not piece.bit_size then
      by_offset[#by_offset + 1] = piece
    end
  end
  table.sort(by_offset, function(a, b) return a.offset < b.offset end)
  local done = 0
  for _, piece in ipairs(by_offset) do
    memory.zero(lowering.graph, memory.at(place, done), math.max(piece.offset - done, 0))
    done = math.max(done, piece.offset + piece.type.size)
  end
  for _, piece in ipairs(plan) do
    write_piece(lowering, memory.at(place, piece.offset), piece, ragged)
  end
end

--- Writes the value into fresh memory.
---@param lowering perfbpf.compiler.Lowering
---@param plan perfbpf.compiler.Plan
---@return perfbpf.compiler.Place
function encode.buffer(lowering, plan)
  local place = lowering.graph:buffer(plan.size)
  encode.write(lowering, place, plan)
  return place
end

--- Replaces a field or an element. The new value may hold parts of the old one.
---@param lowering perfbpf.compiler.Lowering
---@param record perfbpf.compiler.View
---@param plan perfbpf.compiler.Plan
function encode.overwrite(lowering, record, plan)
  if record.bit_size then
    plan[1].bit_offset, plan[1].bit_size = record.bit_offset, record.bit_size
    return write_piece(lowering, record, plan[1])
  end
  local graph, is_staged = lowering.graph, false
  for _, piece in ipairs(plan) do
    is_staged = is_staged or kind_of(piece.value) == "memory" and piece.type.size < plan.size
  end
  objects.replace(graph, { object = record.object, from = encode.stored_object(plan) }, function()
    if is_staged then
      memory.copy(graph, record, encode.buffer(lowering, plan), plan.size)
    else
      encode.write(lowering, record, plan)
    end
  end)
end

return encode
