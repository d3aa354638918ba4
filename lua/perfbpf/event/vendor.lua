-- Vendor names from perf's tables, as aliases of the PMUs that they belong to.
local perf_tool = require "perfbpf.event.perf_tool"
local specs = require "perfbpf.event.spec"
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

--- perf lists an uncore event under its first box only, and means them all, unless the table's
--- unit is that very box.
---@param entry perfbpf.event.Listed
---@param pmu perfbpf.event.Pmu
---@return boolean
local function belongs_to(entry, pmu)
  local unit = entry.description:match("Unit: ([%w_]+)")
  if not entry.pmu or pmu.name == entry.pmu then
    return entry.pmu ~= nil
  elseif pmu.is_core then
    return entry.pmu == "default_core"
  end
  local family = without_box_numbers(entry.pmu)
  return without_box_numbers(pmu.name) == family and not (unit == entry.pmu and unit ~= family)
end

--- `perf list` prints only the low 32 bits of a value, and before 6.2 no encoding at all for an
--- event that has no description.
---@param entry perfbpf.event.Listed
---@param pmu perfbpf.event.Pmu
---@return boolean
local function is_listed_whole(entry, pmu)
  for term in (entry.terms or ""):gmatch("([^,=]+)=") do
    local _, bits = sysfs.format(pmu, term)
    if bits and #bits > 32 then
      return false
    end
  end
  return entry.terms ~= nil
end

---@param entry perfbpf.event.Listed
---@param pmu perfbpf.event.Pmu
---@param context perfbpf.event.Context
---@return string?
local function terms_of(entry, pmu, context)
  if is_listed_whole(entry, pmu) then
    return entry.terms
  end
  local listed_on = sysfs.find(entry.pmu, context) or pmu
  entry.exact_terms = entry.exact_terms or perf_tool.config_terms(entry.name, listed_on)
  return entry.exact_terms
end

---@param pmu perfbpf.event.Pmu
---@param name string
---@param context perfbpf.event.Context
---@return perfbpf.event.Alias?
function vendor.alias(pmu, name, context)
  for _, entry in ipairs(vendor.listing(context).by_name[specs.fold(name)] or {}) do
    local terms = belongs_to(entry, pmu) and terms_of(entry, pmu, context)
    if terms then
      return { name = entry.name, terms = terms }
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
