-- The result of pb.funcstat as text.
local format = require "perfbpf.util.format"
local metric_values = require "perfbpf.perf.metrics.values"
local notes = require "perfbpf.util.notes"
local sorted_threads = require "perfbpf.tools.funcstat.sorted_threads"
local spell_metric = require("perfbpf.perf.metrics.printing").spell
local text = require "perfbpf.util.text"

local printing = {}

local MOST_PRINTED_THREADS, MOST_PRINTED_MATCHES, MOST_METRIC_COLUMNS = 20, 50, 4

--- What a table has columns for, after the calls and their time.
---@class perfbpf.tools.FuncstatLayout
---@field events perfbpf.tools.FuncstatColumn[] those that the script named
---@field metrics string[] the first few that are in no top-down tree
---@field has_tree boolean
---@field has_more boolean there are metrics that have no column
---@field headings string[]

---@param result perfbpf.FuncstatResult
---@return perfbpf.tools.FuncstatLayout
local function layout_of(result)
  local layout = { events = {}, metrics = {}, has_tree = false, has_more = false, headings = {} }
  for _, column in ipairs(result.columns) do
    if not column.is_operand then
      table.insert(layout.events, column)
      table.insert(layout.headings, column.name)
    end
  end
  for _, row in ipairs(metric_values.named_rows(result.metrics)) do
    if row.children or #layout.metrics == MOST_METRIC_COLUMNS then
      layout.has_more, layout.has_tree = true, layout.has_tree or row.children ~= nil
    else
      table.insert(layout.metrics, row.detail.name)
      table.insert(layout.headings, row.detail.name)
    end
  end
  layout.headings[#layout.headings + 1] = layout.has_tree and "bottleneck" or nil
  return layout
end

---@param row (string|number)[] gains their cells
---@param metrics perfbpf.MetricValues
---@param layout perfbpf.tools.FuncstatLayout
local function add_metrics(row, metrics, layout)
  local details, bottleneck = metrics:details(), metrics:bottleneck()
  for _, name in ipairs(layout.metrics) do
    row[#row + 1] = spell_metric(details[name])
  end
  row[#row + 1] = bottleneck and ("%s %s"):format(bottleneck, (spell_metric(details[bottleneck])))
end

---@param label string
---@param totals perfbpf.CallTotals
---@param layout perfbpf.tools.FuncstatLayout
---@param per_call? boolean
---@return (string|number)[]
local function table_row(label, totals, layout, per_call)
  local function share(value)
    return per_call and value / totals.calls or value
  end
  local row = { label, per_call and "" or totals.calls, format.duration(share(totals.wall_time)) }
  for _, column in ipairs(layout.events) do
    local count = totals.counts[column.name]
    if not count then
      row[#row + 1] = "not counted"
    elseif column.is_time then
      row[#row + 1] = format.duration(share(count))
    else
      row[#row + 1] = share(count)
    end
  end
  if not per_call then
    add_metrics(row, totals.metrics, layout)
  end
  return row
end

---@param layout perfbpf.tools.FuncstatLayout
---@param part perfbpf.FunctionCalls
---@return string
local function render_function(layout, part)
  local printable = text.printable
  local heading = ("%s: %s call%s"):format(printable(part.name), format.number(part.calls),
    part.calls == 1 and "" or "s")
  if part.recursive_calls > 0 then
    heading = ("%s, and %s recursive ones"):format(heading, format.number(part.recursive_calls))
  end
  if part.calls == 0 then
    return heading
  end
  local rows = { { "thread", "calls", "wall time", table.unpack(layout.headings) } }
  local threads = sorted_threads(part)
  for index = 1, math.min(#threads, MOST_PRINTED_THREADS) do
    local thread = threads[index]
    rows[#rows + 1] = table_row(thread.tid .. " " .. printable(thread.comm), thread, layout)
  end
  if #threads > MOST_PRINTED_THREADS then
    rows[#rows + 1] = { ("and %d more"):format(#threads - MOST_PRINTED_THREADS) }
  end
  rows[#rows + 1] = table_row("total", part, layout)
  rows[#rows + 1] = table_row("per call", part, layout, true)
  local blocks = { heading, format.table(rows, "l" .. ("r"):rep(#layout.headings + 2)) }
  if layout.has_more then
    blocks[3] = metric_values.render_named(part.metrics)
  end
  return ("%s\n\n%s"):format(table.concat(blocks, "\n\n"), part.histograms.wall_time)
end

--- One line for each match that was called, the longest first.
---@param result perfbpf.FuncstatResult
---@param layout perfbpf.tools.FuncstatLayout
---@param glob string
---@param matches perfbpf.FunctionCalls[]
---@return string
local function render_matches(result, layout, glob, matches)
  local called = {}
  for _, part in ipairs(matches) do
    if part.calls > 0 or part.unfinished > 0 then
      called[#called + 1] = part
    end
  end
  table.sort(called, function(a, b)
    return a.wall_time > b.wall_time or a.wall_time == b.wall_time and a.name < b.name
  end)
  local heading = ("%s: %s of %s function%s called"):format(text.printable(glob), format.number(#called),
    format.number(#matches), #matches == 1 and "" or "s")
  if result.left_out[glob] > 0 then
    heading = ("%s; %s more left out, as a note says"):format(heading, format.number(result.left_out[glob]))
  end
  if not called[1] then
    return heading
  end
  local rows = { { "function", "calls", "wall time", "per call", table.unpack(layout.headings) } }
  for index = 1, math.min(#called, MOST_PRINTED_MATCHES) do
    local part = called[index]
    rows[index + 1] = table_row(text.abridge(part.name), part, layout)
    table.insert(rows[index + 1], 4, part.calls > 0 and format.duration(part.wall_time / part.calls) or "")
  end
  if #called > MOST_PRINTED_MATCHES then
    rows[#rows + 1] = { ("and %d more"):format(#called - MOST_PRINTED_MATCHES) }
  end
  return ("%s\n\n%s"):format(heading, format.table(rows, "l" .. ("r"):rep(#layout.headings + 3)))
end

---@param result perfbpf.FuncstatResult
---@return string
function printing.render(result)
  local target = text.printable(result.target)
  local blocks = { ("Calls by %s in %s"):format(target, format.duration(result.elapsed * 1e9)) }
  local layout, matches = layout_of(result), {}
  for index, part in ipairs(result.functions) do
    if part.glob then
      matches[#matches + 1] = part
      if part.glob ~= (result.functions[index + 1] or {}).glob then
        blocks[#blocks + 1], matches = render_matches(result, layout, part.glob, matches), {}
      end
    else
      blocks[#blocks + 1] = render_function(layout, part)
    end
  end
  return table.concat(blocks, "\n\n") .. notes.render(result.notes)
end

return printing
