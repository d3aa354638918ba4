-- Every name that each source knows, for pb.list and for suggestions.
local generic = require "perfbpf.event.generic"
local specs = require "perfbpf.event.spec"
local suggest = require "perfbpf.util.suggest"
local sysfs = require "perfbpf.event.sysfs"

local catalog = {}

--- One row of `pb.list`.
---@class perfbpf.ListedEvent
---@field name string as `pb.open` takes it
---@field kind "hardware"|"software"|"tool"|"cache"|"pmu"|"vendor"|"tracepoint"|"metric"
---@field description string

---@alias perfbpf.event.Add fun(name: string, description: string)

---@param type integer
---@param add perfbpf.event.Add
local function add_generic(type, add)
  for _, names in ipairs(generic.EVENTS[type]) do
    add(names[1], names[2])
    if names.alias then
      add(names.alias, "The same as " .. names[1])
    end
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
  local vendor, homes = require "perfbpf.event.vendor", {}
  for _, entry in ipairs(vendor.listing(context).entries) do
    local key = entry.pmu or ""
    homes[key] = homes[key] or sysfs.select(context, function(pmu) return vendor.belongs_to(entry, pmu) end)
    local pmu = homes[key][1]
    if pmu and not sysfs.alias(pmu, entry.name) then
      add(entry.name, entry.description)
    end
  end
  if sysfs.core_types(context)[1] or os.getenv("LIBPFM_FORCE_PMU") then
    for _, row in ipairs(require("perfbpf.event.libpfm").all()) do
      add(row.name, row.description)
    end
  end
end

---@type table<string, fun(add: perfbpf.event.Add, context: perfbpf.event.Context)>
local SOURCES = {
  hardware = function(add) add_generic(specs.TYPE.hardware, add) end,
  software = function(add) add_generic(specs.TYPE.software, add) end,
  pmu = add_aliases,
  vendor = add_vendor,
  tool = function(add)
    for _, name in ipairs(suggest.keys(generic.TOOLS)) do
      add(name, generic.TOOLS[name])
    end
  end,
  cache = function(add)
    for _, event in ipairs(require("perfbpf.event.cache").all()) do
      add(event.name, event.description)
    end
  end,
  tracepoint = function(add, context)
    for _, name in ipairs(require("perfbpf.event.tracepoint").match("*", "*", context)) do
      add(name, "")
    end
  end,
  metric = function(add)
    for _, entry in ipairs(require("perfbpf.event.perf_tool").list("metric").entries) do
      if entry.formula then
        add(entry.name, ("%s = %s"):format(entry.description, entry.formula))
      end
    end
  end,
}

catalog.KINDS = { "hardware", "software", "tool", "cache", "pmu", "vendor", "tracepoint", "metric" }

--- The rows of one kind, each name once. A tracepoint's description is left empty.
---@param kind string
---@param context perfbpf.event.Context
---@return perfbpf.ListedEvent[]
function catalog.rows(kind, context)
  return (context:once("catalog " .. kind, function()
    local rows, seen = {}, {}
    SOURCES[kind](function(name, description)
      if not seen[name] then
        rows[#rows + 1], seen[name] = { name = name, kind = kind, description = description }, true
      end
    end, context)
    return rows
  end))
end

return catalog
