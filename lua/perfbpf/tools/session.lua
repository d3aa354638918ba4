-- Drives one measurement from start to end, for the calls that run to the end.
local STOP = require "perfbpf.records.stop"
local check = require "perfbpf.util.check"
local children = require "perfbpf.system.child"
local chores = require "perfbpf.util.chores"
local command = require "perfbpf.system.command"
local core = require "perfbpf.native"
local handle = require "perfbpf.util.handle"
local targets = require "perfbpf.system.target"
local timer = require "perfbpf.records.timer"

local session = {}

--- A target for the calls that wait for their target to end, such as `pb.stat` and `pb.profile`. A `command`
--- alone is itself measured. With another target, it only sets the length of the run:
--- `{ cpu = "all", command = { "make" } }` measures all CPUs for as long as make runs.
---@class perfbpf.RunTarget: perfbpf.TargetOptions, perfbpf.SpawnOptions
---@field command? string[] the program and its arguments
---@field duration? number how many seconds to run for; a command that is still running then is ended
---@field file? string the path of a recording, for `pb.profile` and `pb.memory`; no other key may be given
--- with it

--- How a run ended, and how long it took.
---@class perfbpf.RunResult
---@field elapsed number the length of the run, in seconds
---@field ended "exit"|"return"|"timeout"|"interrupt"|"stop"|"end" why the run ended: the target exited, the
--- function returned, the duration passed, Ctrl-C or SIGTERM came, a callback returned `pb.STOP`, or the
--- recording was read to its end
---@field exit_code integer? the exit status of the command or the child
---@field signal integer? the signal that killed the command or the child
---@field user_time number? seconds of CPU time that the command spent in user space
---@field system_time number? seconds of CPU time that the command spent in the kernel
---@field returned table? the results of a function that was the target, as `table.pack` gives them

---@class perfbpf.tools.Hooks
---@field start? fun(): any
---@field stop? fun(): any
---@field while_idle? fun() is called a few times a second, in a run that has no items
---@field items? table[] readers and timers, for `pb.run`

--- A run that has been checked, and has not begun.
---@class perfbpf.tools.Session
---@field target perfbpf.system.Target? nil if it is the command, which has yet to be spawned
---@field subject perfbpf.system.Target for `event.parse`: the target, or else the command
---@field fn function?
---@field command any
---@field spawn_options table?
---@field shared perfbpf.RunTarget? the `pb.target` that holds the command
---@field child perfbpf.Child? the run ends when it does
---@field duration number?

--- The fields of a `perfbpf.RunResult` that its JSON has.
session.FIELDS = "elapsed ended exit_code signal user_time system_time"

local CHECK_SECONDS = 0.02

local RULES = { command = "any", duration = check.seconds }
for name in pairs(check.join_rules(targets.RULES, command.OPTIONS)) do
  RULES[name] = "any" -- checked later, by those who use them
end

---@param given table
---@param names table<string, any>
---@return table? those that are among the names; nil if none is
local function pick(given, names)
  local picked = {}
  for name in pairs(names) do
    picked[name] = given[name]
  end
  return next(picked) and picked
end

---@param value table
---@param run perfbpf.tools.Session
---@return table? target the keys that say what to measure; nil if there are none
local function read_table(value, run)
  if rawget(value, 1) ~= nil then
    check.raise("a list is no target: to run a command, write { command = { ... } }")
  end
  local given = check.options(value, "target", RULES)
  run.command, run.spawn_options = given.command, pick(given, command.OPTIONS)
  run.duration = given.duration or run.duration
  if run.spawn_options and run.command == nil then
    check.raise("target: '%s' needs a command", (next(run.spawn_options)))
  end
  return pick(given, targets.RULES)
end

--- Checks what is to be measured. It starts nothing, and so touches none of a command's files.
---@param value any a target, a function, or a table with `command` or `duration`
---@param duration number? from the call's options
---@param default? "self"|"cpus" what is measured if the value names nothing; the calling thread unless given
---@return perfbpf.tools.Session?, string?, integer?
function session.plan(value, duration, default)
  local run, measured = { duration = duration }, value
  if type(value) == "function" then
    if duration then
      check.raise("a function runs until it returns, and takes no duration")
    end
    run.fn, measured = value, "self"
  elseif children.is_child(value) then
    run.child = value
  elseif type(value) == "table" and not targets.is_target(value) then
    measured = read_table(value, run)
    if targets.is_shared(value) then
      run.shared = value
    end
  end
  if run.command ~= nil and not measured then
    run.subject = targets.of_command(command.check(run.command, run.spawn_options))
    return run
  end
  local target, message, code = targets.resolve(measured, default or "self")
  if not target then
    return nil, message, code
  elseif target.kind == "self" and not (run.fn or run.duration) then
    check.raise("nothing would end this run: give a function, { command = { ... } } or a duration")
  end
  run.target, run.subject = target, target
  return run
