-- The result of pb.stat as JSON and as CSV.
local count_shapes = require "perfbpf.perf.counts"
local csv = require "perfbpf.util.csv"
local intervals = require "perfbpf.tools.stat.intervals"
local json = require "perfbpf.util.json"
local metric_values = require "perfbpf.perf.metrics.values"
local session = require "perfbpf.tools.session"

local export = {}

---@param result perfbpf.StatResult
---@return string
function export.json(result)
  local members = metric_values.members(result.metrics)
  members.counts = count_shapes.in_json(result.counts)
  members.details = count_shapes.details_in_json(result.details)
  members.unsupported, members.intervals = json.object(result.unsupported), result.intervals and {}
  for index, interval in ipairs(result.intervals or {}) do
    members.intervals[index] = intervals.in_json(interval)
  end
  return json.encode(json.object(result, "target " .. session.FIELDS
    .. " counts details metrics metric_details bottleneck intervals unsupported notes", members))
end

---@param rows table[] gains one for each event and metric
---@param events perfbpf.Detail[] of the whole run
---@param part perfbpf.StatResult|perfbpf.Interval
local function add_rows(rows, events, part)
  for _, detail in ipairs(events) do
    rows[#rows + 1] = {
      time = part.time, name = detail.name, kind = "event", value = rawget(part.counts, detail.name),
      unit = detail.unit, scale = detail.scale,
      multiplexed = detail.multiplexed and part.multiplexed ~= false,
    }
  end
  for _, detail in ipairs(part.metrics:details()) do
    rows[#rows + 1] = setmetatable({ time = part.time, kind = "metric" }, { __index = detail })
  end
end

---@param result perfbpf.StatResult
---@param events perfbpf.Detail[] with those that did not open
---@return string
function export.csv(result, events)
  local rows = {}
  for _, interval in ipairs(result.intervals or {}) do
    add_rows(rows, events, interval)
  end
  add_rows(rows, events, result)
  return csv.encode((result.intervals and "time " or "") .. "name value unit scale kind multiplexed", rows)
end

return export
