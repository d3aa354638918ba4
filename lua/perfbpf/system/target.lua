-- What to measure: turns each way of saying it into one checked form.
local check = require "perfbpf.util.check"
local copy_of = require "perfbpf.util.copy"
local core = require "perfbpf.native"
local cpus = require "perfbpf.system.cpus"
local errno = require "perfbpf.util.errno"
local format = require "perfbpf.util.format"

local target = {}

--- What to measure. Give at most one of `pid`, `process`, `tid` and `cgroup`. `cpu` may stand alone or with
--- one of them: `{ pid = 42, cpu = 0 }` counts process 42 only while it runs on CPU 0.
---@class perfbpf.TargetOptions
---@field cpu? "all"|integer|integer[]|string one CPU, a list, or a list in the kernel's notation, such as
--- "0-3,8"
---@field pid? integer|integer[] processes, with their threads, and the threads and children that they start
--- later
---@field process? string as `pid`, for every process of this name except the script's own
---@field children? boolean with `pid` or `process`: true also covers the descendants that already exist. By
--- default they are left out with a note, and false leaves them out with no note.
---@field tid? integer one thread
---@field cgroup? string a control group's directory, or its name under the cgroup mount

---@class perfbpf.system.Target
---@field kind "self"|"thread"|"process"|"child"|"command"|"cpus"|"cgroup"
---@field pids integer[]? the processes that were named: one for a child or "self"; see `target.processes`
---@field pid integer? the only one of `pids`, if the target can have no other process that already runs
---@field name string? by which `pids` were found
---@field children boolean?
---@field tid integer? of a thread or "self"
---@field cpus integer[]? sorted; nil unless the user restricted them
---@field child perfbpf.Child?
---@field command perfbpf.system.Command? one that has yet to be spawned; no event opens on it
---@field cgroup string? a directory
---@field dependents table<table, true>? the handles that were opened on the command of a `pb.target`
local Target = { __name = "perfbpf.target" }

local LARGEST_ID = (1 << 31) - 1
local EXPECTED = '"self", a child, or a table with pid, process, tid, cpu or cgroup'
local MOST_IDS_SHOWN = 8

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