end

---@param tid integer
---@return boolean
local function thread_has_ended(tid)
  local stat = require("perfbpf.system.proc").stat(tid)
  return not stat or stat.has_ended
end

--- How to tell that the run's subject has gone, and an fd that is readable by then.
---@param run perfbpf.tools.Session
---@param guard perfbpf.Guard
---@return fun(): boolean
---@return integer fd -1 if there is none
local function watch_exit(run, guard)
  local child = run.child
  if child then
    return function() return child:poll() end, child:pollfd()
  end
  local target = assert(run.target)
  if target.kind ~= "process" then
    return function() return target.tid ~= nil and thread_has_ended(target.tid) end, -1
  end
  local pidfd = target.pid and guard:hold(core.pidfd_open(target.pid))
  if pidfd then
    return function() return core.wait_readable(pidfd:fileno(), 0) end, pidfd:fileno()
  end
  return require("perfbpf.system.lineage").watch(targets.processes(target)), -1
end

---@param has_exited fun(): boolean
---@param fd integer
---@param deadline number nanoseconds
---@param interrupt table?
---@param meanwhile fun()?
---@return string ended
local function wait_idly(has_exited, fd, deadline, interrupt, meanwhile)
  while true do
    local left = (deadline - core.now()) / 1e9
    if interrupt and interrupt:pressed() then
      return "interrupt"
    elseif has_exited() then
      return "exit"
    elseif left <= 0 then
      return "timeout"
    elseif meanwhile then
      meanwhile()
    end
    local must_check_soon = chores.run() or fd == -1
    core.wait_readable(fd, math.ceil(1000 * math.min(left, must_check_soon and CHECK_SECONDS or 0.2)))
  end
end

