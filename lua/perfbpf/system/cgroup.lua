-- Finds a control group's directory, under cgroup v1 or v2.
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"

local cgroup = {}

---@param field string as /proc/self/mounts writes it
---@return string
local function unescape(field)
  return (field:gsub("\\(%d%d%d)", function(octal) return string.char(tonumber(octal, 8)) end))
end

--- The mounts that the perf_event controller works in. It is in v2 unless a v1 hierarchy took it.
---@return string[]
function cgroup.mounts()
  local v1, v2 = {}, {}
  for path, kind, options in (file.read("/proc/self/mounts") or ""):gmatch("%S+ (%S+) (%S+) (%S+).-\n") do
    if kind == "cgroup2" then
      v2[#v2 + 1] = unescape(path)
    elseif kind == "cgroup" and ("," .. options .. ","):find(",perf_event,", 1, true) then
      v1[#v1 + 1] = unescape(path)
    end
  end
  return #v1 > 0 and v1 or v2
end

--- Takes a directory, or a name as /proc/PID/cgroup gives it.
---@param name string
---@return string? directory
---@return string? message
---@return integer? errno
function cgroup.locate(name)
  if name:sub(1, 1) == "/" and core.stat(name .. "/cgroup.procs") then
    return core.real_path(name)
  end
  local mounts = cgroup.mounts()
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

return cgroup
