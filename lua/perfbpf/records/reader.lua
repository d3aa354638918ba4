-- The one reader for sampled events, perf event arrays, BPF ring buffers and recordings.
local STOP = require "perfbpf.records.stop"
local Waker = require "perfbpf.records.waker"
local accounts = require "perfbpf.records.accounts"
local check = require "perfbpf.util.check"
local clock = require "perfbpf.records.clock"
local core = require "perfbpf.native"
local format = require "perfbpf.util.format"
local handle = require "perfbpf.util.handle"
local passes = require "perfbpf.records.passes"
local reviews = require "perfbpf.util.reviews"
local ring_size = require "perfbpf.records.ring_size"
local suggest = require "perfbpf.util.suggest"

local reader = {}

local MOST_NAMED = 4

--- Gives the records of sampled events, of a perf event array, of a BPF ring buffer or of a recording.
--- Closing the set, event, link or map that it reads from closes the reader too.
---@class perfbpf.Reader: perfbpf.Handle
---@field recording perfbpf.Recording? for a reader from `pb.read`, the description of the file
---@field package state perfbpf.records.State
---@field package next_record function
---@field package iterators table the `fields` iterators, in a tree of their names
local Reader = {}
local check_open = handle.define(Reader, "reader")

--- The rules for the options that all readers take.
reader.OPTIONS = {
  data = "string|table", ordered = "boolean", existing = "boolean", overwrite = "boolean",
  strict = "boolean", pages = ring_size.check_pages,
}

---@param timeout any
---@return integer
local function deadline_of(timeout)
  return core.now() + (timeout == nil and 0 or clock.nanoseconds(check.seconds(timeout, "timeout")))
end

--- Sets the callback for one kind of record, or with nil removes it. The callback may return `pb.STOP`.
--- Returns the reader, so that calls can be chained.
---@param kind string Such as "sample", "comm", "mmap2", "lost" or "bpf_event".
---@param callback? fun(record: perfbpf.Record): any
---@return perfbpf.Reader self
function Reader:on(kind, callback)
  local state = check_open(self).state
  local number = check.choice(kind, "record kind", passes.TYPES)
  state.callbacks[number] = callback ~= nil and check.type(callback, "callback", "function") or nil
  local handled = 0
  for type in pairs(state.callbacks) do
    handled = handled | 1 << type
  end
  state.cursor:set_handled(handled)
  return self
end

--- Waits for records and gives them to their callbacks. A record whose kind has no callback is skipped.
---@param timeout? number The most seconds to wait; 0 unless given.
---@return integer count how many records went to a callback
function Reader:poll(timeout)
  local state = check_open(self).state
  local takes_all = state.recorded and state.recorded.is_file and not (timeout or state.in_event_loop)
  local deadline, count = takes_all and clock.NEVER or deadline_of(timeout), 0
  while true do
    local may_have_more = passes.await(state, deadline)
    local delivered, outcome = passes.drain(state, deadline, not state.in_event_loop)
    count = count + delivered
    local has_enough = outcome == "stop" or not takes_all and (count > 0 or core.now() >= deadline)
    if has_enough or not may_have_more or state.closed or state.waker.live == 0 then
      return count
    end
  end
end

--- Iterates over the records that are ready, of every kind. After `break`, the rest stay in the reader. On a
--- recording, with no timeout, it gives every record, and waits until a pipe has ended.
---@param timeout? number The most seconds to wait for the first record; 0 unless given.
---@return fun(): perfbpf.Record?
function Reader:records(timeout)
  local state, next_record = check_open(self).state, self.next_record
  passes.await(state, deadline_of(timeout))
  if state.recorded then
    state.recorded.waits = timeout == nil
  end
  passes.begin(state, not state.in_event_loop)
  if not state.pending[1] then
    return next_record
  end
  return function()
    return passes.take_pending(check_open(self).state) or next_record()
  end
end

local ITERATOR = {}

---@param state perfbpf.records.State
---@param ... string
---@return function
local function new_iterator(state, ...)
  local iterator, unknown = state.cursor:fields(function()
    passes.finish(state)
    local _, outcome = passes.deliver_pending(state)
    return not outcome and passes.begin_next_batch(state)
  end, function(record)
    local callback = state.callbacks[passes.TYPES[record.kind]]
    return callback ~= nil and callback(record) == STOP
  end, ...)
  if not iterator then
    local hint = suggest.hint(unknown, state.streams:field_names())
    check.raise("the samples of %s have no field %s%s (sample_type and `data` say what they have)",
      state.name, check.describe(unknown), hint)
  end
  return iterator --[[@as function]]
end

local function nothing() end

