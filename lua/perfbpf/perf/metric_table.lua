-- A table of metrics by name. It knows the top-down tree among them, and prints that and the rest.
local check = require "perfbpf.util.check"
local csv = require "perfbpf.util.csv"
local format = require "perfbpf.util.format"
local handle = require "perfbpf.util.handle"
local json = require "perfbpf.util.json"
local pretty = require "perfbpf.util.pretty"

local metric_table = {}

--- All that is known of one metric's value.
---@class perfbpf.MetricDetail
---@field name string
---@field value number? the formula's
---@field reason string? why there is no value
---@field unit string? of `value * scale`
---@field scale number
---@field multiplexed boolean whether it is made from estimates
---@field past_threshold boolean? whether perf would point it out; nil if that is not known
---@field parent string? the metric above it in the top-down tree
---@field bottleneck boolean? true on the top-down tree's path of largest losses
---@field formula string
---@field description string

---@class perfbpf.perf.MetricRow
---@field metric perfbpf.metrics.Metric
---@field detail perfbpf.MetricDetail
---@field presence integer nanoseconds on its core type, if it is about one
---@field children? perfbpf.perf.MetricRow[] if it is in a tree

--- The formulas' values by name; a metric that has none is nil. It prints them in their units.
---@class perfbpf.MetricValues
---@field [string] number?
local MetricValues = { __name = "perfbpf.metric_values" }
MetricValues.__index = MetricValues

local check_self = check.instance_of(MetricValues, "metrics")

local FIELDS = "name value unit scale multiplexed past_threshold parent bottleneck reason"
local CATEGORIES = 4

--- Kept apart, so that the table is plain data.
---@type table<perfbpf.MetricValues, { rows: perfbpf.perf.MetricRow[], trees: table[], bottleneck: string? }>
local contents = setmetatable({}, { __mode = "k" })

