-- Spans: strings that are an address and a count of bytes, with no NUL to end them. `k.bytes` and
-- `k.user_bytes` give one, and so does a part of any string between variable positions. Each use reads only
-- the bytes that it needs.
local Graph = require "perfbpf.compiler.graph"
local integers = require "perfbpf.compiler.integers"
local memory = require "perfbpf.compiler.memory"
local strings = require "perfbpf.compiler.strings"
local values = require "perfbpf.compiler.values"

local spans = {}

---@class perfbpf.compiler.Span
---@field kind "string"
---@field count perfbpf.compiler.Operand its length
---@field limit? integer one more than the most that `count` can be, if that is known and small
---@field start perfbpf.compiler.Operand its address, or else its offset in `buffer`
---@field origin perfbpf.compiler.SpanOrigin
---@field buffer? perfbpf.compiler.Place
---@field is_text? boolean it cannot hold a NUL

local alu, least, not_negative, range = integers.alu, integers.least, integers.not_negative, Graph.range
--- No process has this much memory, and sums of such counts cannot overflow.
local LARGEST_COUNT = (1 << 56) - 1
--- Nothing larger is on the stack.
local STACK_SIZE = 512

--- The memory that a span's bytes are read from.
---@class perfbpf.compiler.SpanOrigin
---@field builtin string
---@field helper string
---@field other_cause string why a read may fail, and the remedy

---@type table<"user"|"kernel", perfbpf.compiler.SpanOrigin>
local ORIGINS = {
  user = {
    builtin = "k.user_bytes", helper = "probe_read_user",
    other_cause = "a page of them is not resident and a program cannot wait for it; read them later, as when "
      .. "the call returns",
  },
  kernel = {
    builtin = "k.bytes", helper = "probe_read_kernel",
    other_cause = "they are not in kernel memory; use k.user_bytes for a program's buffers",
  },
}

---@param origin perfbpf.compiler.SpanOrigin
---@return string
local function unread(origin)
  return ('%s gave "" for bytes that it could not read: their address is bad, or %s')
    :format(origin.builtin, origin.other_cause)
end

---@param origin perfbpf.compiler.SpanOrigin
---@return string
local function partly_unread(origin)
  return ("%s could read only the start of its bytes: their count is wrong, or %s")
    :format(origin.builtin, origin.other_cause)
end

---@param operand perfbpf.compiler.Operand
---@return integer
local function highest(operand)
  return (select(2, range(operand)))
end

---@param within { buffer: perfbpf.compiler.Place?, is_text: boolean?, origin: perfbpf.compiler.SpanOrigin? }
---@param start perfbpf.compiler.Operand
---@param count perfbpf.compiler.Operand
---@return perfbpf.compiler.Span
local function new(within, start, count)
  return {
    kind = "string", start = start, count = count, buffer = within.buffer, is_text = within.is_text,
    origin = within.origin or ORIGINS.kernel,
    limit = highest(count) <= strings.LONGEST and highest(count) + 1 or nil,
  }
end

--- Copies some of a span's bytes.
---@param graph perfbpf.compiler.Graph
---@param place perfbpf.compiler.Place written already, if the count varies and it may be on the stack
---@param span perfbpf.compiler.Span
---@param skipped perfbpf.compiler.Operand
---@param count perfbpf.compiler.Operand
---@param most integer the room at the place
---@return perfbpf.compiler.Operand status 0 if they were read
local function copy(graph, place, span, skipped, count, most)
  local source = alu(graph, "add", span.start, skipped)
  if span.buffer then
    source = strings.address_of(graph, span.buffer, integers.bounded(graph, source, 0, strings.LONGEST))
  end
  local destination = graph:address(place)
  count = integers.capped(graph, count, most)
  if span.buffer then
    graph:call("probe_read_kernel", destination, count, source)
    return 0
  end
  return graph:call(span.origin.helper, destination, count, source)
end

