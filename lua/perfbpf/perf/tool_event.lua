-- duration_time, user_time and system_time: perf's events that come from clocks, in nanoseconds.
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"

local tool_event = {}

local TICK_NS = 10000000 -- /proc counts in hundredths of a second, whatever the kernel's HZ

---@param path string
---@param with_children boolean
---@return integer? user
---@return integer? system
local function task_times(path, with_children)
  local user, system, children_user, children_system =
    (file.read(path) or ""):match("^.*%) " .. ("%S+ "):rep(11) .. "(%d+) (%d+) (%d+) (%d+)")
  if user then
    return (user + (with_children and children_user or 0)) * TICK_NS,
      (system + (with_children and children_system or 0)) * TICK_NS
  end
end

---@type table<string, fun(target: perfbpf.system.Target): integer?, integer?>
local TIMES = {}

function TIMES.thread(target)
  if target.tid == core.gettid() then
    return core.thread_times()
  end
  return task_times(("/proc/%d/task/%d/stat"):format(target.tid, target.tid), false)
end
TIMES.self = TIMES.thread

function TIMES.process(target)
  return task_times(("/proc/%d/stat"):format(target.pid), true)
end

function TIMES.child(target)
  local child = assert(target.child)
  if child.closed or child:poll() then
    return child.user_time, child.system_time
  end
  return TIMES.process(target)
end

function TIMES.cpus(target)
  local is_chosen, user, system = {}, 0, 0
  for _, cpu in ipairs(target.cpus or { "" }) do
    is_chosen["cpu" .. cpu] = true
  end
  for name, plain, nice, kernel in (file.read("/proc/stat") or ""):gmatch("(cpu%d*) +(%d+) (%d+) (%d+)") do
    if is_chosen[name] then
      user, system = user + plain + nice, system + kernel
    end
  end
  return user * TICK_NS, system * TICK_NS
end

function TIMES.cgroup(target)
  local text = file.read(target.cgroup .. "/cpu.stat") or ""
  local user, system = text:match("user_usec (%d+)%s+system_usec (%d+)")
  return user and user * 1000, system and system * 1000
end

--- Adds up what a clock advances while it is enabled.
---@class perfbpf.perf.Stopwatch: perfbpf.perf.Gauge
---@field clock fun(): integer?
---@field last integer the clock's last reading, which stands once the target has gone
---@field total integer
---@field is_running boolean?
local Stopwatch = {}
Stopwatch.__index = Stopwatch

---@return integer
function Stopwatch:read()
  local now = math.max(self.clock() or 0, self.last)
  self.total, self.last = self.total + (self.is_running and now - self.last or 0), now
  return self.total
end

function Stopwatch:enable()
  self:read()
  self.is_running = true
end

function Stopwatch:disable()
  self:read()
  self.is_running = false
end
Stopwatch.close = function() end

---@param target perfbpf.system.Target
---@return fun(): integer?
local function wall_clock(target)
  local child = target.child
  if not (child and child:is_held()) then
    return core.now
  end
  return function()
    return child.started_at and (child.ended_at or core.now()) - child.started_at
  end
end

---@param spec perfbpf.event.Spec
---@param target perfbpf.system.Target
---@return perfbpf.perf.Gauge? gauge
---@return string? message
---@return integer? errno
function tool_event.open(spec, target)
  local clock = wall_clock(target)
  if spec.tool ~= "duration_time" then
    local times = TIMES[target.kind]
    if target.cpus and target.kind ~= "cpus" or not times(target) then
      return nil, ("cannot open '%s': the kernel keeps no such time for %s; count task-clock"):format(
        spec.name, target), errno.EOPNOTSUPP
    end
    clock = function()
      local user, system = times(target)
      return spec.tool == "user_time" and user or system
    end
  end
  return setmetatable({ clock = clock, last = 0, total = 0 }, Stopwatch)
end

return tool_event
