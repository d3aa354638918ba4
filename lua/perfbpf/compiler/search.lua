-- string.find for a constant text. The loop tries eight positions at once and has one branch in each round,
-- as the verifier walks every round.
local Graph = require "perfbpf.compiler.graph"
local integers = require "perfbpf.compiler.integers"
local memory = require "perfbpf.compiler.memory"
local spans = require "perfbpf.compiler.spans"
local strings = require "perfbpf.compiler.strings"
local values = require "perfbpf.compiler.values"

local search = {}

local alu = integers.alu
local WORD, EACH_BYTE = 8, 0x0101010101010101
--- The most bytes of text, and of text times positions. The verifier walks half an instruction for each of
--- those, perhaps on several paths, and gives up after a million.
local LONGEST_TEXT, MOST_WORK = 256, 64 * 4096

--- Compares the text with eight positions, from `place`.
---@param graph perfbpf.compiler.Graph
---@param place perfbpf.compiler.Place in scratch space, where a load need not be aligned
---@param text string
---@return perfbpf.compiler.Operand marks whose lowest is on the first position that matches
local function match_word(graph, place, text)
  local difference = 0 ---@type perfbpf.compiler.Operand
  for index = 1, #text do
    local word = graph:integer { op = "load", size = WORD, offset = place.offset + index - 1, place.base }
    difference = alu(graph, "bor", difference, alu(graph, "xor", word, text:byte(index) * EACH_BYTE))
  end
  return integers.mark_zero_bytes(graph, difference)
end

--- The same number, of which the verifier knows nothing, as it has been through scratch space. What follows
--- is then checked once, and not once for each value or range that the number had.
---@param graph perfbpf.compiler.Graph
---@param operand perfbpf.compiler.Operand
---@return perfbpf.compiler.Operand
local function disguised(graph, operand)
  local place = graph:buffer(WORD)
  place.base.indexed = true
  memory.store(graph, place, WORD, operand)
  return memory.load(graph, place, WORD)
end

--- Goes on where the text starts within `latest` bytes of the place.
---@param graph perfbpf.compiler.Graph
---@param place perfbpf.compiler.Place with a word of room after the last position's text
---@param latest perfbpf.compiler.Operand not negative
---@param text string
---@return perfbpf.compiler.Operand skipped the bytes before it
---@return perfbpf.compiler.Block[] missed
local function scan(graph, place, latest, text)
  local most = select(2, Graph.range(latest))
  latest = disguised(graph, latest)
  local skipped, go_round = strings.begin_loop(graph, WORD, most)
  local marks = match_word(graph, memory.element(graph, place, skipped, most + 1, 1), text)
  local is_last = alu(graph, "sar", alu(graph, "sub", latest, alu(graph, "add", skipped, WORD)), 63)
  local stopped = graph:assume(alu(graph, "bor", marks, is_last), "==", 0)
  local exhausted = go_round()
  graph.block = stopped
  local before = alu(graph, "add", disguised(graph, skipped), integers.first_marked_byte(graph, marks))
  -- Whatever lies after the string's end may match too.
  local missed = { exhausted, graph:assume(marks, "~=", 0), graph:assume(before, "<=", latest) }
  return integers.bounded(graph, before, 0, most), missed
end

--- Goes on where the text is in a string, and adds the outcome nil.
---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.Value
---@param text string not empty
---@return perfbpf.compiler.Operand skipped the bytes before it
local function locate(lowering, value, text)
  local graph, most = lowering.graph, value.limit and value.limit - 1 or strings.LONGEST_WHOLE
  if #text > most and value.limit then
    lowering:also(graph.block, values.NIL)
    graph.block = Graph.dead_block()
    return 0
  elseif #text > LONGEST_TEXT then
    lowering:refuse("the kernel can find a text of up to %d bytes, and this one has %d", LONGEST_TEXT, #text)
  elseif #text * most > MOST_WORK then
    lowering:refuse("the kernel cannot look for %d bytes in a string of up to %d; search a part of it, as in "
      .. "s:sub(1, %d):find(text, 1, true)", #text, most, MOST_WORK // #text)
  end
  local span = spans.of(lowering, value, most)
  local place = value.count and spans.lay_out(lowering, span, most, WORD)
    or strings.lay_out(value, most + WORD)
  local latest = alu(graph, "sub", integers.least(graph, span.count, most), #text)
  local too_short = graph:assume(0, "<=", latest)
  local skipped, missed = scan(graph, place, integers.bounded(graph, latest, 0, most - #text), text)
  local found = graph.block
  graph:join { too_short, table.unpack(missed) }
  if not value.limit then
    lowering:fail_at(graph:assume(span.count, "<=", most), spans.too_long(span))
  end
  lowering:also(graph.block, values.NIL)
  graph.block = found
  return skipped
end

--- `string.find(value, text, from, true)`.
---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.Value a string
---@param text string
---@param from perfbpf.compiler.Operand
---@return perfbpf.compiler.Operand first
---@return perfbpf.compiler.Operand last
function search.find(lowering, value, text, from)
  local graph = lowering.graph
  local before = 0 ---@type perfbpf.compiler.Operand
  if from ~= 1 or type(value) == "string" then
    local whole = spans.of(lowering, value)
    local past_end = graph:assume(from, "<=", alu(graph, "add", whole.count, 1))
    lowering:also(past_end, values.NIL)
    value = spans.sub(lowering, whole, from, -1)
    before = integers.bounded(graph, alu(graph, "sub", whole.count, value.count), 0, math.maxinteger)
  end
  if text ~= "" and not graph.block.dead then
    before = alu(graph, "add", before, locate(lowering, value, text))
  end
  return alu(graph, "add", before, 1), alu(graph, "add", before, #text)
end

return search
