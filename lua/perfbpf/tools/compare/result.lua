-- What pb.compare gives: as data, as text, as JSON and as CSV.
local check = require "perfbpf.util.check"
local counting = require "perfbpf.tools.counting"
local csv = require "perfbpf.util.csv"
local format = require "perfbpf.util.format"
local handle = require "perfbpf.util.handle"
local json = require "perfbpf.util.json"
local notes = require "perfbpf.util.notes"
local pretty = require "perfbpf.util.pretty"
local spell_metric = require("perfbpf.perf.metrics.printing").spell
local statistics = require "perfbpf.report.statistics"
local text = require "perfbpf.util.text"

local compare_result = {}

--- What `pb.compare` measured. It prints a table for each event and metric, with a verdict on each change.
---@class perfbpf.Comparison
---@field [integer] table<string, perfbpf.Spread> for each target, in order: the spreads by the name of the
--- event or metric, as in `result[2].cycles.change`
---@field names string[] the targets' names
---@field events string[] the names of the events and metrics, in order
---@field runs integer[] how many runs of each target were measured
---@field failures perfbpf.FailedRun[] the runs that were left out
---@field unsupported table<string, string> for each event or metric that could not be measured, the reason
---@field elapsed number how long the whole comparison took, in seconds
---@field ended "return"|"interrupt" "interrupt" if Ctrl-C ended the comparison early
---@field notes string[]
---@field package named_events string[] with those that did not open
---@field package quantities perfbpf.tools.Quantity[]
local Comparison = { __name = "perfbpf.comparison" }
Comparison.__index = Comparison

---@type fun(self: any): perfbpf.Comparison
local check_self = check.instance_of(Comparison, "comparison")

local FIGURES = "unit scale mean median stddev min max change low high significant"
local NANOSECONDS_IN = { ns = 1, msec = 1e6 }

---@param quantity perfbpf.tools.Quantity
---@param value number?
---@return string
local function spell(quantity, value)
  if not value then
    return ""
  elseif NANOSECONDS_IN[quantity.unit] then
    return format.duration(1.0 * value * quantity.scale * NANOSECONDS_IN[quantity.unit])
  elseif math.type(value) == "integer" and quantity.scale == 1 then
    return format.number(value)
  end
  return (spell_metric { value = value, scale = quantity.scale, unit = quantity.unit })
end

--- A change that is not 0 never shows as 0.
---@param change number
---@return string
local function spell_change(change)
  if math.abs(change) == math.huge then
    return change > 0 and "+inf" or "-inf"
  end
  local is_tiny = change ~= 0 and math.abs(change) < 0.001
  return (is_tiny and "%+.2g%%" or "%+.1f%%"):format(100 * change)
end

---@param spread perfbpf.Spread
---@return string
local function verdict_on(spread)
  if not spread.change then
    return "too few runs of this target, or of the first, to tell"
  elseif spread.low == 0 and spread.high == 0 then
    return "exactly the same"
  end
  local direction = spread.change > 0 and "more" or "less"
  return ("%s (%s to %s): %s"):format(spell_change(spread.change), spell_change(spread.low),
    spell_change(spread.high), spread.significant and direction or "within the noise")
end

---@param self perfbpf.Comparison
---@param quantity perfbpf.tools.Quantity
---@param lines string[][]
local function add_lines(self, quantity, lines)
  local is_unit_shown = not quantity.unit or NANOSECONDS_IN[quantity.unit] or quantity.unit == "%"
  local title = is_unit_shown and quantity.name or ("%s (%s)"):format(quantity.name, quantity.unit)
  lines[#lines + 1] = {}
  lines[#lines + 1] = {
    title, "mean", "stddev", "median", "min", "max", "outliers",
    self[2] and "change from 1, with its 95% interval",
  }
  for index, spreads in ipairs(self) do
    local spread, line = spreads[quantity.name], { "  " .. index, "<no value>" }
    if spread then
      for column, figure in ipairs { "mean", "stddev", "median", "min", "max" } do
        line[column + 1] = spell(quantity, spread[figure])
      end
      line[7], line[8] = tostring(#spread.outliers), index > 1 and verdict_on(spread) or nil
    end
    lines[#lines + 1] = line
  end
end

---@return string
function Comparison:__tostring()
  local targets, lines = {}, {}
  for index, name in ipairs(self.names) do
    targets[index] =
      { index .. ":", text.abridge(name), ("(%s runs)"):format(format.number(self.runs[index])) }
  end
  for _, quantity in ipairs(self.quantities) do
    add_lines(self, quantity, lines)
  end
  return ("%s\n%s\n%s%s"):format(format.table(targets, "rll", " "), format.table(lines, "lrrrrrrl"),
    counting.render_unsupported(self.named_events, self.unsupported), notes.render(self.notes))
end

--- The fields, as JSON. The list items become `targets`, each with its `name`, `runs` and `spreads`. Each
--- spread also has a `unit` and a `scale`.
---@return string
function Comparison:json()
  local targets = {}
  for index, spreads in ipairs(check_self(self)) do
    local members = {}
    for _, quantity in ipairs(self.quantities) do
      local spread = spreads[quantity.name]
      members[quantity.name] = spread and json.object(spread, FIGURES .. " outliers values", quantity)
    end
    targets[index] = json.object({
      name = self.names[index], runs = self.runs[index], spreads = json.object(members, self.events),
    }, "name runs spreads")
  end
  return json.encode(json.object(self, "events targets failures unsupported elapsed ended notes", {
    targets = targets, unsupported = json.object(self.unsupported),
    failures = json.objects(self.failures, "target run exit_code signal error"),
  }))
end

--- A row for each target and each event or metric, as CSV.
---@return string
function Comparison:csv()
  local rows = {}
  for index, spreads in ipairs(check_self(self)) do
    for _, quantity in ipairs(self.quantities) do
      local spread = spreads[quantity.name] or { values = {}, outliers = {} }
      rows[#rows + 1] = setmetatable({
        target = index, target_name = self.names[index], name = quantity.name, unit = quantity.unit,
        scale = quantity.scale, runs = #spread.values, outliers = #spread.outliers,
      }, { __index = spread })
    end
  end
  return csv.encode("target target_name name runs " .. FIGURES .. " outliers", rows)
end

handle.enclose(Comparison, "__tostring")

---@param ledger perfbpf.tools.CompareLedger
---@param self table with `ended` and `elapsed`
---@return perfbpf.Comparison
function compare_result.new(ledger, self)
  ledger:conclude()
  self.names, self.events = pretty {}, pretty {}
  self.runs, self.failures = pretty(ledger.runs), pretty(ledger.failures)
  self.quantities, self.unsupported, self.notes = ledger.quantities, ledger.unsupported, ledger.notes
  for index, quantity in ipairs(ledger.quantities) do
    self.events[index] = quantity.name
  end
  self.named_events = {}
  for index, spec in ipairs(ledger.contenders[1].specs) do
    self.named_events[index] = spec.name
  end
  for index, contender in ipairs(ledger.contenders) do
    self[index], self.names[index] = pretty {}, contender.name
    for name, values in pairs(ledger.values[index]) do
      local spread = values[1] and pretty(statistics.spread(pretty(values)))
      self[index][name] = spread
      if spread and index > 1 and self[1][name] then
        statistics.add_change(self[1][name], spread)
      end
    end
  end
  if self.ended == "interrupt" then
    notes.add(self.notes, "the comparison was interrupted, and has only the runs that were complete")
  end
  return setmetatable(self, Comparison)
end

return compare_result
