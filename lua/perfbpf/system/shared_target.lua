-- pb.target: one way of saying what to measure that every call takes, so that a script need not know
-- whether it was given a command, a process or the machine.
local check = require "perfbpf.util.check"
local children = require "perfbpf.system.child"
local command = require "perfbpf.system.command"
local cpus = require "perfbpf.system.cpus"
local notes = require "perfbpf.util.notes"
local reviews = require "perfbpf.util.reviews"
local targets = require "perfbpf.system.target"
local text = require "perfbpf.util.text"

local shared_target = {}

local RULES = check.join_rules(targets.RULES, command.OPTIONS, { command = "any", duration = check.seconds })

local NOT_STARTED = "'%s' has not been started, so its links and sets have seen nothing; give its target to "
  .. "pb.run, as in pb.run { target }"
local SUPERSEDED = "'%s' runs anew, in a process that the links and sets of its earlier run do not see; "
  .. "close them, and make them again before each run"

local WEAK = { __mode = "k" }

local Shared = { __name = "perfbpf.shared_target" }

--- A command's process that was made before its run, so that events could be opened on it.
---@class perfbpf.system.Reservation
---@field arguments table the target's `command` at that time
---@field child perfbpf.Child
---@field dependents table<table, true> the handles that were opened on it; weak
---@field earlier table<table, true> those that were opened on the processes before it; weak
---@field is_taken boolean? by its run

--- The latest of each target. It is kept apart, as the script may read and set all of a target's fields.
---@type table<perfbpf.RunTarget, perfbpf.system.Reservation>
local reservations = setmetatable({}, WEAK)

---@param self table
---@param names table<string, any>
---@return table? those of its fields; nil if it has none
local function pick(self, names)
  local picked = {}
  for name in pairs(names) do
    picked[name] = self[name]
  end
  return next(picked) and picked
end

---@param given table checked
---@return string?
local function describe_subject(given)
  local tasks = given.pid and (given.pid[2] and "processes " or "process ") .. table.concat(given.pid, ", ")
    or given.process and "processes named " .. given.process
    or given.tid and "thread " .. given.tid
    or given.cgroup and "cgroup " .. given.cgroup
  local where = given.cpu == "all" and "all CPUs" or given.cpu and "CPUs " .. cpus.format(given.cpu)
  return tasks and where and tasks .. " on " .. where or tasks or where
end

---@return string
function Shared:__tostring()
  local given = check.options(self, "target", RULES)
  local phrase = describe_subject(given)
  if given.command then
    local quoted = "'" .. table.concat(command.check(given.command).arguments, " ") .. "'"
    phrase = phrase and ("%s, while %s runs"):format(phrase, quoted) or quoted
  end
  local lasting = given.duration and (", for %g s"):format(given.duration) or ""
  return text.message((phrase or "the default target") .. lasting)
end

--- Makes a target that several calls can share. It is a copy of `options`, and every call takes it, even if
--- it has `command` or `duration`. Calls that open or attach, such as `pb.open` and `pb.probe`, all get the
--- same process for the command, held before exec. `pb.run { target }`, or a call that waits for its target
--- such as `pb.stat`, then starts that process and lasts as long as the target does.
---@param options perfbpf.RunTarget
---@return perfbpf.RunTarget
function shared_target.new(options)
  if rawget(check.type(options, "target: the argument", "table"), 1) ~= nil then
    check.raise("a list is no target: to run a command, write { command = { ... } }")
  end
  local self = {}
  for name in pairs(check.options(options, "target", RULES)) do
    self[name] = options[name]
  end
  local spawn_options = pick(self, command.OPTIONS)
  if self.command ~= nil then
    command.check(self.command, spawn_options)
    self.command = check.options(self.command, "spawn", check.join_rules({ "any" }, command.OPTIONS))
  elseif spawn_options then
    check.raise("target: '%s' needs a command", (next(spawn_options)))
  elseif next(self) == nil then
    check.raise("the target is an empty table; give it a command, pid, process, tid, cpu or cgroup")
  end
  return setmetatable(self, Shared)
end

---@param dependents table<table, true>
---@param child perfbpf.Child
---@param sentence string with a place for its command
local function tell(dependents, child, sentence)
  local open = {} -- a copy, as pb.on_note may open more
  for dependent in pairs(dependents) do
    if not dependent.closed then
      open[#open + 1] = dependent
    end
  end
  for _, dependent in ipairs(open) do
    notes.add(dependent.notes, sentence:format(table.concat(child.command, " ")))
  end
end

---@param reservation perfbpf.system.Reservation
---@return boolean
local function is_waiting(reservation)
  return not reservation.is_taken and not reservation.child.closed and reservation.child:is_held()
end

---@param reservation perfbpf.system.Reservation
local function note_forgotten(reservation)
  if is_waiting(reservation) then
    tell(reservation.dependents, reservation.child, NOT_STARTED)
  end
end

--- The reservation for the next run, which is made if need be.
---@param self perfbpf.RunTarget
---@return perfbpf.system.Reservation?, string?, integer?
local function reserve(self)
  local last = reservations[self]
  if last and is_waiting(last) and last.arguments == self.command then
    return last
  end
  local child, message, code = children.spawn_tied(self.command, pick(self, command.OPTIONS))
  if not child then
    return nil, message, code
  end
  local reservation = {
    arguments = self.command, child = child, dependents = setmetatable({}, WEAK),
    earlier = last and last.earlier or setmetatable({}, WEAK),
  }
  if last then
    for dependent in pairs(last.dependents) do
      reservation.earlier[dependent] = true
    end
    if not last.is_taken then
      last.child:close()
    end
  end
  reservations[self] = reservation
  reviews.enrol(reservation, note_forgotten)
  return reservation
end

--- What to open events on.
---@param self perfbpf.RunTarget
---@param default? "self"|"cpus" what one with only a duration means
---@return perfbpf.system.Target?, string?, integer?
function shared_target.resolve(self, default)
  local subject = pick(self, targets.RULES)
  if subject or not self.command then
    return targets.resolve(subject, default)
  end
  local reservation, message, code = reserve(self)
  if not reservation then
    return nil, message, code
  end
  local resolved, reason, child_code = targets.resolve(reservation.child)
  if not resolved then
    return nil, reason, child_code
  end
  resolved.dependents = reservation.dependents
  return resolved
end

--- Its command, held, for the caller to start and to close. All that was opened on the target since its
--- last run is on this process.
---@param self perfbpf.RunTarget
---@return perfbpf.Child?, string?, integer?
function shared_target.take_child(self)
  local reservation, message, code = reserve(self)
  if not reservation then
    return nil, message, code
  end
  tell(reservation.earlier, reservation.child, SUPERSEDED)
  reservation.is_taken = true
  return reservation.child
end

return shared_target
