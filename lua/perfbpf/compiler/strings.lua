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
---@field whole? perfbpf.compiler.String what it is a part of
---@field skipped integer how many bytes of that come before it
---@field room? integer the bytes that its buffer needs, if that is more than is read
---@field uses integer
---@field stored? perfbpf.compiler.Instruction[] the calls that copy it, if its last use is that
---@field unstable? boolean its source may change before it is used
---@field count_failure? fun() counts the current block's runs as having failed to read it
---@field tested? table<perfbpf.compiler.Instruction, perfbpf.compiler.Block> where each call has succeeded

--- The length of a string of any size. Unless all of it is needed, only its start is read.
---@class perfbpf.compiler.Length
---@field value perfbpf.compiler.String
---@field measured perfbpf.compiler.Operand the length of what was read
---@field fits perfbpf.compiler.Block where that is known to be all of it
---@field is_needed? boolean something other than a comparison with a constant has used it

--- The most that a script may ask to be read, and the furthest position that it may name.
strings.LONGEST = 16384
strings.READ_IT = "if it is a string's address, as a system call's arguments are, write k.user_string(p), "
  .. "or k.string(p) for kernel memory"

local COPY = "probe_read_kernel_str"
--- The helpers that read strings take (destination, size, source).
local SIZE_ARGUMENT, SOURCE_ARGUMENT = 2, 3
--- How long a string with no limit may be when its end matters. Every path fits.
local LONGEST_WHOLE = 4096
local TOO_LONG = ("the string is longer than %d bytes; read it with a size, as in k.user_string(p, %d)")
  :format(LONGEST_WHOLE, strings.LONGEST)
