-- What pb.stat gives: as data, as perf stat's text, as JSON and as CSV.
local check = require "perfbpf.util.check"
local count_shapes = require "perfbpf.perf.counts"
local count_table = require "perfbpf.perf.count_table"
local counting = require "perfbpf.tools.counting"
local csv = require "perfbpf.util.csv"
local handle = require "perfbpf.util.handle"
local json = require "perfbpf.util.json"
local metric_table = require "perfbpf.perf.metric_table"
local notes = require "perfbpf.util.notes"
local session = require "perfbpf.tools.session"
local text = require "perfbpf.util.text"

local stat_result = {}

--- What `pb.stat` measured. It prints as `perf stat` does.
---@class perfbpf.StatResult: perfbpf.RunResult
---@field target string a description of it
---@field counts perfbpf.Counts
---@field details perfbpf.Details
---@field metrics perfbpf.MetricValues those that were named, and the built-in ratios of the events
---@field intervals perfbpf.Interval[]? with the option `interval`
---@field unsupported table<string, string> why each of the other events and metrics is not measured
---@field notes string[]
---@field package names string[] of all the events, in order
---@field package descriptors perfbpf.perf.Descriptor[]
local StatResult = { __name = "perfbpf.stat" }
StatResult.__index = StatResult

---@type fun(self: any): perfbpf.StatResult
local check_self = check.instance_of(StatResult, "result")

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
  local named_metrics = metric_table.named_rows(self.metrics)
  blocks[#blocks + 1] = self.intervals and tostring(self.intervals)
  blocks[#blocks + 1] = count_table.render(all_details(self), self.descriptors, self.elapsed)
  blocks[#blocks + 1] = named_metrics[1] and metric_table.render(self.metrics, named_metrics)
  blocks[#blocks + 1] = ("%18.9f seconds time elapsed"):format(self.elapsed)
  blocks[#blocks + 1] = self.user_time
    and ("%18.9f seconds user\n%18.9f seconds sys"):format(self.user_time, self.system_time)
  blocks[#blocks + 1] = session.failure_of(self)
  return ("\n%s\n%s%s"):format(table.concat(blocks, "\n\n"),
    counting.render_unsupported(self.names, self.unsupported), notes.render(self.notes))
end

--- Its fields, with `metric_details` and `bottleneck` from its metrics, as JSON.
---@return string
function StatResult:json()
  local members = metric_table.members(check_self(self).metrics)
  members.counts, members.details = count_shapes.in_json(self.counts), count_shapes.details_in_json(self.details)
  members.unsupported, members.intervals = json.object(self.unsupported), self.intervals and {}
  for index, interval in ipairs(self.intervals or {}) do
    members.intervals[index] = require("perfbpf.tools.stat.intervals").in_json(interval)
  end
  return json.encode(json.object(self, "target " .. session.FIELDS
    .. " counts details metrics metric_details bottleneck intervals unsupported notes", members))
end

---@param rows table[] gains one for each event and metric
---@param self perfbpf.StatResult
---@param interval perfbpf.Interval? the whole run unless given
local function add_rows(rows, self, interval)
  local part, time = interval or self, interval and interval.time
  for _, detail in ipairs(all_details(self)) do
    local multiplexed = detail.multiplexed
    if interval then
      multiplexed = multiplexed and interval.multiplexed
    end
    rows[#rows + 1] = {
      time = time, name = detail.name, kind = "event", value = rawget(part.counts, detail.name),
      unit = detail.unit, scale = detail.scale, multiplexed = multiplexed,
    }
  end
  for _, detail in ipairs(part.metrics:details()) do
    rows[#rows + 1] = setmetatable({ time = time, kind = "metric" }, { __index = detail })
  end
end

--- A row for each event and metric, as CSV. With intervals, theirs come first, and have a `time`.
---@return string
function StatResult:csv()
  local rows = {}
  for _, interval in ipairs(check_self(self).intervals or {}) do
    add_rows(rows, self, interval)
  end
  add_rows(rows, self)
  return csv.encode((self.intervals and "time " or "") .. "name value unit scale kind multiplexed", rows)
end

handle.enclose(StatResult, "__tostring")

---@class perfbpf.tools.StatRun
---@field specs perfbpf.event.Spec[]
---@field failed table<perfbpf.event.Spec, perfbpf.perf.Failure>
---@field set? perfbpf.Set
---@field formulas? perfbpf.perf.Formulas
---@field series? perfbpf.tools.Series

---@param result table what the session gave
---@param run perfbpf.tools.StatRun
---@return perfbpf.StatResult?, string?, integer?
function stat_result.complete(result, run)
  local set, formulas = assert(run.set), assert(run.formulas)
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
  result.unsupported = counting.unsupported(run.specs, run.failed, formulas)
  result.metrics = formulas:evaluate(details, result.elapsed)
  result.intervals = run.series and run.series:finish()
  notes.add_all(set.notes, formulas:explain(result.metrics))
  for _, interval in ipairs(result.intervals or {}) do
    notes.add_all(set.notes, formulas:explain(interval.metrics, "in some intervals"))
  end
  notes.add_all(set.notes, { counting.note_on_coverage(result, set, details) })
  return setmetatable(result, StatResult)
end

return stat_result
