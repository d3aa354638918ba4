-- Strings that are known only in the kernel. Each is read into a buffer as large as its uses need.
-- One whose only use is to be stored is read straight into its destination instead.
-- These end in a NUL. The functions here also take the other kind, spans, and pass those on.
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
local TOO_LONG = ("the string is longer than %d bytes; read it with a size, as in k.user_string(p, %d), or "
  .. "take its start with s:sub(1, n)"):format(LONGEST_WHOLE, strings.LONGEST)
strings.LONGEST_WHOLE, strings.TOO_LONG = LONGEST_WHOLE, TOO_LONG
local WORD = 8
local alu, least = integers.alu, integers.least

local function spans() return require "perfbpf.compiler.spans" end

---@param value perfbpf.compiler.Value a string
---@return boolean
local function is_span(value)
  return type(value) == "table" and value.count ~= nil
end

--- Whether a string may hold a NUL, so that only its length tells where it ends.
---@param value perfbpf.compiler.Value
---@return boolean
function strings.is_counted(value)
  if type(value) == "string" then
    return value:find("\0", 1, true) ~= nil
  end
  return is_span(value) and not value.is_text
end

--- The size that `strings.store_counted` needs for all of a string.
---@param value perfbpf.compiler.Value
---@param default integer for a string of any length
---@return integer
function strings.size_of(value, default)
  return type(value) == "string" and #value + 1 or value.limit or default
end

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

-- For string_equality.lua.
strings.use, strings.copy, strings.test_for_failure = use, copy, test_for_failure

--- What a copy has left out of a string.
---@class perfbpf.compiler.Rest
---@field place perfbpf.compiler.Place its first two bytes
---@field length perfbpf.compiler.Variable of those, with a NUL
---@field shorter perfbpf.compiler.Block where the copy ended early; the rest is read in the current block

--- Copies up to `size - 1` bytes and a NUL.
---@param lowering perfbpf.compiler.Lowering
---@param place perfbpf.compiler.Place
---@param size integer
---@param value perfbpf.compiler.String
---@param ragged? boolean whatever follows the NUL may stay
---@return perfbpf.compiler.Variable written with the NUL, if the string has an address
---@return perfbpf.compiler.Rest? rest unless the string is known to fit
local function store_start(lowering, place, size, value, ragged)
  local graph = lowering.graph
  memory.zero(graph, place, ragged and 0 or size)
  local room = math.min(use(value, size + 2), size)
  local written = graph:call(COPY, graph:address(place), room, graph:address(value.place))
  test_for_failure(graph, value, written.definitions[1])
  if value.limit and value.limit <= size then
    value.stored = { written.definitions[1] }
    return written
  end
  local shorter = graph:assume(written, "==", size)
  graph.block.rare = true
  local rest = graph:buffer(3)
  local address = graph:pointer { op = "add", graph:address(value.place), size - 1 }
  local length = graph:call(COPY, graph:address(rest), within_limit(value, size + 2) - (size - 1), address)
  -- Without an address, a string can be read only from its start.
  value.stored = value.read[SOURCE_ARGUMENT] and { written.definitions[1], length.definitions[1] } or nil
  return written, { place = rest, length = length, shorter = shorter }
end

--- What is to be stored of a string in a field. It may end the run, so it comes before any writing.
---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.Value
---@param field perfbpf.Type a char array, or raw bytes
---@return perfbpf.compiler.Value
function strings.fit(lowering, value, field)
  return is_span(value) and spans().fit(lowering, value, field.size, field.kind == "string") or value
end

