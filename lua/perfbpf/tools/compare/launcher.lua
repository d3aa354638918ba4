-- Runs commands with the least work for each run. The events are opened once, on this thread, where they stay
-- disabled; each command inherits them, and its exec enables its copies. So nothing is opened for a run, and
-- its process need not be held, which lets it start by vfork.
local children = require "perfbpf.system.child"
local command = require "perfbpf.system.command"
local core = require "perfbpf.native"
local counting = require "perfbpf.tools.counting"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local privileged = require "perfbpf.perf.privileged"
local proc = require "perfbpf.system.proc"
local session = require "perfbpf.tools.session"
local targets = require "perfbpf.system.target"

---@class perfbpf.tools.Launcher
---@field private options perfbpf.perf.SetOptions
---@field private set perfbpf.Set? which the commands inherit
---@field private anchor perfbpf.Set?
---@field private last_id integer? of the latest task that is known not to have the events, or to have ended
---@field private paths table<perfbpf.tools.Contender, string>
local Launcher = {}
Launcher.__index = Launcher

-- The others are found in the command's own files, or cannot be inherited.
local INHERITABLE = { hardware = true, software = true, tracepoint = true, pmu = true, tool = true }
local MOST_IDS_CHECKED = 64

--- Opening a named pipe would block the child, and with it this thread, beyond the reach of Ctrl-C.
---@param path string?
---@return boolean
local function opens_at_once(path)
  local status = path and path ~= "/dev/null" and core.stat(path)
  return not status or status.kind == "file"
end

--- Whether it can run a contender that has a command. It cannot stop the events when a duration is up.
---@param contender perfbpf.tools.Contender
---@param options perfbpf.perf.SetOptions
---@return boolean
function Launcher.suits(contender, options)
  local checked = contender.plan.subject.command
  for _, spec in ipairs(contender.specs) do
    if not (spec.error or INHERITABLE[spec.kind]) or spec.given.inherit or spec.given.enable_on_exec then
      return false
    end
  end
  return checked ~= nil and options.inherit ~= false and not contender.plan.duration
    and opens_at_once(checked.stdin) and opens_at_once(checked.stdout) and opens_at_once(checked.stderr)
end

---@param options perfbpf.perf.SetOptions for `counting.open`
---@return perfbpf.tools.Launcher
function Launcher.new(options)
  return setmetatable({ options = options, paths = {} }, Launcher)
end

function Launcher:close()
  handle.close_all { self.set, self.anchor }
end

--- Whether a task that started between two ids may still be there. It would be counted into the next run.
---@param previous integer?
---@param latest integer?
---@return boolean
local function may_have_survivors(previous, latest)
  if not (previous and latest) or latest < previous or latest - previous > MOST_IDS_CHECKED then
    return true
  end
  for id = previous + 1, latest do
    if core.stat("/proc/" .. id) then
      return true
    end
  end
  return false
end

--- When all of a thread's events are inherited, the kernel may swap them with a child's copies at a context
--- switch, and that child's exec would use ours up. So the same events are opened once more, as an anchor
--- that is not inherited.
---@param specs perfbpf.event.Specs
---@return true?, string?, integer?
function Launcher:open(specs)
  local guard <close> = handle.guard()
  for _, is_inherited in ipairs { true, false } do
    local options =
      setmetatable({ inherit = is_inherited, at_exec = is_inherited }, { __index = self.options })
    local set, message, code = guard:hold(counting.open(specs, assert(targets.resolve("self")), options))
    if not set then
      return nil, message, code
    end
  end
  self:close()
  self.set, self.anchor = table.unpack(guard:release())
  return true
end

---@param contender perfbpf.tools.Contender
---@return true?, string?, integer?
function Launcher:prepare(contender)
  if not self.paths[contender] then
    local checked = assert(contender.plan.subject.command)
    local path, message, code = command.find_program(checked)
    if not path then
      return nil, message, code
    end
    self.paths[contender] = path
    notes.add_all(self.options.notes, { privileged.note_on_command(checked) })
  end
  local latest = math.tointeger(proc.last_id())
  local ready, message, code
  if may_have_survivors(self.last_id, latest) then
    ready, message, code = self:open(contender.specs)
  else
    ready, message, code = self.set:reset()
  end
  self.last_id = ready and latest
  return ready, message, code
end

---@param contender perfbpf.tools.Contender
---@param while_idle fun()
---@return perfbpf.tools.Trial?, string?, integer?
function Launcher:run(contender, while_idle)
  local guard <close> = handle.guard()
  local ready, message, code = self:prepare(contender)
  local child, outcome, details
  if ready then
    local checked = assert(contender.plan.subject.command)
    child, message, code = guard:hold(children.run_tied(self.paths[contender], checked))
  end
  if not child then
    return nil, message, code
  end
  outcome, message, code = session.await(child, { while_idle = while_idle })
  local set = assert(self.set)
  if outcome then
    details, message, code = set:details()
  end
  if not details then
    return nil, message, code
  end
  -- The set's own clocks are this thread's.
  local times = {
    duration_time = (child.ended_at or core.now()) - child.started_at, user_time = child.user_time,
    system_time = child.system_time,
  }
  for index, spec in ipairs(set.specs) do
    if spec.tool then
      details[index].count = times[spec.tool]
    end
  end
  return { outcome = outcome, set = set, details = details }
end

return Launcher
