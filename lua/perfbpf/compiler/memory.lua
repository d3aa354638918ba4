-- Loads, stores and copies. The stack and ctx allow only aligned access, so the rest goes in pieces.
local integers = require "perfbpf.compiler.integers"

local memory = {}

local alu = integers.alu
-- Above these sizes a helper is shorter than a run of stores.
local LONGEST_ZEROED, LONGEST_COPIED = 512, 128

---@param place perfbpf.compiler.Place
---@param offset integer
---@return perfbpf.compiler.Place
function memory.at(place, offset)
  return { base = place.base, offset = place.offset + offset }
end

--- Iterates over the widest aligned pieces of `size` bytes, giving each one's start and width.
---@param size integer
---@param offset integer
---@param other_offset? integer
---@return fun(): integer?, integer
local function pieces(size, offset, other_offset)
  local start, width = 0, 0
  return function()
    start, width = start + width, 8
    if start >= size then
      return nil, 0
    end
    while width > size - start or (offset + start | (other_offset or offset) + start) % width > 0 do
      width = width // 2
    end
    return start, width
  end
end
memory.pieces = pieces

--- An integer of up to 8 bytes.
---@param graph perfbpf.compiler.Graph
---@param place perfbpf.compiler.Place
---@param size integer
---@param signed? boolean
---@return perfbpf.compiler.Operand
function memory.load(graph, place, size, signed)
  local result = 0 ---@type perfbpf.compiler.Operand
  for start, width in pieces(size, place.offset) do
    local load = { op = "load", size = width, offset = place.offset + start, place.base }
    local piece = width < 8 and graph:integer(load, 0, (1 << width * 8) - 1) or graph:integer(load)
    result = alu(graph, "bor", result, alu(graph, "shl", piece, start * 8))
  end
  return signed and integers.extend(graph, result, size * 8, true) or result
end

--- The integer at an address that only a helper may read, or 0 if that fails.
---@param graph perfbpf.compiler.Graph
---@param helper "probe_read_kernel"|"probe_read_user"
---@param address perfbpf.compiler.Operand
---@param size integer up to 8
---@return perfbpf.compiler.Operand value
---@return perfbpf.compiler.Operand status 0, or minus the errno
function memory.peek(graph, helper, address, size)
  local place = graph:buffer(size)
  local status = graph:call(helper, graph:address(place), size, address)
  return memory.load(graph, place, size), status
end

---@param graph perfbpf.compiler.Graph
---@param place perfbpf.compiler.Place
---@param size integer up to 8
---@param operand perfbpf.compiler.Operand
function memory.store(graph, place, size, operand)
  for start, width in pieces(size, place.offset) do
    local piece = alu(graph, "shr", operand, start * 8)
    graph:emit { op = "store", size = width, offset = place.offset + start, place.base, piece }
  end
end

---@param graph perfbpf.compiler.Graph
---@param place perfbpf.compiler.Place
---@param bytes string
function memory.store_bytes(graph, place, bytes)
  for start, width in pieces(#bytes, place.offset) do
    memory.store(graph, memory.at(place, start), width, (("<i" .. width):unpack(bytes, start + 1)))
  end
end

---@param graph perfbpf.compiler.Graph
---@param place perfbpf.compiler.Place
---@param size integer
function memory.zero(graph, place, size)
  if size <= LONGEST_ZEROED then
    memory.store_bytes(graph, place, ("\0"):rep(size))
  else
    -- A read that fails fills its destination with zeros.
    graph:call("probe_read_kernel", graph:address(place), size, 0)
  end
end

---@param graph perfbpf.compiler.Graph
---@param to perfbpf.compiler.Place
---@param from perfbpf.compiler.Place
---@param size integer
function memory.copy(graph, to, from, size)
  if size > LONGEST_COPIED then
    graph:call("probe_read_kernel", graph:address(to), size, graph:address(from))
    return
  end
  for start, width in pieces(size, to.offset, from.offset) do
    local piece = memory.load(graph, memory.at(from, start), width)
    memory.store(graph, memory.at(to, start), width, piece)
  end
end

--- The place of an array's element. The caller has checked the position.
---@param graph perfbpf.compiler.Graph
---@param array perfbpf.compiler.Place
---@param position perfbpf.compiler.Operand from 0
---@param count integer
---@param stride integer
---@return perfbpf.compiler.Place
function memory.element(graph, array, position, count, stride)
  if type(position) == "number" then
    return memory.at(array, position * stride)
  end
  local start = graph:address(array)
  local element = graph:pointer { op = "element", count = count, size = stride, start, position }
  for _, buffer in ipairs(element.holds or {}) do
    buffer.indexed = true
  end
  return { base = element, offset = 0 }
end

return memory
