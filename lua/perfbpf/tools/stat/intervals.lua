-- The intervals of pb.stat. Each begins at the very reading that ended the last, so no count is lost.
local Formulas = require "perfbpf.perf.metrics.formulas"
local STOP = require "perfbpf.records.stop"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local count_shapes = require "perfbpf.perf.counts"
local count_table = require "perfbpf.perf.count_table"
local format = require "perfbpf.util.format"
local json = require "perfbpf.util.json"
local metric_values = require "perfbpf.perf.metrics.values"
local notes = require "perfbpf.util.notes"
local spell_metric = require("perfbpf.perf.metrics.printing").spell
local text = require "perfbpf.util.text"
local timer = require "perfbpf.records.timer"

local intervals = {}

local SLIVER = 0.1 -- of an interval
local LEAST_NOTED_DELAY, NOTED_SHARE = 0.01, 0.01 -- seconds, and a share of the run

--- What one interval of `pb.stat` counted. It prints as one line.
---@class perfbpf.Interval
---@field time number seconds from the start of the run to the interval's end
---@field elapsed number the interval's length in seconds; the last interval is cut short by the end of the
--- run
---@field counts perfbpf.Counts
---@field metrics perfbpf.MetricValues
---@field multiplexed boolean whether any count is an estimate
---@field package named perfbpf.Detail[] the events that the script named itself, for their names and scales
local Interval = { __name = "perfbpf.interval" }
Interval.__index = Interval

local check_self = check.instance_of(Interval, "interval")

--- The events and the metrics that the script named.
---@param self perfbpf.Interval
---@return string[] names
---@return string[] figures
local function columns_of(self)
  local names, figures = {}, {}
  for index, event in ipairs(self.named) do
    names[index] = event.unit and ("%s (%s)"):format(event.name, event.unit) or event.name
    local count = rawget(self.counts, event.name)
    figures[index] = count and count_table.amount(count, event.scale) or "<not counted>"
  end
  for _, row in ipairs(metric_values.named_rows(self.metrics)) do
    names[#names + 1], figures[#figures + 1] = row.detail.name, (spell_metric(row.detail))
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
  local members = metric_values.members(self.metrics)
  members.counts = count_shapes.in_json(self.counts)
  return json.object(self, "time elapsed multiplexed counts metrics bottleneck", members)
end

--- The fields as JSON, with the `bottleneck` of the metrics.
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
---@field private formulas perfbpf.metrics.Formulas
---@field private options perfbpf.StatOptions
---@field private named perfbpf.Detail[]
---@field private began integer
---@field private mark? perfbpf.perf.Mark at the end of the latest
---@field private earlier_mark? perfbpf.perf.Mark at its start
---@field private delay? number seconds that the script's callback took, if the run may have ended meanwhile
---@field private returned_at? integer when that callback returned
---@field private is_stopped? boolean by that callback
---@field private ended number seconds
local Series = {}
Series.__index = Series

---@param set perfbpf.Set
---@param options perfbpf.StatOptions
---@return perfbpf.tools.Series
function intervals.new(set, options)
  local formulas, named = Formulas.with_implied(set.formulas, set.descriptors), {}
  for _, spec in ipairs(set.specs) do
    named[#named + 1] = not spec.is_operand and count_shapes.detail(spec, {}) or nil
  end
  return setmetatable({ list = {}, set = set, formulas = formulas, options = options, named = named }, Series)
end

--- Ends an interval now. If the reading fails, the next interval covers this one too.
---@param time number seconds since the start
---@return perfbpf.Interval?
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
  self.earlier_mark, self.mark, self.list[#self.list + 1] = self.mark, mark, interval
  return interval
end

---@param interval perfbpf.Interval?
---@return any verdict of the script's callback
function Series:deliver(interval)
  if not (interval and self.options.on_interval) then
    return nil
  end
  local called_at = core.now()
  local verdict = core.call_script(self.options.on_interval, interval)
  self.returned_at, self.is_stopped = core.now(), verdict == STOP
  self.delay = (self.returned_at - called_at) / 1e9
  return verdict
end

--- The end of a run cannot be seen while the script's callback runs.
---@return string? sentence
function Series:note_on_delay()
  local delay = not self.is_stopped and self.delay or 0
  local since = self.ended - ((self.returned_at or self.began) - self.began) / 1e9
  if delay < math.max(LEAST_NOTED_DELAY, self.ended * NOTED_SHARE) or since > LEAST_NOTED_DELAY then
    return nil
  end
  return ("the run ended while on_interval ran, so its elapsed time may be up to %s too long")
    :format(format.duration(delay * 1e9))
end

---@param plain perfbpf.tools.Hooks those of a run without intervals
---@param duration number? of the run
---@return perfbpf.tools.Hooks
function Series:hooks(plain, duration)
  local hooks, length = {}, assert(self.options.interval)
  local function tick()
    local time = (core.now() - self.began) / 1e9
    local would_leave_sliver = duration and duration - time < length * SLIVER
    return not would_leave_sliver and self:deliver(self:cut(time)) or nil
  end
  hooks.items = { timer.timer(length, tick) }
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

--- Ends the last interval, once the run has. The one whose callback stopped the run is drawn out to its end.
---@return perfbpf.Interval[]
function Series:finish()
  notes.add_all(self.set.notes, { self:note_on_delay() })
  if self.is_stopped then
    self.list[#self.list], self.mark = nil, self.earlier_mark
    self:cut(self.ended)
  else
    self:deliver(self:cut(self.ended))
  end
  for _, interval in ipairs(self.list) do
    notes.add_all(self.set.notes, self.formulas:explain(interval.metrics, "in some intervals"))
  end
  return setmetatable(self.list, { __tostring = intervals.render })
end

return intervals
