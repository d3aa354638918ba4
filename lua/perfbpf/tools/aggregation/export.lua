-- An aggregation's rows as JSON and as CSV.
local Distribution = require "perfbpf.tools.aggregation.distribution"
local csv = require "perfbpf.util.csv"
local json = require "perfbpf.util.json"
local session = require "perfbpf.tools.session"

local export = {}

---@param aggregation perfbpf.Aggregation
---@param rows perfbpf.AggregationRow[]
---@param unit string?
---@return string
function export.json(aggregation, rows, unit)
  return json.encode(json.object(aggregation, ("kind keys unit rows %s stats notes"):format(session.FIELDS), {
    unit = unit,
    rows = json.objects(rows, "keys value", function(row)
      local distribution = type(row.value) == "table" and Distribution.in_json(row.value) or nil
      return { keys = { table.unpack(row) }, value = distribution }
    end),
  }))
end

local FIGURES = { "count", "sum", "min", "max", "mean" }
local PERCENTILES = { 50, 90, 99 }

---@param cells table gains them after its keys
---@param value perfbpf.Distribution
local function add_figures(cells, value)
  for _, figure in ipairs(FIGURES) do
    cells[#cells + 1] = value[figure]
  end
  for _, percent in ipairs(PERCENTILES) do
    cells[#cells + 1] = value:percentile(percent)
  end
end

---@param aggregation perfbpf.Aggregation
---@param rows perfbpf.AggregationRow[]
---@param width integer how many keys a row has
---@return string
function export.csv(aggregation, rows, width)
  local headings, lines = {}, {}
  for index = 1, width do
    headings[index] = aggregation.keys and aggregation.keys[index] or "key" .. index
  end
  for _, name in ipairs(aggregation.kind == "hist" and FIGURES or { "value" }) do
    headings[#headings + 1] = name
  end
  for _, percent in ipairs(aggregation.kind == "hist" and PERCENTILES or {}) do
    headings[#headings + 1] = "p" .. percent
  end
  for position, row in ipairs(rows) do
    local cells, value = {}, row.value
    for index, key in ipairs(row) do
      cells[index] = type(key) == "table" and table.concat(key, ";") or key
    end
    if type(value) == "table" then
      add_figures(cells, value)
    else
      cells[#cells + 1] = value
    end
    lines[position] = cells
  end
  return csv.encode(headings, lines)
end

return export
