-- pb.compare: runs commands or functions by turns, and tells their differences from their noise.
local Launcher = require "perfbpf.tools.compare.launcher"
local Ledger = require "perfbpf.tools.compare.ledger"
local Runner = require "perfbpf.tools.compare.runner"
local check = require "perfbpf.util.check"
local compare_result = require "perfbpf.tools.compare.result"
local contenders = require "perfbpf.tools.compare.contenders"
local core = require "perfbpf.native"
local counting = require "perfbpf.tools.counting"
local event = require "perfbpf.event"
local handle = require "perfbpf.util.handle"
local progress = require "perfbpf.report.progress"

local compare = {}

--- How `pb.compare` runs its targets.
---@class perfbpf.CompareOptions
---@field runs? integer how many measured runs each target gets, 2 or more; 10 by default
---@field warmup? integer how many unmeasured runs each target gets first; 1 by default
---@field names? string[] a name for each target; by default a command's words, or a function's file and line
---@field before? fun(target: integer) is called before each run with the target's position in the list, and
--- is not measured
---@field any_status? boolean true keeps the runs of a command that exits with a status other than 0
---@field progress? boolean whether a long comparison shows its progress; by default it does on a terminal
---@field strict? boolean refuse instead of falling back or leaving an event out
---@field group? boolean open all the events as one group
---@field inherit? boolean whether the threads and children that a target starts are counted too; true by
--- default for a command
---@field returns? perfbpf.Returns how a `uretprobe` detects its function's return

local DEFAULT_RUNS, DEFAULT_WARMUP, MOST_RUNS = 10, 1, 1000000

local RULES = check.join_rules(counting.OPTIONS, {
  runs = check.range(2, MOST_RUNS), warmup = check.range(0, MOST_RUNS), progress = "boolean",
  before = "function", any_status = "boolean",
  names = function(value, what) return check.texts(value, what, "a name") end,
})

--- `duration_time` joins as an operand, so that it cannot hide that nothing else has opened.
---@param events any
---@param plan perfbpf.tools.Session
---@param options table
---@return perfbpf.event.Specs?, string?, integer?
local function parse_with_duration(events, plan, options)
  local specs, message, code = counting.parse(events, plan, options)
  if not specs then
    return nil, message, code
  end
  for _, spec in ipairs(specs) do
    if spec.name == "duration_time" then
      return specs
    end
  end
  local duration = assert(event.parse_one("duration_time"))
  specs[#specs + 1], duration.is_operand = duration, true
  return specs
end

--- All commands are started in the same way, so that none has an advantage.
---@param list perfbpf.tools.Contender[]
---@param options table
---@param guard perfbpf.Guard
---@return (perfbpf.tools.Runner|perfbpf.tools.Launcher)[]
local function runners_for(list, options, guard)
  local launcher, runners = guard:hold(Launcher.new(options)), {}
  local suits_all = true
  for _, contender in ipairs(list) do
    suits_all = suits_all and (not contender.plan.command or Launcher.suits(contender, options))
  end
  for index, contender in ipairs(list) do
    if suits_all and contender.plan.command then
      runners[index] = launcher
    else
      runners[index] = guard:hold(Runner.new(options))
    end
  end
  return runners
end

--- A refusal in the first round is the comparison's. A later one is only that run's failure.
---@param list perfbpf.tools.Contender[]
---@param options table
---@param ledger perfbpf.tools.CompareLedger
---@return "return"|"interrupt"|nil ended
---@return string? message
---@return integer? errno
local function run_rounds(list, options, ledger)
  local interrupt <close> = core.watch_interrupt()
  local guard <close> = handle.guard()
  local runners, line = runners_for(list, options, guard), guard:hold(progress.new(options.progress))
  local done, total = 0, (options.warmup + options.runs) * #list
  local function describe(seconds)
    local estimate = done > 0 and (", about %.0f s to go"):format(seconds / done * (total - done)) or ""
    return ("compare: %d of %d runs%s; Ctrl-C ends it with those so far"):format(done, total, estimate)
  end
  local function show_progress()
    line:update(describe)
  end
  for round = 1 - options.warmup, options.runs do
    for index, contender in ipairs(list) do
      if options.before then
        core.call_script(options.before, index)
      end
      local trial, message, code = runners[index]:run(contender, show_progress)
      if interrupt:pressed() then
        return "interrupt"
      elseif not trial and done < #list then
        return nil, message, code
      end
      ledger:add(index, round, trial, message)
      done = done + 1
      show_progress()
    end
  end
  return "return"
end

--- Compares the counts of several commands or functions over repeated runs. It runs each target in turn,
--- round after round. For each event and metric it gives the spread of the values, and the change from the
--- first target. `duration_time` is always measured. A run that fails is reported and left out. Ctrl-C ends
--- the comparison, which then has the runs so far.
---@param events? perfbpf.Events events and metrics; if left out, the events that `perf stat` counts by
--- default
---@param targets perfbpf.Contender[]|function|perfbpf.RunTarget a list of targets, or a single one. A
--- command's standard input and output are /dev/null, unless it has `stdin` or `stdout`.
---@param options? perfbpf.CompareOptions
---@return perfbpf.Comparison? result
---@return string? message
---@return integer? errno
function compare.compare(events, targets, options)
  events, targets, options = contenders.arguments(events, targets, options)
  options = check.options(options, "compare", RULES) --[[@as table]]
  options.runs, options.warmup = options.runs or DEFAULT_RUNS, options.warmup or DEFAULT_WARMUP
  options.notes, options.failed = {}, {}
  local list, message, code = contenders.check(targets, options.names)
  if not list then
    return nil, message, code
  end
  for _, contender in ipairs(list) do
    local wanted = events == nil and counting.default_events(list[1].plan) or events
    contender.specs, message, code = parse_with_duration(wanted, contender.plan, options)
    if not contender.specs then
      return nil, message, code
    end
  end
  local ledger, began = Ledger.new(list, options), core.now()
  local ended
  ended, message, code = run_rounds(list, options, ledger)
  if not ended then
    return nil, message, code
  end
  return (compare_result.new(ledger, { ended = ended, elapsed = (core.now() - began) / 1e9 }))
end

return compare
