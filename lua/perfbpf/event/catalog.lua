-- Every name of each kind, for pb.list and for suggestions.
local abi = require "perfbpf.event.abi"
local cache = require "perfbpf.event.cache"
local definitions = require "perfbpf.event.metrics.definitions"
local generic = require "perfbpf.event.generic"
local libpfm = require "perfbpf.event.libpfm"
local suggest = require "perfbpf.util.suggest"
local sysfs = require "perfbpf.event.sysfs"
local tracepoint = require "perfbpf.event.tracepoint"
local vendor = require "perfbpf.event.vendor"

local catalog = {}

--- One row of `pb.list`.
---@class perfbpf.ListedEvent
---@field name string the name to give to `pb.open`
---@field kind "hardware"|"software"|"tool"|"cache"|"pmu"|"vendor"|"tracepoint"|"metric"|"profile"|string
--- "profile" is for the kinds of profile that `pb.profile` takes. Other values are "metricgroup", and the
--- kinds of probe, such as "uprobe".
---@field description string what the event is; for a function, its prototype
---@field arguments? string[] a probe's arguments or a tracepoint's fields, as C declares them
---@field entry_arguments? string[] for a system call's exit tracepoint, the fields of its entry tracepoint,
--- which `ctx` has too

---@alias perfbpf.event.Add fun(name: string, description: string)

---@param type integer
---@param add perfbpf.event.Add
local function add_generic(type, add)
  for config = 0, #generic.EVENTS[type] do
    local names = generic.EVENTS[type][config]
    add(names[1], names[2])
    if names.alias then
      add(names.alias, "The same as " .. names[1])
    end
  end
end

---@param descriptions table<string, string> by name
---@param add perfbpf.event.Add
local function add_described(descriptions, add)
  for _, name in ipairs(suggest.keys(descriptions)) do
    add(name, descriptions[name])
  end
end

---@param add perfbpf.event.Add
---@param context perfbpf.event.Context
local function add_aliases(add, context)
  for _, pmu in ipairs(sysfs.all(context)) do
    for _, name in ipairs(suggest.keys(sysfs.listing(pmu, "events"))) do
      local alias = sysfs.alias(pmu, name)
      if alias then
        local unit = alias.unit and ", in " .. alias.unit or ""
        add(("%s/%s/"):format(pmu.name, alias.name), alias.terms .. unit)
      end
    end
  end
end

--- libpfm4 goes by the CPU's model, even in a virtual machine that has no counters.
---@param add perfbpf.event.Add
---@param context perfbpf.event.Context
local function add_vendor(add, context)
  local homes = {}
  for _, entry in ipairs(vendor.listing(context):all()) do
    local key = entry.pmu or ""
    homes[key] = homes[key] or sysfs.select(context, function(pmu) return vendor.belongs_to(entry, pmu) end)
    local pmu = homes[key][1]
    if pmu and not sysfs.alias(pmu, entry.name) then
      add(entry.name, entry.description)
    end
  end
  if sysfs.core_types(context)[1] or os.getenv("LIBPFM_FORCE_PMU") then
    for _, row in ipairs(libpfm.all()) do
      add(row.name, row.description)
    end
  end
end

---@type table<string, fun(add: perfbpf.event.Add, context: perfbpf.event.Context)>
local LISTERS = {
  hardware = function(add) add_generic(abi.TYPE.hardware, add) end,
  software = function(add) add_generic(abi.TYPE.software, add) end,
  pmu = add_aliases,
  vendor = add_vendor,
  tool = function(add) add_described(generic.TOOLS, add) end,
  profile = function(add) add_described(generic.PROFILES, add) end,
  cache = function(add)
    for _, event in ipairs(cache.all()) do
      add(event.name, event.description)
    end
  end,
  tracepoint = function(add, context)
    for _, name in ipairs(tracepoint.match("*", "*", context)) do
      add(name, "")
    end
  end,
  metric = definitions.list_metrics,
  metricgroup = definitions.list_groups,
}

catalog.KINDS = {
  "hardware", "software", "tool", "profile", "cache", "pmu", "vendor", "tracepoint", "metric", "metricgroup",
}

--- The rows of one kind, each name once. A tracepoint's description is left empty.
---@param kind string
---@param context perfbpf.event.Context
---@return perfbpf.ListedEvent[]
function catalog.rows(kind, context)
  return (context:once("catalog " .. kind, function()
    local rows, seen = {}, {}
    LISTERS[kind](function(name, description)
      if not seen[name] then
        seen[name] = true
        rows[#rows + 1] = { name = name, kind = kind, description = description }
      end
    end, context)
    return rows
  end))
end

return catalog
