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
---@field group? boolean open all the events as one group
---@field inherit? boolean whether the threads and children that the target starts are counted too; true by
--- default for a process or a command
---@field duration? number how many seconds to run for; it may also be given in the target
---@field interval? number also count in intervals of this many seconds, 0.001 or more, for `result.intervals`
---@field on_interval? fun(interval: perfbpf.Interval): any is called with each interval as it ends, and may
--- return `pb.STOP`
---@field returns? perfbpf.Returns how a `uretprobe` detects its function's return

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

--- Counts events over one run, as `perf stat` does. The run lasts while a command or a function runs, for a
--- duration, or until a process exits or Ctrl-C is pressed. Events that cannot be opened go in
--- `result.unsupported`, and the rest are counted. See docs/counting.md.
---@param events? perfbpf.Events events and metrics; if left out, the events that `perf stat` counts by
--- default
---@param target function|perfbpf.Child|perfbpf.RunTarget what to count; a Lua function is called, and counted
--- during the call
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
