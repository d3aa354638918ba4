-- Runs a reader's passes over its rings: waiting, calling back, and deciding when to wake next.
local STOP = require "perfbpf.records.stop"
local accounts = require "perfbpf.records.accounts"
local clock = require "perfbpf.records.clock"
local core = require "perfbpf.native"

local passes = {}

--- The state behind a reader.
---@class perfbpf.records.Source
---@field name string
---@field rings perfbpf.records.Ring[]
---@field cursor perfbpf.core.Cursor
---@field streams perfbpf.records.Streams
---@field notes string[]
---@field overwrite? boolean
---@field lost? fun(): integer? a ring buffer's drops
---@field stream_name? string a ring buffer's
---@field existing? perfbpf.Record[]
---@field owned? table[] closed with the reader
---@field waker perfbpf.records.Waker
---@field noted table<string, boolean>
---@field callbacks table<integer, function> by record type
---@field next_handled function
---@field pending perfbpf.Record[] records of our own making, which go before the rings'
---@field next_pending integer
---@field rested_at integer until then, a few records are not worth another pass
---@field fds integer[]
---@field in_event_loop? boolean
---@field closed? boolean

passes.TYPES = core.record_types()

--- How long a reader may call back before others get their turn.
passes.SLICE = 10 * clock.MILLISECOND

-- How long past a deadline it goes on delivering, before it asks whether it can ever catch up.
local GRACE = 40 * clock.MILLISECOND

-- A record that was being written when its ring was paused is finished by then.
local PAUSE_SETTLES = 100000
local NO_FDS = {}

---@param source perfbpf.records.Source
---@param paused boolean
local function pause(source, paused)
  for _, ring in ipairs(source.rings) do
    if not ring.members[1].event:is_closed() then
      ring.members[1].event:pause_output(paused)
    end
  end
end

local RESUMES = { __close = function(held) pause(held.source, false) end }

---@param source perfbpf.records.Source
---@param patient boolean whether an ordered pass waits for the newest records to settle
function passes.begin(source, patient)
  source.waker:collect()
  local _ <close> = source.overwrite and setmetatable({ source = source }, RESUMES) or nil
  if source.overwrite then
    pause(source, true)
    core.wait(NO_FDS, PAUSE_SETTLES)
  end
  source.cursor:begin(patient)
end

---@param source perfbpf.records.Source
function passes.finish(source)
  local fullest, holds, _, taken = source.cursor:survey()
  local waker = source.waker
  waker:arm(source.overwrite and 0 or fullest, taken > 0, holds)
  source.rested_at = taken > 0 and core.now() + waker.nap or 0
  local news = source.cursor:news()
  if news ~= 0 then
    accounts.review(source, news, source.pending)
  end
end

---@param source perfbpf.records.Source
---@return perfbpf.Record?
function passes.take_pending(source)
  local record = source.pending[source.next_pending]
  if record and source.next_pending < #source.pending then
    source.next_pending = source.next_pending + 1
  elseif record then
    source.pending, source.next_pending = {}, 1
  end
  return record
end

---@param source perfbpf.records.Source
---@return boolean has_records
---@return integer fullest
function passes.has_records(source)
  local fullest, holds = source.cursor:survey()
  return fullest > 0 or holds or source.pending[1] ~= nil, fullest
end

--- Waits for records. Gives false at the deadline, or when the last target exits.
---@param source perfbpf.records.Source
---@param deadline integer
---@return boolean
function passes.await(source, deadline)
  local waker, woken = source.waker, false
  local was_live = waker.live > 0
  while true do
    local has_records, fullest = passes.has_records(source)
    local now = core.now()
    if has_records and (woken or now >= source.rested_at or waker:is_urgent(fullest)) then
      return true
    elseif now >= deadline or waker.live == 0 and (was_live or deadline >= clock.NEVER) then
      return false
    elseif woken then
      waker:collect()
      waker:arm(0, false, false)
      woken = false
    else
      woken = core.wait(source.fds, deadline - now)
    end
  end
end

---@param source perfbpf.records.Source
---@return integer count
---@return "stop"? outcome
function passes.deliver_pending(source)
  local count = 0
  while not source.closed and source.pending[1] do
    local record = passes.take_pending(source) --[[@as perfbpf.Record]]
    local callback = source.callbacks[passes.TYPES[record.kind]]
    count = count + (callback and 1 or 0)
    if callback and callback(record) == STOP then
      return count, "stop"
    end
  end
  return count
end

--- Calls back for the records of the pass that has begun.
---@param source perfbpf.records.Source
---@param deadline integer
---@return integer count
---@return "stop"|"unfinished"|nil outcome
local function deliver(source, deadline)
  local count, outcome = passes.deliver_pending(source)
  if outcome or source.closed then
    return count, outcome
  end
  source.cursor:set_deadline(deadline)
  for record, callback in source.next_handled do
    if not record then
      return count, "unfinished"
    end
    count = count + 1
    if callback(record) == STOP then
      return count, "stop"
    end
  end
  return count
end

---@param source perfbpf.records.Source
---@param count integer
---@param outcome string?
---@return integer count
---@return string? outcome
local function conclude(source, count, outcome)
  if not source.closed then
    passes.finish(source)
  end
  if not outcome then
    local more
    more, outcome = passes.deliver_pending(source)
    count = count + more
  end
  if outcome and not source.closed then
    source.waker:wake()
    source.rested_at = 0
  end
  return count, outcome
end

--- Calls back until the pass ends or the deadline comes.
---@param source perfbpf.records.Source
---@param deadline integer
---@return integer count
---@return string? outcome
function passes.dispatch(source, deadline)
  passes.begin(source, false)
  return conclude(source, deliver(source, deadline))
end

--- Whether records arrive about as fast as they are delivered, or faster.
---@param source perfbpf.records.Source
---@param produced_before integer
---@return boolean
local function is_outrun(source, produced_before)
  local fullest, holds, produced, taken = source.cursor:survey()
  return source.waker.live > 0 and not source.overwrite
    and (produced - produced_before > taken // 2 or holds and source.waker:is_urgent(fullest))
end

--- Calls back for all that is in the rings. Past the deadline it gives up if the producer outruns it.
---@param source perfbpf.records.Source
---@param deadline integer
---@param patient boolean
---@param watch perfbpf.core.InterruptWatch? Ctrl-C makes it give up too
---@return integer count
---@return string? outcome
function passes.drain(source, deadline, patient, watch)
  passes.begin(source, patient)
  local _, _, produced = source.cursor:survey()
  local total = 0
  while true do
    local count, outcome = deliver(source, core.now() + passes.SLICE)
    total = total + count
    if outcome ~= "unfinished" or watch and watch:pressed()
      or is_outrun(source, produced) and core.now() > deadline + GRACE then
      return conclude(source, total, outcome)
    end
  end
end

return passes
