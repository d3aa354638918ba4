-- CPU lists. CPU numbers have gaps, and the possible CPUs may outnumber the online ones.
local file = require "perfbpf.system.file"
local printable = require "perfbpf.util.pretty"

local cpus = {}

--- Parses the kernel's list format, such as "0-3,8".
---@param text string
---@return integer[]
function cpus.parse(text)
  local list = {}
  for first, last in text:gmatch("(%d+)%-?(%d*)") do
    for cpu = tonumber(first), tonumber(last) or tonumber(first) do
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

---@param list integer[]
---@return table<integer, boolean>
local function as_set(list)
  local set = {}
  for _, cpu in ipairs(list) do
    set[cpu] = true
  end
  return set
end

--- Those of `list` that are also in `allowed`. Without `allowed`, all of them.
---@param list integer[]
---@param allowed integer[]?
---@return integer[]
function cpus.common(list, allowed)
  local is_allowed, both = as_set(allowed or list), {}
  for _, cpu in ipairs(list) do
    both[#both + 1] = is_allowed[cpu] and cpu or nil
  end
  return both
end

---@param first integer[]
---@param second integer[]
---@return integer[] sorted
function cpus.union(first, second)
  local is_in_first, all = as_set(first), table.move(first, 1, #first, 1, {})
  for _, cpu in ipairs(second) do
    all[#all + 1] = not is_in_first[cpu] and cpu or nil
  end
  table.sort(all)
  return all
end

---@param name string
---@return integer[]
local function read_list(name)
  local text, message = file.read("/sys/devices/system/cpu/" .. name)
  return cpus.parse(text or error("cannot list the CPUs: " .. message, 0))
end

--- The CPUs that are online now.
---@return integer[]
function cpus.online()
  return (printable(read_list("online")))
end

--- The CPUs that may ever come online; per-CPU maps have one slot for each.
---@return integer[]
function cpus.possible()
  return read_list("possible")
end

return cpus
