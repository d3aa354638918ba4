-- Whether two strings are equal, of which at least one is known only in the kernel.
local integers = require "perfbpf.compiler.integers"
local memory = require "perfbpf.compiler.memory"
local strings = require "perfbpf.compiler.strings"

local string_equality = {}

local alu, least, measure = integers.alu, integers.least, strings.measure
local LONGEST_WHOLE, TOO_LONG = strings.LONGEST_WHOLE, strings.TOO_LONG
--- Longer strings are compared in a loop, which takes a chunk each round.
local LONGEST_UNROLLED, CHUNK, WORD = 256, 64, 8

local function spans() return require "perfbpf.compiler.spans" end

---@param graph perfbpf.compiler.Graph
---@param place perfbpf.compiler.Place
---@param bytes string
---@return perfbpf.compiler.Operand difference 0 if those are what is at the place
local function compare_bytes(graph, place, bytes)
  local difference = 0 ---@type perfbpf.compiler.Operand
  for start, width in memory.pieces(#bytes, 0) do
    local expected = ("<I" .. width):unpack(bytes, start + 1)
    local piece = memory.load(graph, memory.at(place, start), width)
    difference = alu(graph, "bor", difference, alu(graph, "xor", piece, expected))
  end
  return difference
end

---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.String
---@param text string
---@return perfbpf.compiler.Operand difference 0 if they are equal
local function compare_with_constant(lowering, value, text)
  -- One more byte than the text and its NUL, or a longer string would be cut to the same.
  if strings.use(value, #text + 2) <= #text or text:find("\0") then
    return 1
  end
  return compare_bytes(lowering.graph, value.place, text .. "\0")
end

---@param graph perfbpf.compiler.Graph
---@param x perfbpf.compiler.Place
---@param y perfbpf.compiler.Place
---@param size integer a multiple of 8
---@return perfbpf.compiler.Operand difference 0 if they are equal
local function compare_words(graph, x, y, size)
  local difference = 0 ---@type perfbpf.compiler.Operand
  for start = 0, size - WORD, WORD do
    local left = memory.load(graph, memory.at(x, start), WORD)
    local right = memory.load(graph, memory.at(y, start), WORD)
    difference = alu(graph, "bor", difference, alu(graph, "xor", left, right))
  end
  return difference
end

---@param graph perfbpf.compiler.Graph
---@param operands perfbpf.compiler.String[] two
---@param limit integer of one of them
---@return perfbpf.compiler.Operand difference 0 if they are equal
local function compare_short(graph, operands, limit)
  local padded, size = {}, (limit + WORD) // WORD * WORD
  for index, value in ipairs(operands) do
    padded[index] = graph:buffer(size)
    memory.zero(graph, padded[index], size)
    value.stored = strings.copy(graph, padded[index], size, value).definitions
    strings.test_for_failure(graph, value, value.stored[1])
  end
  return compare_words(graph, padded[1], padded[2], size)
end

--- Compares strings of one length in their own buffers, as far as that length.
---@param lowering perfbpf.compiler.Lowering
---@param operands perfbpf.compiler.String[] two
---@param limit? integer of one of them
---@return perfbpf.compiler.Operand difference 0 if they are equal
local function compare_long(lowering, operands, limit)
  local graph, most = lowering.graph, limit or LONGEST_WHOLE + 1
  local length = least(graph, measure(graph, operands[1], most), most)
  local unlike = graph:assume(length, "==", least(graph, measure(graph, operands[2], most), most))
  if not limit then
    lowering:check(length, "<=", LONGEST_WHOLE, TOO_LONG)
  end
  local chunks = most // CHUNK + 1
  for _, value in ipairs(operands) do
    -- Zeros after the end let whole chunks be compared.
    value.room = math.max(value.room or 0, (chunks + 1) * CHUNK)
    memory.zero(graph, memory.element(graph, value.place, length, most + 1, 1), CHUNK)
  end
  local offset, go_round = strings.begin_loop(graph, CHUNK, most)
  local difference = compare_words(graph, memory.element(graph, operands[1].place, offset, most + 1, 1),
    memory.element(graph, operands[2].place, offset, most + 1, 1), CHUNK)
  local differ = graph:assume(difference, "==", 0)
  local ended = graph:assume(alu(graph, "add", offset, CHUNK), "<=", length)
  return graph:join({ unlike, differ, ended, go_round() }, { 1, 1, 0, 0 })
end

---@param lowering perfbpf.compiler.Lowering
---@param x perfbpf.compiler.String
---@param y perfbpf.compiler.String
---@return perfbpf.compiler.Operand difference 0 if they are equal
local function compare_variables(lowering, x, y)
  local limit = x.limit and y.limit and math.min(x.limit, y.limit) or x.limit or y.limit
  if limit and limit <= LONGEST_UNROLLED then
    return compare_short(lowering.graph, { x, y }, limit)
  end
  return compare_long(lowering, { x, y }, limit)
end

---@param lowering perfbpf.compiler.Lowering
---@param span perfbpf.compiler.Span
---@param text string
---@return perfbpf.compiler.Operand difference 0 if they are equal
local function compare_span_with_constant(lowering, span, text)
  local graph = lowering.graph
  local unlike = graph:assume(span.count, "==", #text)
  local difference = 0 ---@type perfbpf.compiler.Operand
  if text ~= "" and not graph.block.dead then
    difference = compare_bytes(graph, spans().fetch(lowering, span, 0, #text, #text), text)
  end
  return graph:join({ unlike, graph.block }, { 1, difference })
end

---@param lowering perfbpf.compiler.Lowering
---@param x perfbpf.compiler.Span
---@param y perfbpf.compiler.Span as long as the other
---@param skipped perfbpf.compiler.Operand
---@param size integer a multiple of 8
---@return perfbpf.compiler.Operand difference 0 if that many bytes, or else all the rest, are equal
local function compare_chunk(lowering, x, y, skipped, size)
  local rest = alu(lowering.graph, "sub", x.count, skipped)
  local left = spans().fetch(lowering, x, skipped, rest, size)
  local right = spans().fetch(lowering, y, skipped, rest, size)
  return compare_words(lowering.graph, left, right, size)
end

---@param lowering perfbpf.compiler.Lowering
---@param x perfbpf.compiler.Value
---@param y perfbpf.compiler.Value
---@return perfbpf.compiler.Operand difference 0 if they are equal
local function compare_spans(lowering, x, y)
  local graph = lowering.graph
  local limit = x.limit and y.limit and math.min(x.limit, y.limit) or x.limit or y.limit
  local most = limit and limit - 1 or LONGEST_WHOLE
  x, y = spans().of(lowering, x, most), spans().of(lowering, y, most)
  local unlike = graph:assume(least(graph, x.count, most + 1), "==", least(graph, y.count, most + 1))
  if graph.block.dead then
    return graph:join({ unlike }, { 1 })
  elseif not limit then
    lowering:check(x.count, "<=", most, spans().too_long(x))
  end
  if most <= CHUNK then
    local difference = compare_chunk(lowering, x, y, 0, math.max((most + WORD - 1) // WORD, 1) * WORD)
    return graph:join({ unlike, graph.block }, { 1, difference })
  end
  local skipped, go_round = strings.begin_loop(graph, CHUNK, most - 1)
  local differ = graph:assume(compare_chunk(lowering, x, y, skipped, CHUNK), "==", 0)
  local ended = graph:assume(alu(graph, "add", skipped, CHUNK), "<", x.count)
  return graph:join({ unlike, differ, ended, go_round() }, { 1, 1, 0, 0 })
end

---@param lowering perfbpf.compiler.Lowering
---@param x perfbpf.compiler.Value not a constant
---@param y perfbpf.compiler.Value
---@return perfbpf.compiler.Operand difference 0 if they are equal
function string_equality.difference(lowering, x, y)
  if type(y) == "string" then
    return (x.count and compare_span_with_constant or compare_with_constant)(lowering, x, y)
  elseif x.count or y.count then
    return compare_spans(lowering, x, y)
  end
  return compare_variables(lowering, x, y)
end

return string_equality
