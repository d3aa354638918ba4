-- pb.target: one way of saying what to measure that every call takes, so that a script need not know
-- whether it was given a command, a process or the machine.
local check = require "perfbpf.util.check"
local children = require "perfbpf.system.child"
local command = require "perfbpf.system.command"
local cpus = require "perfbpf.system.cpus"
local targets = require "perfbpf.system.target"
local text = require "perfbpf.util.text"

local shared_target = {}

local RULES = check.join_rules(targets.RULES, command.OPTIONS, { command = "any", duration = check.seconds })

-- Its metatable is hidden, so that the calls that run to the end take it for the plain table that it is.
local Shared = { __metatable = false }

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

---@param value any
---@return boolean
function shared_target.is_shared(value)
  return debug.getmetatable(value) == Shared
end

--- Makes a target that every call takes, even with `command` or `duration`. It is a copy of the table.
--- Calls that open or attach hold its command before exec, all the same process. `pb.run { target }`, or
--- a call that runs to the end, then starts that process and lasts as long as the target does.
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

--- What to open events on.
---@param self perfbpf.RunTarget
---@param default? "self"|"cpus" what one with only a duration means
---@return perfbpf.system.Target?, string?, integer?
function shared_target.resolve(self, default)
  local subject = pick(self, targets.RULES)
  if subject or not self.command then
    return targets.resolve(subject, default)
  end
  local child, message, code = children.reserve(self.command, pick(self, command.OPTIONS))
  if not child then
    return nil, message, code
  end
  return targets.resolve(child)
end

--- Its command, held, for the caller to start and to close.
---@param self perfbpf.RunTarget
---@return perfbpf.Child?, string?, integer?
function shared_target.spawn(self)
  return children.spawn_tied(self.command, pick(self, command.OPTIONS))
end

return shared_target
