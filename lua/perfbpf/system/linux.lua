-- The running kernel: its version, its architecture and its settings.
local core = require "perfbpf.native"
local file = require "perfbpf.system.file"

local linux = {}

local RELEASE, ARCHITECTURE = core.uname()

---@return string release such as "6.1.0-18-amd64"
function linux.release()
  return RELEASE
end

---@return string architecture "x86_64" or "aarch64"
function linux.architecture()
  return ARCHITECTURE
end

---@param version string
---@return integer
local function rank(version)
  local major, minor = version:match("(%d+)%.(%d+)")
  return tonumber(major, 10) * 1000 + tonumber(minor, 10)
end

---@param version string such as "6.2"
---@return boolean
function linux.is_older_than(version)
  return rank(linux.release()) < rank(version)
end

---@param name string what follows "kernel.", such as "perf_event_paranoid"
---@return integer? value nil if this kernel has no such setting
function linux.sysctl(name)
  return file.integer("/proc/sys/kernel/" .. name)
end

return linux
