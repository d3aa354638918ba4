-- Finds the very file that a process mapped. Its path may since have come to name another, may name
-- another here than in the process's container, and the file itself may have been overwritten.
local core = require "perfbpf.native"
local proc = require "perfbpf.system.proc"

local mapped_file = {}

local MOST_ANCESTORS = 8

-- On these, stat gives the device that a mapping has. Others, such as overlayfs and btrfs, give their own.
local PLAIN_FILE_SYSTEMS = { "tmpfs", "ext4", "xfs" }

---@class perfbpf.symbols.Finder
---@field private plain_devices table<integer, boolean>?
local Finder = {}
Finder.__index = Finder

---@return perfbpf.symbols.Finder
function mapped_file.finder()
  return setmetatable({}, Finder)
end

---@private
---@param device integer
---@return boolean
function Finder:is_plain(device)
  if not self.plain_devices then
    self.plain_devices = {}
    for _, type in ipairs(PLAIN_FILE_SYSTEMS) do
      for _, mount in ipairs(proc.mounts(type)) do
        local status = core.stat(mount)
        self.plain_devices[status and status.device or -1] = true
      end
    end
  end
  return self.plain_devices[device] == true
end

--- As makedev(3).
---@param mapping perfbpf.symbols.Mapping
---@return integer
function mapped_file.device_of(mapping)
  local major, minor = mapping.major or 0, mapping.minor or 0
  return major << 8 | minor & 0xff | (minor & ~0xff) << 12
end

--- Whether a path names the mapping's inode. Overlayfs may set upper bits of its number.
---@param path string
---@param mapping perfbpf.symbols.Mapping
---@return boolean
function Finder:is_at(path, mapping)
  local status = core.stat(path)
  return status ~= nil and (status.inode ~ mapping.inode) & 0xffffffff == 0
    and (status.device == mapped_file.device_of(mapping) or not self:is_plain(status.device))
end

--- A path through the process itself, which reaches even a file that was deleted.
---@private
---@param mapping perfbpf.symbols.Mapping
---@param process perfbpf.symbols.Process
---@return string? path nil once the process no longer has the file
function Finder:through_process(mapping, process)
  for _, path in ipairs {
    proc.path_of_mapping(process.pid, mapping), proc.directory_of(process.pid) .. "/exe",
  } do
    if self:is_at(path, mapping) then
      return path
    end
  end
  return nil
end

--- A container may run a file of ours, and yet have debug files of its own.
---@param process perfbpf.symbols.Process
---@return string? root nil if it is ours, or the process has gone
local function foreign_root(process)
  local directory = proc.directory_of(process.pid)
  local mounts = core.read_link(directory .. "/ns/mnt")
  local is_foreign = mounts and (mounts ~= core.read_link("/proc/thread-self/ns/mnt")
    or core.read_link(directory .. "/root") ~= "/")
  return is_foreign and directory .. "/root" or nil
end

--- Where the mapping's inode can be opened, and the root directory of its process.
---@param mapping perfbpf.symbols.Mapping
---@param process perfbpf.symbols.Process
---@return string? path
---@return string? root
function Finder:locate(mapping, process)
  if self:is_at(mapping.path, mapping) then
    return mapping.path, foreign_root(process)
  end
  local path = self:through_process(mapping, process)
  if path then
    return path, proc.directory_of(process.pid) .. "/root"
  end
  -- Once a process has exited, its ancestors are the way into its mount namespace.
  local relative = process ---@type perfbpf.symbols.Process?
  for _ = 0, MOST_ANCESTORS do
    if not relative then
      break
    end
    local root = proc.directory_of(relative.pid) .. "/root"
    if self:is_at(root .. mapping.path, mapping) then
      return root .. mapping.path, root
    end
    relative = relative.parent
  end
  return nil
end

--- Whether the inode still holds what was mapped. `cp` writes into the old one, and a new file often
--- gets the number of one that was just deleted.
---@param status perfbpf.core.FileStatus
---@param mapping perfbpf.symbols.Mapping
---@param process perfbpf.symbols.Process
---@return boolean
function Finder:is_as_mapped(status, mapping, process)
  -- A time in the future comes from another machine's clock, and says nothing.
  if status.changed <= mapping.mapped_at or status.changed > core.wall_time() then
    return true
  end
  -- A rename or a chmod looks like `cp -p`, which cannot have happened under a process that runs on.
  return status.modified <= mapping.mapped_at and self:through_process(mapping, process) ~= nil
end

return mapped_file
