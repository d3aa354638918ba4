-- The PMUs that the kernel describes in sysfs, or in the tree that SYSFS_PATH names.
local abi = require "perfbpf.event.abi"
local core = require "perfbpf.native"
local cpus = require "perfbpf.system.cpus"
local file = require "perfbpf.system.file"
local glob = require "perfbpf.event.glob"
local linux = require "perfbpf.system.linux"
local specs = require "perfbpf.event.spec"

local sysfs = {}

---@class perfbpf.event.Pmu
---@field name string
---@field path string
---@field type integer
---@field is_core boolean it has the CPU's own counters
---@field cpus? string the CPUs of its core type
---@field cpumask? string one CPU for each package, or other part, that it counts for
---@field listings table<string, table<string, string>>

---@class perfbpf.event.Alias
---@field name string
---@field terms string
---@field unit? string
---@field scale? number
---@field snapshot? boolean
---@field problem? string why it cannot be used

--- The terms that every PMU has: the attr's config words, whole.
sysfs.WORDS = { config = true, config1 = true, config2 = true, config3 = true, config4 = true }

sysfs.NO_COUNTERS = "this machine has no hardware PMU (a virtual machine needs one passed through)"

local DEVICES = "/bus/event_source/devices/"

-- Files beside an alias that describe it, and are not aliases themselves.
local ALIAS_PROPERTIES = { scale = true, unit = true, snapshot = true, ["per-pkg"] = true }

--- The part of the machine that one counter of a PMU with a cpumask counts for.
---@class perfbpf.event.Scope
---@field noun string
---@field file string under a CPU's directory; it reads the same for all the CPUs of one part

local SOCKET = { noun = "socket", file = "topology/physical_package_id" }
local CORE = { noun = "core", file = "topology/thread_siblings_list" }
sysfs.SOCKET, sysfs.CORE, sysfs.DIE = SOCKET, CORE, { noun = "die", file = "topology/die_id" }

-- Nothing in sysfs says this, so it comes from the drivers.
---@type table<string, perfbpf.event.Scope>
local SCOPES = {
  cstate_core = CORE, power_core = CORE,
  cstate_module = { noun = "module", file = "topology/cluster_cpus_list" },
  amd_l3 = { noun = "L3 cache", file = "cache/index3/shared_cpu_list" },
}

---@return string
local function root()
  return os.getenv("SYSFS_PATH") or "/sys"
end

---@param variant perfbpf.event.Variant one that is `per_socket`
---@return perfbpf.event.Scope
function sysfs.scope_of(variant)
  return SCOPES[variant.pmu] or SOCKET
end

--- The first line of a file such as "/devices/system/cpu/online". A tree need not have them all.
---@param path string
---@return string?
function sysfs.line(path)
  return file.line(root() .. path) or file.line("/sys" .. path)
end

---@param path string as for `line`
---@return boolean
function sysfs.has(path)
  return core.stat(root() .. path) ~= nil
end

--- A key that is the same for the CPUs which share one counter.
---@param scope perfbpf.event.Scope
---@param cpu integer
---@return string
function sysfs.part_of(scope, cpu)
  return sysfs.line(("/devices/system/cpu/cpu%d/%s"):format(cpu, scope.file)) or ""
end

