-- Takes the place of a reader's waker when its ring is fed from a recording: the ring is never left empty
-- while there is more to be had, and the fd is readable while it is not.
local clock = require "perfbpf.records.clock"
local core = require "perfbpf.native"
local handle = require "perfbpf.util.handle"
local passes = require "perfbpf.records.passes"

---@class perfbpf.recording.Feeder: perfbpf.records.Waker
---@field on_progress fun(has_ended: boolean) hears of each batch, and once of the end
---@field private header perfbpf.recording.Header
local Feeder = {}
Feeder.__index = Feeder

local AT_ONCE, TICK = 1, 50 * clock.MILLISECOND
local PARTS = { outer = core.epoll, alarm = core.alarm }

--- Much of a recording may hold nothing for the ring, so after a while others get their turn.
---@private
---@return boolean has_more whether there are records, or there is more to read at once
function Feeder:refill()
  local replay, state, record = self.header.replay, "busy", nil
  local deadline = core.now() + passes.SLICE
  while self.live > 0 and (state == "busy" or record) do
    if core.now() > deadline then
      return true
    end
    state, record = replay:advance()
    if record then
      self.header:add_record(record, true)
    elseif state == "ended" then
      self.live = 0
      core.epoll_remove(self.outer, replay:fileno()) -- a pipe that has ended is readable for ever
    end
  end
  if state == "fed" or state == "ended" then
    self.on_progress(state == "ended")
  end
  return state == "fed"
end

function Feeder:collect()
  self:refill()
end

function Feeder:arm()
  core.alarm_set(self.alarm, self:refill() and AT_ONCE or TICK)
end

function Feeder:wake()
  core.alarm_set(self.alarm, AT_ONCE)
end

--- No record is lost by waiting.
---@return boolean
function Feeder.is_urgent()
  return false
end

function Feeder.allow_delay() end

function Feeder:close()
  for part in pairs(PARTS) do
    if self[part] then
      self[part]:close()
    end
  end
end

---@private
---@return true?, string?, integer?
function Feeder:start()
  for part, make in pairs(PARTS) do
    local message, code
    self[part], message, code = make()
    if not self[part] then
      return nil, message, code
    end
  end
  self.fd = self.outer:fileno()
  local added, message, code = core.epoll_add(self.outer, self.alarm:fileno())
  if not added or self.header.size then
    return added, message, code
  end
  return core.epoll_add(self.outer, self.header.replay:fileno())
end

---@param header perfbpf.recording.Header
---@return perfbpf.recording.Feeder?, string?, integer?
function Feeder.new(header)
  local guard <close> = handle.guard()
  local self = guard:hold(setmetatable({ header = header, live = 1, nap = 0 }, Feeder))
  local started, message, code = self:start()
  if not started then
    return nil, "cannot wait for records: " .. message, code
  end
  guard:release()
  return self
end

return Feeder
