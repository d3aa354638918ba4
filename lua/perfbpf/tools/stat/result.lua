-- What pb.stat gives: as data, as perf stat's text, as JSON and as CSV.
local check = require "perfbpf.util.check"
local count_shapes = require "perfbpf.perf.counts"
local count_table = require "perfbpf.perf.count_table"
local counting = require "perfbpf.tools.counting"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local session = require "perfbpf.tools.session"
local text = require "perfbpf.util.text"

local stat_result = {}

--- What `pb.stat` measured. It prints as `perf stat` does.
---@class perfbpf.StatResult: perfbpf.RunResult
---@field target string a description of the target
---@field counts perfbpf.Counts
---@field details perfbpf.Details
---@field metrics perfbpf.MetricValues the metrics that were named, and the built-in ratios of the events,
--- such as `IPC`
---@field intervals perfbpf.Interval[]? present with the option `interval`
---@field unsupported table<string, string> for each event or metric that could not be measured, the reason
---@field notes string[]
---@field package names string[] of all the events, in order
---@field package descriptors perfbpf.perf.Descriptor[]
---@field package formulas perfbpf.metrics.Formulas? of the metrics that were named
local StatResult = { __name = "perfbpf.stat" }

---@type fun(self: any): perfbpf.StatResult
local check_self = check.instance_of(StatResult, "result")

---@param self perfbpf.StatResult
---@return perfbpf.MetricValues
local function evaluate_metrics(self)
  local formulas = require("perfbpf.perf.metrics.formulas").with_implied(self.formulas, self.descriptors)
  return formulas:evaluate(self.details, self.elapsed)
end

--- Unless some were named, the metrics are worked out when they are first read, as few scripts do.
---@param key any
---@return any
function StatResult:__index(key)
  if key == "metrics" then
    self.metrics = evaluate_metrics(self)
    return self.metrics
  end
  return StatResult[key]
end

---@return function, perfbpf.StatResult
function StatResult:__pairs()
  self.metrics = self.metrics
  return next, self
end

--- One for each event. That of an event which did not open has only its name.
---@param self perfbpf.StatResult
---@return perfbpf.Detail[]
local function all_details(self)
  local rows, named = {}, {}
  for _, detail in ipairs(self.details) do
    named[detail.name] = detail
  end
  for index, name in ipairs(self.names) do
    rows[index] = named[name] or { name = name }
  end
  return rows
end

---@return string
function StatResult:__tostring()
  local blocks = { (" Performance counter stats for %s:"):format(text.printable(text.message(self.target))) }
  blocks[#blocks + 1] = self.intervals and tostring(self.intervals)
  blocks[#blocks + 1] = count_table.render(all_details(self), self.descriptors, self.elapsed)
  blocks[#blocks + 1] = self.formulas and require("perfbpf.perf.metrics.values").render_named(self.metrics)
  blocks[#blocks + 1] = ("%18.9f seconds time elapsed"):format(self.elapsed)
  blocks[#blocks + 1] = self.user_time
    and ("%18.9f seconds user\n%18.9f seconds sys"):format(self.user_time, self.system_time)
  blocks[#blocks + 1] = session.failure_of(self)
  return ("\n%s\n%s%s"):format(table.concat(blocks, "\n\n"),
    counting.render_unsupported(self.names, self.unsupported), notes.render(self.notes))
end

--- The fields as JSON, with `metric_details` and `bottleneck` from the metrics.
---@return string
function StatResult:json()
  return require("perfbpf.tools.stat.export").json(check_self(self))
end

--- A row for each event and metric, as CSV. With intervals, the rows of each interval come first, and have a
--- `time`.
---@return string
function StatResult:csv()
  return require("perfbpf.tools.stat.export").csv(self, all_details(check_self(self)))
end

handle.enclose(StatResult, "__tostring")

---@class perfbpf.tools.StatRun
---@field specs perfbpf.event.Spec[]
---@field failed table<perfbpf.event.Spec, perfbpf.perf.Failure>
---@field set? perfbpf.Set
---@field series? perfbpf.tools.Series

---@param result table what the session gave
---@param run perfbpf.tools.StatRun
---@return perfbpf.StatResult?, string?, integer?
function stat_result.complete(result, run)
  local set = assert(run.set)
  local details, message, code = set:details()
  if not details then
    return nil, message, code
  end
  result.target, result.notes, result.descriptors = tostring(set.target), set.notes, set.descriptors
  result.details, result.names = details, {}
  for _, spec in ipairs(run.specs) do
    result.names[#result.names + 1] = not (spec.is_operand and run.failed[spec]) and spec.name or nil
  end
  result.counts = count_shapes.of(details, result.names)
  result.formulas = set.formulas
  result.unsupported = counting.unsupported(run.specs, run.failed, set.formulas)
  if set.formulas then
    result.metrics = evaluate_metrics(result)
    notes.add_all(set.notes, set.formulas:explain(result.metrics))
  end
  result.intervals = run.series and run.series:finish()
  notes.add_all(set.notes, { counting.note_on_coverage(result, set, details) })
  return setmetatable(result, StatResult)
end

return stat_result
