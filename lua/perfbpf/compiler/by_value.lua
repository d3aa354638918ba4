-- A value that is passed in parts, such as a struct in two registers. It has no address, so it is boxed.
local boxed = require "perfbpf.compiler.boxed"
local encode = require "perfbpf.compiler.encode"
local integers = require "perfbpf.compiler.integers"
local memory = require "perfbpf.compiler.memory"
local pointers = require "perfbpf.compiler.pointers"
local views = require "perfbpf.compiler.views"

local by_value = {}

local WORD = 8
local LARGEST = 256
local alu = integers.alu

--- The whole value, or a member of it.
---@class perfbpf.compiler.Scattered
---@field type perfbpf.Type
---@field where perfbpf.compiler.Part[] the box has a word for each
---@field space "kernel"|"user" that its pointers lead to
---@field name string for messages
---@field offset? integer of the member

--- Some bytes of the value, as one integer.
---@param lowering perfbpf.compiler.Lowering
---@param scattered perfbpf.compiler.Scattered
---@param words perfbpf.compiler.Operand[]
---@param offset integer
---@param size integer up to 8
---@return perfbpf.compiler.Operand
local function gather(lowering, scattered, words, offset, size)
  local graph, result, found = lowering.graph, 0, 0 ---@type any, any, integer
  for index, part in ipairs(scattered.where) do
    local first, last = math.max(offset, part.offset), math.min(offset + size, part.offset + part.size)
    if first < last then
      local bytes = alu(graph, "shr", words[index], (first - part.offset) * 8)
      bytes = last < offset + size and integers.extend(graph, bytes, (last - first) * 8, false) or bytes
      result = alu(graph, "bor", result, alu(graph, "shl", bytes, (first - offset) * 8))
      found = found + last - first
    end
  end
  if found ~= size then
    lowering:refuse("%s cannot be read: it is in a floating-point register, or optimised out", scattered.name)
  end
  return result
end

local value_of

---@param scattered perfbpf.compiler.Scattered
---@param field perfbpf.Field
---@param offset integer
---@return perfbpf.compiler.Scattered
local function member_of(scattered, field, offset)
  return {
    type = field.type, where = scattered.where, space = scattered.space,
    offset = (scattered.offset or 0) + offset, name = scattered.name .. "." .. field.name,
  }
end

---@param scattered perfbpf.compiler.Scattered
---@return perfbpf.compiler.Class
local function new_class(scattered)
  local function index(lowering, value, key)
    if type(key) ~= "string" then
      lowering:refuse("the fields of %s go by constant names", scattered.name)
    end
    local field, offset = pointers.member(lowering, scattered.type, scattered.name, key)
    local member = member_of(scattered, field, offset)
    if not field.bit_size then
      return value_of(lowering, member, value)
    end
    local bytes = gather(lowering, member, value, member.offset, encode.width(lowering, field.type, field))
    local shifted = alu(lowering.graph, "shr", bytes, field.bit_offset)
    local bits = integers.extend(lowering.graph, shifted, field.bit_size, field.type.signed)
    return pointers.value(lowering, field.type, bits, member.space)
  end
  return { description = "a struct that is passed by value", lua_type = "table", index = index }
end

---@param lowering perfbpf.compiler.Lowering
---@param scattered perfbpf.compiler.Scattered
---@param words perfbpf.compiler.Operand[]
---@return perfbpf.compiler.Value
function value_of(lowering, scattered, words)
  local described, offset = scattered.type, scattered.offset or 0
  if described.fields then
    local known = lowering:cache(new_class)
    known[scattered.name] = known[scattered.name] or new_class(scattered)
    return boxed.new(known[scattered.name], table.unpack(words))
  elseif described.kind == "int" or described.kind == "bool" then
    return pointers.value(lowering, described, gather(lowering, scattered, words, offset, described.size),
      scattered.space)
  elseif described.kind ~= "string" and described.kind ~= "array" or described.size == 0 then
    lowering:refuse("%s cannot be read: the kernel has only integers of up to 64 bits", scattered.name)
  end
  local place = lowering.graph:buffer(described.size)
  for start = 0, described.size - 1, WORD do
    local size = math.min(WORD, described.size - start)
    local bytes = gather(lowering, scattered, words, offset + start, size)
    memory.store(lowering.graph, memory.at(place, start), size, bytes)
  end
  return views.read_buffer(lowering, described, place.base)
end

--- The Lua value of what lies in some parts.
---@param lowering perfbpf.compiler.Lowering
---@param scattered perfbpf.compiler.Scattered
---@param read fun(part: perfbpf.compiler.Part): perfbpf.compiler.Operand
---@return perfbpf.compiler.Value
function by_value.assemble(lowering, scattered, read)
  if scattered.type.size > LARGEST then
    lowering:refuse("%s cannot be read: the compiler has split it up, and it has more than %d bytes",
      scattered.name, LARGEST)
  end
  local parts, words = {}, {}
  for _, part in ipairs(scattered.where) do
    for start = 0, part.size - 1, WORD do -- only memory holds more than a word
      parts[#parts + 1] = {
        offset = part.offset + start, size = math.min(WORD, part.size - start), register = part.register,
        addend = part.addend + start, in_memory = part.in_memory, word = part.word,
      }
      words[#parts] = read(parts[#parts])
    end
  end
  scattered.where = parts
  return value_of(lowering, scattered, words)
end

return by_value
