-- Vendor names from perf's tables, as aliases of the PMUs that they belong to.
local numbers = require "perfbpf.util.numbers"
local perf_tool = require "perfbpf.event.perf_tool"
local sysfs = require "perfbpf.event.sysfs"

local vendor = {}

---@param context perfbpf.event.Context
---@return perfbpf.event.Listing
function vendor.listing(context)
  return (context:once("perf list", perf_tool.list, "pmu"))
end

---@param name string
---@return string
local function without_box_numbers(name)
  return (name:gsub("_?%d+%f[_\0]", ""))
end

--- perf lists an uncore event under one of its boxes or under their common name, and means them all,
--- unless the table's unit is that very box.
---@param entry perfbpf.event.Listed
---@param pmu perfbpf.event.Pmu
---@return boolean
function vendor.belongs_to(entry, pmu)
  if not entry.pmu then
    return false
  elseif pmu.is_core then
    return entry.pmu == pmu.name or entry.pmu == "default_core"
  end
  local family, unit = without_box_numbers(entry.pmu), entry.unit or ""
  if unit ~= family and without_box_numbers(unit) == family then
    return pmu.name == unit
  end
  return without_box_numbers(pmu.name) == family
end

--- The listed terms, if they can be trusted. Before 6.6 perf prints only the low 32 bits of a
--- value, and before 6.2 no encoding for an event that has no description. 5.10 prints "(null)" for
--- the names of its own terms, which for a core event can only be the period.
---@param entry perfbpf.event.Listed
---@param pmu perfbpf.event.Pmu
---@return string?
local function listed_terms(entry, pmu)
  local terms = entry.terms or ""
  if pmu.is_core then
    terms = terms:gsub("%(null%)=", "period=", 1)
  end
  local says_which_event = false
  for term in (terms .. ","):gmatch("([^,]*),") do
    local name, written = term:match("^([%w_-]+)=(%w+)$")
    local value = name and numbers.unsigned(written)
    if not value then
      return nil
    end
    local _, bits = sysfs.format(pmu, name)
    if bits and #bits > 32 and value >> 32 == 0 then
      return nil
    end
    says_which_event = says_which_event or bits ~= nil
  end
  return says_which_event and terms or nil
end

---@param entry perfbpf.event.Listed
---@param pmu perfbpf.event.Pmu
---@param context perfbpf.event.Context
---@return string?
local function terms_of(entry, pmu, context)
  local terms = listed_terms(entry, pmu)
  if not terms and entry.exact_terms == nil then
    local opened = perf_tool.config_terms(entry.name, sysfs.find(entry.pmu, context) or pmu) or ""
    entry.exact_terms = (opened:find("event=") or opened:find("config=")) and opened or false
  end
  return terms or entry.exact_terms or nil
end

--- An event that perf lists with no encoding that can be read gives an alias with a `problem`.
---@param pmu perfbpf.event.Pmu
---@param name string
---@param context perfbpf.event.Context
---@return perfbpf.event.Alias?
function vendor.alias(pmu, name, context)
  for _, entry in ipairs(vendor.listing(context):named(name)) do
    if vendor.belongs_to(entry, pmu) then
      local terms = terms_of(entry, pmu, context)
      local problem = not terms and ("perf lists it for %s, but in a form that is not understood; try "
        .. "another version of perf, or give its code as %s/event=N,umask=N/"):format(pmu.name, pmu.name)
      return { name = entry.name, terms = terms or "", problem = problem or nil }
    end
  end
  return nil
end

---@param name string
---@param context perfbpf.event.Context
---@return perfbpf.event.Placement[]
function vendor.with_alias(name, context)
  local placements = {}
  for _, pmu in ipairs(sysfs.all(context)) do
    local alias = vendor.alias(pmu, name, context)
    placements[#placements + 1] = alias and { pmu = pmu, alias = alias }
  end
  return placements
end

return vendor
