-- What pb.funcstat gives: the kernel's rows added up by function and by thread.
local check = require "perfbpf.util.check"
local count_shapes = require "perfbpf.perf.counts"
local export = require "perfbpf.tools.funcstat.export"
local handle = require "perfbpf.util.handle"
local histogram = require "perfbpf.report.histogram"
local ledger = require "perfbpf.tools.funcstat.ledger"
local printing = require "perfbpf.tools.funcstat.printing"

local funcstat_result = {}

local BUCKETS = require("perfbpf.tools.funcstat.kernel_side").BUCKETS
local SUMMED = { "calls", "wall_time", "recursive_calls", "unfinished" }

--- The totals of some calls that `pb.funcstat` measured.
---@class perfbpf.CallTotals
---@field calls integer how many outermost calls returned
---@field counts perfbpf.Counts the events counted during those calls
---@field metrics perfbpf.MetricValues the metrics that were named, and the built-in ratios of the events,
--- such as `IPC`
---@field wall_time integer nanoseconds from entry to return, sleeping included
---@field recursive_calls integer calls made inside another call of the same function, whose counts already
--- include them
---@field unfinished integer calls that were not seen to return, and so are not counted

--- One thread's calls.
---@class perfbpf.ThreadCalls: perfbpf.CallTotals
---@field tid integer
---@field pid integer
---@field comm string the thread's name at its first call

--- The calls of one function, or of all the functions that were measured.
---@class perfbpf.FunctionCalls: perfbpf.CallTotals
---@field name string? the function as it was written; for a glob, with the match in place of the pattern
---@field glob string? the glob that matched the function, if one did
---@field threads table<integer, perfbpf.ThreadCalls> the totals of each thread, by tid
---@field histograms table<string, perfbpf.Histogram> the distribution of the cost of one call, under
--- "wall_time" and under each event's name

--- What `pb.funcstat` measured. The result's own `calls`, `counts` and other totals add up all the functions.
---@class perfbpf.FuncstatResult: perfbpf.FunctionCalls
---@field functions table<string|integer, perfbpf.FunctionCalls> each function's calls, by its name as written
--- and also by position
---@field events string[] the keys of `counts`, in order
---@field elapsed number the length of the run, in seconds
---@field exit_code integer? the command's exit status
---@field signal integer? the signal that ended the command
---@field ended string why the run ended, as in `RunResult`
---@field notes string[]
---@field left_out table<string, integer> for each glob, how many of its matches were not measured; the notes
--- say why
---@field target string a description of the target
---@field package columns perfbpf.tools.FuncstatColumn[]
local Result = { __name = "perfbpf.funcstat" }
Result.__index = Result

---@type fun(self: any): perfbpf.FuncstatResult
local check_self = check.instance_of(Result, "result")

---@class perfbpf.tools.FuncstatColumn
---@field name string
---@field factor number? what makes up for multiplexing; nil if the event never ran
---@field is_time boolean it counts nanoseconds
---@field is_operand boolean? only metrics need it

--- What makes some calls' counts less than exact.
---@class perfbpf.tools.Blemishes
---@field unread integer readings of the counters that failed
---@field overlapped integer calls during which their thread began another, on another stack
---@field salvaged integer calls that looked recursive, under one that never returned
---@field moved integer calls that returned on another thread

---@param columns perfbpf.tools.FuncstatColumn[]
---@param fields table
---@return any
local function new_totals(columns, fields)
  local names = {}
  fields.counts = count_shapes.named({}, names)
  for index, column in ipairs(columns) do
    names[index] = column.name
    if column.factor then
      fields.counts[column.name] = 0
    end
  end
  for _, name in ipairs(SUMMED) do
    fields[name] = 0
  end
  return fields
end

---@param totals perfbpf.CallTotals
---@param row table
---@param columns perfbpf.tools.FuncstatColumn[]
local function add_row(totals, row, columns)
  for _, name in ipairs(SUMMED) do
    totals[name] = totals[name] + row[name]
  end
  for index, column in ipairs(columns) do
    local count = row.counts[index]
    if column.factor then
      count = column.factor == 1 and count or math.floor(count * column.factor + 0.5)
      totals.counts[column.name] = totals.counts[column.name] + count
    end
  end
end

