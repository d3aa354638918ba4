-- Samples over time, in bounded room although nobody knows how long the run will be. A slice is
-- about a 256th of the time that had passed before it, so only the number of doublings grows.
local k = require "perfbpf.compiler.k"

local timeline = {}

local SLICES_SHIFT, SHORTEST_SHIFT = 8, 16

--- Samples by the time at which their slice begins.
---@alias perfbpf.memory.Timeline table<integer, integer>

---@param elapsed integer nanoseconds
---@return integer
local function width_shift(elapsed)
  return math.max(k.log2(elapsed) - SLICES_SHIFT, SHORTEST_SHIFT)
end

--- When the slice begins that holds a time. It runs in the kernel too.
---@param elapsed integer nanoseconds since the run began
---@return integer
function timeline.slice_of(elapsed)
  local shift = width_shift(elapsed)
  return elapsed >> shift << shift
end

---@param slice integer
---@return integer
function timeline.end_of(slice)
  return slice + (1 << width_shift(slice))
end

---@param samples perfbpf.memory.Timeline
---@return integer
function timeline.total(samples)
  local total = 0
  for _, amount in pairs(samples) do
    total = total + amount
  end
  return total
end

--- The samples in each of some equal parts of the run. A slice that lies across two parts is shared
--- between them by its overlap, in whole samples.
---@param samples perfbpf.memory.Timeline
---@param elapsed integer nanoseconds
---@param count integer
---@return integer[]
function timeline.resample(samples, elapsed, count)
  local parts, width = {}, math.max(elapsed, 1) / count
  for part = 1, count do
    parts[part] = 0
  end
  for slice, amount in pairs(samples) do
    local stop, given = timeline.end_of(slice), 0
    local part = math.min(math.floor(slice / width) + 1, count)
    while given < amount do
      local share = part == count and 1 or math.min((part * width - slice) / (stop - slice), 1)
      local due = math.floor(amount * share + 0.5)
      parts[part], given, part = parts[part] + due - given, due, part + 1
    end
  end
  return parts
end

return timeline
