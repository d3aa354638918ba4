-- Child processes that wait before exec, so that measuring can start with their first instruction.
local check = require "perfbpf.util.check"
local chores = require "perfbpf.util.chores"
local command = require "perfbpf.system.command"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local handle = require "perfbpf.util.handle"
local reviews = require "perfbpf.util.reviews"
local text = require "perfbpf.util.text"

local child = {}

--- What dies with this process, however that ends, even after the child has been started.
---@alias perfbpf.system.Tie "process"|"group"

--- A process made by `pb.spawn`. Closing the handle kills and reaps the process.
---@class perfbpf.Child: perfbpf.Handle
---@field pid integer
---@field command string[] the command's arguments
---@field path string the path of the program
---@field exit_code integer? set once the child has exited by itself
---@field signal integer? the signal that ended the child, if one did
---@field user_time integer? nanoseconds of CPU time in user space, set once the child has ended
---@field system_time integer? nanoseconds of CPU time in the kernel, set once the child has ended
---@field started_at integer? when the child was started, in nanoseconds on CLOCK_MONOTONIC
---@field ended_at integer? when the child's end was noticed, in nanoseconds on CLOCK_MONOTONIC
---@field package process perfbpf.core.Process
---@field package state "held"|"running"|"ended"
---@field package options perfbpf.system.Command
---@field package waits_for_pipe boolean
---@field package tether perfbpf.core.Tether? kills it when this process ends
---@field package tie perfbpf.system.Tie?
---@field package failure { message: string, errno: integer }?
local Child = {}
local check_open = handle.define(Child, "child")

-- A signal that lands just before a wait begins does not interrupt it, so no wait is for ever.
local WAIT_MILLISECONDS = 200
local GRACE_NS = 1000000000

local LAST_SIGNAL = 64

