-- The running kernel's version.
local core = require "perfbpf.native"

local linux = {}

---@param version string
---@return integer
local function rank(version)
  local major, minor = version:match("(%d+)%.(%d+)")
  return tonumber(major, 10) * 1000 + tonumber(minor, 10)
end

---@param version string such as "6.2"
---@return boolean
function linux.is_older_than(version)
  return rank((core.uname())) < rank(version)
end

return linux
