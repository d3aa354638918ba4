-- Takes the place of a reader's waker when its ring is fed from a recording: the ring is never left empty
-- while there is more to be had, and the bell rings while it is not.
local Bell = require "perfbpf.records.bell"
local clock = require "perfbpf.records.clock"
local core = require "perfbpf.native"
local passes = require "perfbpf.records.passes"

---@class perfbpf.recording.Feeder: perfbpf.records.Waker
---@field on_progress fun(has_ended: boolean) hears of each batch, and once of the end
---@field private header perfbpf.recording.Header
local Feeder = {}
Feeder.__index = Feeder

local TICK = 50 * clock.MILLISECOND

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
      self.bell:ignore(replay:fileno()) -- a pipe that has ended is readable for ever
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
  self.bell:ring_in(self:refill() and Bell.AT_ONCE or TICK)
end

--- No record is lost by waiting.
---@return boolean
function Feeder.is_urgent()
  return false
end

function Feeder.allow_delay() end

function Feeder:close()
  self.bell:close()
end

---@param header perfbpf.recording.Header
---@return perfbpf.recording.Feeder?, string?, integer?
function Feeder.new(header)
  local bell, message, code = Bell.new(not header.size and header.replay:fileno() or nil)
  if not bell then
    return nil, "cannot wait for records: " .. message, code
  end
  return setmetatable({ header = header, bell = bell, live = 1, nap = 0 }, Feeder)
end

return Feeder
