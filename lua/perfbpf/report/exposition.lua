-- Prometheus's text format: families of samples, with every name and value made valid.
local check = require "perfbpf.util.check"
local format = require "perfbpf.util.format"
local suggest = require "perfbpf.util.suggest"
local text = require "perfbpf.util.text"

local exposition = {}

---@class perfbpf.report.Family
---@field name string
---@field kind "counter"|"gauge"|"histogram"
---@field help string
---@field series string[] in the order in which they were added
---@field values table<string, number>

---@class perfbpf.report.Exposition
---@field families perfbpf.report.Family[]
---@field by_name table<string, perfbpf.report.Family>
local Exposition = {}
Exposition.__index = Exposition

local ESCAPES = { ["\\"] = "\\\\", ["\n"] = "\\n", ['"'] = '\\"' }
local SPECIAL_VALUES = { [math.huge] = "+Inf", [-math.huge] = "-Inf" }

---@return perfbpf.report.Exposition
function exposition.new()
  return setmetatable({ families = {}, by_name = {} }, Exposition)
end

--- A valid metric or label name. Names that start with two underscores are Prometheus's own.
---@param name string
---@return string
function exposition.identifier(name)
  name = name:gsub("[^A-Za-z0-9_]", "_"):gsub("^__+", "_")
  return name:find("^[A-Za-z_]") and name or "_" .. name
end

---@param value number
---@return string
function exposition.number(value)
  if math.type(value) == "integer" then
    return tostring(value)
  elseif value ~= value then
    return "NaN"
  elseif SPECIAL_VALUES[value] then
    return SPECIAL_VALUES[value]
  end
  local short = ("%.15g"):format(value)
  return tonumber(short) == value and short or ("%.17g"):format(value)
end

--- Sets of labels as `a="1",b="2"`.
---@param ... table<string, any>
---@return string
function exposition.labels(...)
  local values = {}
  for _, set in ipairs { ... } do
    for name, value in pairs(set) do
      name = exposition.identifier(name)
      if values[name] then
        check.raise("metrics: the label '%s' is given twice", name)
      end
      values[name] = text.valid(tostring(value)):gsub('[\\\n"]', ESCAPES)
    end
  end
  local parts = {}
  for _, name in ipairs(suggest.keys(values)) do
    -- To Prometheus an empty label is no label, so two such series would be one.
    if values[name] ~= "" then
      parts[#parts + 1] = ('%s="%s"'):format(name, values[name])
    end
  end
  return table.concat(parts, ",")
end

-- The names that a family takes up, as suffixes of its own.
local SUFFIXES = { counter = { "" }, gauge = { "" }, histogram = { "", "_bucket", "_sum", "_count" } }

---@param name string
---@param kind "counter"|"gauge"|"histogram"
---@param help string
---@return perfbpf.report.Family
function Exposition:family(name, kind, help)
  local known = self.by_name[name]
  if known and known.name == name and known.kind == kind then
    return known
  end
  local family = { name = name, kind = kind, help = help, series = {}, values = {} }
  for _, suffix in ipairs(SUFFIXES[kind]) do
    known = self.by_name[name .. suffix]
    if known then
      check.raise("metrics: the %s '%s' clashes with the %s '%s'", kind, name, known.kind,
        known.name)
    end
    self.by_name[name .. suffix] = family
  end
  self.families[#self.families + 1] = family
  return family
end

--- Adds a sample. Samples with the same labels add up, since a repeated series is an error.
---@param family perfbpf.report.Family
---@param suffix string
---@param labels string
---@param value number
function exposition.add(family, suffix, labels, value)
  local series = family.name .. suffix .. (labels ~= "" and "{" .. labels .. "}" or "")
  local known = family.values[series]
  if known then
    family.values[series] = known + value
  else
    family.series[#family.series + 1] = series
    family.values[series] = value
  end
end

---@return string
function Exposition:text()
  local lines = {}
  for _, family in ipairs(self.families) do
    local help = text.valid(family.help):gsub("[\\\n]", ESCAPES)
    lines[#lines + 1] = ("# HELP %s "):format(family.name) .. help .. "\n"
    lines[#lines + 1] = ("# TYPE %s %s\n"):format(family.name, family.kind)
    if family.kind ~= "histogram" then
      table.sort(family.series)
    end
    for _, series in ipairs(family.series) do
      local value = family.values[series]
      -- A counter past 2^63 is a negative integer in Lua.
      local is_unsigned = family.kind == "counter" and math.type(value) == "integer"
      local digits = is_unsigned and format.unsigned(value) or exposition.number(value)
      lines[#lines + 1] = series .. " " .. digits .. "\n"
    end
  end
  return table.concat(lines)
end

return exposition
