-- Turns the bytes that compiler/packing.lua lays out back into Lua values.
local text = require "perfbpf.util.text"
local values = require "perfbpf.compiler.values"

local unpacking = {}

--- What the nodes of one key or one line share.
---@class perfbpf.bpf.Unpacking
---@field notes string[]
---@field labels? string[] the constant strings, by their numbers
---@field size? integer where the trailing strings start
---@field escapes? boolean traced text is made safe for a terminal

---@alias perfbpf.bpf.Unpacker fun(bytes: string): any

local WORD = 8
local unpack = string.unpack

---@type table<string, fun(node: perfbpf.compiler.Node, shared: perfbpf.bpf.Unpacking): perfbpf.bpf.Unpacker>
local MAKERS = {}

function MAKERS.constant(node)
  local value = node.value
  return function() return value end
end

function MAKERS.integer(node)
  local position = node.offset + 1
  return function(bytes) return (unpack("j", bytes, position)) end
end

function MAKERS.boolean(node)
  local position = node.offset + 1
  return function(bytes) return unpack("j", bytes, position) ~= 0 end
end

function MAKERS.scalar(node)
  local position = node.offset + 1
  return function(bytes)
    local tag, bits = unpack("jj", bytes, position)
    if tag == values.BOOLEAN_TAG then
      return bits ~= 0
    end
    return tag == values.INTEGER_TAG and bits or nil
  end
end

function MAKERS.pointer(node)
  local position = node.offset + 1
  return function(bytes)
    local address = unpack("j", bytes, position)
    return address ~= 0 and ("0x%x"):format(address) or nil
  end
end

function MAKERS.label(node, shared)
  local position = node.offset + 1
  return function(bytes) return shared.labels[unpack("j", bytes, position)] end
end

function MAKERS.string(node, shared)
  if not node.length_offset then
    local position = node.offset + 1
    return function(bytes) return (unpack("z", bytes, position)) end
  end
  local earlier = node.trailing or {}
  return function(bytes)
    local start = node.offset or shared.size
    for index = 1, #earlier do
      start = start + unpack("j", bytes, earlier[index] + 1)
    end
    return bytes:sub(start + 1, start + unpack("j", bytes, node.length_offset + 1))
  end
end

function MAKERS.coded(node, shared)
  local decode = require("perfbpf.bpf.decoders").decode
  return function(bytes)
    local words = {}
    for index = 1, node.code.words do
      words[index] = unpack("j", bytes, node.offset + (index - 1) * WORD + 1)
    end
    return decode(node.code, words, shared.notes)
  end
end

--- Gives the text of one conversion of a format.
---@param conversion string such as "%-8s"
---@param part perfbpf.compiler.Node
---@param shared perfbpf.bpf.Unpacking
---@return perfbpf.bpf.Unpacker
local function converter(conversion, part, shared)
  local read = unpacking.reader(part, shared)
  local is_name = part.code ~= nil and part.code.category == "name"
  local is_traced = part.kind == "string" or is_name or part.kind == "integer" and conversion:find("c$")
  local escapes = shared.escapes and is_traced
  -- Lua refuses a NUL where there is a width, and one such string must not make the rest unreadable.
  local spells_nuls = conversion:find("^%%.+s$") and (part.length_offset or part.kind == "format")
  return function(bytes)
    local value = read(bytes)
    local converted = conversion:format(spells_nuls and value:gsub("\0", "\\x00") or value)
    return escapes and text.printable(converted) or converted
  end
end

function MAKERS.format(node, shared)
  local pieces, converters, count = {}, {}, 0
  for literal, conversion in (node.format .. "%%"):gmatch("([^%%]*)(%%[-+ #%d.]*.)") do
    pieces[#pieces + 1] = literal
    pieces[#pieces + 1] = "%"
    if conversion ~= "%%" then
      count = count + 1
      converters[#pieces] = converter(conversion, node.parts[count], shared)
    end
  end
  pieces[#pieces] = nil -- the "%%" that was added, so that the last literal matched too
  return function(bytes)
    for position, convert in pairs(converters) do
      pieces[position] = convert(bytes)
    end
    return table.concat(pieces)
  end
end

---@param node perfbpf.compiler.Node
---@param shared perfbpf.bpf.Unpacking
---@return perfbpf.bpf.Unpacker
function unpacking.reader(node, shared)
  return MAKERS[node.kind](node, shared)
end

return unpacking
