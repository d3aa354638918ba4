-- pb.stat: counts events, and works out metrics, over one run.
local check = require "perfbpf.util.check"
local counting = require "perfbpf.tools.counting"
local handle = require "perfbpf.util.handle"
local session = require "perfbpf.tools.session"
local stat_result = require "perfbpf.tools.stat.result"

local stat = {}

--- How `pb.stat` counts.
---@class perfbpf.StatOptions
---@field strict? boolean refuse instead of falling back or leaving an event out
---@field group? boolean make one group of all the events
---@field inherit? boolean whether later threads and children count; true for a process or a command
---@field duration? number seconds; it may also stand in the target
---@field interval? number seconds, 0.001 or more: the result has `intervals` of this length too
---@field on_interval? fun(interval: perfbpf.Interval): any takes each as it ends, and may return `pb.STOP`
---@field returns? perfbpf.Returns how a `uretprobe` sees its function return

local SHORTEST_INTERVAL = 0.001

local OPTIONS = check.join_rules(counting.OPTIONS, {
  duration = check.seconds, on_interval = "function",
  interval = function(value, what)
    if type(value) ~= "number" or value ~= value or value < SHORTEST_INTERVAL then
      check.wrong_type(value, what, ("a number, %g seconds or more"):format(SHORTEST_INTERVAL))
    end
    return value
  end,
})

--- Counts events while a command or a function runs, for a duration, or until a process exits or
--- Ctrl-C. Events that do not open go in `result.unsupported`, and the rest are counted.
---@param events? perfbpf.Events and metrics; may be left out, for the events that perf stat counts by default
---@param target function|perfbpf.Child|perfbpf.RunTarget
---@param options? perfbpf.StatOptions
---@return perfbpf.StatResult? result
---@return string? message
---@return integer? errno
function stat.stat(events, target, options)
  events, target, options = session.arguments(events, target, options)
  options = check.options(options, "stat", OPTIONS)
  if options.on_interval and not options.interval then
    check.raise("stat: on_interval needs the option interval")
  elseif options.interval and type(target) == "function" then
    check.raise("stat: nothing can be read while a function runs, so it takes no interval; use pb.open")
  end
  local plan, reason, target_code = session.plan(target, options.duration)
  if events == nil then
    events = counting.default_events(plan)
  end
  local specs, message, code = counting.parse(events, plan, options)
  if not specs then
    return nil, message, code
  elseif not plan then
    return nil, reason, target_code
  end
  local guard <close> = handle.guard()
  local run = { specs = specs, failed = {} }
  options.failed = run.failed
  local outcome
  outcome, message, code = session.run(plan, function(place)
    local set, refusal, open_code = guard:hold(counting.open(specs, place, options))
    if not set then
      return nil, refusal, open_code
    end
    run.set = set
    if options.interval then
      run.series = require("perfbpf.tools.stat.intervals").new(set, options)
      return run.series:hooks(counting.hooks(set), plan.duration)
    end
    return counting.hooks(set)
  end)
  if not outcome then
    return nil, message, code
  end
  return stat_result.complete(outcome, run)
end

return stat