--- Iterates over chosen fields of the samples that are ready:
--- `for tid, addr in reader:fields("tid", "addr")`. It allocates nothing for numbers. A field that a sample
--- lacks is false. Records that are not samples go to their callbacks meanwhile.
---@param ... string Such as "tid", "addr", "event" or "data.pid".
---@return function
function Reader:fields(...)
  local state, node = check_open(self).state, self.iterators
  for index = 1, select("#", ...) do
    local name = check.type(select(index, ...), "field", "string")
    node[name] = node[name] or {}
    node = node[name]
  end
  node[ITERATOR] = node[ITERATOR] or new_iterator(state, ...)
  local _, outcome = passes.deliver_pending(state)
  if outcome then
    return nothing
  end
  if state.recorded then
    state.recorded.waits = true
  end
  passes.begin(check_open(self).state, not state.in_event_loop)
  return node[ITERATOR]
end

--- Waits until records are ready, without taking any; for use with `reader:fields`.
---@param timeout? number The most seconds to wait; for ever unless given.
---@return boolean ready false at the timeout, or when the last target has exited
function Reader:wait(timeout)
  local state = check_open(self).state
  return passes.await(state, deadline_of(timeout == nil and math.huge or timeout))
    or (passes.has_records(state))
end

--- The totals of records read and lost.
---@return perfbpf.ReaderStats
function Reader:stats()
  return accounts.stats(check_open(self).state)
end

--- Tells whether every target has exited and all records have been read. A reader of whole CPUs or of a BPF
--- ring buffer is never done.
---@return boolean
function Reader:done()
  local state = check_open(self).state
  -- Looking uses up the rings' wake-ups, so one that was due is replaced.
  state.waker:collect()
  local has_records, fullest = passes.has_records(state)
  if has_records and (state.waker.live == 0 or state.waker:is_urgent(fullest)) then
    state.waker.bell:ring()
  end
  return state.waker.live == 0 and not has_records
end

--- A file descriptor for an event loop. When it is readable, call `poll`, `records` or `fields`.
---@return integer
function Reader:pollfd()
  check_open(self).state.in_event_loop = true
  return self.state.waker.bell.fd
end

--- The poll events to wait for on `reader:pollfd()`, in the notation of cqueues and luv.
---@return "r"
function Reader:events()
  check_open(self)
  return "r"
end

---@package
function Reader:release()
  local state = self.state
  state.closed = true
  local _ <close> = handle.finally(function()
    state.cursor:close()
    state.waker:close()
    handle.close_all(state.owned or {})
  end)
  accounts.settle(state)
end

---@package
---@return string
function Reader:describe()
  local rings = self.state.rings
  if self.recording then
    local events = format.some_of(self.recording.events, MOST_NAMED)
    return ("reader of %s (%s): %s"):format(self.state.name, events, self:stats())
  end
  return ("reader of %s (%d ring%s of %d KiB): %s"):format(self.state.name, #rings,
    #rings == 1 and "" or "s", rings[1].size // 1024, self:stats())
end

--- The state of an open reader; nil for any other value.
---@param value any
---@return perfbpf.records.State?
function reader.state_of(value)
  return getmetatable(value) == Reader and check_open(value).state or nil
end

--- For a tool that takes the samples in C, and shows nothing before the end, so that records may wait.
---@param self perfbpf.Reader
---@param on_pass fun(has_caught_up: boolean) hears that a pass has begun, and whether the last was finished
---@return perfbpf.core.Cursor
function reader.read_in_bulk(self, on_pass)
  local state = check_open(self).state
  state.waker:allow_delay()
  state.on_pass = on_pass
  return state.cursor
end

---@param state perfbpf.records.State
---@param has_run_ended boolean?
local function review(state, has_run_ended)
  if has_run_ended then -- until then, its passes leave the notes
    accounts.settle(state)
  end
end

-- The state is younger than its rings, so it is finalized before them.
local SETTLED_WHEN_COLLECTED = { __gc = accounts.settle }

--- Completes a reader's state and wraps it. On a refusal, what it owns is still the caller's.
---@param state table
---@return perfbpf.Reader?, string?, integer?
function reader.new(state)
  state.noted, state.callbacks, state.rested_at = {}, {}, 0
  state.pending, state.next_pending, state.existing = state.existing or {}, 1, nil
  state.next_handled = state.cursor:handled(state.streams.builders, state.callbacks)
  local self = setmetatable({ state = state, notes = state.notes, iterators = {} }, Reader)
  self.next_record = state.cursor:records(state.streams.builders, function()
    passes.finish(state)
    return passes.take_pending(state) or passes.begin_next_batch(state)
  end)
  local waker, message, code = state.waker, nil, nil
  if not waker then
    waker, message, code = Waker.new(state.rings)
  end
  if not waker then
    return nil, message, code
  end
  local guard <close> = handle.guard()
  state.waker = guard:hold(waker)
  state.fds = { waker.bell.fd }
  reviews.enrol(setmetatable(state, SETTLED_WHEN_COLLECTED), review)
  guard:release()
  return self
end

return reader