---@param items table[]
---@param timeout number?
---@param extra table?
---@return string ended
local function run_items(items, timeout, extra)
  local list = table.move(items, 1, #items, 1, { timeout = timeout })
  list[#list + 1] = extra
  return (assert(require("perfbpf.records.run").before_reading_on(list))) -- the child has been started
end

---@param run perfbpf.tools.Session
---@param items table[]
---@param has_exited fun(): boolean
---@return string ended
local function wait_reading(run, items, has_exited)
  if run.child then
    return run_items(items, run.duration, run.child)
  end
  local checking <close> = timer.timer(CHECK_SECONDS, function()
    return has_exited() and STOP or nil
  end)
  local ended = run_items(items, run.duration, checking)
  return ended == "stop" and has_exited() and "exit" or ended
end

---@param hook (fun(): any)?
---@return true?, string?, integer?
local function call(hook)
  if not hook then
    return true
  end
  local done, message, code = hook()
  if not done and message then
    return nil, message, code
  end
  return true
end

---@param fn function
---@param hooks perfbpf.tools.Hooks
---@return perfbpf.RunResult?, string?, integer?
local function run_function(fn, hooks)
  local result = { ended = "return", elapsed = 0 }
  local began = core.now()
  -- Stopping comes before packing the results, which might fault a page in.
  local function finish(...)
    local stopped, message, code = call(hooks.stop)
    result.elapsed, result.returned = (core.now() - began) / 1e9, table.pack(...)
    return stopped and result, message, code
  end
  local started, message, code = call(hooks.start)
  if not started then
    return nil, message, code
  end
  return finish(fn())
end

---@param hooks perfbpf.tools.Hooks
---@return boolean
local function has_items(hooks)
  return hooks.items ~= nil and hooks.items[1] ~= nil
end

---@param run perfbpf.tools.Session
---@param hooks perfbpf.tools.Hooks
---@param guard perfbpf.Guard
---@return perfbpf.RunResult?, string?, integer?
local function run_to_end(run, hooks, guard)
  local interrupt <close> = core.watch_interrupt()
  local has_exited, fd = watch_exit(run, guard)
  local started, message, code = call(hooks.start)
  local began = core.now()
  if started and run.child then
    started, message, code = run.child:start()
  end
  if not started then
    return nil, message, code
  end
  local ended
  if has_items(hooks) then
    ended = wait_reading(run, hooks.items, has_exited)
  else
    ended = wait_idly(has_exited, fd, began + (run.duration or math.huge) * 1e9, interrupt, hooks.while_idle)
  end
  local result = { elapsed = (core.now() - began) / 1e9, ended = ended }
  local stopped, reason, stop_code = call(hooks.stop)
  if run.command then
    children.finish(run.child)
  end
  return stopped and result, reason, stop_code
end

---@param result perfbpf.RunResult
---@param child perfbpf.Child
local function add_outcome(result, child)
  result.exit_code, result.signal = child.exit_code, child.signal
  if child.user_time then
    result.user_time, result.system_time = child.user_time / 1e9, child.system_time / 1e9
  end
end

--- Waits for a command that is running, and ends it at Ctrl-C.
---@param child perfbpf.Child
---@param hooks perfbpf.tools.Hooks
---@return perfbpf.RunResult?, string?, integer?
function session.await(child, hooks)
  local guard <close> = handle.guard()
  local run = { child = child, command = child.command }
  local result, message, code = run_to_end(run, hooks, guard)
  if not result then
    return nil, message, code
  end
  add_outcome(result, child)
  local has_run, failure, failure_code = child:start() -- which by now knows of an exec that failed
  return has_run and result, failure, failure_code
end

--- A sentence on a command that failed; nil for any other run.
---@param result perfbpf.RunResult
---@return string?
function session.failure_of(result)
  if result.signal then
    return ("The command was killed by signal %d."):format(result.signal)
  elseif result.exit_code and result.exit_code ~= 0 then
    return ("The command exited with %d."):format(result.exit_code)
  end
  return nil
end

--- Whether what stands in the place of the events is a target.
---@param value any
---@param is_last boolean no argument follows it
---@return boolean
local function is_target(value, is_last)
  if type(value) == "function" or value == "self" or children.is_child(value) or targets.is_shared(value) then
    return true
  elseif type(value) ~= "table" or getmetatable(value) or value[1] or value.type or value.config then
    return false
  end
  -- With a misspelt key it is still meant as a target, and gets the message for one.
  return is_last or pick(value, RULES) ~= nil
end

---@param value any a target
---@return boolean
function session.is_recording(value)
  return type(value) == "table" and rawget(value, "file") ~= nil
end

--- The events may be left out, and are then nil.
---@param events any
---@param target any
---@param options any
---@return any events
---@return any target
---@return any options
function session.arguments(events, target, options)
  if options == nil and is_target(events, target == nil) then
    return nil, events, target
  end
  return events, target, options
end

--- Spawns the command, held, and makes it the target unless there is another.
---@param run perfbpf.tools.Session
---@param guard perfbpf.Guard
---@return any spawned
---@return string? message
---@return integer? errno
local function spawn_command(run, guard)
  local message, code
  if run.shared then
    run.child, message, code = guard:hold(require("perfbpf.system.shared_target").take_child(run.shared))
  else
    run.child, message, code = guard:hold(children.spawn_tied(run.command, run.spawn_options))
  end
  if not run.child or run.target then
    return run.child, message, code
  end
  run.target, message, code = targets.resolve(run.child)
  return run.target, message, code
end

--- Calls `open` with the target, before a command has started. Then come `start`, the run itself,
--- `stop`, and a last reading of the items. Whatever `open` opened is the caller's to close.
---@param run perfbpf.tools.Session from `session.plan`
---@param open fun(target: perfbpf.system.Target): perfbpf.tools.Hooks?, string?, integer?
---@return perfbpf.RunResult? result
---@return string? message
---@return integer? errno
function session.run(run, open)
  local guard <close> = handle.guard()
  if run.command ~= nil then
    local spawned, message, code = spawn_command(run, guard)
    if not spawned then
      return nil, message, code
    end
  end
  local hooks, message, code = open(assert(run.target))
  if not hooks then
    return nil, message, code
  end
  local result
  if run.fn then
    result, message, code = core.call_script(run_function, run.fn, hooks)
  else
    result, message, code = run_to_end(run, hooks, guard)
  end
  if not result then
    return nil, message, code
  end
  if has_items(hooks) then
    run_items(hooks.items, 0)
  end
  if run.child then
    add_outcome(result, run.child)
  end
  return result
end

return session
