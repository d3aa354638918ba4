-- duration_time, user_time and system_time: perf's events that come from clocks, in nanoseconds.
local cgroup = require "perfbpf.system.cgroup"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local notes = require "perfbpf.util.notes"
local proc = require "perfbpf.system.proc"
local targets = require "perfbpf.system.target"

local tool_event = {}

---@type table<string, fun(target: perfbpf.system.Target): integer?, integer?>
local TIMES = {}

function TIMES.thread(target)
  if target.tid == core.gettid() then
    return core.thread_times()
  end
  local stat = proc.stat(target.tid, target.tid)
  if not stat then
    return nil
  end
  return stat.user_time, stat.system_time
end
TIMES.self = TIMES.thread

---@param stat perfbpf.system.Stat
---@return integer user
---@return integer system
local function with_children(stat)
  return stat.user_time + stat.children_user_time, stat.system_time + stat.children_system_time
end

function TIMES.child(target)
  local child = assert(target.child)
  if child.closed or child:poll() then
    return child.user_time, child.system_time
  end
  local stat = proc.stat(child.pid)
  if not stat then
    return nil
  end
  return with_children(stat)
end

function TIMES.cpus(target)
  return proc.cpu_times(target.cpus)
end

function TIMES.cgroup(target)
  return cgroup.times(target.cgroup)
end

--- The times of a target's processes. A parent takes over those of a child that it waits for; any other
--- process that has gone keeps what it was last seen to have.
---@param target perfbpf.system.Target
---@param on_loss fun(pid: integer)
---@return fun(): integer?, integer?
local function times_of_processes(target, on_loss)
  local pids, seen = targets.processes(target), {}
  return function()
    local user, system = 0, 0
    for _, pid in ipairs(pids) do
      local stat, last = proc.stat(pid), seen[pid]
      if stat and (not last or last.started_at == stat.started_at) then
        seen[pid] = stat
      elseif last and seen[last.parent] and proc.stat(last.parent) then
        last.user_time, last.system_time, last.children_user_time, last.children_system_time = 0, 0, 0, 0
      elseif last and not last.has_ended and not seen[last.parent] then
        on_loss(pid)
      end
      if seen[pid] then
        local own_user, own_system = with_children(seen[pid])
        user, system = user + own_user, system + own_system
      end
    end
    return next(seen) and user, system
  end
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
  if self.is_running then
    self.total = self.total + now - self.last
  end
  self.last = now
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
  local clock, said = wall_clock(target), {}
  if spec.tool ~= "duration_time" then
    local times = TIMES[target.kind] or times_of_processes(target, function(pid)
      notes.add(said, ("'%s' lacks what process %d used between the last reading and its end; count "
        .. "task-clock"):format(spec.name, pid))
    end)
    if target.cpus and target.kind ~= "cpus" or not times(target) then
      local missing = targets.find_missing(target)
      if missing then
        return nil, ("cannot open '%s': %s"):format(spec.name, missing), errno.ESRCH
      end
      return nil, ("cannot open '%s': the kernel keeps no such time for %s; count task-clock"):format(
        spec.name, target), errno.EOPNOTSUPP
    end
    clock = function()
      local user, system = times(target)
      return spec.tool == "user_time" and user or system
    end
  end
  return setmetatable({ clock = clock, last = 0, total = 0, notes = said }, Stopwatch)
end

return tool_event
