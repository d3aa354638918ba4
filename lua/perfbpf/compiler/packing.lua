-- Lua values of any type as bytes for the script: an aggregation's keys, and what `print` sends. Their
-- types come from the values, and are told to the script as a list of nodes (bpf/unpacking.lua).
local boxed = require "perfbpf.compiler.boxed"
local integers = require "perfbpf.compiler.integers"
local memory = require "perfbpf.compiler.memory"
local strings = require "perfbpf.compiler.strings"
local values = require "perfbpf.compiler.values"

--- How the script gets one value back.
---@class perfbpf.compiler.Node
---@field kind "constant"|"integer"|"boolean"|"scalar"|"pointer"|"label"|"string"|"coded"|"format"
---@field offset? integer of its first word, or of the text of a string that is not `trailing`
---@field value? any of a "constant"
---@field size? integer of a "string", with its NUL
---@field length_offset? integer of a string's length, unless a NUL ends it
---@field trailing? integer[] for a string that follows the words: where the lengths of those before it are
---@field code? perfbpf.compiler.Code of a "coded"
---@field format? string of a "format", for `string.format` with the nodes in `parts`
---@field parts? perfbpf.compiler.Node[]

--- What the bytes are for.
---@class perfbpf.compiler.Purpose
---@field longest integer the size of a string whose length has no limit
---@field when_cut string a clause for the note on strings that are longer
---@field label? fun(text: string): integer for a key: numbers a constant string

---@class perfbpf.compiler.Packing
---@field lowering perfbpf.compiler.Lowering
---@field purpose perfbpf.compiler.Purpose
---@field size integer without the trailing strings
---@field words { offset: integer, operand: perfbpf.compiler.Operand }[]
---@field texts { node: perfbpf.compiler.Node, value: perfbpf.compiler.String }[]
---@field trailing integer[] where the lengths of the trailing strings are
---@field trailing_size integer the most that they take
local Packing = {}
Packing.__index = Packing

local WORD = 8
--- In a record, a longer string takes only as many bytes as it has. In a key every string takes all its room.
local LONGEST_IN_PLACE = 64
local kind_of = values.kind

---@param lowering perfbpf.compiler.Lowering
---@param purpose perfbpf.compiler.Purpose
---@return perfbpf.compiler.Packing
function Packing.new(lowering, purpose)
  return setmetatable({
    lowering = lowering, purpose = purpose, size = 0, words = {}, texts = {}, trailing = {},
    trailing_size = 0,
  }, Packing)
end

---@param size integer
---@return integer offset
function Packing:reserve(size)
  local offset = self.size
  self.size = offset + (size + WORD - 1) // WORD * WORD
  return offset
end

---@param ... perfbpf.compiler.Operand
---@return integer offset of the first
function Packing:add_words(...)
  local first = self.size
  for _, operand in ipairs { ... } do
    table.insert(self.words, { offset = self:reserve(WORD), operand = operand })
  end
  return first
end

---@param value perfbpf.compiler.String
---@return perfbpf.compiler.Node
function Packing:add_string(value)
  local node = { kind = "string", size = strings.size_of(value, self.purpose.longest) }
  local is_trailing = not self.purpose.label and node.size > LONGEST_IN_PLACE
  if is_trailing or strings.is_counted(value) then
    node.length_offset = self:reserve(WORD)
  end
  if is_trailing then
    node.trailing = { table.unpack(self.trailing) }
    table.insert(self.trailing, node.length_offset)
    self.trailing_size = self.trailing_size + node.size
  else
    node.offset = self:reserve(node.size)
  end
  table.insert(self.texts, { node = node, value = value })
  return node
end

---@param value perfbpf.compiler.Boxed
---@param what string
---@return perfbpf.compiler.Node
function Packing:add_boxed(value, what)
  local class = value.class
  if class.code then
    return { kind = "coded", code = class.code, offset = self:add_words(table.unpack(value)) }
  elseif class.zero_is_nil then
    return { kind = "pointer", offset = self:add_words(value[1]) }
  elseif not class.text then
    return { kind = "integer", offset = self:add_words(self.lowering:integer(value, what)) }
  end
  local parts = {}
  for index, part in ipairs(class.text.parts) do
    parts[index] = self:add(part, what)
  end
  return { kind = "format", format = class.text.format, parts = parts }
end

