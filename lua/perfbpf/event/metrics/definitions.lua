-- Which metrics a name means: those of the installed perf, or else the built-in ones.
local generic = require "perfbpf.event.generic"
local perf_tool = require "perfbpf.event.perf_tool"
local ratios = require "perfbpf.event.metrics.ratios"
local specs = require "perfbpf.event.spec"
local sysfs = require "perfbpf.event.sysfs"
local topdown = require "perfbpf.event.metrics.topdown"

local definitions = {}

---@class perfbpf.metrics.Definition
---@field name string
---@field formula string
---@field description string
---@field scale? number printing multiplies the value by it, and adds the unit
---@field unit? string
---@field threshold? string a formula that is true when the value deserves a look
---@field pmu? string the core type that it is about, where there are several
---@field level? integer in the top-down tree, from 1
---@field parent? string the metric above it there
---@field is_listed? boolean it is perf's, and so may refer to perf's other metrics

definitions.TOPDOWN = "topdown"

-- The groups that hold a level of the tree: Intel's and Arm's, and AMD's.
local LEVEL_GROUPS = { "TopdownL", "PipelineL" }
local LEVELS_IN_TOPDOWN = 2

-- perf also puts other metrics in the first level's group, such as the number of slots.
local ROOTS = {
  ["frontend-bound"] = true, ["bad-speculation"] = true, ["backend-bound"] = true, retiring = true,
  ["smt-contention"] = true,
}

---@param context perfbpf.event.Context
---@return perfbpf.event.Listing
local function listing_of(context)
  return (context:once("perf list metric", perf_tool.list, "metric"))
end

--- A metric is in a group that is named after its parent.
---@param entry perfbpf.event.Listed
---@param listing perfbpf.event.Listing
---@return integer? level
---@return string? parent
local function place_in_tree(entry, listing)
  local groups, level = ";" .. (entry.groups or ""), nil
  for _, prefix in ipairs(LEVEL_GROUPS) do
    level = level or math.tointeger(groups:match(";" .. prefix .. "(%d);"))
  end
  if level == 1 then
    return ROOTS[specs.fold(entry.name):gsub("^tma%-", "")] and 1 or nil
  end
  for parent in groups:gmatch("([^;]+)_group;") do
    for _, above in ipairs(listing:named(parent)) do
      if level and above.formula and above.pmu == entry.pmu then
        return level, parent
      end
    end
  end
  return nil
end

---@param scale_unit string such as "100%", "1e-3GHz" or "1events"
---@return number? scale
---@return string? unit
local function split_unit(scale_unit)
  local scale, unit = scale_unit:match("^([%d.]+e%-?%d+)(.*)$")
  if not scale then
    scale, unit = scale_unit:match("^([%d.]+)(.*)$")
  end
  return tonumber(scale or ""), unit ~= "" and unit or nil
end

---@param entry perfbpf.event.Listed
---@param context perfbpf.event.Context
---@return perfbpf.metrics.Definition
local function define(entry, context)
  local level, parent = place_in_tree(entry, listing_of(context))
  local unlisted = level and "100%" or "" -- perf's text has no units, but the tree's metrics are fractions
  local scale, unit = split_unit(entry.scale_unit or unlisted)
  local pmu = sysfs.core_types(context)[2] and entry.pmu and sysfs.find(entry.pmu, context)
  return {
    name = entry.name, formula = entry.formula, description = entry.description, threshold = entry.threshold,
    scale = scale, unit = unit, level = level, parent = parent,
    pmu = pmu and pmu.is_core and pmu.name or nil, is_listed = true,
  }
end

