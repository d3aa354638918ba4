-- Mistakes in a call. Each check raises at the script's own line, and returns the checked value.
local hooks = require "perfbpf.util.hooks"
local suggest = require "perfbpf.util.suggest"
local text = require "perfbpf.util.text"

local check = {}

--- The chunk name that all of the library's Lua files start with.
check.LIBRARY_ROOT = debug.getinfo(1, "S").source:gsub("/util/check%.lua$", "")

local FIRST_INEXACT_FLOAT = 1 << 53
local LONGEST_QUOTED = 60
local NO_CALLER = { source = "=?", short_src = "?", currentline = 1 }

---@param source string a chunk's name
---@return boolean
function check.is_library(source)
  local root = check.LIBRARY_ROOT
  return source:sub(1, #root + 1) == root .. "/" or source == root .. ".lua"
end

--- The innermost call that the script made.
---@return debuginfo frame with its source and line; a stand-in if only C has called
---@return integer level as the caller of this function counts
function check.caller()
  local level = 2
  local frame = debug.getinfo(level, "Sl")
  while frame and (frame.currentline <= 0 or check.is_library(frame.source)) do
    level = level + 1
    frame = debug.getinfo(level, "Sl")
  end
  return frame or NO_CALLER, level - 1
end

--- The file and the line of that call.
---@return string
function check.where()
  local frame = check.caller()
  return ("%s:%d"):format(frame.source:match("^@(.*)") or frame.short_src, frame.currentline)
end

--- Raises at the first line outside the library.
---@param format string
---@param ... any
---@return any never
function check.raise(format, ...)
  local message = text.message(format:format(...))
  if hooks.to_raise then
    local is_located = check.caller().source ~= NO_CALLER.source -- a typed expression is a tail call
    error(hooks.to_raise(is_located and check.where() .. ": " .. message or message), 0)
  end
  error(message, (select(2, check.caller())))
end

--- A short description of a value, for messages.
---@param value any
---@return string
function check.describe(value)
  local kind = type(value)
  if kind == "string" then
    return "'" .. text.printable(value:sub(1, LONGEST_QUOTED)) .. (#value > LONGEST_QUOTED and "...'" or "'")
  elseif kind == "number" or kind == "boolean" then
    return tostring(value)
  end
  local meta = debug.getmetatable(value)
  local name = meta and rawget(meta, "__name")
  return type(name) == "string" and name or kind
end

---@param value any
---@param what string
---@param expected string such as "a string or a table"
function check.wrong_type(value, what, expected)
  check.raise("%s must be %s, got %s", what, expected, check.describe(value))
end

--- The check of `self` for the methods of a class that has a `__name`.
---@param class table
---@param noun string what messages call it
---@return fun(value: any): any check gives the value, or raises unless it is of that class
function check.instance_of(class, noun)
  return function(value)
    if getmetatable(value) ~= class then
      check.wrong_type(value, noun, ("a %s (methods are called with ':')"):format(class.__name))
    end
    return value
  end
end

---@generic T
---@param value T
---@param what string
---@param kinds string Lua type names joined by "|"
---@return T
function check.type(value, what, kinds)
  if not kinds:find(type(value), 1, true) then
    check.wrong_type(value, what, "a " .. kinds:gsub("|", " or a "))
  end
  return value
end

--- A float passes only if it is whole and too small to have been rounded.
---@param value any
---@param what string
---@param min? integer
---@param max? integer
---@return integer
function check.integer(value, what, min, max)
  if math.type(value) == "float" and math.abs(value) < FIRST_INEXACT_FLOAT then
    value = math.tointeger(value) or value
  end
  if math.type(value) ~= "integer" then
    check.wrong_type(value, what, "an integer")
  end
  if value < (min or value) or value > (max or value) then
    local range = max and ("in %d..%d"):format(min or math.mininteger, max) or min .. " or more"
    check.raise("%s is out of range: %d is not %s", what, value, range)
  end
  return value
end

--- A timeout or a duration: zero or more, with `math.huge` for ever.
---@param value any
---@param what string
---@return number
function check.seconds(value, what)
  if type(value) ~= "number" or value ~= value or value < 0 then
    check.wrong_type(value, what, "a number of seconds, 0 or more")
  end
  return value
end

--- A string without NUL bytes, as paths and C strings must be.
---@param value any
---@param what string
---@return string
function check.text(value, what)
  if check.type(value, what, "string"):find("\0", 1, true) then
    check.raise("%s must not contain a NUL byte", what)
  end
  return value
end

--- Looks a name up in a table, or raises with the nearest keys.
---@generic T
---@param name any
---@param what string such as "map type"
---@param choices table<any, T>
---@return T
function check.choice(name, what, choices)
  if name == nil or choices[name] == nil then
    local hint = suggest.hint(name, suggest.keys(choices))
    check.raise("unknown %s %s%s", what, check.describe(name), hint)
  end
  return choices[name]
end

---@alias perfbpf.Rule string|fun(value: any, what: string): any

--- Checks a table of options, which may be nil, and gives a checked copy. A rule is "any", Lua type
--- names as for `check.type`, or a check such as `check.seconds`. List items pass only if the rules
--- have one at [1], which then applies to them all.
---@param given any
---@param what string the function's name
---@param rules table<string|integer, perfbpf.Rule>
---@return table
function check.options(given, what, rules)
  local options = {}
  if given == nil then
    return options
  end
  for name, value in pairs(check.type(given, what .. ": options", "table")) do
    local is_item = math.type(name) == "integer" and name >= 1
    local rule = is_item and rules[1] or check.choice(name, what .. " option", rules)
    local label = ("%s: %s%s"):format(what, is_item and "item " or "", name)
    if type(rule) == "function" then
      options[name] = rule(value, label)
    elseif rule == "any" then
      options[name] = value
    else
      options[name] = check.type(value, label, rule)
    end
  end
  return options
end

--- One table of rules from several. A later rule replaces an earlier one of the same name.
---@param ... table<string|integer, perfbpf.Rule>
---@return table<string|integer, perfbpf.Rule>
function check.join_rules(...)
  local joined = {}
  for _, rules in ipairs { ... } do
    for name, rule in pairs(rules) do
      joined[name] = rule
    end
  end
  return joined
end

--- The rule for an integer option.
---@param min? integer
---@param max? integer
---@return perfbpf.Rule
function check.range(min, max)
  return function(value, what)
    return check.integer(value, what, min, max)
  end
end

--- A table whose keys are exactly 1..n.
---@param value any
---@param what string
---@return any[]
function check.list(value, what)
  local count = 0
  for _ in pairs(check.type(value, what, "table")) do
    count = count + 1
  end
  for index = 1, count do
    if value[index] == nil then
      check.raise("%s must be a list, with no holes and no named keys", what)
    end
  end
  return value
end

--- A copy of a list of strings that `check.text` accepts.
---@param value any
---@param what string
---@param item string what messages call each, such as "a path"
---@return string[]
function check.texts(value, what, item)
  local texts = {}
  for index, each in ipairs(check.list(value, what)) do
    texts[index] = check.text(each, what .. ": " .. item)
  end
  return texts
end

return check