---@param result perfbpf.FuncstatResult
---@param parts perfbpf.FunctionCalls[] by the kernel side's numbers, plus 1
---@param maps perfbpf.tools.FuncstatMaps
---@return perfbpf.tools.Blemishes
local function add_rows(result, parts, maps)
  local columns, rows = result.columns, {}
  local blemishes = { unread = 0, overlapped = 0, moved = 0, salvaged = 0 }
  for key, row in pairs(maps.rows) do
    rows[key] = row
    if row.stack ~= 0 then
      ledger.abandon(row, row.call, #columns)
    end
  end
  for _, call in pairs(maps.calls or {}) do
    ledger.abandon(rows[call.row], call, #columns)
  end
  for key, row in pairs(rows) do
    -- The key is the function's index above the kernel's own tid. That tid stands in for a thread of
    -- a nested pid namespace, whose id in our namespace BPF cannot give.
    local tid = row.tid ~= 0 and row.tid or key & 0xffffffff
    row.unfinished = row.abandoned
    for name, count in pairs(blemishes) do
      blemishes[name] = count + row[name]
    end
    for _, part in ipairs { result, parts[(key >> 32) + 1] } do
      part.threads[tid] = part.threads[tid]
        or new_totals(columns, { tid = tid, pid = row.pid, comm = row.comm })
      add_row(part, row, columns)
      add_row(part.threads[tid], row, columns)
    end
  end
  return blemishes
end

---@param result perfbpf.FuncstatResult
---@param parts perfbpf.FunctionCalls[] as for `add_rows`
---@param map table
local function add_histograms(result, parts, map)
  local series = { { name = "wall_time", is_time = true }, table.unpack(result.columns) }
  local all, buckets = table.move(parts, 1, #parts, 2, { result }), {}
  for _, part in ipairs(all) do
    buckets[part] = {}
    for index in ipairs(series) do
      buckets[part][index] = {}
    end
  end
  for key, count in map:sums() do
    if count > 0 then
      -- The map has one histogram for each series of each function, in that order.
      local slot, bucket = key // BUCKETS, key % BUCKETS
      for _, part in ipairs { result, parts[slot // #series + 1] } do
        local counts = buckets[part][slot % #series + 1]
        counts[bucket] = (counts[bucket] or 0) + count
      end
    end
  end
  for _, part in ipairs(all) do
    for index, column in ipairs(series) do
      part.histograms[column.name] = histogram.new(buckets[part][index], {
        title = column.name:gsub("^wall_time$", "wall time") .. " per call",
        unit = column.is_time and "ns" or "events",
      })
    end
  end
end

--- Some matches are left out as a glob is expanded, and the kernel may refuse others.
---@param functions perfbpf.tools.Measured[]
---@return table<string, integer>
local function count_left_out(functions)
  local counts = {}
  for _, measured in ipairs(functions) do
    local glob = measured.glob
    if glob then
      counts[glob] = (counts[glob] or measured.returns.probe.left_out) + (measured.is_probed and 0 or 1)
    end
  end
  return counts
end

--- Reads the maps.
---@param functions perfbpf.tools.Measured[]
---@param columns perfbpf.tools.FuncstatColumn[]
---@param maps perfbpf.tools.FuncstatMaps
---@param target string
---@return perfbpf.FuncstatResult
---@return perfbpf.tools.Blemishes
function funcstat_result.read(functions, columns, maps, target)
  local result = new_totals(columns, {
    functions = {}, events = {}, threads = {}, histograms = {}, columns = columns, target = target,
    left_out = count_left_out(functions),
  })
  for index, column in ipairs(columns) do
    result.events[index] = column.name
  end
  local parts = {}
  for index, measured in ipairs(functions) do
    local part =
      new_totals(columns, { name = measured.name, glob = measured.glob, threads = {}, histograms = {} })
    parts[index] = part
    if measured.is_probed then
      result.functions[#result.functions + 1], result.functions[part.name] = part, part
    end
  end
  add_histograms(result, parts, maps.histograms)
  return setmetatable(result, Result), add_rows(result, parts, maps)
end

---@return string
function Result:__tostring()
  return printing.render(self)
end

--- The fields, as JSON. Each `threads` becomes a list, and each set of totals also has the `bottleneck` of
--- its metrics.
---@return string
function Result:json()
  return export.json(check_self(self))
end

--- A row for each thread of each function, with a column for each event and metric, as CSV.
---@return string
function Result:csv()
  return export.csv(check_self(self))
end

handle.enclose(Result)

return funcstat_result
