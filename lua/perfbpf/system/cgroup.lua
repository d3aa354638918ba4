-- Control groups, of version 1 or 2: their directories, processes and times.
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local proc = require "perfbpf.system.proc"

local cgroup = {}

--- The mounts that the perf_event controller works in. It is in v2 unless a v1 hierarchy took it.
---@return string[]
function cgroup.mounts()
  local version_1 = proc.mounts("cgroup", "perf_event")
  return version_1[1] and version_1 or proc.mounts("cgroup2")
end

--- Takes a directory, or a name as /proc/PID/cgroup gives it.
---@param name string
---@param mounts? string[] where to look for a name; those of the perf_event controller unless given
---@return string? directory
---@return string? message
---@return integer? errno
function cgroup.locate(name, mounts)
  if name:sub(1, 1) == "/" and core.stat(name .. "/cgroup.procs") then
    return core.real_path(name)
  end
  mounts = mounts or cgroup.mounts()
  for _, mount in ipairs(mounts) do
    if core.stat(mount .. "/" .. name .. "/cgroup.procs") then
      return core.real_path(mount .. "/" .. name)
    end
  end
  if core.stat(name .. "/cgroup.procs") then
    return core.real_path(name)
  end
  local remedy = mounts[1] and ("give its directory, or its name under %s"):format(mounts[1])
    or "no cgroup file system is mounted; run `mount -t cgroup2 none /sys/fs/cgroup`"
  return nil, ("no such cgroup: '%s'; %s"):format(name, remedy), errno.ENOENT
end

--- Opens a group's directory for BPF, which knows only the groups of version 2.
---@param name string as `locate` takes it
---@return perfbpf.core.Fd?, string?, integer?
function cgroup.open_version_2(name)
  local directory, message, code = cgroup.locate(name, proc.mounts("cgroup2"))
  if not directory then
    return nil, message, code
  end
  return core.open_path(directory)
end

--- The processes of a control group, and of those below it.
---@param directory string
---@return integer[] pids
function cgroup.processes(directory)
  local pids = {}
  for pid in (file.read(directory .. "/cgroup.procs") or ""):gmatch("%d+") do
    pids[#pids + 1] = tonumber(pid, 10)
  end
  for _, name in ipairs(core.list_directory(directory) or {}) do
    if core.stat(directory .. "/" .. name .. "/cgroup.procs") then
      local below = cgroup.processes(directory .. "/" .. name)
      table.move(below, 1, #below, #pids + 1, pids)
    end
  end
  return pids
end

--- The nanoseconds of CPU that a control group of version 2 has used; nil for one of version 1.
---@param directory string
---@return integer? user
---@return integer? system
function cgroup.times(directory)
  local stat = file.read(directory .. "/cpu.stat") or ""
  local user, system = stat:match("user_usec (%d+)%s+system_usec (%d+)")
  if not user then
    return nil
  end
  return user * 1000, system * 1000
end

return cgroup