--- As `copy`, to a new buffer whose other bytes are zero. A run that cannot read them ends.
---@param lowering perfbpf.compiler.Lowering
---@param span perfbpf.compiler.Span
---@param skipped perfbpf.compiler.Operand
---@param count perfbpf.compiler.Operand
---@param size integer of the buffer
---@return perfbpf.compiler.Place
local function fetch(lowering, span, skipped, count, size)
  local graph = lowering.graph
  local place = graph:buffer(size)
  memory.zero(graph, place, count == size and 0 or size)
  lowering:check(copy(graph, place, span, skipped, count, size), "==", 0, partly_unread(span.origin))
  return place
end
spans.fetch = fetch

--- The bytes at an address. The first is tried now, so that a bad address gives "", as with `k.string`.
---@param lowering perfbpf.compiler.Lowering
---@param where "user"|"kernel"
---@param address perfbpf.compiler.Operand
---@param count perfbpf.compiler.Operand
---@return perfbpf.compiler.Value
function spans.at(lowering, where, address, count)
  local graph, origin = lowering.graph, ORIGINS[where]
  lowering:check(count, "ult", LARGEST_COUNT + 1, ("the count of %s is negative, or larger than any memory; "
    .. "test it first, as a system call's result is negative when it fails"):format(origin.builtin))
  if count == 0 then
    return ""
  end
  count = integers.bounded(graph, count, 0, LARGEST_COUNT)
  local status = graph:call(origin.helper, graph:address(graph:buffer(1)), 1, address)
  local readable = graph:assume(status, "~=", 0)
  local empty = graph:assume(count, "~=", 0)
  lowering:counter_of_unread(unread(origin))()
  return new({ origin = origin }, address, graph:join({ readable, empty, graph.block }, { count, 0, 0 }))
end

--- Why a run fails that needs all of a span with no limit.
---@param span perfbpf.compiler.Span
---@return string
function spans.too_long(span)
  if span.buffer then
    return strings.TOO_LONG
  end
  return ("%s was given more than %d bytes; take their start with s:sub(1, n), for a constant n of up to %d")
    :format(span.origin.builtin, strings.LONGEST_WHOLE, strings.LONGEST)
end

