-- What pb.stat and pb.compare share: they count those events that open, and tell why the others do not.
local Set = require "perfbpf.perf.set"
local event = require "perfbpf.event"
local notes = require "perfbpf.util.notes"
local pretty = require "perfbpf.util.pretty"
local privileged = require "perfbpf.perf.privileged"
local probe_counter = require "perfbpf.bpf.probe_counter"
local targets = require "perfbpf.system.target"

local counting = {}

counting.OPTIONS =
  { strict = "boolean", group = "boolean", inherit = "boolean", returns = event.check_returns }

-- As perf stat's, which on whole CPUs has cpu-clock in place of task-clock.
local DEFAULT_EVENTS = "context-switches,cpu-migrations,page-faults,cycles,instructions,branches,"
  .. "branch-misses"

---@param plan perfbpf.tools.Session?
---@return string
function counting.default_events(plan)
  local is_wide = plan and plan.target and not targets.follows_tasks(plan.target)
  return (is_wide and "cpu-clock," or "task-clock,") .. DEFAULT_EVENTS
end

---@param events perfbpf.Events
---@param plan perfbpf.tools.Session?
---@param options table checked
---@return perfbpf.event.Specs?, string?, integer?
function counting.parse(events, plan, options)
  return event.parse(events, {
    keep_going = not options.strict, target = plan and plan.subject, returns = options.returns,
    metrics = "target",
  })
end

--- Opens those that open, disabled. It refuses only if none does, with the first one's reason.
---@param specs perfbpf.event.Specs
---@param target perfbpf.system.Target
---@param options perfbpf.perf.SetOptions `failed` takes the others
---@return perfbpf.Set?, string?, integer?
function counting.open(specs, target, options)
  local known, failed = {}, assert(options.failed)
  for _, spec in ipairs(specs) do
    if spec.error then
      failed[spec] = { message = spec.error, errno = spec.errno }
    else
      known[#known + 1] = spec
    end
    spec.group = options.group and 1 or spec.group
  end
  local set, message, code = Set.open(known, target, {
    rings = false, enabled = false, user_reads = false, strict = options.strict, inherit = options.inherit,
    failed = not options.strict and failed or nil, probe_counter = probe_counter, metrics = specs.metrics,
    at_exec = options.at_exec, notes = options.notes,
  })
  if set and not specs.metrics and (not set.specs[1] or set.specs[1].is_operand) then
    set:close()
    return nil, failed[specs[1]].message, failed[specs[1]].errno
  end
  return set, message, code
end

--- Enabling may take a while in a process that is starting threads, and that is no part of the run.
---@param set perfbpf.Set
---@return perfbpf.tools.Hooks
function counting.hooks(set)
  return {
    start = function()
      local done, message, code = set:enable()
      if done and set.target.kind == "process" then
        return set:reset()
      end
      return done, message, code
    end,
    stop = function() return set:disable() end,
  }
end

--- Compares the CPU time of a command that has run to its end with the time for which it had events.
---@param outcome perfbpf.RunResult
---@param set perfbpf.Set
---@param details perfbpf.Details
---@return string? note
function counting.note_on_coverage(outcome, set, details)
  local covered
  for _, descriptor in ipairs(set.descriptors) do
    if descriptor.attr.enable_on_exec and descriptor.attr.inherit and descriptor.cpu == -1 then
      covered = math.max(covered or 0, details[descriptor.spec.name].time_enabled)
    end
  end
  if covered and outcome.ended == "exit" and outcome.user_time then
    return privileged.note_on_coverage(covered, math.floor(outcome.user_time * 1e9))
  end
  return nil
end

--- Why each event that the script named did not open, and why each such metric cannot be measured.
---@param specs perfbpf.event.Spec[]
---@param failed table<perfbpf.event.Spec, perfbpf.perf.Failure>
---@param formulas perfbpf.metrics.Formulas?
---@return table<string, string> by name
function counting.unsupported(specs, failed, formulas)
  local reasons = {}
  for metric, failure in pairs(formulas and formulas.unmeasured or {}) do
    reasons[metric.name] = failure.message
  end
  for _, spec in ipairs(specs) do
    if failed[spec] and not spec.is_operand then
      reasons[spec.name] = failed[spec].message
    end
  end
  return (pretty(reasons))
end

--- The lines that printing appends for events that did not open. Each cause is given once.
---@param names string[] of the events, in order
---@param unsupported table<string, string>
---@return string
function counting.render_unsupported(names, unsupported)
  local reasons, shared = {}, {}
  for _, name in ipairs(names) do
    local reason = unsupported[name]
    local cause = reason and reason:gsub("^cannot open '.-': ", "")
    if cause and shared[cause] then
      reasons[shared[cause]] = ("%s\n      the same for '%s'"):format(reasons[shared[cause]], name)
    elseif cause then
      reasons[#reasons + 1] = reason
      shared[cause] = #reasons
    end
  end
  return notes.render(reasons)
end

return counting
