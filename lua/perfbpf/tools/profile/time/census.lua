-- The threads that a target has when a run begins and ends, from /proc. No record tells of one that
-- stays blocked throughout, so its stack comes from there too.
local cgroup = require "perfbpf.system.cgroup"
local proc = require "perfbpf.system.proc"
local snapshot = require "perfbpf.tools.profile.time.snapshot"
local targets = require "perfbpf.system.target"

local census = {}

local HAS_ENDED = { Z = true, X = true }

--- A thread as /proc showed it.
---@class perfbpf.tools.Sighting
---@field pid integer
---@field tid integer
---@field is_blocked boolean
---@field node integer|false its stack, if it was blocked and that could be read
---@field cpu integer? on which it ran last
---@field switches integer how often it had left a CPU

---@class perfbpf.tools.Census
---@field set perfbpf.Set whose events cover the threads
---@field collector perfbpf.tools.Collector
local Census = {}
Census.__index = Census

---@param set perfbpf.Set
---@param collector perfbpf.tools.Collector
---@return perfbpf.tools.Census
function census.new(set, collector)
  return setmetatable({ set = set, collector = collector }, Census)
end

--- The threads that the events cover now. Of processes, that leaves out the children which they started.
---@private
---@return table<integer, true> tids
function Census:threads()
  local target, tids = self.set.target, {}
  if targets.is_held(target) then
    return tids
  elseif target.tid or target.pids and not self.set.descriptors[1].attr.inherit then
    for _, descriptor in ipairs(self.set.descriptors) do
      tids[descriptor.tid] = true
    end
    return tids
  end
  local pids = target.cgroup and cgroup.processes(target.cgroup)
    or target.pids and targets.processes(target) or proc.processes()
  for _, pid in ipairs(pids) do
    for _, tid in ipairs(proc.threads(pid)) do
      tids[tid] = true
    end
  end
  return tids
end

---@private
---@param tid integer
---@param earlier perfbpf.tools.Sighting?
---@return perfbpf.tools.Sighting?
function Census:sight(tid, earlier)
  local status = proc.status(tid)
  if not status or HAS_ENDED[status.state] then
    return nil
  elseif earlier and earlier.switches == status.switches then
    return earlier
  end
  local is_blocked, stat = status.state ~= "R", proc.stat(status.pid, tid)
  local node = is_blocked and snapshot.take(self.collector, status.pid, tid)
  return {
    pid = status.pid, tid = tid, is_blocked = is_blocked, node = node, cpu = stat and stat.cpu,
    switches = status.switches,
  }
end

--- Looks at each thread. That is slow the first time, which should therefore come before the run.
---@param earlier? table<integer, perfbpf.tools.Sighting> these stand for the threads that have not switched
---@return table<integer, perfbpf.tools.Sighting> by tid
function Census:take(earlier)
  local sightings = {}
  for tid in pairs(self:threads()) do
    sightings[tid] = self:sight(tid, earlier and earlier[tid])
  end
  return sightings
end

--- Marks the threads that the target no longer has: they left its cgroup, or their exit went unseen.
---@param threads table<integer, perfbpf.tools.Thread|false>
function Census:mark_gone(threads)
  local members = self.set.target.cgroup and self:threads()
  for tid, thread in pairs(threads) do
    if thread then
      local stat = proc.stat(thread.pid, tid)
      thread.is_gone = not stat or stat.has_ended or members and not members[tid]
    end
  end
end

return census