--- A constant takes no room.
---@param value perfbpf.compiler.Value
---@param what string
---@return perfbpf.compiler.Node
function Packing:add(value, what)
  local kind = kind_of(value)
  if type(value) ~= "table" then
    return { kind = "constant", value = value }
  elseif kind == "nil" then
    return { kind = "constant" }
  elseif kind == "int" then
    return { kind = "integer", offset = self:add_words(self.lowering:integer(value, what)) }
  elseif kind == "bool" then
    return { kind = "boolean", offset = self:add_words(values.bit(value)) }
  elseif kind == "mixed" then
    return { kind = "scalar", offset = self:add_words(value.tag, value.bits) }
  elseif kind == "string" then
    return self:add_string(value)
  elseif kind == "boxed" and not value.value then
    return self:add_boxed(value, what)
  end
  return self.lowering:refuse("%s must be an integer, a boolean, a string, a stack or a name, but is %s%s",
    self.lowering:name(value, what), values.describe(value),
    (kind == "table" or kind == "memory" or kind == "context") and "; give its fields one by one" or "")
end

--- As `add`, but keys that differ only in their constants get the same node, and so can share a map.
---@param value perfbpf.compiler.Value
---@param what string
---@return perfbpf.compiler.Node
function Packing:add_key(value, what)
  value = self.lowering:definite(value, what)
  if type(value) == "string" then
    return { kind = "label", offset = self:add_words(self.purpose.label(value)) }
  elseif type(value) == "number" or boxed.operation(value, "zero_is_nil") then
    return { kind = "integer", offset = self:add_words(self.lowering:integer(value, what)) }
  elseif type(value) == "boolean" then
    return { kind = "boolean", offset = self:add_words(values.bit(value)) }
  end
  return self:add(value, what)
end

--- Stores a string, and counts the runs in which it is cut short.
---@param lowering perfbpf.compiler.Lowering
---@param place perfbpf.compiler.Place
---@param size integer
---@param value string|perfbpf.compiler.String
---@param when_cut string a clause for the note, with a %d for the most bytes
---@param ragged? boolean whatever follows its end may stay
---@return perfbpf.compiler.Operand length
function Packing.store_string(lowering, place, size, value, when_cut, ragged)
  local graph = lowering.graph
  local length, was_cut = strings.store_counted(lowering, place, size, value, ragged)
  local whole = graph:assume(was_cut, "~=", 0)
  lowering:counter_of_unread(when_cut:format(size - 1))()
  graph:join { whole, graph.block }
  return length
end

--- Writes all that was added into fresh memory.
---@return perfbpf.compiler.Place
---@return perfbpf.compiler.Operand size how many of its bytes are used
function Packing:write()
  local lowering, graph = self.lowering, self.lowering.graph
  local place = graph:buffer(self.size + self.trailing_size)
  place.base.indexed = self.trailing[1] ~= nil or nil
  for _, word in ipairs(self.words) do
    memory.store(graph, memory.at(place, word.offset), WORD, word.operand)
  end
  local used, most_used = 0, 0 ---@type perfbpf.compiler.Operand, integer
  for _, text in ipairs(self.texts) do
    local node, is_trailing = text.node, text.node.trailing ~= nil
    local start = memory.at(place, node.offset or self.size)
    if is_trailing then
      start = memory.element(graph, start, used, most_used + 1, 1)
    else
      memory.zero(graph, memory.at(start, node.size), -node.size % WORD)
    end
    local length =
      Packing.store_string(lowering, start, node.size, text.value, self.purpose.when_cut, is_trailing)
    if node.length_offset then
      memory.store(graph, memory.at(place, node.length_offset), WORD, length)
    end
    if is_trailing then
      used, most_used = integers.alu(graph, "add", used, length), most_used + node.size
    end
  end
  return place, integers.alu(graph, "add", used, self.size)
end

--- Bytes that have been written, as a key or a value for a map's methods.
---@param place perfbpf.compiler.Place
---@param described perfbpf.Type
---@return perfbpf.compiler.View
function Packing.view(place, described)
  return { kind = "memory", type = described, base = place.base, offset = place.offset, is_packed = true }
end

--- Equal signatures mean that the same bytes give the same values.
---@param nodes perfbpf.compiler.Node[]
---@return string
function Packing.signature(nodes)
  local parts = {}
  for index, node in ipairs(nodes) do
    local detail = node.code and node.code.kind or node.format or node.size or node.value
    parts[index] = ("%s %q %s (%s)"):format(node.kind, detail, node.length_offset,
      Packing.signature(node.parts or {}))
  end
  return table.concat(parts, ", ")
end

return Packing
