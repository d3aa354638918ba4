-- Takes the place of a reader's waker when its ring is fed from a recording: the ring is never left empty
-- while there is more to be had, and the fd is readable while it is not.
local clock = require "perfbpf.records.clock"
local core = require "perfbpf.native"
local handle = require "perfbpf.util.handle"

---@class perfbpf.recording.Feeder: perfbpf.records.Waker
---@field on_progress fun(has_ended: boolean) hears of each batch, and once of the end
---@field private header perfbpf.recording.Header
local Feeder = {}
Feeder.__index = Feeder

local AT_ONCE, TICK = 1, 50 * clock.MILLISECOND

---@private
---@return boolean has_records
function Feeder:refill()
  local replay, state, record = self.header.replay, "busy", nil
  while self.live > 0 and (state == "busy" or record) do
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
  handle.close_all { self.outer, self.alarm }
end

---@param header perfbpf.recording.Header
---@return perfbpf.recording.Feeder?, string?, integer?
function Feeder.new(header)
  local guard <close> = handle.guard()
  local outer, message, code = guard:hold(core.epoll())
  local alarm, added
  if outer then
    alarm, message, code = guard:hold(core.alarm())
  end
  if outer and alarm then
    added, message, code = core.epoll_add(outer, alarm:fileno())
  end
  if outer and added and not header.size then
    added, message, code = core.epoll_add(outer, header.replay:fileno())
  end
  if not (outer and added) then
    return nil, "cannot wait for records: " .. message, code
  end
  guard:release()
  return setmetatable({
    header = header, outer = outer, alarm = alarm, fd = outer:fileno(), live = 1, nap = 0,
  }, Feeder)
end

return Feeder
