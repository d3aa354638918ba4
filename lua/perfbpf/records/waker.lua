-- Rings a reader's bell when it should look at its rings.
--
-- Waking a reader costs the workload more than writing a record does. So our perf rings wake it
-- only at a watermark, and an alarm fetches what stays below that. Rings that wake it for every
-- record are not listened to while records keep coming: a short alarm takes their place.
local Bell = require "perfbpf.records.bell"
local clock = require "perfbpf.records.clock"
local core = require "perfbpf.native"
local handle = require "perfbpf.util.handle"

---@class perfbpf.records.Waker
---@field bell perfbpf.records.Bell listens to `inner`, unless that is muted
---@field live integer how many rings may still be written to
---@field nap integer
---@field private rings perfbpf.records.Ring[]
---@field private watched integer[] for each ring, the member that is listened to
---@field private hung_up table<integer, boolean>
---@field private inner perfbpf.core.Fd holds one fd for each ring
---@field private muted boolean
---@field private chatty boolean
---@field private holding_tick integer
---@field private smallest integer
local Waker = {}
Waker.__index = Waker

local TICK = 16 * clock.MILLISECOND
local HOLDING_TICK = 2 * clock.MILLISECOND
local LONGEST_NAP = clock.MILLISECOND
local SHORTEST_NAP = 50000
local AT_ONCE = Bell.AT_ONCE

-- A busy CPU writes a byte in about this many nanoseconds. A nap lets it fill a quarter of a ring.
local NANOSECONDS_PER_BYTE = 8

--- Listens to a ring's next member. Any one of them tells of the ring's records, but the ring is
--- finished only when all have hung up.
---@private
---@param index integer
---@return true?, string?, integer?
function Waker:watch_next(index)
  local members = self.rings[index].members
  repeat
    self.watched[index] = self.watched[index] + 1
    local member = members[self.watched[index]]
    if not member then
      self.live = self.live - 1
      return true
    end
  until not member.event:is_closed()
  return core.epoll_add(self.inner, members[self.watched[index]].event:fileno(), index)
end

---@private
---@param guard perfbpf.Guard
---@return true?, string?, integer?
function Waker:start(guard)
  local inner, reason, inner_code = guard:hold(core.epoll())
  if not inner then
    return nil, reason, inner_code
  end
  local bell, refusal, bell_code = guard:hold(Bell.new(inner:fileno()))
  if not bell then
    return nil, refusal, bell_code
  end
  self.inner, self.bell = inner, bell
  for index = 1, #self.rings do
    self.watched[index] = 0
    local watching, message, code = self:watch_next(index)
    if not watching then
      return nil, message, code
    end
  end
  bell:ring()
  return true
end

---@param rings perfbpf.records.Ring[]
---@return perfbpf.records.Waker?, string?, integer?
function Waker.new(rings)
  local smallest, chatty = math.maxinteger, false
  for _, ring in ipairs(rings) do
    smallest, chatty = math.min(smallest, ring.size), chatty or ring.chatty
  end
  local guard <close> = handle.guard()
  local self = setmetatable({
    rings = rings, live = #rings, watched = {}, hung_up = {}, muted = false, chatty = chatty,
    holding_tick = HOLDING_TICK,
    smallest = smallest, nap = math.min(LONGEST_NAP, smallest // 4 * NANOSECONDS_PER_BYTE),
  }, Waker)
  local started, message, code = self:start(guard)
  if not started then
    return nil, "cannot wait for records: " .. message, code
  end
  guard:release()
  return self
end

--- Forgets the rings' wake-ups, and finds out which rings are finished. Call it before a pass: a
--- ring that had hung up by then has nothing more to give after the pass.
function Waker:collect()
  while core.epoll_clear(self.inner, self.hung_up) do
    for index in pairs(self.hung_up) do
      self.hung_up[index] = nil
      local member = self.rings[index].members[self.watched[index]]
      if member and not member.event:is_closed() then
        core.epoll_remove(self.inner, member.event:fileno())
      end
      if member then
        assert(self:watch_next(index))
      end
    end
  end
end

--- Whether a ring is full enough that it should be read without delay.
---@param fullest integer
---@return boolean
function Waker:is_urgent(fullest)
  return fullest >= self.smallest // 4
end

--- Decides when to wake next.
---@param fullest integer the most bytes that wait in any ring
---@param busy boolean whether the last pass found records
---@param holds boolean whether records are held back for ordering
function Waker:arm(fullest, busy, holds)
  local delay, should_mute = holds and self.holding_tick or TICK, false
  if self:is_urgent(fullest) then
    delay, should_mute = AT_ONCE, self.muted
  elseif self.chatty and (busy or fullest > 0) and self.nap >= SHORTEST_NAP then
    delay, should_mute = self.nap, true
  elseif self.chatty and fullest > 0 then
    delay = AT_ONCE
  end
  if should_mute ~= self.muted then
    local change = should_mute and Bell.ignore or Bell.listen
    if change(self.bell, self.inner:fileno()) then
      self.muted = should_mute
    end
  end
  self.bell:ring_in(delay)
end

--- For a reader that no one waits on: records that are held for ordering wait for the usual tick.
function Waker:allow_delay()
  self.holding_tick = TICK
end

function Waker:close()
  handle.close_all { self.inner, self.bell }
end

return Waker
