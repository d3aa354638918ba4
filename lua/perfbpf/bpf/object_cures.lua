-- Names the option of pb.load that would cure a failure. An object written for libbpf often leaves sizes,
-- targets and the choice among twin programs to its C front end.
local KINDS = require "perfbpf.bpf.map_kinds"
local errno = require "perfbpf.util.errno"
local machine = require "perfbpf.system.machine"
local object_maps = require "perfbpf.bpf.object_maps"
local object_programs = require "perfbpf.bpf.object_programs"

local cures = {}

---@class perfbpf.bpf.Declared
---@field maps perfbpf.bpf.DeclaredMap[]
---@field programs perfbpf.bpf.DeclaredProgram[]

--- What libbpf logs when it cannot pin a map, or use the one that is pinned. It captures the map's name.
cures.PIN_FAILURE = "map '([^']*)': [%l ]+[ -]pin[%l]* "

local USUAL_ENTRIES = 10240

--- The settings that a map lacks, as a script would write them.
---@param map perfbpf.bpf.DeclaredMap
---@return string[]
local function lacks(map)
  local kind, settings = KINDS[map.type], {}
  if not kind or map.is_off or map.shared then
    return settings
  end
  if map.max_entries == 0 and map.type ~= "perf_event_array" then
    settings[1] = "max_entries = " .. (map.type == "ringbuf" and "1 << 20" or USUAL_ENTRIES)
  end
  for _, part in ipairs { "key", "value" } do
    if map[part .. "_size"] == 0 and kind[part] ~= false then
      local is_stack = map.type == "stack_trace" and part == "value"
      local size = is_stack and "127 * 8" or kind[part] and 4 or "N"
      settings[#settings + 1] = ("%s_size = %s"):format(part, size)
    end
  end
  return settings
end

---@param maps perfbpf.bpf.DeclaredMap[]
---@param failed perfbpf.bpf.DeclaredMap
---@return string
local function for_map_creation(maps, failed)
  if lacks(failed)[1] then
    local entries = {}
    for _, map in ipairs(maps) do
      local settings = lacks(map)
      if settings[1] then
        entries[#entries + 1] = ("%s = { %s }"):format(map.name, table.concat(settings, ", "))
      end
    end
    return ("the object leaves some sizes to its loader; give them, as in maps = { %s }")
      :format(table.concat(entries, ", "))
  end
  local settings = { ('type = "%s"'):format(failed.type) }
  for _, property in ipairs(object_maps.NUMBERS) do
    if failed[property] then
      settings[#settings + 1] = ("%s = %d"):format(property, failed[property])
    end
  end
  local is_outer = KINDS[failed.type] and KINDS[failed.type].holds == "map"
  return ("the map has %s; change these%s with maps = { %s = { ... } }, or switch it off with maps = "
    .. "{ %s = false }"):format(table.concat(settings, ", "), is_outer and ", or give `inner`," or "",
    failed.name, failed.name)
end

local TRAMPOLINES = { "fentry", "fexit" }

--- The globs that switch off every fentry and fexit program, if there are several.
---@param programs perfbpf.bpf.DeclaredProgram[]
---@return string?
local function all_trampolines_off(programs)
  local globs, count = {}, 0
  for _, kind in ipairs(TRAMPOLINES) do
    local before = count
    for _, program in ipairs(programs) do
      count = count + (program.is_on and program.section:find("^" .. kind .. "/") and 1 or 0)
    end
    if count > before then
      globs[#globs + 1] = ('["%s/*"] = false'):format(kind)
    end
  end
  return count > 1 and table.concat(globs, ", ") or nil
end

--- For a program that cannot be loaded or attached.
---@param programs perfbpf.bpf.DeclaredProgram[]
---@param failed perfbpf.bpf.DeclaredProgram
---@param lacks_target boolean whether what it is to be attached to was not found
---@return string?
function cures.for_program(programs, failed, lacks_target)
  local ways = {}
  if lacks_target and object_programs.takes_target(failed) then
    ways[1] = ('give the program a target with programs = { %s = { attach_target = "NAME" } }')
      :format(failed.name)
  end
  if programs[2] then
    ways[#ways + 1] = ("load the other programs without it, with programs = { %s = false }")
      :format(failed.name)
  end
  local globs = (failed.kind == "fentry" or failed.kind == "fexit") and all_trampolines_off(programs)
  if globs then
    ways[#ways + 1] = ("switch off all of its kind with programs = { %s }"):format(globs)
  end
  return ways[1] and table.concat(ways, ",\n  or ") or nil
end

--- The last of the maps or the programs that libbpf's log complains of.
---@generic T
---@param list T[]
---@param log string
---@param pattern string which captures a name
---@return T?
local function blamed(list, log, pattern)
  local last
  for name in log:gmatch(pattern) do
    last = name
  end
  for _, item in ipairs(list) do
    if item.name == last then
      return item
    end
  end
  return nil
end

---@param code integer
---@return boolean
local function lacks_privilege(code)
  return code == errno.EPERM and not machine.is_capable("perfmon")
end

--- For a load that failed.
---@param declared perfbpf.bpf.Declared
---@param code integer
---@param log string libbpf's
---@return string?
function cures.for_load(declared, code, log)
  if lacks_privilege(code) then
    return nil
  end
  local pinned = blamed(declared.maps, log, cures.PIN_FAILURE)
  if pinned then
    return ("give the map a path in a bpf file system that is free or holds a map like it, with maps = "
      .. "{ %s = { pinned = PATH } }, or none with pinned = false"):format(pinned.name)
  end
  local map = blamed(declared.maps, log, "map '([^']*)': failed to create")
  if map and not map.is_section then
    return for_map_creation(declared.maps, map)
  end
  local program = blamed(declared.programs, log, "prog '([^']*)': ")
  local lacks_target = code == errno.ESRCH or log:find("attach target is specified", 1, true) ~= nil
  return program and cures.for_program(declared.programs, program, lacks_target)
end

return cures