--- Adds perf's metrics of that name, and those in its group of that name.
---@param list perfbpf.metrics.Definition[]
---@param name string
---@param context perfbpf.event.Context
local function add_listed(list, name, context)
  local listing, is_added = listing_of(context), {}
  local function add(entry)
    if entry.formula and not is_added[entry] then
      list[#list + 1], is_added[entry] = define(entry, context), true
    end
  end
  for _, entry in ipairs(listing:named(name)) do
    add(entry)
    for member in (entry.members or ""):gmatch("[^;]+") do
      for _, metric in ipairs(listing:named(member)) do
        if (";" .. (metric.groups or "")):find(";" .. entry.name .. ";", 1, true) then
          add(metric)
        end
      end
    end
  end
end

---@param list perfbpf.metrics.Definition[]
---@param wanted fun(definition: perfbpf.metrics.Definition): any
---@return perfbpf.metrics.Definition[]
local function select_from(list, wanted)
  local selected = {}
  for _, definition in ipairs(list) do
    selected[#selected + 1] = wanted(definition) and definition or nil
  end
  return selected
end

---@param context perfbpf.event.Context
---@return perfbpf.metrics.Definition[]
local function built_in(context)
  local list = topdown.definitions(context)
  for _, more in ipairs { ratios.COMMON, ratios.of_caches() } do
    table.move(more, 1, #more, #list + 1, list)
  end
  return list
end

---@param context perfbpf.event.Context
---@return perfbpf.metrics.Definition[]
local function top_of_tree(context)
  local listed = {}
  for level = 1, LEVELS_IN_TOPDOWN do
    for _, prefix in ipairs(LEVEL_GROUPS) do
      add_listed(listed, prefix .. level, context)
    end
  end
  local function is_in_tree(definition)
    return definition.level
  end
  listed = select_from(listed, is_in_tree)
  return listed[1] and listed or select_from(built_in(context), is_in_tree)
end

--- Case means nothing. A built-in ratio adds up all core types, so it comes before perf's for each of them.
---@param name string of a metric or a group
---@param context perfbpf.event.Context
---@return perfbpf.metrics.Definition[]
function definitions.find(name, context)
  local folded, listed = specs.fold(name), {}
  if folded == definitions.TOPDOWN then
    return top_of_tree(context)
  end
  add_listed(listed, name, context)
  if listed[1] and not listed[1].pmu then
    return listed
  end
  local own = select_from(context:once("built-in metrics", built_in, context), function(definition)
    local is_in_level = definition.level and folded == "topdownl" .. definition.level
    local is_named = is_in_level or specs.fold(definition.name) == folded
    local gives_way = listed[1] and definition.pmu
    return is_named and not gives_way
  end)
  return own[1] and own or listed
end

--- The metric that a name in one of perf's formulas means, if any. There, `slots` and `SLOTS` differ.
---@param name string
---@param pmu string? the core type of the formula
---@param context perfbpf.event.Context
---@return perfbpf.metrics.Definition?
function definitions.referred_to(name, pmu, context)
  for _, entry in ipairs(listing_of(context):named(name)) do
    local definition = entry.formula and entry.name == name and define(entry, context)
    local is_for_another_type = definition and definition.pmu and pmu and definition.pmu ~= pmu
    if definition and not is_for_another_type then
      return definition
    end
  end
  return nil
end

--- As a script must write it.
---@param name string
---@param context perfbpf.event.Context
---@return string
local function unambiguous(name, context)
  local is_event = generic.encode(name) ~= nil
  for _, pmu in ipairs(sysfs.all(context)) do
    is_event = is_event or sysfs.listing(pmu, "events")[specs.fold(name)] ~= nil
  end
  return is_event and "metric:" .. name or name
end

---@param add perfbpf.event.Add
---@param context perfbpf.event.Context
function definitions.list_metrics(add, context)
  for _, list in ipairs { listing_of(context):all(), built_in(context) } do
    for _, metric in ipairs(list) do
      if metric.formula then
        add(unambiguous(metric.name, context), ("%s = %s"):format(metric.description, metric.formula))
      end
    end
  end
end

---@param add perfbpf.event.Add
---@param context perfbpf.event.Context
function definitions.list_groups(add, context)
  add(definitions.TOPDOWN, "Where the pipeline's slots go, as a tree with the bottleneck marked"
    .. (top_of_tree(context)[1] and "" or " (not on this machine)"))
  for _, entry in ipairs(listing_of(context):all()) do
    if entry.members then
      add(unambiguous(entry.name, context), (entry.members:sub(1, -2):gsub(";", ", ")))
    end
  end
end

return definitions