--- Orders "box_2" before "box_10".
---@param name string
---@return string
local function natural_key(name)
  return (name:gsub("%d+", function(digits) return ("0"):rep(8 - #digits) .. digits end))
end

--- One PMU's number, for a caller that has no use for the others.
---@param name string
---@return integer?
function sysfs.type_of(name)
  return file.integer(root() .. DEVICES .. name .. "/type")
end

--- Those of all PMUs, sorted.
---@return string[]
function sysfs.names()
  local names = core.list_directory(root() .. DEVICES) or {}
  table.sort(names)
  return names
end

---@return perfbpf.event.Pmu[]
local function read_all()
  local devices, pmus, keys = root() .. DEVICES, {}, {}
  for _, name in ipairs(sysfs.names()) do
    local path = devices .. name
    local type, own_cpus = sysfs.type_of(name), file.line(path .. "/cpus")
    if type then
      local pmu = {
        name = name, path = path, type = type, cpus = own_cpus, listings = {},
        cpumask = file.line(path .. "/cpumask"), is_core = name == "cpu" or own_cpus ~= nil,
      }
      -- As in perf, the core PMUs lead, and the one that takes plain raw codes leads those.
      local rank = 2
      if type == abi.TYPE.raw then
        rank = 0
      elseif pmu.is_core then
        rank = 1
      end
      pmus[#pmus + 1] = pmu
      keys[pmu] = rank .. natural_key(name)
    end
  end
  table.sort(pmus, function(a, b) return keys[a] < keys[b] end)
  return pmus
end

---@param context perfbpf.event.Context
---@return perfbpf.event.Pmu[]
function sysfs.all(context)
  return (context:once("pmus", read_all))
end

---@param context perfbpf.event.Context
---@param wanted fun(pmu: perfbpf.event.Pmu): any
---@return perfbpf.event.Pmu[]
function sysfs.select(context, wanted)
  local pmus = {}
  for _, pmu in ipairs(sysfs.all(context)) do
    if wanted(pmu) then
      pmus[#pmus + 1] = pmu
    end
  end
  return pmus
end

---@param name string
---@param context perfbpf.event.Context
---@return perfbpf.event.Pmu?
function sysfs.find(name, context)
  local folded = specs.fold(name)
  return sysfs.select(context, function(pmu) return specs.fold(pmu.name) == folded end)[1]
end

--- The PMU of that name, or else every box that it stands for: "cbox" and "uncore_cbox" both mean
--- uncore_cbox_0, uncore_cbox_1 and so on. The name may be a glob.
---@param name string
---@param context perfbpf.event.Context
---@return perfbpf.event.Pmu[]
function sysfs.match(name, context)
  local exact = sysfs.find(name, context)
  if exact then
    return { exact }
  end
  local matches = glob.compile(name)
  return sysfs.select(context, function(pmu)
    local family = pmu.name:gsub("_?%d+$", "")
    return matches(pmu.name) or matches(family)
      or matches((pmu.name:gsub("^uncore_", ""))) or matches((family:gsub("^uncore_", "")))
  end)
end

--- More than one means a hybrid CPU.
---@param context perfbpf.event.Context
---@return perfbpf.event.Pmu[]
function sysfs.core_types(context)
  return (context:once("cores", sysfs.select, context, function(pmu) return pmu.is_core end))
end

--- Whether a generic event can be sent to this core type, by its number in the top of `config`.
--- Intel's hybrid PMUs always took that, and Arm's do from Linux 6.6.
---@param pmu perfbpf.event.Pmu
---@return boolean
function sysfs.takes_generic_events(pmu)
  return pmu.name:find("^cpu_") ~= nil or not linux.is_older_than("6.6")
end

---@param pmu perfbpf.event.Pmu
---@param attr perfbpf.Attr
---@return perfbpf.event.Variant
function sysfs.variant(pmu, attr)
  local list = pmu.cpus or pmu.cpumask
  -- AMD's IBS and Arm's SPE may have a cpumask too, and yet they follow a task.
  local follows_tasks = pmu.is_core or pmu.name:find("^arm_spe") or pmu.name:find("^ibs_")
  return {
    attr = attr, pmu = pmu.name, cpus = list and cpus.parse(list), is_core = pmu.is_core,
    per_socket = pmu.cpumask and not follows_tasks or nil,
  }
end

--- The files of a PMU's "format" or "events" directory, by their folded names.
---@param pmu perfbpf.event.Pmu
---@param directory "format"|"events"
---@return table<string, string>
function sysfs.listing(pmu, directory)
  local names = pmu.listings[directory]
  if not names then
    names = {}
    for _, name in ipairs(core.list_directory(pmu.path .. "/" .. directory) or {}) do
      if not ALIAS_PROPERTIES[name:match("%.([^.]*)$")] then
        names[specs.fold(name)] = name
      end
    end
    pmu.listings[directory] = names
  end
  return names
end

--- Where a term's value goes; nothing if the PMU has no such term.
---@param pmu perfbpf.event.Pmu
---@param term string
---@return string? field one of the config words
---@return integer[]? bits its places there, for the value's lowest bit first
function sysfs.format(pmu, term)
  local folded = specs.fold(term)
  local name = sysfs.listing(pmu, "format")[folded]
  local format = sysfs.WORDS[folded] and folded .. ":0-63"
    or name and file.line(pmu.path .. "/format/" .. name)
  local field, ranges = (format or ""):match("^(%w+):([%d,-]+)$")
  if not sysfs.WORDS[field] then
    return nil
  end
  return field, cpus.parse(ranges) -- "0-7,32-35" reads as a list of CPUs does
end

---@param pmu perfbpf.event.Pmu
---@param written string
---@return perfbpf.event.Alias?
function sysfs.alias(pmu, written)
  local name = sysfs.listing(pmu, "events")[specs.fold(written)]
  local path = name and pmu.path .. "/events/" .. name
  local terms = path and file.line(path)
  return terms and {
    name = name, terms = terms, unit = file.line(path .. ".unit"),
    scale = tonumber(file.line(path .. ".scale") or ""),
    snapshot = file.integer(path .. ".snapshot") == 1 or nil,
  }
end

return sysfs
