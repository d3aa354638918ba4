-- What to measure: turns each way of saying it into one checked form.
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local cpus = require "perfbpf.system.cpus"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"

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
local LARGEST_CPU = 65535
local EXPECTED = '"self", a child, or a table with pid, tid, cpu or cgroup'

---@param text string
---@param what string
---@return integer[]
local function parse_cpus(text, what)
  local list = {}
  for range in (text .. ","):gmatch("%s*([^,]-)%s*,") do
    local first, last = range:match("^(%d+)%-(%d+)$")
    first = tonumber(first or range:match("^%d+$") or "")
    last = last and tonumber(last) or first
    if not first or first > last or last > LARGEST_CPU or #list > LARGEST_CPU then
      check.wrong_type(text, what, '"all", a number, a list of numbers or a range such as "0-3"')
    end
    for cpu = first, last do
      list[#list + 1] = cpu
    end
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
  local given = type(value) == "string" and parse_cpus(value, what)
    or type(value) == "table" and check.list(value, what) or { value }
  local list, seen = {}, {}
  for _, item in ipairs(given) do
    local cpu = check.integer(item, what, 0, LARGEST_ID)
    list[#list + 1], seen[cpu] = not seen[cpu] and cpu or nil, true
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
  local online, is_online = cpus.online(), {}
  for _, cpu in ipairs(online) do
    is_online[cpu] = true
  end
  for _, cpu in ipairs(list) do
    if not is_online[cpu] then
      local exists = core.stat("/sys/devices/system/cpu/cpu" .. cpu)
      return ("CPU %d %s; the online CPUs are %s"):format(
        cpu, exists and "is offline" or "does not exist", cpus.format(online))
    end
  end
end

--- Why a process or a thread cannot be measured.
---@param id integer
---@param noun string
---@return string
function target.missing(id, noun)
  return ("no such %s: %d has exited, or belongs to another pid namespace"):format(noun, id)
end

---@param given table
---@return perfbpf.system.Target?, string?, integer?
local function locate(given)
  local id = given.pid or given.tid
  if id and not core.stat("/proc/" .. id) and core.stat("/proc/self") then
    return nil, target.missing(id, given.pid and "process" or "thread"), errno.ESRCH
  elseif given.pid then
    local owner = tonumber((file.read("/proc/" .. id .. "/status") or ""):match("\nTgid:%s*(%d+)"))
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
---@param default? any what nil means: "self" unless given; "cpus" or "all" for every CPU
---@return perfbpf.system.Target? target
---@return string? message
---@return integer? errno
function target.resolve(value, default)
  if value == nil then
    value = (default == "cpus" or default == "all") and { cpu = "all" } or default or "self"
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

--- The process or thread that a target names, in which a probe's library is to be looked for.
---@param value any a target in any form, which need not be valid
---@return integer?
function target.running_id(value)
  local id = type(value) == "table" and not getmetatable(value) and (value.pid or value.tid)
  return math.type(id) == "integer" and id > 0 and id <= LARGEST_ID and id or nil
end

--- The target that descriptors which were opened elsewhere are on.
---@param descriptors perfbpf.perf.Descriptor[]
---@return perfbpf.system.Target
function target.of_descriptors(descriptors)
  local tid, chosen = descriptors[1] and descriptors[1].tid or -1, {}
  for _, descriptor in ipairs(descriptors) do
    chosen[#chosen + 1] = descriptor.cpu ~= -1 and descriptor.cpu or nil
  end
  return setmetatable({
    kind = tid == -1 and "cpus" or "thread", tid = tid ~= -1 and tid or nil,
    cpus = chosen[1] and check_cpus(chosen, "cpu"),
  }, Target)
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
