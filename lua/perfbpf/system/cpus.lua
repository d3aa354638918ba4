-- CPU lists. CPU numbers have gaps, and the possible CPUs may outnumber the online ones.
local file = require "perfbpf.system.file"
local pretty = require "perfbpf.util.pretty"

local cpus = {}

local LARGEST_CPU = 65535

--- Parses the kernel's list format, such as "0-3,8"; nil if it is malformed. An empty list is not.
---@param text string
---@return integer[]?
function cpus.parse(text)
  local list = {}
  if not text:find("%S") then
    return list
  end
  for range in (text .. ","):gmatch("([^,]*),") do
    local from, to = range:match("^%s*(%d+)%-(%d+)%s*$")
    from = from or range:match("^%s*(%d+)%s*$")
    local first, last = tonumber(from or ""), tonumber(to or from or "")
    if not first or first > last or last > LARGEST_CPU or #list > LARGEST_CPU then
      return nil
    end
    for cpu = first, last do
      list[#list + 1] = cpu
    end
  end
  return list
end

--- The inverse of `parse`, for a sorted list.
---@param list integer[]
---@return string
function cpus.format(list)
  local ranges, first = {}, nil
  for index, cpu in ipairs(list) do
    first = first or cpu
    if list[index + 1] ~= cpu + 1 then
      ranges[#ranges + 1] = first == cpu and tostring(cpu) or first .. "-" .. cpu
      first = nil
    end
  end
  return table.concat(ranges, ",")
end

--- Those of `list` that are in `other`, or with `wanted` false those that are not.
---@param list integer[]
---@param other integer[]
---@param wanted boolean
---@return integer[]
local function select_by_membership(list, other, wanted)
  local is_member, selected = {}, {}
  for _, cpu in ipairs(other) do
    is_member[cpu] = true
  end
  for _, cpu in ipairs(list) do
    if (is_member[cpu] or false) == wanted then
      selected[#selected + 1] = cpu
    end
  end
  return selected
end

--- Those of `list` that are also in `allowed`. Without `allowed`, all of them.
---@param list integer[]
---@param allowed integer[]?
---@return integer[]
function cpus.common(list, allowed)
  return select_by_membership(list, allowed or list, true)
end

---@param list integer[]
---@param left_out integer[]
---@return integer[]
function cpus.without(list, left_out)
  return select_by_membership(list, left_out, false)
end

---@param first integer[]
---@param second integer[]
---@return integer[] sorted
function cpus.union(first, second)
  local all = cpus.without(second, first)
  table.move(first, 1, #first, #all + 1, all)
  table.sort(all)
  return all
end

---@param name string
---@return integer[]
local function read_list(name)
  local text, message = file.read("/sys/devices/system/cpu/" .. name)
  local list = text and cpus.parse(text)
  if not list then
    error("cannot list the CPUs: " .. (message or text), 0)
  end
  return list
end

--- The CPUs that are online now.
---@return integer[]
function cpus.online()
  return (pretty(read_list("online")))
end

--- The CPUs that may ever come online; per-CPU maps have one slot for each.
---@return integer[]
function cpus.possible()
  return read_list("possible")
end

return cpus
