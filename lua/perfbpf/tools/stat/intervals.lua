-- The intervals of pb.stat. Each begins at the very reading that ended the last, so no count is lost.
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local count_shapes = require "perfbpf.perf.counts"
local format = require "perfbpf.util.format"
local json = require "perfbpf.util.json"
local metric_table = require "perfbpf.perf.metric_table"
local metric_values = require "perfbpf.perf.metric_values"
local notes = require "perfbpf.util.notes"
local text = require "perfbpf.util.text"
local timer = require "perfbpf.records.timer"

local intervals = {}

--- What one interval of `pb.stat` counted. It prints as one line.
---@class perfbpf.Interval
---@field time number seconds from the start of the run to the interval's end
---@field elapsed number its length; the last one is cut short by the end of the run
---@field counts perfbpf.Counts
---@field metrics perfbpf.MetricValues
---@field multiplexed boolean whether any count is an estimate
---@field package named string[] the events that the script named itself
local Interval = { __name = "perfbpf.interval" }
Interval.__index = Interval

local check_self = check.instance_of(Interval, "interval")

--- The events and the metrics that the script named.
---@param self perfbpf.Interval
---@return string[] names
---@return string[] figures
local function columns_of(self)
  local names, figures = {}, {}
  for index, name in ipairs(self.named) do
    local count = rawget(self.counts, name)
    names[index], figures[index] = name, count and format.number(count) or "<not counted>"
  end
  for _, row in ipairs(metric_table.named_rows(self.metrics)) do
    names[#names + 1], figures[#figures + 1] = row.detail.name, (metric_table.spell(row.detail))
  end
  return names, figures
end

---@return string
function Interval:__tostring()
  local names, figures = columns_of(self)
  for index, name in ipairs(names) do
    figures[index] = figures[index] .. " " .. text.printable(name)
  end
  return ("%s s: %s%s"):format(format.number(self.time, 3), table.concat(figures, "; "),
    self.multiplexed and " (multiplexed)" or "")
end

---@param self perfbpf.Interval
---@return perfbpf.util.Json
function intervals.in_json(self)
  local members = metric_table.members(self.metrics)
  members.counts = count_shapes.in_json(self.counts)
  return json.object(self, "time elapsed multiplexed counts metrics bottleneck", members)
end

--- Its fields, and the `bottleneck` of its metrics, as JSON.
---@return string
function Interval:json()
  return json.encode(intervals.in_json(check_self(self)))
end

--- A table with a line for each.
---@param list perfbpf.Interval[]
---@return string
function intervals.render(list)
  local lines = {}
  for index, interval in ipairs(list) do
    local names, figures = columns_of(interval)
    lines[1] = { ("%18s"):format("time"), table.unpack(names) }
    figures[#figures + 1] = interval.multiplexed and "(multiplexed)" or nil
    lines[index + 1] = { format.number(interval.time, 3), table.unpack(figures) }
  end
  return format.table(lines, ("r"):rep(#(lines[1] or {})))
end

---@class perfbpf.tools.Series
---@field list perfbpf.Interval[]
---@field private set perfbpf.Set
---@field private formulas perfbpf.perf.Formulas
---@field private options perfbpf.StatOptions
---@field private named string[]
---@field private began integer
---@field private mark? perfbpf.perf.Mark at the end of the latest
---@field private ended number seconds
local Series = {}
Series.__index = Series

---@param set perfbpf.Set
---@param options perfbpf.StatOptions
---@return perfbpf.tools.Series
function intervals.new(set, options)
  local formulas, named = metric_values.with_implied(set.formulas, set.descriptors), {}
  for _, spec in ipairs(set.specs) do
    named[#named + 1] = not spec.is_operand and spec.name or nil
  end
  return setmetatable({ list = {}, set = set, formulas = formulas, options = options, named = named }, Series)
end

--- Ends an interval now. If the reading fails, the next interval covers this one too.
---@param time number seconds since the start
---@return any verdict of the script's callback
function Series:cut(time)
  local mark = self.set:mark()
  local details = mark and self.set:details_between(self.mark, mark)
  if not details then
    return nil
  end
  local elapsed = time - (self.list[1] and self.list[#self.list].time or 0)
  local interval = setmetatable({
    time = time, elapsed = elapsed, counts = count_shapes.of(details), multiplexed = false,
    metrics = self.formulas:evaluate(details, elapsed), named = self.named,
  }, Interval)
  for _, detail in ipairs(details) do
    interval.multiplexed = interval.multiplexed or detail.multiplexed
  end
  self.mark, self.list[#self.list + 1] = mark, interval
  return self.options.on_interval and core.call_script(self.options.on_interval, interval)
end

---@param plain perfbpf.tools.Hooks those of a run without intervals
---@return perfbpf.tools.Hooks
function Series:hooks(plain)
  local hooks = {}
  hooks.items = {
    timer.timer(self.options.interval, function() return self:cut((core.now() - self.began) / 1e9) end),
  }
  function hooks.start()
    local started, message, code = plain.start()
    self.began = core.now()
    return started, message, code
  end
  function hooks.stop()
    hooks.items, self.ended = nil, (core.now() - self.began) / 1e9
    return plain.stop()
  end
  return hooks
end

--- Ends the last interval, once the run has.
---@return perfbpf.Interval[]
function Series:finish()
  self:cut(self.ended)
  for _, interval in ipairs(self.list) do
    notes.add_all(self.set.notes, self.formulas:explain(interval.metrics, "in some intervals"))
  end
  return setmetatable(self.list, { __tostring = intervals.render })
end

return intervals
