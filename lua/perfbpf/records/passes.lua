-- Runs a reader's passes over its rings: waiting, calling back, and deciding when to wake next.
local STOP = require "perfbpf.records.stop"
local accounts = require "perfbpf.records.accounts"
local clock = require "perfbpf.records.clock"
local core = require "perfbpf.native"

local passes = {}

--- The state behind a reader.
---@class perfbpf.records.State
---@field name string
---@field rings perfbpf.records.Ring[]
---@field cursor perfbpf.core.Cursor
---@field streams perfbpf.records.Streams
---@field notes string[]
---@field overwrite? boolean
---@field lost? fun(): integer? a ring buffer's drops
---@field overflows? fun(): string[] the notes that programs have left on finding the rings full
---@field stream_name? string a ring buffer's
---@field recorded? perfbpf.records.Recorded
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
---@field on_pass? fun(has_caught_up: boolean) hears that a pass has begun, and whether the last was finished
---@field is_behind? boolean
---@field closed? boolean

--- What is particular to the reader of a recording.
---@class perfbpf.records.Recorded
---@field is_file boolean and no pipe
---@field replay perfbpf.core.Replay
---@field sentences table<string, string> in the place of those in accounts.lua
---@field waits? boolean a loop over it waits for a pipe's writer

--- How many bytes the rings had been given when the last two windows began.
---@alias perfbpf.records.Inflow { earlier: integer, latest: integer, latest_at: integer }

passes.TYPES = core.record_types()

--- How long a reader may call back before others get their turn.
passes.SLICE = 10 * clock.MILLISECOND

-- How long past a deadline it goes on delivering, if records keep coming: when few are waiting, and in
-- a flood, where no short time would be enough.
local GRACE, GRACE_IN_FLOOD = 40 * clock.MILLISECOND, 4 * clock.MILLISECOND
local SHORTEST_SLICE = 2 * clock.MILLISECOND

-- A flood is so many bytes within the last one or two windows. A window outlasts a wait for the CPU.
local FLOOD_BYTES, WINDOW = 256 << 10, 30 * clock.MILLISECOND

-- A record that was being written when its ring was paused is finished by then.
local PAUSE_SETTLES = 100000
local NO_FDS = {}

---@param state perfbpf.records.State
---@param paused boolean
local function pause(state, paused)
  for _, ring in ipairs(state.rings) do
    if not ring.members[1].event:is_closed() then
      ring.members[1].event:pause_output(paused)
    end
  end
end

local RESUMES = { __close = function(held) pause(held.state, false) end }

---@param state perfbpf.records.State
---@param patient boolean whether an ordered pass waits for the newest records to settle
function passes.begin(state, patient)
  state.waker:collect()
  local _ <close> = state.overwrite and setmetatable({ state = state }, RESUMES) or nil
  if state.overwrite then
    pause(state, true)
    core.wait(NO_FDS, PAUSE_SETTLES)
  end
  state.cursor:begin(patient)
  if state.on_pass then
    state.on_pass(not state.is_behind)
  end
end

---@param state perfbpf.records.State
function passes.finish(state)
  local fullest, holds, _, taken = state.cursor:survey()
  local waker = state.waker
  waker:arm(state.overwrite and 0 or fullest, taken > 0, holds)
  state.rested_at = taken > 0 and core.now() + waker.nap or 0
  local news = state.cursor:news()
  if news ~= 0 then
    accounts.review(state, news, state.pending)
  end
end

---@param state perfbpf.records.State
---@return perfbpf.Record?
function passes.take_pending(state)
  local record = state.pending[state.next_pending]
  if record and state.next_pending < #state.pending then
    state.next_pending = state.next_pending + 1
  elseif record then
    state.pending, state.next_pending = {}, 1
  end
  return record
end

---@param state perfbpf.records.State
---@return boolean has_records
---@return integer fullest
function passes.has_records(state)
  local fullest, holds = state.cursor:survey()
  return fullest > 0 or holds or state.pending[1] ~= nil, fullest
end

--- Waits for records. Gives false at the deadline, or when the last target exits.
---@param state perfbpf.records.State
---@param deadline integer
---@return boolean
function passes.await(state, deadline)
  local waker, woken = state.waker, false
  local was_live = waker.live > 0
  while true do
    local has_records, fullest = passes.has_records(state)
    local now = core.now()
    local has_lost_targets = waker.live == 0 and (was_live or deadline >= clock.NEVER or state.recorded)
    if has_records and (woken or now >= state.rested_at or waker:is_urgent(fullest)) then
      return true
    elseif now >= deadline or has_lost_targets then
      return false
    elseif woken then
      waker:collect()
      waker:arm(0, false, false)
      woken = false
    else
      woken = core.wait(state.fds, deadline - now)
    end
  end
end

--- A recording comes in batches, with a pass for each. One loop takes them all, unless it must leave
--- an event loop its turn.
---@param state perfbpf.records.State
---@return true? has_begun
function passes.begin_next_batch(state)
  local recorded = state.recorded
  if not recorded or state.closed or state.in_event_loop
    or not passes.await(state, recorded.waits and clock.NEVER or 0) then
    return nil
  end
  passes.begin(state, false)
  return true
