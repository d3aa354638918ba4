-- What pb.funcstat gives: the kernel's rows added up by function and by thread, and printed.
local format = require "perfbpf.util.format"
local handle = require "perfbpf.util.handle"
local histogram = require "perfbpf.report.histogram"
local ledger = require "perfbpf.tools.funcstat.ledger"
local notes = require "perfbpf.util.notes"
local text = require "perfbpf.util.text"

local funcstat_result = {}

local BUCKETS = require("perfbpf.tools.funcstat.kernel_side").BUCKETS
local MOST_PRINTED_THREADS, MOST_PRINTED_MATCHES = 20, 50
local SUMMED = { "calls", "wall_time", "recursive_calls", "unfinished" }

--- What some calls cost in all.
---@class perfbpf.CallTotals
---@field calls integer the outermost calls that returned
---@field counts table<string, integer> by event; an event that never ran has none
---@field wall_time integer nanoseconds from entry to return, sleeping included
---@field recursive_calls integer calls made inside another, whose counts already cover them
---@field unfinished integer calls that were not seen to return, and so are not counted

--- One thread's calls.
---@class perfbpf.ThreadCalls: perfbpf.CallTotals
---@field tid integer
---@field pid integer
---@field comm string its name at its first call

--- The calls of one function, or of all that were measured.
---@class perfbpf.FunctionCalls: perfbpf.CallTotals
---@field name string? the function as it was written; for a glob, with the match in place of the pattern
---@field glob string? that it is a match of
---@field threads table<integer, perfbpf.ThreadCalls> by tid
---@field histograms table<string, perfbpf.Histogram> per call: "wall_time", and each event

--- The result of `pb.funcstat`. Its own totals add up all the functions.
---@class perfbpf.FuncstatResult: perfbpf.FunctionCalls
---@field functions table<string|integer, perfbpf.FunctionCalls> by name as written, and in order
---@field events string[] the keys of `counts`, in order
---@field elapsed number seconds
---@field exit_code integer? of a command
---@field signal integer? that ended a command
---@field ended string why the run ended
---@field notes string[]
---@field left_out table<string, integer> by glob: its matches that are not measured; the notes say why
---@field package target string
---@field package columns perfbpf.tools.FuncstatColumn[]
local Result = { __name = "perfbpf.funcstat" }

---@class perfbpf.tools.FuncstatColumn
---@field name string
---@field factor number? what makes up for multiplexing; nil if the event never ran
---@field is_time boolean it counts nanoseconds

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
  fields.counts = {}
  for _, column in ipairs(columns) do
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

---@param label string
---@param totals perfbpf.CallTotals
---@param columns perfbpf.tools.FuncstatColumn[]
---@param per_call? boolean
---@return (string|number)[]
local function table_row(label, totals, columns, per_call)
  local function share(value)
    return per_call and value / totals.calls or value
  end
  local row = { label, per_call and "" or totals.calls, format.duration(share(totals.wall_time)) }
  for _, column in ipairs(columns) do
    local count = totals.counts[column.name]
    if not count then
      row[#row + 1] = "not counted"
    elseif column.is_time then
      row[#row + 1] = format.duration(share(count))
    else
      row[#row + 1] = share(count)
    end
  end
  return row
end

---@param part perfbpf.FunctionCalls
---@return perfbpf.ThreadCalls[] threads the longest in the function first
local function sorted_threads(part)
  local threads = {}
  for _, thread in pairs(part.threads) do
    threads[#threads + 1] = thread
  end
  table.sort(threads, function(a, b)
    return a.wall_time > b.wall_time or a.wall_time == b.wall_time and a.tid < b.tid
  end)
  return threads
end

---@param result perfbpf.FuncstatResult
---@param part perfbpf.FunctionCalls
---@return string
local function render(result, part)
  local printable, columns = text.printable, result.columns
  local heading = ("%s: %s call%s"):format(printable(part.name), format.number(part.calls),
    part.calls == 1 and "" or "s")
  if part.recursive_calls > 0 then
    heading = ("%s, and %s recursive ones"):format(heading, format.number(part.recursive_calls))
  end
  if part.calls == 0 then
    return heading
  end
  local rows = { { "thread", "calls", "wall time", table.unpack(result.events) } }
  local threads = sorted_threads(part)
  for index = 1, math.min(#threads, MOST_PRINTED_THREADS) do
    local thread = threads[index]
    rows[#rows + 1] = table_row(thread.tid .. " " .. printable(thread.comm), thread, columns)
  end
  if #threads > MOST_PRINTED_THREADS then
    rows[#rows + 1] = { ("and %d more"):format(#threads - MOST_PRINTED_THREADS) }
  end
  rows[#rows + 1] = table_row("total", part, columns)
  rows[#rows + 1] = table_row("per call", part, columns, true)
  return ("%s\n\n%s\n\n%s"):format(heading, format.table(rows, "l" .. ("r"):rep(#columns + 2)),
    part.histograms.wall_time)
end

--- One line for each match that was called, the longest first.
---@param result perfbpf.FuncstatResult
---@param glob string
---@param matches perfbpf.FunctionCalls[]
---@return string
local function render_matches(result, glob, matches)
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
  local rows = { { "function", "calls", "wall time", "per call", table.unpack(result.events) } }
  for index = 1, math.min(#called, MOST_PRINTED_MATCHES) do
    local part = called[index]
    rows[index + 1] = table_row(text.abridge(part.name), part, result.columns)
    table.insert(rows[index + 1], 4, part.calls > 0 and format.duration(part.wall_time / part.calls) or "")
  end
  if #called > MOST_PRINTED_MATCHES then
    rows[#rows + 1] = { ("and %d more"):format(#called - MOST_PRINTED_MATCHES) }
  end
  return ("%s\n\n%s"):format(heading, format.table(rows, "l" .. ("r"):rep(#result.columns + 3)))
end

---@param self perfbpf.FuncstatResult
---@return string
function Result.__tostring(self)
  local target = text.printable(self.target)
  local blocks = { ("Calls by %s in %s"):format(target, format.duration(self.elapsed * 1e9)) }
  local matches = {}
  for index, part in ipairs(self.functions) do
    if part.glob then
      matches[#matches + 1] = part
      if part.glob ~= (self.functions[index + 1] or {}).glob then
        blocks[#blocks + 1], matches = render_matches(self, part.glob, matches), {}
      end
    else
      blocks[#blocks + 1] = render(self, part)
    end
  end
  return table.concat(blocks, "\n\n") .. notes.render(self.notes)
end

handle.enclose(Result)

return funcstat_result
