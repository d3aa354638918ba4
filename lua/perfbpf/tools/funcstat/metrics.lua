-- Metrics for each function and thread, from the counts that were charged to it.
local Formulas = require "perfbpf.perf.metrics.formulas"
local formula = require "perfbpf.event.metrics.formula"
local notes = require "perfbpf.util.notes"

local metrics = {}

--- Leaves out the events that only metrics need and that no thread can be charged with. Those metrics
--- cannot be measured, except that `duration_time` is the calls' wall time.
---@param specs perfbpf.event.Specs
---@param why_unfit fun(spec: perfbpf.event.Spec): string?
---@return perfbpf.event.Specs
function metrics.without_unfit(specs, why_unfit)
  local kept = { metrics = specs.metrics }
  for _, spec in ipairs(specs) do
    kept[#kept + 1] = not (spec.is_operand and why_unfit(spec)) and spec or nil
  end
  for _, metric in ipairs(specs.metrics or {}) do
    for _, event in ipairs(formula.events(metric.tree)) do
      if event.spec.tool ~= "duration_time" then
        metric.problem = metric.problem or why_unfit(event.spec)
      end
    end
  end
  return kept
end

--- A group that took turns, or is on one core type, may have missed these calls altogether. If it counted
--- nothing at all in them, that is taken to be why.
---@param totals perfbpf.CallTotals
---@param specs perfbpf.event.Spec[]
---@param details perfbpf.Details the set's
---@return perfbpf.metrics.Readings
local function readings_of(totals, specs, details)
  local has_run, readings = {}, {}
  for _, spec in ipairs(specs) do
    has_run[spec.group or spec] = has_run[spec.group or spec] or (totals.counts[spec.name] or 0) > 0
  end
  for index, spec in ipairs(specs) do
    local multiplexed = details[index].multiplexed
    if has_run[spec.group or spec] or not (multiplexed or spec.is_confined) then
      readings[spec.name] = { count = totals.counts[spec.name], multiplexed = multiplexed }
    end
  end
  return readings
end

--- Gives `metrics` to the result, to each function and to each of their threads.
---@param result perfbpf.FuncstatResult
---@param set perfbpf.Set
---@param details perfbpf.Details
function metrics.add(result, set, details)
  local formulas = Formulas.with_implied(set.formulas, set.descriptors)
  local uncalled = formulas:evaluate({})
  local function add_to(totals, where)
    totals.metrics = uncalled
    if totals.calls > 0 then
      totals.metrics = formulas:evaluate(readings_of(totals, set.specs, details), totals.wall_time / 1e9)
      notes.add_all(result.notes, formulas:explain(totals.metrics, where))
    end
  end
  for index, part in ipairs { result, table.unpack(result.functions) } do
    add_to(part, index > 1 and "for some functions" or nil)
    for _, thread in pairs(part.threads) do
      add_to(thread, "for some threads")
    end
  end
end

return metrics
