-- The table of metrics that a result has: plain values by name, with their details behind its methods.
local check = require "perfbpf.util.check"
local csv = require "perfbpf.util.csv"
local handle = require "perfbpf.util.handle"
local json = require "perfbpf.util.json"
local printing = require "perfbpf.perf.metrics.printing"
local tree = require "perfbpf.perf.metrics.tree"

local metric_values = {}

--- All that is known of one metric's value.
---@class perfbpf.MetricDetail
---@field name string
---@field value number? the value of the formula, before `scale` is applied
---@field reason string? why there is no value
---@field unit string? the unit of `value * scale`
---@field scale number the factor that converts `value` to `unit`
---@field multiplexed boolean whether the value comes from multiplexed counts, which are estimates
---@field past_threshold boolean? whether the value is past the threshold at which perf highlights it; nil if
--- that is not known
---@field parent string? the name of the metric above this one in the top-down tree
---@field bottleneck boolean? true for each metric on the path that `metric_values:bottleneck()` follows
---@field formula string
---@field description string

--- The values of metrics, keyed by their names. A metric that could not be computed is nil. The table prints
--- each value in its unit.
---@class perfbpf.MetricValues
---@field [string] number?
local MetricValues = { __name = "perfbpf.metric_values" }
MetricValues.__index = MetricValues

local check_self = check.instance_of(MetricValues, "metrics")

local FIELDS = "name value unit scale multiplexed past_threshold parent bottleneck reason"

--- Kept apart, so that the table is plain data.
---@type table<perfbpf.MetricValues, { rows: perfbpf.metrics.Row[], trees: table[], bottleneck: string? }>
local contents = setmetatable({}, { __mode = "k" })

--- Of the rows for several core types, that of the one which the target was on longest, if that is known.
---@param rows perfbpf.metrics.Row[]
---@return perfbpf.metrics.Row?
local function longest_of(rows)
  table.sort(rows, function(a, b) return a.presence > b.presence end)
  local is_tied = rows[2] and rows[2].presence == rows[1].presence
    and rows[2].metric.definition.pmu ~= rows[1].metric.definition.pmu
  return not is_tied and rows[1] or nil
end

---@param rows perfbpf.metrics.Row[]
---@return perfbpf.MetricValues
function metric_values.new(rows)
  local values, trees, namesakes, bottlenecks = {}, tree.grow(rows), {}, {}
  for _, row in ipairs(rows) do
    local plain_name = row.detail.value and row.metric.plain_name
    values[row.detail.name] = row.detail.value
    if plain_name then
      namesakes[plain_name] = namesakes[plain_name] or {}
      table.insert(namesakes[plain_name], row)
    end
  end
  for plain_name, candidates in pairs(namesakes) do
    local longest = longest_of(candidates)
    values[plain_name] = longest and longest.detail.value
  end
  for _, roots in ipairs(trees) do
    bottlenecks[#bottlenecks + 1] = tree.mark_bottleneck(roots)
  end
  local bottleneck = longest_of(bottlenecks)
  contents[values] = { rows = rows, trees = trees, bottleneck = bottleneck and bottleneck.detail.name }
  return setmetatable(values, MetricValues)
end

--- Without the ratios that come unasked with their events.
---@param values perfbpf.MetricValues
---@return perfbpf.metrics.Row[]
function metric_values.named_rows(values)
  local rows = {}
  for _, row in ipairs(contents[values].rows) do
    rows[#rows + 1] = row.metric.request and row
  end
  return rows
end

---@param values perfbpf.MetricValues
---@return string
function metric_values.render_named(values)
  return printing.render(contents[values].trees, metric_values.named_rows(values))
end

---@return string
function MetricValues:__tostring()
  local rows = contents[check_self(self)].rows
  return rows[1] and printing.render(contents[self].trees, rows) or "no metrics"
end

--- The details of each metric, by position and also by name: its unit, its place in the top-down tree, or why
--- it has no value.
---@return perfbpf.MetricDetail[]
function MetricValues:details()
  local details, named = {}, {}
  for index, row in ipairs(contents[check_self(self)].rows) do
    details[index], named[row.detail.name] = row.detail, row.detail
  end
  return setmetatable(details, { __index = named, __tostring = function() return tostring(self) end })
end

--- Names the top-down bottleneck. It starts at the largest top-level category other than retiring, and
--- follows the largest child for as long as all the children have values. It gives nil unless the whole top
--- level was measured. See docs/topdown.md.
---@return string? name
function MetricValues:bottleneck()
  return contents[check_self(self)].bottleneck
end

--- In order, with those that have no value.
---@param values perfbpf.MetricValues
---@return string[]
function metric_values.names(values)
  local names, is_named = {}, {}
  for _, row in ipairs(contents[values].rows) do
    for _, name in ipairs { row.detail.name, row.metric.plain_name } do
      if not is_named[name] then
        names[#names + 1], is_named[name] = name, true
      end
    end
  end
  return names
end

--- The members that the JSON of a result has for its metrics.
---@param values perfbpf.MetricValues
---@return table<string, any>
function metric_values.members(values)
  return {
    metrics = json.object(values, metric_values.names(values)),
    metric_details = json.objects(values:details(), FIELDS .. " formula description"),
    bottleneck = values:bottleneck(),
  }
end

--- The values, their details and the bottleneck, as JSON.
---@return string
function MetricValues:json()
  local members = metric_values.members(check_self(self))
  return json.encode(json.object(members, "metrics metric_details bottleneck"))
end

--- A row for each metric, as CSV.
---@return string
function MetricValues:csv()
  return csv.encode(FIELDS, MetricValues.details(self))
end

handle.enclose(MetricValues, "__tostring")

return metric_values