--- Any string, as a span.
---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.Value
---@param most? integer if the string is longer than this, the span need only be that too
---@return perfbpf.compiler.Span
function spans.of(lowering, value, most)
  if type(value) == "string" then
    if #value > strings.LONGEST then
      lowering:refuse("a constant of %d bytes is too long for a position that is a variable; the most is %d",
        #value, strings.LONGEST)
    end
    local place = lowering.graph:buffer(#value + 1)
    strings.store(lowering, place, #value + 1, value)
    return new({ buffer = place, is_text = not strings.is_counted(value) }, 0, #value)
  elseif value.count then
    return value
  end
  local count = most and least(lowering.graph, strings.measure(lowering.graph, value, most + 1), most + 1)
    or lowering:integer(strings.length(lowering, value), "the length")
  return new({ buffer = value.place, is_text = true }, 0, count)
end

--- A position as `string.sub` takes it, turned into one from the start. It may lie past either end.
---@param graph perfbpf.compiler.Graph
---@param position perfbpf.compiler.Operand
---@param count perfbpf.compiler.Operand
---@return perfbpf.compiler.Operand
function spans.from_start(graph, position, count)
  local from_end = alu(graph, "band", alu(graph, "add", count, 1), alu(graph, "sar", position, 63))
  return alu(graph, "add", position, from_end)
end

--- How many of the span's bytes are at or before a position.
---@param graph perfbpf.compiler.Graph
---@param span perfbpf.compiler.Span
---@param position perfbpf.compiler.Operand
---@param before integer 1 leaves the position itself out
---@return perfbpf.compiler.Operand
local function bytes_up_to(graph, span, position, before)
  local reached = not_negative(graph, spans.from_start(graph, position, span.count))
  return least(graph, not_negative(graph, alu(graph, "sub", reached, before)), span.count)
end

---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.Value
---@param first perfbpf.compiler.Operand
---@param last perfbpf.compiler.Operand
---@return perfbpf.compiler.Span
function spans.sub(lowering, value, first, last)
  local graph = lowering.graph
  local ends_early = range(first) >= 0 and range(last) >= 0 and highest(last) < strings.LONGEST_WHOLE
  local span = spans.of(lowering, value, ends_early and highest(last) or nil)
  local skipped = bytes_up_to(graph, span, first, 1)
  local reached = last == -1 and span.count or bytes_up_to(graph, span, last, 0)
  local count = not_negative(graph, alu(graph, "sub", reached, skipped))
  if highest(first) < 0 and range(first) >= -strings.LONGEST then
    count = integers.bounded(graph, count, 0, -range(first))
  end
  return new(span, alu(graph, "add", span.start, skipped), count)
end

---@param lowering perfbpf.compiler.Lowering
---@param span perfbpf.compiler.Span
---@param position perfbpf.compiler.Operand
---@return perfbpf.compiler.Value
function spans.byte(lowering, span, position)
  local graph = lowering.graph
  local skipped = alu(graph, "add", spans.from_start(graph, position, span.count), -1)
  lowering:also(graph:assume(skipped, "ult", span.count), values.NOTHING)
  if graph.block.dead then
    return 0
  end
  return memory.load(graph, fetch(lowering, span, skipped, 1, 1), 1)
end

--- The start of a span, in memory that may be read at any offset.
---@param lowering perfbpf.compiler.Lowering
---@param span perfbpf.compiler.Span
---@param most integer bytes to read
---@param slack integer bytes of room after those
---@return perfbpf.compiler.Place
function spans.lay_out(lowering, span, most, slack)
  local place = lowering.graph:buffer(most + slack)
  place.base.indexed = true
  lowering:check(copy(lowering.graph, place, span, 0, span.count, most), "==", 0, partly_unread(span.origin))
  return place
end

--- Writes as much of a span as fits in `most` bytes. Bytes that cannot be read give "", and a note.
---@param lowering perfbpf.compiler.Lowering
---@param place perfbpf.compiler.Place
---@param size integer bytes that are zero after the end
---@param span perfbpf.compiler.Span
---@param most integer
---@param ragged? boolean those zeros are not needed
---@return perfbpf.compiler.Operand length
---@return perfbpf.compiler.Operand was_cut
function spans.store(lowering, place, size, span, most, ragged)
  local graph = lowering.graph
  memory.zero(graph, place, ragged and size > STACK_SIZE and 0 or size)
  local read = graph:assume(most > 0 and copy(graph, place, span, 0, span.count, most) or 0, "~=", 0)
  lowering:counter_of_unread(unread(span.origin))()
  local count = graph:join({ read, graph.block }, { span.count, 0 })
  return least(graph, count, most), alu(graph, "shr", alu(graph, "sub", most, count), 63)
end

--- What a field is to hold of a span: as much as it takes of any other string. The script would see a
--- char array only up to a NUL, so a run that stores one there ends, as the script's own `set` would raise.
---@param lowering perfbpf.compiler.Lowering
---@param span perfbpf.compiler.Span
---@param size integer
---@param is_text boolean it is a char array, and not raw bytes
---@return perfbpf.compiler.Span
function spans.fit(lowering, span, size, is_text)
  local graph, kept = lowering.graph, is_text and size - 1 or size
  local fits = graph:assume(size, "<", span.count)
  if not span.is_text then
    lowering:counter_of_unread(("bytes from %s were cut to %d, to fit their field; make it larger, "
      .. "or store s:sub(1, %d)"):format(span.origin.builtin, kept, size))()
  end
  local count = integers.bounded(graph, graph:join({ fits, graph.block }, { span.count, kept }), 0, size)
  if span.is_text or not is_text then
    return new(span, span.start, count)
  end
  local place = fetch(lowering, span, 0, count, size + 1)
  local with_nul = graph:call("probe_read_kernel_str", graph:address(place), size + 1, graph:address(place))
  lowering:check(count, "<", with_nul, ("bytes from %s hold a NUL, which a char array cannot; store "
    .. 'them in a field such as "byte[64]", with #s beside it'):format(span.origin.builtin))
  return new({ buffer = place, is_text = true }, 0, count)
end

return spans