---@param items any[]
---@param what string
---@param least integer
---@param noun string
---@return integer[] ids sorted and distinct
local function check_ids(items, what, least, noun)
  local list, seen = {}, {}
  for _, item in ipairs(items) do
    local id = check.integer(item, what, least, LARGEST_ID)
    if not seen[id] then
      list[#list + 1], seen[id] = id, true
    end
  end
  if #list == 0 then
    check.raise("%s must name at least one %s", what, noun)
  end
  table.sort(list)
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
  return check_ids(as_list(value, what), what, 0, "CPU")
end

---@param value any
---@param what string
---@return integer[]
local function check_pids(value, what)
  local is_list = type(value) == "table" and not rawget(debug.getmetatable(value) or {}, "__name")
  return check_ids(is_list and check.list(value, what) or { value }, what, 1, "process")
end

---@param value any
---@param what string
---@return string
local function check_name(value, what)
  if check.text(value, what) == "" then
    check.raise("%s is empty; give a process's name, as ps -e shows it", what)
  end
  return value
end

local function refuse_recording()
  check.raise("a recording is a target only for pb.profile and pb.memory; pb.read gives its records")
end

target.RULES = {
  pid = check_pids, process = check_name, children = "boolean", tid = check.range(1, LARGEST_ID),
  cpu = check_cpus, cgroup = check.text, file = refuse_recording,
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

--- Why a target that follows tasks has none left.
---@param t perfbpf.system.Target
---@return string
function target.gone(t)
  local id = t.tid or t.pid
  if id then
    return target.missing(id, t.tid and "thread" or "process")
  end
  return ("no such process: nothing is left of %s"):format(t)
end

---@param id integer
---@return boolean
local function is_missing(id)
  return not core.stat("/proc/" .. id) and core.stat("/proc/self") ~= nil
end

---@param t perfbpf.system.Target
---@return string? message if /proc has none of its processes, or lacks its thread
function target.find_missing(t)
  local ids = t.tid and { t.tid } or t.pids
  for _, id in ipairs(ids or {}) do
    if not is_missing(id) then
      return nil
    end
  end
  return ids and target.gone(t)
end

---@param pids integer[]
---@return string? message if one of them is no process
local function find_unfit(pids)
  for _, id in ipairs(pids) do
    local status = require("perfbpf.system.proc").status(id)
    local owner = status and status.pid
    if owner and owner ~= id then
      return ("%d is a thread of process %d: write { tid = %d } or { pid = %d }"):format(id, owner, id, owner)
    elseif is_missing(id) then
      return target.missing(id, "process")
    end
  end
  return nil
end

---@param given table
---@return perfbpf.system.Target?, string?, integer?
local function locate_processes(given)
  local pids = given.pid
  local message
  if pids then
    message = find_unfit(pids)
  else
    pids, message = require("perfbpf.system.lineage").named(given.process)
  end
  if message then
    return nil, message, errno.ESRCH
  end
  local is_alone = #pids == 1 and not given.children and not given.process
  return {
    kind = "process", pids = pids, pid = is_alone and pids[1] or nil, name = given.process,
    children = given.children,
  }
end

---@param given table
---@return perfbpf.system.Target?, string?, integer?
local function locate(given)
  if given.pid or given.process then
    return locate_processes(given)
  elseif given.cgroup then
    local path, message, code = require("perfbpf.system.cgroup").locate(given.cgroup)
    return path and { kind = "cgroup", cgroup = path }, message, code
  elseif given.tid and is_missing(given.tid) then
    return nil, target.missing(given.tid, "thread"), errno.ESRCH
  end
  return { kind = given.tid and "thread" or "cpus", tid = given.tid }
end

---@param value table
---@return perfbpf.system.Target?, string?, integer?
local function from_table(value)
  for _, name in ipairs { "command", "duration" } do
    if rawget(value, name) ~= nil then
      check.raise("a target with '%s' is for pb.stat and the other calls that run to the end; "
        .. "here, give a child from pb.spawn, or a pid, process, tid, cpu or cgroup, or use pb.target", name)
    end
  end
  if rawget(value, 1) ~= nil then
    check.raise("a list is no target: to run a command, give pb.spawn { ... }")
  end
  local given = check.options(value, "target", target.RULES)
  local subjects = 0
  for _, name in ipairs { "pid", "process", "tid", "cgroup" } do
    subjects = subjects + (given[name] and 1 or 0)
  end
  if subjects > 1 then
    check.raise("a target takes only one of pid, process, tid and cgroup")
  elseif given.children ~= nil and not (given.pid or given.process) then
    check.raise("target: 'children' needs pid or process")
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

--- Whether it is from `pb.target`. This loads no module.
---@param value any
---@return boolean
function target.is_shared(value)
  local meta = type(value) == "table" and getmetatable(value)
  return type(meta) == "table" and rawget(meta, "__name") == "perfbpf.shared_target"
end

--- Records that the script has opened a handle on a target, which then tells if that handle can see nothing.
--- A refusal passes through.
---@generic T
---@param t perfbpf.system.Target
---@param opened T
---@param ... any
---@return T, any ...
function target.bind(t, opened, ...)
  if opened and t.dependents then
    t.dependents[opened] = true
    for index = 1, rawlen(opened) do -- the parts of a gathered link outlive it
      t.dependents[opened[index]] = true
    end
  end
  return opened, ...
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
    local pid = core.getpid()
    return setmetatable({ kind = "self", pid = pid, pids = { pid }, tid = core.gettid() }, Target)
  elseif type(value) ~= "table" then
    check.wrong_type(value, "the target", EXPECTED)
  elseif meta and require("perfbpf.system.child").is_child(value) then
    if value:poll() then
      local message = "no such process: child %d (%s) has already ended"
      return nil, message:format(value.pid, value.command[1]), errno.ESRCH
    end
    return setmetatable({ kind = "child", pid = value.pid, pids = { value.pid }, child = value }, Target)
  elseif target.is_shared(value) then
    return require("perfbpf.system.shared_target").resolve(value, default)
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

--- The same tasks, on whichever CPU they run.
---@param t perfbpf.system.Target
---@return perfbpf.system.Target
function target.on_any_cpu(t)
  local copy = setmetatable(copy_of(t), Target)
  copy.cpus = nil
  return copy
end

--- A command that has yet to be spawned, for finding the files that it will run.
---@param command perfbpf.system.Command
---@return perfbpf.system.Target
function target.of_command(command)
  return setmetatable({ kind = "command", command = command }, Target)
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

--- The children that one of its processes has now, and that the target takes in.
---@param t perfbpf.system.Target
---@param pid integer
---@return integer[]
function target.children_of(t, pid)
  if not (t.children or t.name) then
    return {}
  end
  return require("perfbpf.system.lineage").children(pid, not t.children and t.name or nil)
end

--- Its processes as they are now: those that were named, and the descendants that it takes in.
--- One thread has none, and nor have CPUs or a cgroup.
---@param t perfbpf.system.Target
---@return integer[] pids
function target.processes(t)
  if t.pid or not t.pids then
    return { t.pid }
  end
  return require("perfbpf.system.lineage").walk(t.pids, function(pid) return target.children_of(t, pid) end)
end

---@param ids integer[]
---@return string
local function list_ids(ids)
  return format.some_of(ids, MOST_IDS_SHOWN)
end

--- What whoever starts to measure it must note: that it leaves out children which already run.
---@param t perfbpf.system.Target
---@return string[] sentences
function target.notes(t)
  if t.children ~= nil or t.kind ~= "process" and (t.kind ~= "child" or target.is_held(t)) then
    return {}
  end
  local others = require("perfbpf.system.lineage").children_beyond(target.processes(t))
  if not others[1] then
    return {}
  end
  local remedy = t.child and ("give { pid = %d, children = true }"):format(t.pid)
    or "add children = true to the target"
  return {
    ("the children that %s already had (%s) are left out; %s to take in all descendants")
      :format(t, list_ids(others), remedy),
  }
end

---@param t perfbpf.system.Target
---@return string
local function describe_processes(t)
  local phrase = (#t.pids == 1 and "process " or "processes ") .. list_ids(t.pids)
  return phrase .. (t.name and " (" .. t.name .. ")" or "") .. (t.children and " with descendants" or "")
end

---@type table<string, fun(t: perfbpf.system.Target): string>
local DESCRIPTIONS = {
  self = function() return "this thread" end,
  thread = function(t) return "thread " .. t.tid end,
  process = describe_processes,
  command = function(t) return "'" .. table.concat(t.command.arguments, " ") .. "'" end,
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
