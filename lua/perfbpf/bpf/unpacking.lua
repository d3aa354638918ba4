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

function MAKERS.format(node, shared)
  local format, count, readers, parts = assert(node.format), #node.parts, {}, {}
  for index, part in ipairs(node.parts) do
    local read = unpacking.reader(part, shared)
    -- Lua refuses a NUL where the format gives a width, and one such key must not make all unreadable.
    local has_nuls = part.length_offset and not shared.escapes and format:find("%%[-%d.]+s")
    readers[index] = has_nuls and function(bytes) return (read(bytes):gsub("\0", "\\x00")) end or read
  end
  return function(bytes)
    for index = 1, count do
      parts[index] = readers[index](bytes)
    end
    return format:format(table.unpack(parts, 1, count))
  end
end

---@param node perfbpf.compiler.Node
---@param shared perfbpf.bpf.Unpacking
---@return perfbpf.bpf.Unpacker
function unpacking.reader(node, shared)
  local read = MAKERS[node.kind](node, shared)
  local is_traced_text = node.kind == "string" or node.code ~= nil and node.code.category == "name"
  if shared.escapes and is_traced_text then
    return function(bytes) return text.printable(read(bytes)) end
  end
  return read
end

return unpacking