end

---@param state perfbpf.records.State
---@return integer count
---@return "stop"? outcome
function passes.deliver_pending(state)
  local count = 0
  while not state.closed and state.pending[1] do
    local record = passes.take_pending(state) --[[@as perfbpf.Record]]
    local callback = state.callbacks[passes.TYPES[record.kind]]
    count = count + (callback and 1 or 0)
    if callback and callback(record) == STOP then
      return count, "stop"
    end
  end
  return count
end

--- Calls back for the records of the pass that has begun.
---@param state perfbpf.records.State
---@param deadline integer
---@return integer count
---@return "stop"|"unfinished"|nil outcome
local function deliver(state, deadline)
  local count, outcome = passes.deliver_pending(state)
  if outcome or state.closed then
    return count, outcome
  end
  state.cursor:set_deadline(deadline)
  for record, callback in state.next_handled do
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

---@param state perfbpf.records.State
---@param count integer
---@param outcome string?
---@return integer count
---@return string? outcome
local function conclude(state, count, outcome)
  state.is_behind = outcome ~= nil
  if not state.closed then
    passes.finish(state)
  end
  if not outcome then
    local more
    more, outcome = passes.deliver_pending(state)
    count = count + more
  end
  if outcome and not state.closed then
    state.waker.bell:ring()
    state.rested_at = 0
  end
  return count, outcome
end

--- Calls back until the pass ends or the deadline comes.
---@param state perfbpf.records.State
---@param deadline integer
---@return integer count
---@return string? outcome
function passes.dispatch(state, deadline)
  passes.begin(state, false)
  return conclude(state, deliver(state, deadline))
end

--- Follows how fast records come, for `is_flooded`.
---@param state perfbpf.records.State
---@param inflow perfbpf.records.Inflow? nil to start
---@return perfbpf.records.Inflow
function passes.follow_inflow(state, inflow)
  local now = core.now()
  if inflow and now < inflow.latest_at + WINDOW then
    return inflow
  end
  local _, _, produced = state.cursor:survey()
  return { earlier = inflow and inflow.latest or produced, latest = produced, latest_at = now }
end

---@param state perfbpf.records.State
---@param inflow perfbpf.records.Inflow
---@return boolean
function passes.is_flooded(state, inflow)
  local fullest, _, produced = state.cursor:survey()
  -- A ring that is full takes in only as much as is read from it.
  local recent = produced - inflow.earlier
  return recent >= FLOOD_BYTES or recent > 0 and state.waker:is_urgent(fullest)
end

--- How many records the kernel has turned away, where it counts them.
---@param state perfbpf.records.State
---@return integer
local function turned_away(state)
  local total = 0
  for _, ring in ipairs(state.rings) do
    for _, member in ipairs(ring.members) do
      total = total + (member.attr and accounts.lost_by(member) or 0)
    end
  end
  return total
end

--- How long past a deadline to go on: for ever, unless records arrive about as fast as they go, or faster.
---@param state perfbpf.records.State
---@param produced_before integer
---@param inflow perfbpf.records.Inflow?
---@return integer?
local function grace_of(state, produced_before, inflow)
  local fullest, holds, produced, taken = state.cursor:survey()
  if state.waker.live <= 0 or state.overwrite then
    return nil
  elseif inflow and passes.is_flooded(state, inflow) then
    return GRACE_IN_FLOOD
  end
  local is_refilling, is_crowded = produced - produced_before > taken // 2, state.waker:is_urgent(fullest)
  if is_crowded and (is_refilling or holds) then
    return GRACE_IN_FLOOD
  end
  return is_refilling and GRACE or nil
end

--- Calls back for all that is in the rings. Past the deadline it gives up if the producer outruns it.
---@param state perfbpf.records.State
---@param deadline integer
---@param patient boolean
---@param watch perfbpf.core.InterruptWatch? Ctrl-C makes it give up too
---@param inflow perfbpf.records.Inflow?
---@return integer count
---@return string? outcome
function passes.drain(state, deadline, patient, watch, inflow)
  passes.begin(state, patient)
  local _, _, produced = state.cursor:survey()
  local total, lost_at_deadline = 0, nil
  while true do
    local now = core.now()
    local slice = math.max(math.min(passes.SLICE, deadline - now), SHORTEST_SLICE)
    local count, outcome = deliver(state, now + slice)
    total = total + count
    if outcome ~= "unfinished" or watch and watch:pressed() then
      return conclude(state, total, outcome)
    end
    local grace = grace_of(state, produced, inflow)
    if not grace and now > deadline and state.waker.live > 0 and not state.recorded then
      -- A producer whose own ring is full, and waits for its turn, shows only in what it loses.
      local lost = turned_away(state)
      lost_at_deadline = lost_at_deadline or lost
      grace = lost > lost_at_deadline and GRACE_IN_FLOOD or nil
    end
    if grace and core.now() - grace > deadline then
      return conclude(state, total, outcome)
    end
  end
end

return passes
