-- What to measure: turns each way of saying it into one checked form.
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local cpus = require "perfbpf.system.cpus"
local errno = require "perfbpf.util.errno"

local target = {}

--- A target as a table. Give one of `pid`, `tid` and `cgroup`, or `cpu`, or `cpu` with one of them.
---@class perfbpf.TargetOptions
---@field cpu? "all"|integer|integer[]|string CPUs, also as the kernel lists them: "0-3,8"
---@field pid? integer a process, with its threads and the threads and children that it starts later
---@field tid? integer one thread
---@field cgroup? string a control group's directory, or its name under the cgroup mount

---@class perfbpf.system.Target
---@field kind "self"|"thread"|"process"|"child"|"cpus"|"cgroup"
---@field pid integer? of a process, a child or "self"
---@field tid integer? of a thread or "self"
---@field cpus integer[]? sorted; nil unless the user restricted them
---@field child perfbpf.Child?
---@field cgroup string? a directory
local Target = { __name = "perfbpf.target" }

local LARGEST_ID = (1 << 31) - 1
local EXPECTED = '"self", a child, or a table with pid, tid, cpu or cgroup'

---@param value any
---@param what string
---@return any[]
local function as_list(value, what)
  if type(value) == "table" then
    return check.list(value, what)
  elseif type(value) ~= "string" then
    return { value }
  end
  local list = cpus.parse(value) or {}
  if not list[1] then
    check.wrong_type(value, what, '"all", a number, a list of numbers or a range such as "0-3"')
  end
  return list
end