--- A metric whose parent was not asked for is in no tree. There is a tree for each core type, and for each
--- choice of modes.
---@param rows perfbpf.perf.MetricRow[]
---@return perfbpf.perf.MetricRow[][] trees the roots of each
local function grow_trees(rows)
  local trees, places, level, has_grown = {}, {}, 1, true
  while has_grown do
    has_grown = false
    for _, row in ipairs(rows) do
      local definition = row.metric.definition
      local family = (definition.pmu or "") .. row.metric.modifiers .. " "
      if level == 1 and definition.level == 1 and not places[family] then
        places[family] = { children = {} }
        trees[#trees + 1] = places[family].children
      end
      local parent = definition.level == level and places[family .. (definition.parent or "")]
      if parent and not places[family .. definition.name] then
        table.insert(parent.children, row)
        row.children, row.detail.parent = {}, parent.detail and parent.detail.name
        places[family .. definition.name], has_grown = row, true
      end
    end
    level = level + 1
  end
  return trees
end

---@param a perfbpf.perf.MetricRow
---@param b perfbpf.perf.MetricRow
---@return boolean
local function is_larger(a, b)
  local first, second = a.detail.value or -math.huge, b.detail.value or -math.huge
  return first > second or first == second and a.detail.name < b.detail.name
end

--- Follows the largest loss down, for as long as all that it is compared with are known.
---@param siblings perfbpf.perf.MetricRow[] sorted
---@param least integer how many it takes to compare
---@return perfbpf.perf.MetricRow? deepest
local function mark_bottleneck(siblings, least)
  if #siblings < least or not siblings[#siblings].detail.value then
    return nil
  end
  local is_useful = least == CATEGORIES and siblings[1].metric.definition.name:lower():find("retiring$")
  local worst = siblings[is_useful and 2 or 1]
  if worst.detail.value <= 0 then
    return nil
  end
  worst.detail.bottleneck = true
  return mark_bottleneck(worst.children, 2) or worst
end

--- Of the rows for several core types, that of the one which the target was on longest, if that is known.
---@param rows perfbpf.perf.MetricRow[]
---@return perfbpf.perf.MetricRow?
local function longest_of(rows)
  table.sort(rows, function(a, b) return a.presence > b.presence end)
  local is_tied = rows[2] and rows[2].presence == rows[1].presence
    and rows[2].metric.definition.pmu ~= rows[1].metric.definition.pmu
  return not is_tied and rows[1] or nil
end

---@param rows perfbpf.perf.MetricRow[]
---@return perfbpf.MetricValues
function metric_table.new(rows)
  local values, trees, namesakes, bottlenecks = {}, grow_trees(rows), {}, {}
  for _, row in ipairs(rows) do
    local plain_name = row.detail.value and row.metric.plain_name
    table.sort(row.children or {}, is_larger)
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
    table.sort(roots, is_larger)
    bottlenecks[#bottlenecks + 1] = mark_bottleneck(roots, CATEGORIES)
  end
  local bottleneck = longest_of(bottlenecks)
  contents[values] = { rows = rows, trees = trees, bottleneck = bottleneck and bottleneck.detail.name }
  return setmetatable(values, MetricValues)
end

--- Without the ratios that come unasked with their events.
---@param values perfbpf.MetricValues
---@return perfbpf.perf.MetricRow[]
function metric_table.named_rows(values)
  local rows = {}
  for _, row in ipairs(contents[values].rows) do
    rows[#rows + 1] = row.metric.request and row
  end
  return rows
end

--- The value in its unit, and that unit unless it is a percent sign.
---@param detail { value: number?, scale: number, unit: string? }|perfbpf.MetricDetail
---@return string figure
---@return string unit
function metric_table.spell(detail)
  if not detail.value then
    return "<no value>", ""
  end
  local value, unit = detail.value * detail.scale, detail.unit or ""
  if unit == "%" then
    return format.number(value, 1) .. "%", ""
  end
  local is_tiny = value ~= 0 and math.abs(value) < 0.1
  return is_tiny and ("%.3g"):format(value):gsub(",", ".") or format.number(value, 2), unit
end

---@param row perfbpf.perf.MetricRow
---@param indent string
---@return string[]
local function line_of(row, indent)
  local detail, remarks = row.detail, {}
  local figure, unit = metric_table.spell(detail)
  if detail.bottleneck then
    local has_culprit = row.children[1] and row.children[1].detail.bottleneck
    remarks[1] = has_culprit and "<==" or "<== bottleneck"
  end
  remarks[#remarks + 1] = detail.past_threshold and "(past its threshold)" or nil
  remarks[#remarks + 1] = detail.multiplexed and "(multiplexed)" or nil
  return {
    ("%18s"):format(figure), ("%-4s"):format(unit), indent .. detail.name, " " .. table.concat(remarks, " "),
  }
end

---@param lines string[][]
---@param siblings perfbpf.perf.MetricRow[]
---@param stem string? what runs down beside them; nil for the roots
local function add_branches(lines, siblings, stem)
  for index, row in ipairs(siblings) do
    local is_last = index == #siblings
    lines[#lines + 1] = line_of(row, stem and stem .. (is_last and "`- " or "|- ") or "")
    add_branches(lines, row.children, stem and stem .. (is_last and "   " or "|  ") or "")
  end
end

--- The trees, and then the other rows.
---@param values perfbpf.MetricValues
---@param rows perfbpf.perf.MetricRow[]
---@return string
local function render(values, rows)
  local blocks, others = {}, {}
  for index, roots in ipairs(contents[values].trees) do
    local lines = {}
    add_branches(lines, roots)
    blocks[index] = format.table(lines, "rlll", " ")
  end
  for _, row in ipairs(rows) do
    others[#others + 1] = not row.children and line_of(row, "") or nil
  end
  blocks[#blocks + 1] = others[1] and format.table(others, "rlll", " ")
  return table.concat(blocks, "\n\n")
end

---@param values perfbpf.MetricValues
---@return string
function metric_table.render_named(values)
  return render(values, metric_table.named_rows(values))
end

---@return string
function MetricValues:__tostring()
  local rows = contents[check_self(self)].rows
  return rows[1] and render(self, rows) or "no metrics"
end

--- For each metric, in order and also by name: its unit, its place in the tree, or why it has no value.
---@return perfbpf.MetricDetail[]
function MetricValues:details()
  local details, named = {}, {}
  for index, row in ipairs(contents[check_self(self)].rows) do
    details[index], named[row.detail.name] = row.detail, row.detail
  end
  return setmetatable(details, { __index = named, __tostring = getmetatable(pretty {}).__tostring })
end

--- The deepest metric on the top-down tree's path of largest losses; nil if there is no whole tree.
---@return string? name
function MetricValues:bottleneck()
  return contents[check_self(self)].bottleneck
end

--- In order, with those that have no value.
---@param values perfbpf.MetricValues
---@return string[]
function metric_table.names(values)
  local names, is_named = {}, {}
  for _, row in ipairs(contents[values].rows) do
    for _, name in ipairs { row.detail.name, row.metric.plain_name } do
      names[#names + 1], is_named[name] = not is_named[name] and name or nil, true
    end
  end
  return names
end

--- The members that the JSON of a result has for its metrics.
---@param values perfbpf.MetricValues
---@return table<string, any>
function metric_table.members(values)
  return {
    metrics = json.object(values, metric_table.names(values)),
    metric_details = json.objects(values:details(), FIELDS), bottleneck = values:bottleneck(),
  }
end

--- The values, their details and the bottleneck, as JSON.
---@return string
function MetricValues:json()
  return json.encode(json.object(metric_table.members(check_self(self)), "metrics metric_details bottleneck"))
end

--- A row for each metric, as CSV.
---@return string
function MetricValues:csv()
  return csv.encode(FIELDS, MetricValues.details(self))
end

handle.enclose(MetricValues, "__tostring")

return metric_table
