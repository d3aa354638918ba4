-- The one file descriptor that a reader waits on. It is readable when its alarm is due, or when one of the
-- descriptors that it listens to is.
local core = require "perfbpf.native"
local handle = require "perfbpf.util.handle"

---@class perfbpf.records.Bell
---@field fd integer
---@field private epoll perfbpf.core.Fd
---@field private alarm perfbpf.core.Fd
local Bell = {}
Bell.__index = Bell

--- The shortest delay, as 0 would turn the alarm off.
Bell.AT_ONCE = 1

---@param listened integer? a file descriptor to listen to from the start
---@return perfbpf.records.Bell?, string?, integer?
function Bell.new(listened)
  local guard <close> = handle.guard()
  local epoll, message, code = guard:hold(core.epoll())
  if not epoll then
    return nil, message, code
  end
  local alarm, reason, alarm_code = guard:hold(core.alarm())
  if not alarm then
    return nil, reason, alarm_code
  end
  local self = setmetatable({ epoll = epoll, alarm = alarm, fd = epoll:fileno() }, Bell)
  for _, fd in ipairs { alarm:fileno(), listened } do
    local added, refusal, add_code = self:listen(fd)
    if not added then
      return nil, refusal, add_code
    end
  end
  guard:release()
  return self
end

---@param fd integer
---@return true?, string?, integer?
function Bell:listen(fd)
  return core.epoll_add(self.epoll, fd)
end

---@param fd integer
---@return true?, string?, integer?
function Bell:ignore(fd)
  return core.epoll_remove(self.epoll, fd)
end

--- Takes the place of the last alarm.
---@param delay integer nanoseconds
function Bell:ring_in(delay)
  core.alarm_set(self.alarm, delay)
end

function Bell:ring()
  self:ring_in(Bell.AT_ONCE)
end

function Bell:close()
  handle.close_all { self.epoll, self.alarm }
end

return Bell
