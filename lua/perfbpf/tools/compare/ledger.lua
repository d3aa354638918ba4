-- Takes down each run of a comparison: its values, or how it failed.
local counting = require "perfbpf.tools.counting"
local format = require "perfbpf.util.format"
local metric_values = require "perfbpf.perf.metrics.values"
local notes = require "perfbpf.util.notes"
local pretty = require "perfbpf.util.pretty"
local text = require "perfbpf.util.text"

--- A run of `pb.compare` that failed, and so is left out of the values.
---@class perfbpf.FailedRun
---@field target integer the target's position in the list
---@field run integer the run's number, from 1; 0 or less in the warm-up
---@field exit_code integer? the command's exit status
---@field signal integer? the signal that killed the command
---@field error string? the error that a function raised, or why the run could not be made

--- An event or a metric that is compared.
---@class perfbpf.tools.Quantity
---@field name string
---@field unit string? of a value times `scale`
---@field scale number
---@field is_multiplexed boolean?

---@class perfbpf.tools.CompareLedger
---@field contenders perfbpf.tools.Contender[]
---@field quantities perfbpf.tools.Quantity[]
---@field values table<string, number[]>[] for each contender, by name
---@field runs integer[] how many of each succeeded, after the warm-up
---@field failures perfbpf.FailedRun[]
---@field unsupported table<string, string>
---@field notes string[]
---@field private failed table<perfbpf.event.Spec, perfbpf.perf.Failure>
---@field private named table<string, perfbpf.tools.Quantity>
---@field private any_status boolean?
---@field private is_uncovered boolean?
local Ledger = {}
Ledger.__index = Ledger

local MOST_NAMED = 4

---@param contenders perfbpf.tools.Contender[]
---@param options table the comparison's, with the `notes` and `failed` that its sets are opened with
---@return perfbpf.tools.CompareLedger
function Ledger.new(contenders, options)
  local self = setmetatable({
    contenders = contenders, quantities = {}, values = {}, runs = {}, failures = {}, unsupported = pretty {},
    notes = options.notes, failed = options.failed, named = {}, any_status = options.any_status,
  }, Ledger)
  for index in ipairs(contenders) do
    self.values[index], self.runs[index] = {}, 0
  end
  return self
end

--- A command that is ended after its duration has not failed.
---@param trial perfbpf.tools.Trial?
---@param refusal string?
---@return table? failure
function Ledger:failure_of(trial, refusal)
  if not trial or trial.error then
    return { error = trial and trial.error or refusal }
  end
  local outcome = trial.outcome
  local has_bad_status = (outcome.exit_code or 0) ~= 0 and not self.any_status
  if outcome.ended == "exit" and (outcome.signal or has_bad_status) then
    return { exit_code = outcome.exit_code, signal = outcome.signal }
  end
  return nil
end

---@param index integer
---@param detail perfbpf.Detail|perfbpf.MetricDetail
---@param value number?
function Ledger:enter(index, detail, value)
  local name, values = detail.name, self.values[index]
  if not self.named[name] then
    self.named[name] = { name = name, unit = detail.unit, scale = detail.scale }
    table.insert(self.quantities, self.named[name])
  end
  self.named[name].is_multiplexed = self.named[name].is_multiplexed or detail.multiplexed
  values[name] = values[name] or {}
  values[name][#values[name] + 1] = value
end

--- A metric that shares its name with an event gives way to it.
---@param index integer
---@param trial perfbpf.tools.Trial
function Ledger:measure(index, trial)
  local set, details, is_taken = trial.set, trial.details, { duration_time = true }
  self:enter(index, details.duration_time, details.duration_time.count)
  for position, spec in ipairs(set.specs) do
    if not (spec.is_operand or is_taken[spec.name]) then
      is_taken[spec.name] = true
      self:enter(index, details[position], details[position].count)
    end
  end
  if set.formulas then
    local metrics = set.formulas:evaluate(details)
    for _, row in ipairs(metric_values.named_rows(metrics)) do
      if not (is_taken[row.detail.name] or set.formulas.unmeasured[row.metric]) then
        self:enter(index, row.detail, row.detail.value)
      end
    end
  end
  local doubt = not self.is_uncovered and counting.note_on_coverage(trial.outcome, set, details)
  if doubt then
    self.is_uncovered = true
    notes.add(self.notes, doubt)
  end
end

---@param index integer of the contender
---@param round integer
---@param trial perfbpf.tools.Trial?
---@param refusal string? if there is no trial
function Ledger:add(index, round, trial, refusal)
  local failure = self:failure_of(trial, refusal)
  if failure then
    failure.target, failure.run = index, round
    table.insert(self.failures, (pretty(failure)))
  elseif trial and round > 0 then
    self.runs[index] = self.runs[index] + 1
    self:measure(index, trial)
    if trial.outcome.ended == "timeout" and self.contenders[index].plan.command then
      notes.add(self.notes, ("'%s' was still running when its duration was up, so its values end there")
        :format(text.abridge(self.contenders[index].name)))
    end
  end
  if trial and self.runs[index] <= 1 then
    local unsupported = counting.unsupported(self.contenders[index].specs, self.failed, trial.set.formulas)
    for name, reason in pairs(unsupported) do
      self.unsupported[name] = reason
    end
  end
end

---@param failure perfbpf.FailedRun
---@return string
local function cause_of(failure)
  if failure.error then
    return "ended in the error: " .. failure.error
  end
  return failure.signal and "was killed by signal " .. failure.signal or "exited with " .. failure.exit_code
end

---@param index integer
---@return string? sentence
function Ledger:note_on_failures(index)
  local first, failed = nil, 0
  for _, failure in ipairs(self.failures) do
    if failure.target == index then
      first, failed = first or failure, failed + (failure.run > 0 and 1 or 0)
    end
  end
  if not first then
    return nil
  end
  local name, cause = text.abridge(self.contenders[index].name), cause_of(first)
  if failed == 0 then
    return ("'%s' failed in the warm-up: it %s"):format(name, cause)
  end
  return ("'%s' failed in %d of %d runs, which are left out; the first %s")
    :format(name, failed, failed + self.runs[index], cause)
end

---@param has_it fun(quantity: perfbpf.tools.Quantity): any
---@return string? names the first few of such quantities; nil if there are none
function Ledger:name_those(has_it)
  local names = {}
  for _, quantity in ipairs(self.quantities) do
    names[#names + 1] = has_it(quantity) and "'" .. quantity.name .. "'" or nil
  end
  return names[1] and format.some_of(names, MOST_NAMED)
end

--- Leaves the notes that need all the runs.
function Ledger:conclude()
  for index, contender in ipairs(self.contenders) do
    notes.add_all(self.notes, { self:note_on_failures(index) })
    local incomplete = self:name_those(function(quantity)
      local values = self.values[index][quantity.name]
      return values and #values < self.runs[index]
    end)
    if incomplete then
      notes.add(self.notes, ("some runs of '%s' have no value for %s, as an event never ran or a formula "
        .. "divided by zero"):format(text.abridge(contender.name), incomplete))
    end
  end
  local estimates = self:name_those(function(quantity) return quantity.is_multiplexed end)
  if estimates then
    notes.add(self.notes, ("the values of %s are estimates from multiplexed counts, which adds to their "
      .. "noise; compare fewer at once"):format(estimates))
  end
end

return Ledger
