-- Timers for pb.run.
local check = require "perfbpf.util.check"
local clock = require "perfbpf.records.clock"
local handle = require "perfbpf.util.handle"

local timer = {}

--- Calls a function at intervals while `pb.run` has the timer among its items. Closing the timer stops the
--- calls.
---@class perfbpf.Timer: perfbpf.Handle
---@field interval number Seconds between calls.
---@field calls integer How many times the function has been called.
---@field package callback function
---@field package due integer?
local Timer = {}
timer.check_open = handle.define(Timer, "timer")

---@package
function Timer.release() end

---@package
---@return string
function Timer:describe()
  return ("timer: every %g s, called %d times"):format(self.interval, self.calls)
end

---@param value any
---@return boolean
function timer.is_timer(value)
  return getmetatable(value) == Timer
end

--- When it next fires. The first run that it is given to starts it.
---@param self perfbpf.Timer
---@param now integer
---@return integer
function timer.due(self, now)
  local due = self.due or now + clock.nanoseconds(self.interval)
  self.due = due
  return self.closed and clock.NEVER or due
end

--- Calls the function if that is due. Calls that a busy loop has missed are not made up for.
---@param self perfbpf.Timer
---@param now integer
---@return any result
function timer.fire(self, now)
  if timer.due(self, now) > now then
    return nil
  end
  local interval = clock.nanoseconds(self.interval)
  self.due = now + interval - (now - self.due) % interval
  self.calls = self.calls + 1
  return self.callback()
end

--- Makes a timer that calls a function at intervals during `pb.run`. The function may return `pb.STOP`.
---@param interval number Seconds between calls.
---@param callback fun(): any
---@return perfbpf.Timer
function timer.timer(interval, callback)
  if type(interval) ~= "number" or interval ~= interval or interval < 1e-6 then
    check.wrong_type(interval, "timer: interval", "a number of seconds, a microsecond or more")
  end
  check.type(callback, "timer: callback", "function")
  return setmetatable({ interval = interval, callback = callback, calls = 0 }, Timer)
end

return timer
