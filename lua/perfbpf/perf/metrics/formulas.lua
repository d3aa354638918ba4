-- The values of metrics, from counts, and the notes on those that are missing or less than exact.
local format = require "perfbpf.util.format"
local formula = require "perfbpf.event.metrics.formula"
local implied = require "perfbpf.event.metrics.implied"
local metric_values = require "perfbpf.perf.metrics.values"
local pretty = require "perfbpf.util.pretty"

local MOST_NAMED = 4

--- The metrics of one set.
---@class perfbpf.metrics.Formulas
---@field metrics perfbpf.metrics.Metric[]
---@field unmeasured table<perfbpf.metrics.Metric, perfbpf.perf.Failure> those whose events did not open
---@field private events table<perfbpf.metrics.Metric, perfbpf.metrics.Node[]>
---@field private is_said table<string, boolean>
local Formulas = {}
Formulas.__index = Formulas

--- Of metrics that have the same name, the first stands.
---@param metrics perfbpf.metrics.Metric[]
---@param unmeasured table<perfbpf.metrics.Metric, perfbpf.perf.Failure>
---@return perfbpf.metrics.Formulas
function Formulas.new(metrics, unmeasured)
  local self = setmetatable({ metrics = {}, unmeasured = unmeasured, events = {}, is_said = {} }, Formulas)
  local is_taken = {}
  for _, metric in ipairs(metrics) do
    if not is_taken[metric.name] then
      is_taken[metric.name], is_taken[metric.plain_name or metric.name] = true, true
      self.metrics[#self.metrics + 1], self.events[metric] = metric, formula.events(metric.tree)
    end
  end
  return self
end

--- A set's metrics, if it has any, and then the built-in ratios that its events give.
---@param named perfbpf.metrics.Formulas?
---@param descriptors perfbpf.perf.Descriptor[]
---@return perfbpf.metrics.Formulas
function Formulas.with_implied(named, descriptors)
  named = named or Formulas.new({}, {})
  local all = table.move(named.metrics, 1, #named.metrics, 1, {})
  for _, metric in ipairs(implied.among(descriptors).metrics) do
    all[#all + 1] = metric
  end
  local self = Formulas.new(all, named.unmeasured)
  self.is_said = named.is_said
  return self
end

---@param metric perfbpf.metrics.Metric
---@param readings perfbpf.metrics.Readings
---@param evaluate fun(tree: perfbpf.metrics.Node): number?, string?
---@return perfbpf.MetricDetail
function Formulas:detail(metric, readings, evaluate)
  local definition, failure = metric.definition, self.unmeasured[metric]
  local detail = {
    name = metric.name, unit = definition.unit, scale = definition.scale or 1, formula = definition.formula,
    description = definition.description, multiplexed = false, reason = failure and failure.message,
  }
  if not failure then
    detail.value, detail.reason = evaluate(metric.tree)
  end
  local verdict = detail.value and metric.threshold and evaluate(metric.threshold)
  if verdict then
    detail.past_threshold = verdict ~= 0
  end
  for _, event in ipairs(detail.value and self.events[metric] or {}) do
    detail.multiplexed = detail.multiplexed or (readings[event.spec.name] or {}).multiplexed == true
  end
  return (pretty(detail))
end

--- For how long the target was on the CPUs that a metric is about.
---@param metric perfbpf.metrics.Metric
---@param readings perfbpf.metrics.Readings
---@return integer nanoseconds
function Formulas:presence(metric, readings)
  for _, event in ipairs(self.events[metric]) do
    if event.spec.is_confined then
      return (readings[event.spec.name] or {}).time_enabled or 0
    end
  end
  return 0
end

---@param readings perfbpf.metrics.Readings
---@param elapsed number? as for `formula.reader`
---@return perfbpf.MetricValues
function Formulas:evaluate(readings, elapsed)
  local count_of, known, rows = formula.reader(readings, elapsed), {}, {}
  local function evaluate(tree)
    return formula.evaluate(tree, count_of, known)
  end
  for index, metric in ipairs(self.metrics) do
    rows[index] = {
      metric = metric, detail = self:detail(metric, readings, evaluate),
      presence = self:presence(metric, readings),
    }
  end
  return metric_values.new(rows)
end

--- One sentence for each thing that there is to say, naming the metrics that have not had it said of them.
---@param remarks { name: string, kind: string, one: string, several: string }[]
---@return string[]
function Formulas:say(remarks)
  local firsts, names, sentences = {}, {}, {}
  for _, remark in ipairs(remarks) do
    if not self.is_said[remark.kind .. remark.name] then
      self.is_said[remark.kind .. remark.name] = true
      if not names[remark.one] then
        firsts[#firsts + 1], names[remark.one] = remark, {}
      end
      table.insert(names[remark.one], "'" .. remark.name .. "'")
    end
  end
  for index, remark in ipairs(firsts) do
    local subjects = names[remark.one]
    sentences[index] = format.some_of(subjects, MOST_NAMED) .. (subjects[2] and remark.several or remark.one)
  end
  return sentences
end

---@param name string
---@param reason string
---@param where string?
---@return table remark
local function on_missing(name, reason, where)
  local ending = ("no value%s: %s"):format(where and " " .. where or "", reason)
  return { name = name, kind = "missing ", one = " has " .. ending, several = " have " .. ending }
end

---@return string[] sentences
function Formulas:explain_unmeasured()
  local remarks = {}
  for _, metric in ipairs(self.metrics) do
    local failure = self.unmeasured[metric]
    remarks[#remarks + 1] = failure and on_missing(metric.name, failure.message)
  end
  return self:say(remarks)
end

local ESTIMATED = "from multiplexed counts, which took turns on the counters; for exact values, measure "
  .. "fewer metrics at once"
local BY_CORE_TYPE = "for the core type that the target was on longest; each type's own value has a key "
  .. "such as 'cpu_core/NAME/'"

--- What has not been said yet of the metrics that the script named.
---@param values perfbpf.MetricValues
---@param where? string such as "for some threads"
---@return string[] sentences
function Formulas:explain(values, where)
  local remarks = {}
  for _, row in ipairs(metric_values.named_rows(values)) do
    local detail, plain_name = row.detail, row.metric.plain_name
    if not detail.value then
      remarks[#remarks + 1] = on_missing(detail.name, detail.reason, where)
    elseif detail.multiplexed then
      remarks[#remarks + 1] = {
        name = detail.name, kind = "estimate ", one = " is an estimate " .. ESTIMATED,
        several = " are estimates " .. ESTIMATED,
      }
    end
    if plain_name and detail.value then
      remarks[#remarks + 1] = {
        name = plain_name, kind = "plain ", one = " is " .. BY_CORE_TYPE, several = " are " .. BY_CORE_TYPE,
      }
    end
  end
  return self:say(remarks)
end

return Formulas
