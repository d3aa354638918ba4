-- The slots that hold a map, a program or a cgroup. The kernel takes each as a file descriptor.
local check = require "perfbpf.util.check"
local errno = require "perfbpf.util.errno"

local map_references = {}

local WEAK_KEYS = { __mode = "k" }

--- By what a map holds, the remedies for a write that the kernel refuses.
---@type table<string, table<integer, string>>
map_references.REMEDIES = {
  map = {
    [errno.EINVAL] = "a slot takes a map with the type, the sizes and the flags of the inner map that it was "
      .. "declared with; an array's max_entries must be the same too",
  },
  program = {
    [errno.EINVAL] = "a slot takes a program of the same type as the programs that use the map or are in it",
  },
  cgroup = { [errno.EBADF] = "a slot takes a directory of cgroup version 2" },
}

local EXPECTED = { map = "a map", program = "a program", cgroup = "a cgroup's path" }

--- The descriptor for what a script puts in a slot. An integer is one already.
---@param map perfbpf.Map
---@param value any
---@param guard perfbpf.Guard takes what has to be opened
---@return integer?, string?, integer?
function map_references.descriptor(map, value, guard)
  local holds = map.kind.holds
  if type(value) == "number" then
    return value
  elseif holds == "map" and type(value) == "string" and #value == 4 then -- a descriptor, as C has it
    return (("I4"):unpack(value))
  elseif holds == "cgroup" and type(value) == "string" then
    local cgroup = require "perfbpf.system.cgroup"
    local directory, message, code = guard:hold(cgroup.open_version_2(check.text(value, "the cgroup")))
    return directory and directory:fileno(), message, code
  elseif holds == "cgroup" or type(value) ~= "table" or not value.fileno then
    check.wrong_type(value, "a value of the " .. map:label(), EXPECTED[holds])
  end
  return value:fileno()
end

--- Remembers that programs can reach a map through a slot of another.
---@param outer perfbpf.Map
---@param inner perfbpf.Map
function map_references.record(outer, inner)
  inner.only_lua_writes = false
  inner.outers = inner.outers or setmetatable({}, WEAK_KEYS)
  inner.outers[outer] = true
end

return map_references