---@param number integer
---@return string? name without its "SIG"
local function signal_name(number)
  local name = core.signal_name(number)
  return name and name:sub(#"SIG" + 1)
end

local SIGNALS = {}
for number = 1, LAST_SIGNAL do
  local name = signal_name(number)
  if name then
    SIGNALS[name] = number
  end
end
SIGNALS.IO = SIGNALS.POLL -- libc gives only one of its names

local EXEC_HINTS = {
  [errno.ENOEXEC] = "; a script needs a #! line, and a binary must be built for this machine",
  [errno.ENOENT] = "; the interpreter that it names is missing",
}

---@param self perfbpf.Child
---@param step string?
---@param code integer?
local function record_failure(self, step, code)
  if not code or code == 0 then
    return
  end
  local place = step == "exec" and "" or ("%s %s: "):format(step, self.options[step])
  local hint = step == "exec" and EXEC_HINTS[code] or ""
  local message = ("cannot run '%s': %s%s%s"):format(self.command[1], place, core.strerror(code), hint)
  self.failure = { message = message, errno = code }
end

--- Waits until the child is held, has exec'd or has failed.
---@param self perfbpf.Child
---@return string step
local function await_report(self)
  local step, code
  repeat
    step, code = self.process:report(WAIT_MILLISECONDS)
  until step
  record_failure(self, step, code)
  return step --[[@as string]]
end

---@param self perfbpf.Child
---@return true? succeeded
---@return string? message
---@return integer? errno
local function outcome(self)
  if self.failure then
    return nil, self.failure.message, self.failure.errno
  end
  return true
end

--- Tells whether the child is still waiting to be started.
---@return boolean
function Child:is_held()
  return check_open(self).state == "held" and not self:poll()
end

--- Lets the child exec, unless it already has. Refuses if the program cannot be run.
---@return true? started
---@return string? message
---@return integer? errno
function Child:start()
  if check_open(self).state == "held" then
    self.state, self.started_at = "running", core.now()
    if self.tether and not self.tie then
      self.tether:cut()
    end
    self.process:open_gate()
    if not self.waits_for_pipe then
      await_report(self)
    end
  end
  return outcome(self)
end

--- Tells whether the child has ended, and reaps it if so. Never blocks.
---@return boolean
function Child:poll()
  if check_open(self).state == "ended" then
    return true
  end
  local how, status, user_time, system_time = self.process:reap()
  if how == false then
    return false
  end
  self.state, self.ended_at = "ended", core.now()
  if how then
    self[how == "exit" and "exit_code" or "signal"] = status
    self.user_time, self.system_time = user_time, system_time
  elseif not self.failure then
    local message = "the exit status of '%s' is lost: this process ignores SIGCHLD, or reaped it elsewhere"
    self.failure = { message = message:format(self.command[1]), errno = errno.ECHILD }
  end
  record_failure(self, self.process:report(0))
  return true
end

--- Starts the child if it is held, and waits for it to end. Returns as `os.execute` does.
---@return true? succeeded
---@return string how "exit" or "signal", or the message of a refusal
---@return integer code the exit status or the signal, or an errno
function Child:wait()
  check_open(self):start()
  while not self:poll() do
    local longest = chores.run() and chores.INTERVAL_MILLISECONDS or WAIT_MILLISECONDS
    core.wait_readable(self.process:fileno(), longest)
  end
  reviews.run() -- now, as a script that ends in os.exit closes nothing
  if self.failure then
    return nil, self.failure.message, self.failure.errno
  end
  local code = assert(self.signal or self.exit_code)
  return self.exit_code == 0 or nil, self.signal and "signal" or "exit", code
end

--- Sends the child a signal, by default TERM.
---@param signal? integer|string a number, or a name such as "INT" or "SIGINT"
---@return true? sent
---@return string? message
---@return integer? errno
function Child:kill(signal)
  check_open(self)
  if signal == nil or type(signal) == "string" then
    signal = check.choice((signal or "TERM"):upper():gsub("^SIG", ""), "signal", SIGNALS)
  end
  return self.process:kill(check.integer(signal, "signal", 0, LAST_SIGNAL))
end

--- A file descriptor for an event loop, which becomes readable when the child ends.
---@return integer
function Child:pollfd()
  return check_open(self).process:fileno()
end

--- The poll events to wait for on `child:pollfd()`, in the notation of cqueues.
---@return "r"
function Child:events()
  check_open(self)
  return "r"
end

---@package
function Child:release()
  if self.tether then
    self.tether:close()
  end
  self.process:close()
end

---@package
---@return string
function Child:describe()
  self:poll()
  local state = self.state ---@type string
  if self.exit_code then
    state = "exited with " .. self.exit_code
  elseif self.signal then
    state = "killed by signal " .. (signal_name(self.signal) or self.signal)
  end
  return ("child %d (%s): %s"):format(self.pid, state, text.message(table.concat(self.command, " ")))
end

handle.enclose(Child, "start", "wait", "kill")

---@param value any
---@return boolean
function child.is_child(value)
  return getmetatable(value) == Child
end

---@param path string
---@param checked perfbpf.system.Command
---@param at_once boolean? it is not held
---@return perfbpf.Child?, string?, integer?
local function new(path, checked, at_once)
  local started_at = at_once and core.now() or nil
  local process, message, code = core.spawn(path, checked.arguments, checked.environment,
    checked.cwd, checked.stdin, checked.stdout, checked.stderr, at_once)
  if not process then
    return nil, ("cannot run '%s': %s"):format(checked.arguments[1], message), code
  end
  return setmetatable({
    process = process, pid = process:pid(), state = at_once and "running" or "held", started_at = started_at,
    command = checked.arguments, path = path, options = checked,
  }, Child)
end

--- Gives the child, or closes it and refuses.
---@param self perfbpf.Child
---@param tie perfbpf.system.Tie?
---@return perfbpf.Child?, string?, integer?
local function tether(self, tie)
  local message, code
  self.tie, self.tether, message, code = tie, core.tether(self.pid, tie == "group")
  if not self.tether then
    self:close()
    return nil, ("cannot run '%s': %s"):format(self.command[1], message), code
  end
  return self
end

---@param checked perfbpf.system.Command
---@param tie perfbpf.system.Tie?
---@return perfbpf.Child?, string?, integer?
local function fork(checked, tie)
  local path, message, code = command.find_program(checked)
  if not path then
    return nil, message, code
  end
  local guard <close> = handle.guard()
  local self
  self, message, code = guard:hold(new(path, checked))
  if not self then
    return nil, message, code
  end
  self.waits_for_pipe = await_report(self) == "held by pipe"
  if self.failure then
    return nil, self.failure.message, self.failure.errno
  end
  guard:release()
  -- A held child sees its gate close, unless it is busy opening a pipe.
  if tie or self.waits_for_pipe then
    return tether(self, tie)
  end
  return self
end

--- Forks a child and holds it before exec, so that events can be opened on it first. `child:start`,
--- `child:wait` or `pb.run` starts it. If the script is killed, a child that is still held dies too, and one
--- that has been started lives on.
---@param arguments (string|number)[]|perfbpf.SpawnOptions the program and its arguments; no shell sees them
---@param options? perfbpf.SpawnOptions
---@return perfbpf.Child? child
---@return string? message
---@return integer? errno
function child.spawn(arguments, options)
  return fork(command.check(arguments, options))
end

--- As `spawn`, for a child that the library runs for one call, and that must never outlive the script.
---@param arguments any
---@param options any
---@param tie? perfbpf.system.Tie by default "process", which leaves it the terminal
---@return perfbpf.Child?, string?, integer?
function child.spawn_tied(arguments, options, tie)
  return fork(command.check(arguments, options), tie or "process")
end

--- As `spawn_tied`, but it is never held, which takes less time. If it could not run, `start` says so once it
--- has ended.
---@param path string from `command.find_program`
---@param checked perfbpf.system.Command none of whose streams is a named pipe
---@return perfbpf.Child?, string?, integer?
function child.run_tied(path, checked)
  local self, message, code = new(path, checked, true)
  if not self then
    return nil, message, code
  end
  return tether(self, "process")
end

--- Asks a command to end, as `perf stat --timeout` does, and kills it if it will not.
---@param self perfbpf.Child
function child.finish(self)
  for _, signal in ipairs { "TERM", "KILL" } do
    if not self:poll() then
      self:kill(signal)
    end
    local deadline = core.now() + GRACE_NS
    while not self:poll() and core.now() < deadline do
      core.wait_readable(self:pollfd(), WAIT_MILLISECONDS)
    end
  end
end

--- Has a command run if this process ends, in any way, before the handle is closed.
---@param arguments string[]
---@return perfbpf.Child?, string?, integer?
function child.spawn_at_death(arguments)
  local guard <close> = handle.guard()
  local self, message, code = guard:hold(child.spawn(arguments))
  if self then
    self.process:open_gate(true)
    await_report(self)
  end
  guard:release()
  return self, message, code
end

return child
