-- Runs on a model with fixed counts: compares every metric that perf lists with what perf stat -M gives.
local formula = require "perfbpf.event.metrics.formula"
local pb = require "perfbpf"
local perf_tool = require "perfbpf.event.perf_tool"
local support = require "spec.support"

local same_as_perf = {}

local BATCH = 40
local FIGURE = '"metric%-value" : "?([-%d.]+)"?, "metric%-unit" : "([^"]-) *([%w_.]+)"'

local function listed_metrics()
  local list = {}
  for _, entry in ipairs(perf_tool.list("metric"):all()) do
    list[#list + 1] = entry.formula and entry
  end
  return list
end

-- Under the sanitizers, children do not inherit LD_PRELOAD. perf does not see the model's NMI watchdog, and
-- would make groups that never run beside it.
local function run_perf(arguments)
  return support.shell(("LD_PRELOAD=%s/processors/stand_in.so TRACEFS_PATH=/dev/null "
    .. "PERFBPF_MODEL_NO_WATCHDOG=1 perf %s")
    :format(support.quote(support.BUILD), arguments))
end

--- Parses each formula and threshold. Gives the number of metrics.
function same_as_perf.parse_all()
  local names, count = {}, 0
  for _, entry in ipairs(listed_metrics()) do
    for _, text in ipairs { entry.formula, entry.threshold } do
      local tree, problem = formula.parse(text)
      assert(tree, ("%s: %s in %s"):format(entry.name, problem, text))
    end
    names[entry.name], count = true, count + 1
  end
  for name in run_perf("list --raw-dump metric"):gmatch("%S+") do
    assert(names[name], name .. " is missing")
  end
  return count
end

--- Adds what perf gives for those metrics, from runs in which it counted all their events. Its groups are too
--- large for some metrics, and it cannot do without them for others.
local function ask_perf(names, flags, figures)
  for _, grouping in ipairs { "", "--metric-no-group" } do
    local output = run_perf(("stat -j %s %s -M %s true"):format(flags, grouping, table.concat(names, ",")))
    if output:find("metric-value", 1, true) and not output:find("<not ", 1, true) then
      for value, unit, name in output:gmatch(FIGURE) do
        figures[name] = { value = tonumber(value), unit = unit }
      end
      for _, name in ipairs(names[2] and names or {}) do
        if not figures[name] then -- it shows only one of the metrics that need no event
          ask_perf({ name }, flags, figures)
        end
      end
      return
    end
  end
  if names[2] then
    ask_perf({ table.unpack(names, 1, #names // 2) }, flags, figures)
    ask_perf({ table.unpack(names, #names // 2 + 1) }, flags, figures)
  end
end

-- perf 6.1 applies units that it does not list.
local UNLISTED_SCALES = { ["%"] = 100, all_remote_links_outbound = 3e-5, nps1_die_to_dram = 6.1e-5 }

local function agrees(detail, figure)
  local unlisted = not detail.unit and (UNLISTED_SCALES[figure.unit] or UNLISTED_SCALES[detail.name])
  local scales = { detail.scale, unlisted or nil }
  for _, scale in ipairs(detail.value and scales or {}) do
    if math.abs(detail.value * scale - figure.value) <= 1e-6 + 1e-9 * math.abs(figure.value) then
      return true
    end
  end
  return false
end

local function uses_any(name, words)
  for _, entry in ipairs(perf_tool.list("metric"):named(name)) do
    for word in (entry.name == name and entry.formula or ""):gmatch("[#%w_.]+") do
      if words[word:lower()] or uses_any(word, words) then
        return true
      end
    end
  end
  return false
end

--- The terms that are not compared. perf asks the real processor for the TSC's frequency, and often
--- gets 0; and perf 7.2 takes the duration of a command to be 0.
local function find_false_zeros(flags)
  local timed = run_perf(("stat -j %s -e duration_time,cs true"):format(flags))
  local is_untimed = timed:find('"0.000000", "unit" : "%a*", "event" : "duration_time"') ~= nil
  return { ["#system_tsc_freq"] = true, duration_time = is_untimed }
end

--- Gives how many metrics perf gives, and how many it lists.
function same_as_perf.compare_all(is_wide)
  local names = support.column(listed_metrics(), "name")
  local wanted = "metric:" .. table.concat(names, ",metric:")
  local details =
    assert(pb.stat(wanted, { command = { "true" }, cpu = is_wide and "all" or nil })).metrics:details()
  local flags = is_wide and "-a" or ""
  local false_zeros = find_false_zeros(flags)
  local batches, figures, wrong, compared = { {} }, {}, {}, 0
  for _, name in ipairs(names) do
    if not details[name].value then
      table.insert(batches, 1, { name })
    elseif #batches[#batches] == BATCH then
      batches[#batches + 1] = { name }
    else
      table.insert(batches[#batches], name)
    end
  end
  for _, batch in ipairs(batches) do
    -- perf goes over to whole CPUs by itself, if all the events need them.
    if is_wide or not (details[batch[1]].reason or ""):find("cannot follow a task") then
      ask_perf(batch, flags, figures)
    end
  end
  for _, name in ipairs(names) do
    local detail, figure = details[name], figures[name]
    if figure and not uses_any(name, false_zeros) then
      if not agrees(detail, figure) then -- perf 6.12 gives some uncore metrics another value in company
        ask_perf({ name }, flags, figures)
      end
      compared, figure = compared + 1, figures[name]
      wrong[#wrong + 1] = not agrees(detail, figure) and ("%s: perf has %s %s, and we have %s"):format(name,
        figure.value, figure.unit, detail.value and detail.value * detail.scale or detail.reason) or nil
    end
  end
  assert(#wrong == 0, ("%d of %d differ:\n%s"):format(#wrong, compared, table.concat(wrong, "\n")))
  return compared, #names
end

return same_as_perf
