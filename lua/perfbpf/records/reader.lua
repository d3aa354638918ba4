-- The one reader for sampled events, perf event arrays and BPF ring buffers.
local STOP = require "perfbpf.records.stop"
local Waker = require "perfbpf.records.waker"
local accounts = require "perfbpf.records.accounts"
local check = require "perfbpf.util.check"
local clock = require "perfbpf.records.clock"
local core = require "perfbpf.native"
local handle = require "perfbpf.util.handle"
local passes = require "perfbpf.records.passes"

local reader = {}

--- Gives the records of sampled events, of a perf event array or of a BPF ring buffer. Closing what
--- it reads from closes it too.
---@class perfbpf.Reader: perfbpf.Handle
---@field package source perfbpf.records.Source
---@field package next_record function
---@field package iterators table the `fields` iterators, in a tree of their names
local Reader = {}
local check_open = handle.define(Reader, "reader")

--- The rules for the options that all readers take.
reader.OPTIONS = {
  data = "string|table", ordered = "boolean", existing = "boolean", overwrite = "boolean",
  strict = "boolean", pages = check.range(1, require("perfbpf.records.ring_size").MOST_PAGES),
}

---@param timeout any
---@return integer
local function deadline_of(timeout)
  return core.now() + (timeout == nil and 0 or clock.nanoseconds(check.seconds(timeout, "timeout")))
end

--- Sets the function that gets each record of one kind, or with nil removes it. The function may
--- return `pb.STOP`. Gives the reader, so that calls can be chained.
---@param kind string Such as "sample", "comm", "mmap2", "lost" or "bpf_event".
---@param callback? fun(record: perfbpf.Record): any
---@return perfbpf.Reader
function Reader:on(kind, callback)
  local source = check_open(self).source
  local number = check.choice(kind, "record kind", passes.TYPES)
  source.callbacks[number] = callback ~= nil and check.type(callback, "callback", "function") or nil
  local handled = 0
  for type in pairs(source.callbacks) do
    handled = handled | 1 << type
  end
  source.cursor:set_handled(handled)
  return self
end

--- Waits for records and gives them to the callbacks. Records of other kinds are passed over.
---@param timeout? number The most seconds to wait; 0 unless given.
---@return integer count How many records went to a callback.
function Reader:poll(timeout)
  local source = check_open(self).source
  local deadline = deadline_of(timeout)
  while true do
    local may_have_more = passes.await(source, deadline)
    local count = passes.drain(source, deadline, not source.in_event_loop)
    if count > 0 or not may_have_more or source.closed or source.waker.live == 0
      or core.now() >= deadline then
      return count
    end
  end
end

--- Iterates over the records that are ready, of every kind. After `break` the rest are still there.
---@param timeout? number The most seconds to wait for the first; 0 unless given.
---@return fun(): perfbpf.Record?
function Reader:records(timeout)
  local source, next_record = check_open(self).source, self.next_record
  passes.await(source, deadline_of(timeout))
  passes.begin(source, not source.in_event_loop)
  if not source.pending[1] then
    return next_record
  end
  return function()
    return passes.take_pending(check_open(self).source) or next_record()
  end
end

local ITERATOR = {}

---@param source perfbpf.records.Source
---@param ... string
---@return function
local function new_iterator(source, ...)
  local iterator, unknown = source.cursor:fields(function()
    passes.finish(source)
    passes.deliver_pending(source)
  end, function(record)
    local callback = source.callbacks[passes.TYPES[record.kind]]
    return callback ~= nil and callback(record) == STOP
  end, ...)
  if not iterator then
    local hint = require("perfbpf.util.suggest").hint(unknown, source.streams:field_names())
    check.raise("the samples of %s have no field %s%s (sample_type and `data` say what they have)",
      source.name, check.describe(unknown), hint)
  end
  return iterator --[[@as function]]
end

local function nothing() end

--- Iterates over chosen fields of the samples that are ready, with no allocation for numbers. A
--- field that one sample lacks is false. Records of other kinds go to their callbacks on the way.
---@param ... string Such as "tid", "addr", "event" or "data.pid".
---@return function
function Reader:fields(...)
  local source, node = check_open(self).source, self.iterators
  for index = 1, select("#", ...) do
    local name = check.type(select(index, ...), "field", "string")
    node[name] = node[name] or {}
    node = node[name]
  end
  node[ITERATOR] = node[ITERATOR] or new_iterator(source, ...)
  local _, outcome = passes.deliver_pending(source)
  if outcome then
    return nothing
  end
  passes.begin(check_open(self).source, not source.in_event_loop)
  return node[ITERATOR]
end

--- Waits until records are ready, without taking any; for use with `fields`.
---@param timeout? number The most seconds to wait; for ever unless given.
---@return boolean ready False at the timeout, or when the last target has exited.
function Reader:wait(timeout)
  local source = check_open(self).source
  return passes.await(source, deadline_of(timeout == nil and math.huge or timeout))
    or (passes.has_records(source))
end

--- The totals of records read and lost.
---@return perfbpf.ReaderStats
function Reader:stats()
  return accounts.stats(check_open(self).source)
end

--- Tells whether every target has exited and all records have been read. A reader of whole CPUs or
--- of a ring buffer is never done.
---@return boolean
function Reader:done()
  local source = check_open(self).source
  -- Looking uses up the rings' wake-ups, so one that was due is replaced.
  source.waker:collect()
  local has_records, fullest = passes.has_records(source)
  if has_records and (source.waker.live == 0 or source.waker:is_urgent(fullest)) then
    source.waker:wake()
  end
  return source.waker.live == 0 and not has_records
end

--- A descriptor for an event loop. When it is readable, call `poll`, `records` or `fields`.
---@return integer
function Reader:pollfd()
  check_open(self).source.in_event_loop = true
  return self.source.waker.fd
end

--- What to wait for on `pollfd`, as cqueues and luv spell it.
---@return "r"
function Reader:events()
  check_open(self)
  return "r"
end

---@package
function Reader:release()
  local source = self.source
  source.closed = true
  source.cursor:close()
  source.waker:close()
  handle.close_all(source.owned or {})
end

---@package
---@return string
function Reader:describe()
  local rings = self.source.rings
  return ("reader of %s (%d ring%s of %d KiB): %s"):format(self.source.name, #rings,
    #rings == 1 and "" or "s", rings[1].size // 1024, self:stats())
end

--- The state of an open reader; nil for any other value.
---@param value any
---@return perfbpf.records.Source?
function reader.source_of(value)
  return getmetatable(value) == Reader and check_open(value).source or nil
end

--- Completes a source and wraps it. On a refusal, what it owns is still the caller's.
---@param source table
---@return perfbpf.Reader?, string?, integer?
function reader.new(source)
  source.noted, source.callbacks, source.rested_at = {}, {}, 0
  source.pending, source.next_pending, source.existing = source.existing or {}, 1, nil
  source.next_handled = source.cursor:handled(source.streams.builders, source.callbacks)
  local self = setmetatable({ source = source, notes = source.notes, iterators = {} }, Reader)
  self.next_record = source.cursor:records(source.streams.builders, function()
    passes.finish(source)
    return passes.take_pending(source)
  end)
  local waker, message, code = Waker.new(source.rings)
  if not waker then
    return nil, message, code
  end
  local guard <close> = handle.guard()
  source.waker = guard:hold(waker)
  source.fds = { waker.fd }
  guard:release()
  return self
end

return reader
