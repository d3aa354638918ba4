-- What pb.compare is to compare: each way of saying it, checked and named.
local check = require "perfbpf.util.check"
local children = require "perfbpf.system.child"
local command = require "perfbpf.system.command"
local session = require "perfbpf.tools.session"
local targets = require "perfbpf.system.target"
local text = require "perfbpf.util.text"

local contenders = {}

--- One target of `pb.compare`: a function, a command's arguments as `pb.spawn` takes them, or a target with a
--- `command` or a `duration`.
---@alias perfbpf.Contender function|(string|number)[]|perfbpf.RunTarget

---@class perfbpf.tools.Contender
---@field name string
---@field target function|table for `session.plan`
---@field plan perfbpf.tools.Session
---@field specs? perfbpf.event.Specs

local EXPECTED = 'a function or a command, such as { "ls", "-l" }'

--- Each run reads nothing and prints nothing but its errors, unless the script says otherwise.
---@param given table
---@return table target
local function as_target(given)
  local target = {}
  for key, value in pairs(rawget(given, 1) ~= nil and { command = given } or given) do
    target[key] = value
  end
  if target.command ~= nil then
    target.stdin, target.stdout = target.stdin or "/dev/null", target.stdout or "/dev/null"
  end
  return target
end

---@param fn function
---@return string
local function name_of_function(fn)
  local info = debug.getinfo(fn, "S")
  return info.what == "C" and "a C function"
    or ("the function at %s:%d"):format(text.base_name(info.short_src), info.linedefined)
end

---@param given any
---@return perfbpf.tools.Contender?, string?, integer?
local function new(given)
  if children.is_child(given) then
    check.raise("compare: a child runs only once; give its command instead")
  elseif type(given) ~= "function" and check.describe(given) ~= "table" and not targets.is_shared(given) then
    check.wrong_type(given, "compare: each target", EXPECTED)
  end
  local target = type(given) == "table" and as_target(given) or given
  local plan, message, code = session.plan(target)
  if not plan then
    return nil, message, code
  elseif not (plan.fn or plan.command or plan.duration) then
    check.raise("compare: a run on %s needs a command or a duration to end it", plan.subject)
  end
  local name = plan.fn and name_of_function(plan.fn) or tostring(plan.subject)
  if plan.command then
    local words = table.concat(command.check(plan.command, plan.spawn_options).arguments, " ")
    name = plan.target and ("%s (%s)"):format(words, name) or words
  end
  return { name = name, target = target, plan = plan }
end

---@param value any
---@return boolean
local function may_be_options(value)
  return value == nil or check.describe(value) == "table" and rawget(value, 1) == nil
    and rawget(value, "command") == nil and rawget(value, "duration") == nil
end

--- The events may be left out, and are then nil.
---@param events any
---@param given any
---@param options any
---@return any events
---@return any targets
---@return any options
function contenders.arguments(events, given, options)
  if options == nil and (type(events) == "table" or type(events) == "function") and may_be_options(given) then
    return nil, events, given
  elseif type(options) == "table" and rawget(options, 1) ~= nil or type(options) == "function" then
    check.raise("compare: give all the targets in one list, as in pb.compare(events, { old, new })")
  end
  return events, given, options
end

---@param given any a list of contenders, or one that is no list itself
---@param names string[]?
---@return perfbpf.tools.Contender[]?, string?, integer?
function contenders.check(given, names)
  check.type(given, "compare: the targets", "table|function")
  local is_list = type(given) == "table" and rawget(given, 1) ~= nil
  if type(given) == "table" and not (is_list or given.command or given.duration) then
    check.raise('compare: the targets must be a list, such as { { "ls" }, { "ls", "-l" } }; to label them, '
      .. "give the option names")
  end
  local list = {}
  for index, each in ipairs(is_list and check.list(given, "compare: the targets") or { given }) do
    local contender, message, code = new(each)
    if not contender then
      return nil, message, code
    end
    list[index], contender.name = contender, names and names[index] or contender.name
  end
  if names and #names ~= #list then
    check.raise("compare: there are %d names for %d targets", #names, #list)
  end
  return list
end

return contenders
