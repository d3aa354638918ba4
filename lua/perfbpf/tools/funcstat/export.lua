-- The result of pb.funcstat as JSON and as CSV.
local count_shapes = require "perfbpf.perf.counts"
local csv = require "perfbpf.util.csv"
local histogram = require "perfbpf.report.histogram"
local json = require "perfbpf.util.json"
local metric_values = require "perfbpf.perf.metrics.values"
local session = require "perfbpf.tools.session"
local sorted_threads = require "perfbpf.tools.funcstat.sorted_threads"

local export = {}

local TOTALS = "calls wall_time recursive_calls unfinished counts metrics bottleneck"

---@param result perfbpf.FuncstatResult
---@return string
function export.json(result)
  local function of_totals(totals)
    local members = metric_values.members(totals.metrics)
    members.counts = count_shapes.in_json(totals.counts)
    return members
  end
  local function of_part(part)
    local members, histograms = of_totals(part), {}
    for name, each in pairs(part.histograms) do
      histograms[name] = histogram.in_json(each)
    end
    members.threads = json.objects(sorted_threads(part), "tid pid comm " .. TOTALS, of_totals)
    members.histograms = json.object(histograms)
    return members
  end
  local members, calls = of_part(result), TOTALS .. " threads histograms"
  members.functions = json.objects(result.functions, "name glob " .. calls, of_part)
  members.left_out = json.object(result.left_out)
  return json.encode(json.object(result,
    ("target %s events %s metric_details functions left_out notes"):format(session.FIELDS, calls), members))
end

---@param result perfbpf.FuncstatResult
---@return string
function export.csv(result)
  local metrics, rows = metric_values.names(result.metrics), {}
  local headings = { "function", "tid", "pid", "comm", "calls", "wall_time", table.unpack(result.events) }
  local counts_end = #headings
  table.move(metrics, 1, #metrics, #headings + 1, headings)
  for _, part in ipairs(result.functions) do
    for _, thread in ipairs(sorted_threads(part)) do
      local row = { part.name, thread.tid, thread.pid, thread.comm, thread.calls, thread.wall_time }
      for column = #row + 1, #headings do
        row[column] = (column <= counts_end and thread.counts or thread.metrics)[headings[column]]
      end
      rows[#rows + 1] = row
    end
  end
  return csv.encode(headings, rows)
end

return export
