-- Strings that are known only in the kernel. Each is read into a buffer as large as its uses need.
-- One whose only use is to be stored is read straight into its destination instead.
local Graph = require "perfbpf.compiler.graph"
local integers = require "perfbpf.compiler.integers"
local memory = require "perfbpf.compiler.memory"
local values = require "perfbpf.compiler.values"

local strings = {}

---@class perfbpf.compiler.String
---@field kind "string"
---@field place perfbpf.compiler.Place
---@field read perfbpf.compiler.Instruction the call that fills the buffer
---@field limit? integer the most bytes that it may take, with its NUL
---@field uses integer
---@field stored? perfbpf.compiler.Instruction the call that copies it, if its last use is that
---@field unstable? boolean its source may change before it is used

local COPY = "probe_read_kernel_str"
--- The helpers that read strings take (destination, size, source).
local SIZE_ARGUMENT, SOURCE_ARGUMENT = 2, 3
--- What `#`, and comparison with another variable string, see of a string that has no limit.
local DEFAULT_LIMIT = 256
local alu = integers.alu

---@param lowering perfbpf.compiler.Lowering
---@param helper string
---@param address? perfbpf.compiler.Operand
---@param limit? integer
---@return perfbpf.compiler.String
function strings.read(lowering, helper, address, limit)
  local graph = lowering.graph
  local place = graph:buffer(1)
  local read = graph:call(helper, graph:address(place), 1, address).definitions[1]
  local value = { kind = "string", place = place, read = read, limit = limit, uses = 0 }
  lowering.strings[#lowering.strings + 1] = value
  return value
end

--- Notes a use that needs `size` bytes, and gives how many of them there can be.
---@param value perfbpf.compiler.String
---@param size integer
---@return integer
local function use(value, size)
  local buffer = value.place.base
  size = math.min(size, value.limit or size)
  buffer.size = math.max(buffer.size, size)
  value.uses = value.uses + 1
  value.stored = nil
  return size
end

--- Settles how each string is read, once all its uses are known.
---@param lowering perfbpf.compiler.Lowering
function strings.finish(lowering)
  for _, value in ipairs(lowering.strings) do
    local read, stored = value.read, value.stored
    read[SIZE_ARGUMENT] = value.place.base.size
    read.effect = value.uses > 0
    if value.uses == 1 and stored and not value.unstable then
      -- The copy reads the source itself, and the read into the buffer becomes dead code.
      stored.helper = read.helper
      stored[SOURCE_ARGUMENT] = read[SOURCE_ARGUMENT]
      read.effect = false
    end
  end
end

---@param graph perfbpf.compiler.Graph
---@param place perfbpf.compiler.Place
---@param size integer
---@param value perfbpf.compiler.String
---@return perfbpf.compiler.Variable length with the NUL
local function copy(graph, place, size, value)
  return graph:call(COPY, graph:address(place), use(value, size), graph:address(value.place))
end

--- Writes a string into `size` bytes. Keys need zeros after its end; a ring's records do not.
---@param lowering perfbpf.compiler.Lowering
---@param place perfbpf.compiler.Place
---@param size integer
---@param value string|perfbpf.compiler.String
---@param ragged? boolean whatever follows the NUL may stay
function strings.store(lowering, place, size, value, ragged)
  local graph = lowering.graph
  if type(value) == "string" then
    -- The text and its NUL, padded to the next 8-byte boundary.
    local written = math.min(#value + 8 - (place.offset + #value) % 8, size)
    memory.store_bytes(graph, place, ("c" .. written):pack(value))
    return memory.zero(graph, memory.at(place, written), ragged and 0 or size - written)
  elseif value.limit == size + 1 then
    -- It may fill the field and leave no room for the NUL that the helper always writes.
    local staged = graph:buffer(size + 1)
    strings.store(lowering, staged, size + 1, value)
    return memory.copy(graph, place, staged, size)
  end
  memory.zero(graph, place, ragged and 0 or size)
  value.stored = copy(graph, place, size, value).definitions[1]
end

---@param lowering perfbpf.compiler.Lowering
---@param value string|perfbpf.compiler.String
---@return perfbpf.compiler.Operand
function strings.length(lowering, value)
  if type(value) == "string" then
    return #value
  end
  local graph, size = lowering.graph, use(value, value.limit or DEFAULT_LIMIT)
  local length = copy(graph, graph:buffer(size), size, value)
  return integers.bounded(graph, alu(graph, "add", length, -1), 0, size - 1)
end

--- The bytes from `first` to `last` (or to the end), both counted from 1.
---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.String
---@param first integer
---@param last? integer
---@return perfbpf.compiler.Value
function strings.sub(lowering, value, first, last)
  local graph = lowering.graph
  local size = use(value, last and last + 1 or value.limit or DEFAULT_LIMIT)
  if first >= size then
    return ""
  end
  local place = value.place
  if first > 1 then
    place = graph:buffer(size)
    memory.zero(graph, place, size)
    copy(graph, place, size, value)
  end
  return strings.read(lowering, COPY, graph:address(memory.at(place, first - 1)), size - first + 1)
end

--- The byte at a position from 1, or an absent value beyond the end.
---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.String
---@param position perfbpf.compiler.Operand
---@return perfbpf.compiler.Value
function strings.byte(lowering, value, position)
  local graph, length = lowering.graph, strings.length(lowering, value)
  -- A negative position counts from the end. `negative` is a mask of all ones for it, which avoids a branch.
  local negative = alu(graph, "sar", position, 63)
  local from_end = alu(graph, "band", negative, alu(graph, "add", length, 1))
  position = alu(graph, "add", alu(graph, "add", position, from_end), -1)
  lowering:also(graph:assume(position, "ult", length), values.ABSENT)
  local count = select(2, Graph.range(length)) + 1
  return memory.load(graph, memory.element(graph, value.place, position, count, 1), 1)
end

---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.String
---@param text string
---@return perfbpf.compiler.Operand difference 0 if they are equal
local function compare_with_constant(lowering, value, text)
  -- One more byte than the text and its NUL, or a longer string would be cut to the same.
  if use(value, #text + 2) <= #text or text:find("\0") then
    return 1
  end
  local graph = lowering.graph
  local difference = 0 ---@type perfbpf.compiler.Operand
  for start, width in memory.pieces(#text + 1, 0) do
    local expected = ("<I" .. width):unpack(text .. "\0", start + 1)
    local piece = memory.load(graph, memory.at(value.place, start), width)
    difference = alu(graph, "bor", difference, alu(graph, "xor", piece, expected))
  end
  return difference
end

---@param lowering perfbpf.compiler.Lowering
---@param x perfbpf.compiler.String
---@param y perfbpf.compiler.String
---@return perfbpf.compiler.Operand difference 0 if they are equal
local function compare_variables(lowering, x, y)
  local graph, padded = lowering.graph, {}
  local difference = 0 ---@type perfbpf.compiler.Operand
  local shorter = math.min(x.limit or math.huge, y.limit or math.huge)
  local size = (shorter == math.huge and DEFAULT_LIMIT or shorter + 8) // 8 * 8
  for index, value in ipairs { x, y } do
    padded[index] = graph:buffer(size)
    memory.zero(graph, padded[index], size)
    value.stored = copy(graph, padded[index], size, value).definitions[1]
  end
  for start = 0, size - 8, 8 do
    local left = memory.load(graph, memory.at(padded[1], start), 8)
    local right = memory.load(graph, memory.at(padded[2], start), 8)
    difference = alu(graph, "bor", difference, alu(graph, "xor", left, right))
  end
  return difference
end

--- Goes on where two strings are equal, and gives the block where they are not.
---@param lowering perfbpf.compiler.Lowering
---@param x perfbpf.compiler.Value a string, constant or not
---@param y perfbpf.compiler.Value
---@return perfbpf.compiler.Block otherwise
function strings.assume_equal(lowering, x, y)
  if type(x) == "string" then
    x, y = y, x
  end
  local difference ---@type perfbpf.compiler.Operand
  if x == y then
    difference = 0
  elseif type(x) == "string" then
    difference = 1 -- both are constants
  elseif type(y) == "string" then
    difference = compare_with_constant(lowering, x, y)
  else
    difference = compare_variables(lowering, x, y)
  end
  return lowering.graph:assume(difference, "==", 0)
end

return strings
