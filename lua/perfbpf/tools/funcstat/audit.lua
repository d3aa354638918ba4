-- Ends a run of pb.funcstat: reads its result, and notes all that makes it less than exact.
local cpus = require "perfbpf.system.cpus"
local format = require "perfbpf.util.format"
local funcstat_result = require "perfbpf.tools.funcstat.result"
local metrics = require "perfbpf.tools.funcstat.metrics"
local notes = require "perfbpf.util.notes"
local traits = require "perfbpf.event.traits"

local audit = {}

local MOST_NAMED = 8

---@param run perfbpf.tools.FuncstatRun
---@param details perfbpf.Detail[]
---@param doubts string[]
---@return perfbpf.tools.FuncstatColumn[]
local function columns_of(run, details, doubts)
  local columns = {}
  for index, spec in ipairs(run.specs) do
    local detail, factor = details[index], 1 ---@type perfbpf.Detail, number?
    if not detail.count then
      factor = nil
      doubts[#doubts + 1] = ("'%s' never got a counter; count fewer events at once")
        :format(spec.name)
    elseif detail.multiplexed then
      factor = detail.time_enabled / detail.time_running
      if not spec.is_operand then -- metrics have a note of their own
        doubts[#doubts + 1] = ("'%s' was multiplexed and ran %s of the time: its totals are scaled "
          .. "estimates, and its histogram is not scaled; count fewer events at once")
          :format(spec.name, format.percent(detail.time_running, detail.time_enabled))
      end
    end
    columns[index] = {
      name = spec.name, factor = factor, is_time = traits.is_clock(spec.attr), is_operand = spec.is_operand,
    }
  end
  return columns
end

--- Those of each function that was named outright, and then those of all the matches of globs.
---@param result perfbpf.FuncstatResult
---@return { count: integer, names: string }[]
local function unfinished_calls(result)
  local list, matches, count = {}, {}, 0
  for _, part in ipairs(result.functions) do
    if not part.glob then
      list[#list + 1] = { count = part.unfinished, names = part.name }
    elseif part.unfinished > 0 then
      matches[#matches + 1], count = part.name, count + part.unfinished
    end
  end
  list[#list + 1] = { count = count, names = format.some_of(matches, MOST_NAMED) }
  return list
end

---@param run perfbpf.tools.FuncstatRun
---@param result perfbpf.FuncstatResult
---@param blemishes perfbpf.tools.Blemishes
---@param doubts string[]
local function doubt_calls(run, result, blemishes, doubts)
  local totals = { dropped = 0, missed = 0, errors = blemishes.unread }
  for _, link in ipairs(run.links) do
    for name, count in pairs(link:stats()) do
      totals[name] = (totals[name] or 0) + count
    end
  end
  local function doubt(count, sentence)
    if count > 0 then
      doubts[#doubts + 1] = sentence:format(format.number(count))
    end
  end
  for _, unfinished in ipairs(unfinished_calls(result)) do
    doubt(unfinished.count, "%s call(s) to " .. unfinished.names:gsub("%%", "%%%%") .. " never returned, "
      .. "and are not counted: still running, left by exit, exec, longjmp or an exception, or too deep "
      .. "to follow")
  end
  doubt(totals.dropped, "%s call(s) are not counted, as too many threads called, or too many calls were "
    .. "under way; raise max_threads")
  doubt(totals.missed, "the kernel skipped %s probe hit(s) that interrupted a BPF program")
  doubt(run.maps.unseen:get(0), "the kernel did not report %s context switch(es), so some calls "
    .. "may have wrong counts")
  doubt(totals.errors, "%s reading(s) of the counters failed, so some calls have wrong counts")
  doubt(blemishes.salvaged, "%s call(s) were made deeper in the stack than one that never returned; they are "
    .. "in the totals, but not in the histograms")
  doubt(blemishes.moved, "%s call(s) returned on another thread than they began on; they are in calls and "
    .. "wall_time, but not in the events' counts")
  if run.has_go then
    doubts[#doubts + 1] = "the events count for a call's thread, and so for any other goroutine that it runs "
      .. "while the call waits"
  else
    doubt(blemishes.overlapped, "%s call(s) overlapped with another on their thread, as coroutines do; their "
      .. "counts cover all that the thread ran meanwhile")
  end
end

---@param run perfbpf.tools.FuncstatRun
---@param doubts string[]
local function doubt_cpus(run, doubts)
  local new = cpus.without(cpus.online(), run.cpus)
  if new[1] then
    doubts[#doubts + 1] = ("nothing is counted on CPU %s, which came online during the run")
      :format(cpus.format(new))
  end
end

---@param run perfbpf.tools.FuncstatRun
---@param outcome table the session's
---@return perfbpf.FuncstatResult?, string?, integer?
function audit.conclude(run, outcome)
  local details, message, code = run.set:details()
  if not details then
    return nil, message, code
  end
  local doubts = {}
  local result, blemishes = funcstat_result.read(run.functions, columns_of(run, details, doubts), run.maps,
    tostring(run.target))
  doubt_calls(run, result, blemishes, doubts)
  doubt_cpus(run, doubts)
  result.notes = {}
  for name, value in pairs(outcome) do
    result[name] = value
  end
  for _, noted in ipairs { run.set, table.unpack(run.links) } do
    notes.adopt_all(result.notes, noted.notes)
  end
  notes.add_all(result.notes, doubts)
  metrics.add(result, run.set, details)
  return result
end

return audit