--- Longer strings are compared in a loop, which takes a chunk each round.
local LONGEST_UNROLLED, CHUNK, WORD = 256, 64, 8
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
  local value = { kind = "string", place = place, read = read, limit = limit, skipped = 0, uses = 0 }
  lowering.strings[#lowering.strings + 1] = value
  return value
end

--- Counts the failures of a call that may turn out to be the one that reads a string from its source.
---@param graph perfbpf.compiler.Graph
---@param value perfbpf.compiler.String
---@param call perfbpf.compiler.Instruction
local function test_for_failure(graph, value, call)
  if value.count_failure then
    local succeeded = graph:assume(call.to, "<", 0)
    graph.block.rare = true
    local is_null = graph:assume(value.read[SOURCE_ARGUMENT], "~=", 0)
    value.count_failure()
    value.tested[call] = succeeded
    graph:join { succeeded, is_null, graph.block }
  end
end

--- As `strings.read`, at an address that the script gave. A read that fails gives "", and is counted
--- unless the address is null.
---@param lowering perfbpf.compiler.Lowering
---@param helper string
---@param address perfbpf.compiler.Operand
---@param limit? integer
---@param reason string a clause for the note on failures
---@return perfbpf.compiler.String
function strings.fetch(lowering, helper, address, limit, reason)
  local value = strings.read(lowering, helper, address, limit)
  value.count_failure, value.tested = lowering:counter_of_unread(reason), {}
  test_for_failure(lowering.graph, value, value.read)
  return value
end

---@param value perfbpf.compiler.String
---@param size integer with the NUL
---@return integer
local function within_limit(value, size)
  return math.min(size, value.limit or size)
end

--- Notes a use that needs `size` bytes, and gives how many of them there can be.
---@param value perfbpf.compiler.String
---@param size integer
---@return integer
local function use(value, size)
  local buffer = value.place.base
  size = within_limit(value, size)
  buffer.size = math.max(buffer.size, size)
  value.uses = value.uses + 1
  value.stored = nil
  if value.whole then
    use(value.whole, value.skipped + size)
  end
  return size
end

---@param lowering perfbpf.compiler.Lowering
local function finish_lengths(lowering)
  for _, block in ipairs(lowering.lengths[1] and lowering.graph:reachable() or {}) do
    for _, instruction in ipairs(block) do
      for _, operand in ipairs(instruction) do
        if type(operand) == "table" and operand.length then
          operand.length.is_needed = true
        end
      end
    end
  end
  for _, length in ipairs(lowering.lengths) do
    if length.is_needed then
      use(length.value, LONGEST_WHOLE + 2)
    else
      Graph.always_enter(length.fits)
    end
  end
end

--- Settles how each string is read, once all its uses are known.
---@param lowering perfbpf.compiler.Lowering
function strings.finish(lowering)
  finish_lengths(lowering)
  for _, value in ipairs(lowering.strings) do
    local read, stored = value.read, value.stored
    local buffer = value.place.base
    read[SIZE_ARGUMENT], buffer.size = buffer.size, math.max(buffer.size, value.room or 0)
    read.effect = value.uses > 0
    local reader = read.effect and read
    if value.uses == 1 and stored and not value.unstable then
      -- The copy reads the source itself, and the read into the buffer becomes dead code.
      local source, call, last_byte = read[SOURCE_ARGUMENT], stored[1], stored[2]
      call.helper, call[SOURCE_ARGUMENT] = read.helper, source
      if last_byte then
        local address = last_byte[SOURCE_ARGUMENT] --[[@as perfbpf.compiler.Variable]]
        last_byte.helper, address.definitions[1][1] = read.helper, source
        address.holds = type(source) == "table" and source.holds or nil
      end
      read.effect, reader = false, call
    end
    for call, succeeded in next, value.tested or {} do
      if call ~= reader then
        Graph.always_enter(succeeded)
      end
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

--- The helper always writes a NUL, so it leaves out the last byte of a string that exactly fills its
--- field. This adds it. A string that is longer still keeps the NUL.
---@param graph perfbpf.compiler.Graph
---@param place perfbpf.compiler.Place
---@param size integer
---@param value perfbpf.compiler.String
---@param written perfbpf.compiler.Variable with the NUL
---@return perfbpf.compiler.Instruction call that reads the byte
local function store_last_byte(graph, place, size, value, written)
  local shorter = graph:assume(written, "==", size)
  graph.block.rare = true
  local rest, room = graph:buffer(3), within_limit(value, size + 2) - (size - 1)
  local address = graph:pointer { op = "add", graph:address(value.place), size - 1 }
  local length = graph:call(COPY, graph:address(rest), room, address)
  local other = graph:assume(length, "==", 2)
  memory.copy(graph, memory.at(place, size - 1), rest, 1)
  graph:join { shorter, other, graph.block }
  return length.definitions[1]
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
  end
  memory.zero(graph, place, ragged and 0 or size)
  local room = math.min(use(value, size + 2), size)
  local written = graph:call(COPY, graph:address(place), room, graph:address(value.place))
  local calls = { written.definitions[1] }
  test_for_failure(graph, value, calls[1])
  if not value.limit or value.limit > size then
    calls[2] = store_last_byte(graph, place, size, value, written)
  end
  -- Without an address, a string can be read only from its start.
  value.stored = (value.read[SOURCE_ARGUMENT] or not calls[2]) and calls or nil
end

--- A string's length if that is at most `most`, and otherwise something from `most` to its length.
---@param graph perfbpf.compiler.Graph
---@param value perfbpf.compiler.String
---@param most integer
---@return perfbpf.compiler.Operand
local function measure(graph, value, most)
  local size = use(value, most + 1)
  -- The helpers that take an address give the length with the NUL, or less than 0 if they fail.
  local written = value.read[SOURCE_ARGUMENT] and value.read.to
  local length = alu(graph, "add", written or copy(graph, graph:buffer(size), size, value), -1)
  length = alu(graph, "band", length, alu(graph, "xor", alu(graph, "sar", length, 63), -1))
  return integers.bounded(graph, length, 0, (value.limit or math.maxinteger) - 1)
end

---@param graph perfbpf.compiler.Graph
---@param x perfbpf.compiler.Operand not negative
---@param y integer
---@return perfbpf.compiler.Operand
local function at_most(graph, x, y)
  local excess = alu(graph, "sub", x, y)
  local shortfall = alu(graph, "band", excess, alu(graph, "sar", excess, 63))
  return integers.bounded(graph, alu(graph, "add", shortfall, y), 0, y)
end

---@param lowering perfbpf.compiler.Lowering
---@param value string|perfbpf.compiler.String
---@return perfbpf.compiler.Operand
function strings.length(lowering, value)
  if type(value) == "string" then
    return #value
  elseif value.limit then
    return measure(lowering.graph, value, value.limit - 1)
  end
  local graph = lowering.graph
  local measured = measure(graph, value, 0)
  lowering:check(measured, "<=", LONGEST_WHOLE, TOO_LONG)
  local length = graph:integer({ op = "move", measured }, 0, LONGEST_WHOLE)
  length.length = { value = value, measured = measured, fits = graph.block }
  table.insert(lowering.lengths, length.length)
  return length
end

--- What will do for an operand that is only compared with another. A string's length need not be exact
--- where it is above a constant.
---@param operand perfbpf.compiler.Value
---@param other perfbpf.compiler.Value
---@return perfbpf.compiler.Value
function strings.compared(operand, other)
  local length = type(operand) == "table" and operand.length
  if length and type(other) == "number" and other <= LONGEST_WHOLE then
    use(length.value, math.max(other, 0) + 2)
    return length.measured
  elseif length then
    length.is_needed = true
  end
  return operand
end

--- The address of a byte, for a helper. Unlike a load, that may be at a variable offset on the stack.
---@param graph perfbpf.compiler.Graph
---@param value perfbpf.compiler.String
---@param offset perfbpf.compiler.Operand
---@return perfbpf.compiler.Variable
local function address_of(graph, value, offset)
  if type(offset) == "number" then
    return graph:address(memory.at(value.place, offset))
  end
  local start = graph:address(value.place)
  return graph:pointer { op = "element", count = offset.max + 1, size = 1, start, offset }
end

--- The bytes from `first` to `last` (or to the end), both counted from 1.
---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.String
---@param first integer if it is negative, it counts from the end, and there is no `last`
---@param last? integer
---@return perfbpf.compiler.Value
function strings.sub(lowering, value, first, last)
  local graph = lowering.graph
  if first < 0 then
    local length = lowering:integer(strings.length(lowering, value), "the length")
    local start = integers.bounded(graph, alu(graph, "sub", length, at_most(graph, length, -first)),
      0, select(2, Graph.range(length)))
    return strings.read(lowering, COPY, address_of(graph, value, start), within_limit(value, 1 - first))
  end
  local limit = last and within_limit(value, last + 1) or value.limit
  if limit and first >= limit then
    return ""
  end
  -- What follows the NUL is no part of the string, so a shorter one is read from there.
  local skipped = first - 1
  local start = skipped > 0 and at_most(graph, measure(graph, value, skipped), skipped) or 0
  local part = strings.read(lowering, COPY, address_of(graph, value, start), limit and limit - skipped)
  part.whole, part.skipped = value, skipped
  return part
end

--- The byte at a position from 1, or nothing beyond the end.
---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.String
---@param position perfbpf.compiler.Operand
---@return perfbpf.compiler.Value
function strings.byte(lowering, value, position)
  local graph, lowest, highest = lowering.graph, Graph.range(position)
  local is_near = lowest >= 0 and highest <= (type(position) == "number" and strings.LONGEST or LONGEST_WHOLE)
  local reach = within_limit(value, (is_near and highest or value.limit or LONGEST_WHOLE) + 1) - 1
  local length = measure(graph, value, reach + 1)
  if not is_near and not value.limit then
    local within = graph:assume(LONGEST_WHOLE, "<", length)
    lowering:fail_at(graph:assume(position, "ult", LONGEST_WHOLE + 1), TOO_LONG)
    graph:join { within, graph.block }
  end
  -- A negative position counts from the end. `negative` is a mask of all ones for it, which avoids a branch.
  local negative = alu(graph, "sar", position, 63)
  local from_end = alu(graph, "band", negative, alu(graph, "add", length, 1))
  position = alu(graph, "add", alu(graph, "add", position, from_end), -1)
  lowering:also(graph:assume(position, "ult", length), values.NOTHING)
  return memory.load(graph, memory.element(graph, value.place, position, reach + 1, 1), 1)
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
    value.stored = copy(graph, padded[index], size, value).definitions
    test_for_failure(graph, value, value.stored[1])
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
  local length = at_most(graph, measure(graph, operands[1], most), most)
  local unlike = graph:assume(length, "==", at_most(graph, measure(graph, operands[2], most), most))
  if not limit then
    lowering:check(length, "<=", LONGEST_WHOLE, TOO_LONG)
  end
  local chunks = most // CHUNK + 1
  for _, value in ipairs(operands) do
    -- Zeros after the end let whole chunks be compared.
    value.room = math.max(value.room or 0, (chunks + 1) * CHUNK)
    memory.zero(graph, memory.element(graph, value.place, length, most + 1, 1), CHUNK)
  end
  local chunk, last = graph:integer({ op = "move", 0 }, 0, chunks), alu(graph, "div", length, CHUNK)
  chunk.tracked = true
  local head = graph:new_block(graph.block)
  graph:jump(head)
  graph.block, head.loop = head, true
  local difference = compare_words(graph, memory.element(graph, operands[1].place, chunk, chunks, CHUNK),
    memory.element(graph, operands[2].place, chunk, chunks, CHUNK), CHUNK)
  local differ = graph:assume(difference, "==", 0)
  local ended = graph:assume(chunk, "<", last)
  local bounded = graph:assume(chunk, "<", chunks - 1) -- which shows the verifier that the loop ends
  graph:emit { op = "move", to = chunk, alu(graph, "add", chunk, 1) }
  graph:jump(head)
  return graph:join({ unlike, differ, ended, bounded }, { 1, 1, 0, 0 })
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
