-- Deadlines, in nanoseconds on CLOCK_MONOTONIC.
local core = require "perfbpf.native"

local clock = {}

clock.MILLISECOND = 1000000

--- Far enough below the largest integer that times can still be added to it.
clock.NEVER = 1 << 61

---@param seconds number
---@return integer
function clock.nanoseconds(seconds)
  return seconds * 1e9 < clock.NEVER and math.floor(seconds * 1e9 + 0.5) or clock.NEVER
end

--- The time in nanoseconds on CLOCK_MONOTONIC, the clock of `k.time()` and of records.
---@return integer
function clock.now()
  return core.now()
end

return clock