---@param value any
---@param what string
---@return integer[]|"all"
local function check_cpus(value, what)
  if value == "all" then
    return value
  elseif value == -1 then
    check.raise('%s is out of range: -1; write "all", or leave it out beside pid or tid', what)
  end
  local list, seen = {}, {}
  for _, item in ipairs(as_list(value, what)) do
    local cpu = check.integer(item, what, 0, LARGEST_ID)
    if not seen[cpu] then
      list[#list + 1], seen[cpu] = cpu, true
    end
  end
  if #list == 0 then
    check.raise("%s must name at least one CPU", what)
  end
  table.sort(list)
  return list
end

target.RULES = {
  pid = check.range(1, LARGEST_ID), tid = check.range(1, LARGEST_ID),
  cpu = check_cpus, cgroup = check.text,
}

---@param list integer[]
---@return string? message if one of them is not online
local function find_offline(list)
  local online = cpus.online()
  local cpu = cpus.without(list, online)[1]
  if not cpu then
    return nil
  end
  local exists = core.stat("/sys/devices/system/cpu/cpu" .. cpu)
  return ("CPU %d %s; the online CPUs are %s"):format(
    cpu, exists and "is offline" or "does not exist", cpus.format(online))
end

--- Why a process or a thread cannot be measured.
---@param id integer
---@param noun string
---@return string
function target.missing(id, noun)
  return ("no such %s: %d has exited, or belongs to another pid namespace"):format(noun, id)
end

---@param t { pid: integer?, tid: integer? }
---@return string? message if it names a process or a thread that /proc does not have
function target.find_missing(t)
  local id = t.pid or t.tid
  if id and not core.stat("/proc/" .. id) and core.stat("/proc/self") then
    return target.missing(id, t.pid and "process" or "thread")
  end
  return nil
end

---@param given table
---@return perfbpf.system.Target?, string?, integer?
local function locate(given)
  local missing = target.find_missing(given)
  if missing then
    return nil, missing, errno.ESRCH
  elseif given.pid then
    local id = given.pid
    local status = require("perfbpf.system.proc").status(id)
    local owner = status and status.pid
    if owner and owner ~= id then
      local message = "%d is a thread of process %d: write { tid = %d } or { pid = %d }"
      return nil, message:format(id, owner, id, owner), errno.ESRCH
    end
    return { kind = "process", pid = id }
  elseif given.cgroup then
    local path, message, code = require("perfbpf.system.cgroup").locate(given.cgroup)
    return path and { kind = "cgroup", cgroup = path }, message, code
  end
  return { kind = given.tid and "thread" or "cpus", tid = given.tid }
end

---@param value table
---@return perfbpf.system.Target?, string?, integer?
local function from_table(value)
  for _, name in ipairs { "command", "duration" } do
    if rawget(value, name) ~= nil then
      check.raise("a target with '%s' is for pb.stat, pb.funcstat, pb.profile and pb.memory; "
        .. "here, give a child from pb.spawn, or a pid, tid, cpu or cgroup", name)
    end
  end
  if rawget(value, 1) ~= nil then
    check.raise("a list is no target: to run a command, give pb.spawn { ... }")
  end
  local given = check.options(value, "target", target.RULES)
  if (given.pid and 1 or 0) + (given.tid and 1 or 0) + (given.cgroup and 1 or 0) > 1 then
    check.raise("a target takes only one of pid, tid and cgroup")
  elseif next(given) == nil then
    check.raise("the target is an empty table; it must be %s", EXPECTED)
  end
  local chosen = given.cpu ~= "all" and given.cpu or nil
  local offline = chosen and find_offline(chosen)
  if offline then
    return nil, offline, errno.ENODEV
  end
  local found, message, code = locate(given)
  if not found then
    return nil, message, code
  end
  found.cpus = chosen
  return setmetatable(found, Target)
end

---@param value any
---@return boolean
function target.is_target(value)
  return getmetatable(value) == Target
end

--- Checks a target. Raises for a malformed one, and refuses one that does not exist.
---@param value any
---@param default? "self"|"cpus" what nil means: the calling thread unless given, or all CPUs
---@return perfbpf.system.Target? target
---@return string? message
---@return integer? errno
function target.resolve(value, default)
  if value == nil then
    value = default == "cpus" and { cpu = "all" } or "self"
  end
  local meta = getmetatable(value)
  if meta == Target then
    return value
  elseif value == "self" then
    return setmetatable({ kind = "self", pid = core.getpid(), tid = core.gettid() }, Target)
  elseif type(value) ~= "table" then
    check.wrong_type(value, "the target", EXPECTED)
  elseif meta and require("perfbpf.system.child").is_child(value) then
    if value:poll() then
      local message = "no such process: child %d (%s) has already ended"
      return nil, message:format(value.pid, value.command[1]), errno.ESRCH
    end
    return setmetatable({ kind = "child", pid = value.pid, child = value }, Target)
  elseif type(meta) == "table" and meta.__name then
    check.wrong_type(value, "the target", EXPECTED)
  end
  return from_table(value)
end

--- All tasks on all CPUs.
---@return perfbpf.system.Target
function target.everything()
  return setmetatable({ kind = "cpus" }, Target)
end

--- One thread, or all tasks, on some CPUs. The thread need not exist.
---@param tid integer? nil for all tasks
---@param chosen integer[]? nil for all CPUs
---@return perfbpf.system.Target
function target.of(tid, chosen)
  local kind = tid and "thread" or "cpus"
  return setmetatable({ kind = kind, tid = tid, cpus = chosen and check_cpus(chosen, "cpu") }, Target)
end

--- Whether it is a child that has yet to exec.
---@param t perfbpf.system.Target
---@return boolean
function target.is_held(t)
  return t.child ~= nil and t.child:is_held()
end

--- Whether its events follow tasks rather than stay on CPUs.
---@param t perfbpf.system.Target
---@return boolean
function target.follows_tasks(t)
  return t.kind ~= "cpus" and t.kind ~= "cgroup"
end

--- The process or thread whose own files a short name such as "libc" means first. A held child is
--- still a copy of this process, so its mappings say nothing of the program that it will run.
---@param t perfbpf.system.Target
---@return integer?
function target.running_pid(t)
  if target.is_held(t) then
    return nil
  end
  return t.pid or t.tid
end

---@type table<string, fun(t: perfbpf.system.Target): string>
local DESCRIPTIONS = {
  self = function() return "this thread" end,
  thread = function(t) return "thread " .. t.tid end,
  process = function(t) return "process " .. t.pid end,
  child = function(t) return "'" .. table.concat(t.child.command, " ") .. "'" end,
  cgroup = function(t) return "cgroup " .. t.cgroup end,
}

--- A phrase such as "process 42 on CPUs 0-1".
---@param t perfbpf.system.Target
---@return string
function target.describe(t)
  local where = t.cpus and (#t.cpus == 1 and "CPU " or "CPUs ") .. cpus.format(t.cpus)
  if t.kind == "cpus" then
    return where or "all CPUs"
  end
  return DESCRIPTIONS[t.kind](t) .. (where and " on " .. where or "")
end
Target.__tostring = target.describe

return target