--- Writes a string into `size` bytes. Keys need zeros after its end; a ring's records do not.
---@param lowering perfbpf.compiler.Lowering
---@param place perfbpf.compiler.Place
---@param size integer
---@param value perfbpf.compiler.Value
---@param ragged? boolean whatever follows the NUL may stay
function strings.store(lowering, place, size, value, ragged)
  local graph = lowering.graph
  if type(value) == "string" then
    -- The text and its NUL, padded to the next 8-byte boundary.
    local written = math.min(#value + 8 - (place.offset + #value) % 8, size)
    memory.store_bytes(graph, place, ("c" .. written):pack(value))
    return memory.zero(graph, memory.at(place, written), ragged and 0 or size - written)
  elseif is_span(value) then
    spans().store(lowering, place, size, value, size)
    return
  end
  local _, rest = store_start(lowering, place, size, value, ragged)
  if rest then
    -- A string that exactly fills its field has its last byte in place of the NUL. A longer one does not.
    local other = graph:assume(rest.length, "==", 2)
    memory.copy(graph, memory.at(place, size - 1), rest.place, 1)
    graph:join { rest.shorter, other, graph.block }
  end
end

--- The length that a helper's result means: it counts the NUL, and is less than 0 for a failure.
---@param graph perfbpf.compiler.Graph
---@param written perfbpf.compiler.Operand
---@param most integer
---@return perfbpf.compiler.Operand
local function length_from(graph, written, most)
  return integers.bounded(graph, integers.not_negative(graph, alu(graph, "add", written, -1)), 0, most)
end

--- The length of a task's name, which its helper does not give. It is cheaper than a second helper.
---@param graph perfbpf.compiler.Graph
---@param place perfbpf.compiler.Place two words, with a NUL in them
---@return perfbpf.compiler.Operand
local function length_in_two_words(graph, place)
  local first = integers.mark_zero_bytes(graph, memory.load(graph, place, WORD))
  local second = integers.mark_zero_bytes(graph, memory.load(graph, memory.at(place, WORD), WORD))
  local is_in_first = alu(graph, "sar", alu(graph, "bor", first, alu(graph, "sub", 0, first)), 63)
  local later = alu(graph, "add", integers.first_marked_byte(graph, second), WORD)
  later = alu(graph, "band", later, alu(graph, "xor", is_in_first, -1))
  return integers.bounded(graph, alu(graph, "bor", integers.first_marked_byte(graph, first), later), 0, 15)
end

--- Writes up to `size - 1` bytes of a string, and zeros after them. It never ends the run.
---@param lowering perfbpf.compiler.Lowering
---@param place perfbpf.compiler.Place
---@param size integer
---@param value perfbpf.compiler.Value
---@param ragged? boolean those zeros are not needed
---@return perfbpf.compiler.Operand length of what was written
---@return perfbpf.compiler.Operand was_cut 1 if the string is longer, or else 0
function strings.store_counted(lowering, place, size, value, ragged)
  local graph = lowering.graph
  if type(value) == "string" then
    strings.store(lowering, place, size, value:sub(1, size - 1), ragged)
    return math.min(#value, size - 1), #value < size and 0 or 1
  elseif is_span(value) then
    return spans().store(lowering, place, size, value, size - 1, ragged)
  end
  local written, rest = store_start(lowering, place, size, value, ragged)
  if rest then
    local is_longer = alu(graph, "shr", alu(graph, "sub", 1, rest.length), 63)
    local was_cut = graph:join({ rest.shorter, graph.block }, { 0, is_longer })
    return length_from(graph, written, size - 1), was_cut
  elseif not value.read[SOURCE_ARGUMENT] then
    return length_in_two_words(graph, place), 0
  end
  return length_from(graph, written, value.limit - 1), 0
end

--- A string's length if that is at most `most`, and otherwise something from `most` to its length.
---@param graph perfbpf.compiler.Graph
---@param value perfbpf.compiler.String
---@param most integer
---@return perfbpf.compiler.Operand
local function measure(graph, value, most)
  local size = use(value, most + 1)
  -- Only the helpers that take an address give the length.
  local written = value.read[SOURCE_ARGUMENT] and value.read.to
    or copy(graph, graph:buffer(size), size, value)
  return length_from(graph, written, (value.limit or math.maxinteger) - 1)
end
strings.measure = measure

--- A string's own buffer, which may then be read at any offset below `size`.
---@param value perfbpf.compiler.String
---@param size integer
---@return perfbpf.compiler.Place
function strings.lay_out(value, size)
  value.room, value.place.base.indexed = math.max(value.room or 0, size), true
  return value.place
end

---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.Value
---@return perfbpf.compiler.Operand
function strings.length(lowering, value)
  if type(value) == "string" then
    return #value
  elseif is_span(value) then
    return value.count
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
---@param place perfbpf.compiler.Place
---@param offset perfbpf.compiler.Operand
---@return perfbpf.compiler.Variable
local function address_of(graph, place, offset)
  if type(offset) == "number" then
    return graph:address(memory.at(place, offset))
  end
  return graph:pointer { op = "element", count = offset.max + 1, size = 1, graph:address(place), offset }
end
strings.address_of = address_of

--- The bytes from `first` to `last` (or to the end), both counted from 1.
---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.String
---@param first integer if it is negative, it counts from the end, and there is no `last`
---@param last? integer
---@return perfbpf.compiler.Value
local function constant_part(lowering, value, first, last)
  local graph = lowering.graph
  if first < 0 then
    local length = lowering:integer(strings.length(lowering, value), "the length")
    local start = integers.bounded(graph, alu(graph, "sub", length, least(graph, length, -first)),
      0, select(2, Graph.range(length)))
    return strings.read(lowering, COPY, address_of(graph, value.place, start), within_limit(value, 1 - first))
  end
  local limit = last and within_limit(value, last + 1) or value.limit
  if limit and first >= limit then
    return ""
  end
  -- What follows the NUL is no part of the string, so a shorter one is read from there.
  local skipped = first - 1
  local start = skipped > 0 and least(graph, measure(graph, value, skipped), skipped) or 0
  local part = strings.read(lowering, COPY, address_of(graph, value.place, start), limit and limit - skipped)
  part.whole, part.skipped = value, skipped
  return part
end

---@param position perfbpf.compiler.Operand
---@return boolean
local function is_near_constant(position)
  return type(position) == "number" and position >= -strings.LONGEST and position <= strings.LONGEST
end

--- `string.sub`.
---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.Value
---@param first perfbpf.compiler.Operand
---@param last perfbpf.compiler.Operand
---@return perfbpf.compiler.Value
function strings.sub(lowering, value, first, last)
  if type(value) == "string" and type(first) == "number" and type(last) == "number" then
    return value:sub(first, last)
  elseif not is_span(value) and is_near_constant(first) and is_near_constant(last) then
    ---@cast first integer
    ---@cast last integer
    if last == -1 or first >= 0 and last >= 0 then
      return constant_part(lowering, value, first == 0 and 1 or first, last ~= -1 and last or nil)
    end
  end
  return spans().sub(lowering, value, first, last)
end

--- The byte at a position from 1, or nothing beyond the end.
---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.Value
---@param position perfbpf.compiler.Operand
---@return perfbpf.compiler.Value
function strings.byte(lowering, value, position)
  if is_span(value) then
    return spans().byte(lowering, value, position)
  end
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

--- Starts a loop over a string, with a bound that the verifier can see.
---@param graph perfbpf.compiler.Graph
---@param step integer bytes in each round
---@param most integer the highest offset at which a round may start
---@return perfbpf.compiler.Variable offset of this round
---@return fun(): perfbpf.compiler.Block go_round ends a round, and gives the block that follows the last
function strings.begin_loop(graph, step, most)
  local offset = graph:integer({ op = "move", 0 }, 0, most)
  offset.tracked = true
  local head = graph:new_block(graph.block)
  head.loop, head.dead = true, graph.block.dead
  graph:jump(head)
  graph.block = head
  return offset, function()
    local after = graph:assume(offset, "<=", most - step)
    graph:emit { op = "move", to = offset, alu(graph, "add", offset, step) }
    graph:jump(head)
    return after
  end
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
  else
    difference = require("perfbpf.compiler.string_equality").difference(lowering, x, y)
  end
  return lowering.graph:assume(difference, "==", 0)
end

return strings
