-- Where the names in a recording come from. It was made at another time, and perhaps on another machine,
-- so neither /proc nor a path says anything about it: only a build id does.
local build_id_cache = require "perfbpf.symbols.build_id_cache"
local core = require "perfbpf.native"
local files = require "perfbpf.symbols.recorded.files"
local kernel = require "perfbpf.symbols.recorded.kernel"
local proc = require "perfbpf.system.proc"

local recorded = {}

local KERNEL, KERNEL_PID = build_id_cache.KERNEL, build_id_cache.KERNEL_PID

---@class perfbpf.symbols.Recorded
---@field binaries perfbpf.symbols.RecordedFiles
---@field kernel perfbpf.symbols.RecordedKernel
---@field private inodes table<string, integer> by path
---@field private inode_count integer
local Recorded = {}
Recorded.__index = Recorded

---@param recording { build_ids: table<string, string|false>, kernel: string? }
---@param debug_directories string[]?
---@param run_notes string[]
---@return perfbpf.symbols.Recorded
function recorded.new(recording, debug_directories, run_notes)
  local binaries = files.new(recording.build_ids, debug_directories, run_notes)
  return setmetatable({
    binaries = binaries, kernel = kernel.new(recording, binaries), inodes = {}, inode_count = 0,
  }, Recorded)
end

--- A mapping that has a build id has no inode, and nor has one from before Linux 3.12. So each path gets
--- a number instead.
---@private
---@param path string
---@return integer
function Recorded:inode_of(path)
  if not path:find("^/[^/]") then
    return 0
  elseif not self.inodes[path] then
    self.inode_count = self.inode_count + 1
    self.inodes[path] = self.inode_count
  end
  return self.inodes[path]
end

--- Gives a record about a process the fields that one from a live reader has. It takes those about the
--- kernel itself, and gives nil.
---@param record table
---@return table?
function Recorded:adapt(record)
  record.sample_id = record.sample_id or {}
  record.sample_id.time = record.sample_id.time or record.time or 0
  record.existing = record.sample_id.time == 0
  if not record.filename then
    return record
  elseif record.pid == KERNEL_PID or record.filename:find(KERNEL, 1, true) == 1 then
    self.kernel:map(record)
    return nil
  end
  record.kind, record.ino = "mmap2", self:inode_of(record.filename)
  record.prot = record.prot or proc.PROT.read | (record.mmap_data and 0 or proc.PROT.exec)
  return record
end

--- A JIT's names for a process, if the script has put them in one of its directories.
---@param pid integer
---@return string? path
function Recorded:perf_map_of(pid)
  for _, directory in ipairs(self.binaries.debug_directories) do
    local path = ("%s/perf-%d.map"):format(directory, pid)
    if core.stat(path) then
      return path
    end
  end
  return nil
end

return recorded
