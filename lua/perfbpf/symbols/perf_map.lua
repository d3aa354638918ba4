-- The names that a JIT compiler gives one process's code in /tmp/perf-PID.map. It reuses addresses, so
-- the line that was written last names the code that is there now.
local core = require "perfbpf.native"
local demangle = require "perfbpf.symbols.demangle"
local perf_map_file = require "perfbpf.symbols.perf_map_file"
local proc = require "perfbpf.system.proc"

local perf_map = {}

--- Why a name may be wrong: its address has held other code too, or its line has no end.
---@alias perfbpf.symbols.Doubt "reused"|"cut"

---@class perfbpf.symbols.PerfMap
---@field pid integer
---@field file perfbpf.symbols.PerfMapFile
---@field index perfbpf.core.PerfMapIndex
---@field forked_from integer? the pid of its parent, if /proc shows that it still runs that one's program
---@field parent perfbpf.symbols.PerfMap? which names the code that was there at the fork
---@field is_complete boolean? nothing more is read
---@field private has_looked boolean?
---@field private started_at integer?
---@field private cut_entry integer? the one from a last line with no newline
local PerfMap = {}
PerfMap.__index = PerfMap

---@param stat perfbpf.system.Stat?
---@return integer nanoseconds since 1970
local function birth_of(stat)
  return stat and core.wall_time() - (proc.uptime() - stat.started_at) or 0
end

---@param pid integer
---@param forked_at integer? nanoseconds since 1970, if a record has told
---@return perfbpf.symbols.PerfMap
function perf_map.new(pid, forked_at)
  local stat = proc.stat(pid)
  -- A process that has gone before it is first seen is a command, and so younger than this one.
  local born = forked_at or birth_of(stat or proc.stat(core.getpid()))
  return setmetatable({
    pid = pid, file = perf_map_file.new(pid, stat ~= nil, born), index = core.perf_map_index(),
    started_at = stat and stat.started_at, forked_from = stat and stat.is_fork and stat.parent or nil,
  }, PerfMap)
end

--- The map of a process in a recording.
---@param pid integer
---@param path string? of its copy, if there is one
---@return perfbpf.symbols.PerfMap
function perf_map.of_recording(pid, path)
  return setmetatable({ pid = pid, file = perf_map_file.at(path), index = core.perf_map_index() }, PerfMap)
end

--- Opens the file at the first call, in case the process deletes it.
function PerfMap:find()
  if not self.has_looked then
    self.has_looked = true
    self.file:find()
  end
end

--- Catches up with the file.
function PerfMap:read()
  if not self.is_complete then
    self.file:read_into(self.index)
  end
end

---@return boolean
function PerfMap:has_exited()
  local stat = proc.stat(self.pid)
  return not stat or stat.started_at ~= self.started_at or stat.has_ended and stat.threads <= 1
end

--- Reads the file for the last time, and lets go of it. Only now does a line without its newline count.
function PerfMap:complete()
  if self.is_complete then
    return
  end
  self.file:read_into(self.index, true)
  local count = self.index:count()
  self.index:add(self.file.tail .. "\n")
  self.cut_entry = self.index:count() > count and count + 1 or nil
  -- One that has not been found may yet be copied into place.
  self.is_complete = self.file.status ~= nil
  self.file:close()
end

--- The newest name for an address, from what has been read.
---@param address integer
---@param since integer? how many entries are known to have come before the moment in question; by default all
---@return string? name
---@return integer? start
---@return perfbpf.symbols.Doubt? doubt
function PerfMap:own_name(address, since)
  local name, start, has_changed, number = self.index:at(address, since)
  if not name then
    return nil
  end
  return demangle.short(name), start, has_changed and "reused" or number == self.cut_entry and "cut" or nil
end

--- The name that the nearest forebear has for an address. Which of its lines preceded the fork is unknown.
---@param address integer
---@return string? name
---@return integer? start
---@return perfbpf.symbols.Doubt? doubt
function PerfMap:inherited_name(address)
  local parent = self.parent
  if not parent then
    return nil
  end
  parent:read()
  local name, start, doubt = parent:own_name(address, 0)
  if name then
    return name, start, doubt
  end
  return parent:inherited_name(address)
end

--- The code that is at an address now, or was when the process exited.
---@param address integer
---@return string? name
---@return integer? start
function PerfMap:at(address)
  self:read()
  if self.file.tail ~= "" and not self.is_complete and self:has_exited() then
    self:complete()
  end
  local name, start = self:own_name(address)
  if not name then
    name, start = self:inherited_name(address)
  end
  return name, start
end

function PerfMap:close()
  self.is_complete = true
  self.file:close()
end

return perf_map
