-- The names that a JIT compiler gives its code in /tmp/perf-PID.map.
local core = require "perfbpf.native"
local proc = require "perfbpf.system.proc"

local perf_map = {}

---@class perfbpf.symbols.PerfMap
---@field pid integer
---@field stream file*? held open, so that it outlives the process and its mount namespace
---@field size integer? when it was last read
---@field symbols perfbpf.core.SymbolTable?
local PerfMap = {}
PerfMap.__index = PerfMap

---@param pid integer
---@return perfbpf.symbols.PerfMap
function perf_map.new(pid)
  return setmetatable({ pid = pid }, PerfMap)
end

--- Looks for the file, unless it is open already.
function PerfMap:find()
  if self.stream then
    return
  end
  local status = proc.status(self.pid)
  local inner_pid = status and status.inner_pid or self.pid
  local owner = status and status.user
  for _, path in ipairs {
    ("%s/root/tmp/perf-%d.map"):format(proc.directory_of(self.pid), inner_pid),
    ("/tmp/perf-%d.map"):format(self.pid),
  } do
    -- Anyone can write to /tmp, so another user's file says nothing about this process.
    local found = core.stat(path)
    local is_trusted = found and (found.uid == 0 or found.uid == owner or not owner)
    if found and found.kind == "file" and is_trusted then
      self.stream = self.stream or io.open(path, "rb")
    end
  end
end

---@param address integer
---@return string? name
---@return integer? start
function PerfMap:at(address)
  local size = self.stream and self.stream:seek("end")
  if size and size ~= self.size then
    self.stream:seek("set")
    self.size, self.symbols = size, core.parse_perf_map(self.stream:read("a") or "")
  end
  if self.symbols then
    local name, start = self.symbols:at(address)
    return name, start
  end
  return nil
end

function PerfMap:close()
  if self.stream then
    self.stream:close()
    self.stream = nil
  end
end

return perf_map
