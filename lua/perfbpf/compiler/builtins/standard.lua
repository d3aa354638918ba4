-- The parts of Lua's own library that work on values in the kernel, and k's pure functions.
local Graph = require "perfbpf.compiler.graph"
local access = require "perfbpf.compiler.front.access"
local boxed = require "perfbpf.compiler.boxed"
local conditions = require "perfbpf.compiler.front.conditions"
local encode = require "perfbpf.compiler.encode"
local integers = require "perfbpf.compiler.integers"
local metamethods = require "perfbpf.compiler.front.metamethods"
local strings = require "perfbpf.compiler.strings"
local tables = require "perfbpf.compiler.tables"
local values = require "perfbpf.compiler.values"

---@type table<string, perfbpf.compiler.Builtin>
local standard = {}

local kind_of = values.kind

--- The values that are really in a list.
---@param ... perfbpf.compiler.Value
---@return perfbpf.compiler.Value ...
local function present(...)
  local list = { ... }
  return table.unpack(list, 1, list[#list] == values.NOTHING and #list - 1 or #list)
end

--- An argument that Lua's library lets be nil.
---@param argument perfbpf.compiler.Value
---@param default perfbpf.compiler.Value
---@return perfbpf.compiler.Value
local function optional(argument, default)
  if argument == nil or kind_of(argument) == "nil" then
    return default
  end
  return argument
end

---@param name string
---@param pick fun(x: integer, y: integer): integer
---@return perfbpf.compiler.Builtin
local function extreme(name, pick)
  return function(lowering, first, ...)
    local graph, what = lowering.graph, "an argument of math." .. name
    local others = { present(...) }
    if name == "min" and others[1] then
      first, others[1] = strings.compared(first, others[1]), strings.compared(others[1], first)
    end
    local best = lowering:integer(values.adjusted(first), what)
    for _, argument in ipairs(others) do
      local other = lowering:integer(argument, what)
      local best_min, best_max = Graph.range(best)
      local other_min, other_max = Graph.range(other)
      local above = graph:assume(best, "<=", other)
      local choices = name == "min" and { best, other } or { other, best }
      local chosen = graph:join({ graph.block, above }, choices)
      best = integers.bounded(graph, chosen, pick(best_min, other_min), pick(best_max, other_max))
    end
    return best
  end
end

standard.min, standard.max = extreme("min", math.min), extreme("max", math.max)

function standard.abs(lowering, x)
  return integers.absolute(lowering.graph, lowering:integer(x, "the argument of math.abs"))
end

function standard.ult(lowering, x, y)
  local what = "an argument of math.ult"
  x, y = lowering:integer(x, what), lowering:integer(y, what)
  lowering:also(lowering.graph:assume(x, "ult", y), false)
  return true
end

for _, name in ipairs { "floor", "ceil", "tointeger" } do
  standard[name] = function(lowering, x)
    return lowering:integer(x, "the argument of math." .. name)
  end
end

function standard.log2(lowering, x)
  return integers.log2(lowering.graph, lowering:integer(x, "the argument of k.log2"))
end

function standard.signed(lowering, x, bits)
  x = lowering:integer(x, "the argument of k.signed")
  return integers.extend(lowering.graph, x, lowering:constant(bits or 32, "the bits", 1, 64), true)
end

function standard.ntohs(lowering, x)
  local graph, alu = lowering.graph, integers.alu
  x = lowering:integer(x, "the argument of k.ntohs")
  local low, high = alu(graph, "band", x, 0xff), alu(graph, "band", alu(graph, "shr", x, 8), 0xff)
  return alu(graph, "bor", alu(graph, "shl", low, 8), high)
end

local TYPE_NAMES = {
  ["nil"] = "nil", int = "number", bool = "boolean", string = "string", closure = "function",
  builtin = "function",
}

function standard.type(lowering, value)
  if value == nil then
    lowering:refuse("type needs an argument")
  elseif value == values.NOTHING then
    lowering:abandon("type has no argument")
  elseif kind_of(value) == "mixed" then
    lowering:also(lowering.graph:assume(value.tag, "<", values.INTEGER_TAG), "number")
    lowering:also(lowering.graph:assume(value.tag, "<", values.BOOLEAN_TAG), "boolean")
    return "nil"
  elseif kind_of(value) == "host" then
    return type(value.value)
  elseif kind_of(value) == "boxed" then
    lowering:also(boxed.assume_present(lowering.graph, value), "nil")
    return value.class.lua_type
  end
  return TYPE_NAMES[kind_of(value)] or "table"
end

function standard.select(lowering, which, ...)
  if which ~= "#" then
    which = lowering:constant(values.adjusted(which), "select's first argument", -255, 255)
  end
  local count = select("#", present(...))
  if which == "#" then
    return count
  elseif which == -count - 1 and count < select("#", ...) then
    lowering:abandon("select's index is out of range")
  elseif which < 0 then
    return lowering:evaluate(select, which, present(...))
  end
  return lowering:evaluate(select, which, ...)
end

function standard.rawequal(lowering, x, y)
  local kinds = { [kind_of(values.or_nil(x))] = true, [kind_of(values.or_nil(y))] = true }
  if not kinds.table or kinds.memory then
    lowering:refuse("rawequal can run only on constants and tables; use ==")
  end
  return x == y
end

function standard.rawget(lowering, object, key)
  if kind_of(values.or_nil(object)) ~= "table" then
    lowering:refuse("rawget can run on a table of the script's only with a constant key; index it instead")
  end
  return access.index(lowering, object, values.or_nil(key))
end

--- The reason for a run that `assert` or `error` ends, with the script's message if it is a constant.
---@param reason string
---@param message perfbpf.compiler.Value?
---@return string
local function with_message(reason, message)
  return type(message) == "string" and ("%s: %s"):format(reason, message) or reason
end

function standard.assert(lowering, ...)
  local first, message = values.or_nil((...)), select(2, ...)
  lowering:fail_at(conditions.assume(lowering.graph, first), with_message("an assert failed", message))
  -- The nils are now ruled out, so a mixed value that cannot be a boolean is an integer.
  if kind_of(first) == "mixed" and first.tags & (1 << values.BOOLEAN_TAG) == 0 then
    return first.bits, select(2, ...)
  end
  return ...
end

function standard.error(lowering, message)
  lowering:abandon(with_message("it called error", message))
end

--- The items of a list between two constant indexes, which default to its ends.
---@param lowering perfbpf.compiler.Lowering
---@param caller string such as "table.unpack"
---@param list? perfbpf.compiler.Value
---@param first? perfbpf.compiler.Value
---@param last? perfbpf.compiler.Value
---@return perfbpf.compiler.Value[]
function standard.items(lowering, caller, list, first, last)
  local kind = kind_of(values.or_nil(list))
  if kind == "memory" then
    lowering:refuse("%s cannot take %s that is in memory; index it, as in list[1], list[2]", caller,
      values.describe(list))
  elseif kind ~= "table" and kind ~= "host" then
    lowering:refuse("%s needs a table", caller)
  end
  local items = {}
  first = lowering:constant(optional(first, 1), "the first index", -255, 255)
  last = optional(last, nil) or access.length(lowering, list)
  last = lowering:constant(last, "the last index", -255, 255)
  for index = first, last do
    items[#items + 1] = (kind == "table" and tables.field or access.index)(lowering, list, index)
  end
  return items
end

function standard.unpack(lowering, list, first, last)
  return table.unpack(standard.items(lowering, "table.unpack", list, first, last))
end

local NEXT_ITEM = { kind = "builtin" }

--- What the iterator of `ipairs` gives for an item.
---@param lowering perfbpf.compiler.Lowering
---@param index integer
---@param item perfbpf.compiler.Value
---@return perfbpf.compiler.Value index
---@return perfbpf.compiler.Value item
local function unless_nil(lowering, index, item)
  if kind_of(item) == "mixed" then
    lowering:also(lowering.graph:assume(values.BOOLEAN_TAG, "<=", item.tag), values.NIL)
  elseif kind_of(item) == "boxed" then
    lowering:also(boxed.assume_present(lowering.graph, item), values.NIL)
  elseif kind_of(item) == "nil" then
    return values.NIL, item
  end
  return index, item
end

---@type perfbpf.compiler.Builtin
function NEXT_ITEM.lower(lowering, list, index)
  index = lowering:constant(index, "the iterator's position", 0, math.maxinteger) + 1
  if kind_of(list) ~= "table" then
    return unless_nil(lowering, index, access.index(lowering, list, index))
  end
  return unless_nil(lowering, index, tables.next_item(lowering, list, index, function(added)
    local control, item = unless_nil(lowering, index, added)
    lowering:also(lowering.graph.block, control, item)
  end))
end

function standard.ipairs(lowering, list)
  return NEXT_ITEM, lowering:definite(list or values.NIL, "the argument of ipairs"), 0
end

function standard.pairs(lowering, object)
  object = lowering:definite(object or values.NIL, "the argument of pairs")
  local is_plain = kind_of(object) == "host" and type(object.value) == "table"
  if is_plain and metamethods.has(object, "__pairs") then
    lowering:refuse("__pairs does not run in the kernel; copy the items to a plain table, and walk that")
  elseif kind_of(object) == "memory" then
    lowering:refuse("pairs cannot walk %s that is in memory; %s", values.describe(object),
      object.type.fields and "name its fields" or "use ipairs")
  elseif not is_plain and kind_of(object) ~= "table" then
    lowering:refuse("the kernel can walk only plain tables, not %s; read it from the script",
      values.describe(object))
  elseif not is_plain then
    tables.prepare_walk(lowering, object)
  end
  local following, previous = {}, values.NIL
  for _, key in ipairs((encode.entries(lowering, object))) do
    local imported = lowering:import(key)
    following[previous] = imported
    previous = imported
  end
  local item_at = is_plain and access.index or tables.certain
  local function lower(_, _, key)
    key = following[key]
    while key ~= nil and kind_of(item_at(lowering, object, key)) == "nil" do
      key = following[key]
    end
    if key == nil then
      return values.NIL, false
    end
    return key, access.index(lowering, object, key)
  end
  return { kind = "builtin", lower = lower }, object, values.NIL
end

---@param lowering perfbpf.compiler.Lowering
---@param text perfbpf.compiler.Value
---@return perfbpf.compiler.Value
local function string_argument(lowering, text)
  if kind_of(values.or_nil(text)) == "int" then
    lowering:refuse("the first argument must be a string, but is an integer; %s", strings.READ_IT)
  end
  return lowering:expect(text, "the first argument", "string", "a string")
end

function standard.len(lowering, text)
  return access.length(lowering, string_argument(lowering, text))
end

function standard.sub(lowering, text, first, last)
  text = string_argument(lowering, text)
  first = lowering:integer(first, "the start of a substring")
  last = lowering:integer(optional(last, -1), "the end of a substring")
  return strings.sub(lowering, text, first, last)
end

function standard.find(lowering, text, wanted, from, is_plain)
  text = string_argument(lowering, text)
  wanted = lowering:expect(wanted, "the text to find", "string", "a string")
  from = lowering:integer(optional(from, 1), "the position to start from")
  if type(wanted) ~= "string" then
    lowering:refuse("the text to find must be a constant; compare a part with it, as in s:sub(1, #t) == t")
  end
  local special = wanted:match("[%^$*+?.(%[%%%-]")
  local is_true = is_plain == true or is_plain and kind_of(is_plain) == "int"
  if special and not is_true then
    lowering:refuse("the kernel has no patterns, and '%s' makes this one; to find the text as it stands, "
      .. "write s:find(text, 1, true), and to test either end, s:sub(1, #text) == text or "
      .. "s:sub(-#text) == text", special)
  end
  return require("perfbpf.compiler.search").find(lowering, text, wanted, from)
end

function standard.byte(lowering, text, position, last)
  text = string_argument(lowering, text)
  position = lowering:integer(optional(position, 1), "the position")
  if optional(last, nil) ~= nil then
    lowering:refuse("in the kernel, string.byte gives one byte at a time; write s:byte(i), s:byte(i + 1)")
  elseif type(text) ~= "string" then
    return strings.byte(lowering, text, position)
  end
  local graph, bytes = lowering.graph, {}
  for index = 1, #text do
    bytes[index], bytes[-index] = text:byte(index), text:byte(-index)
  end
  lowering:also(graph:assume(position, "~=", 0), values.NOTHING)
  local from_lowest = integers.alu(graph, "add", position, #text)
  lowering:also(graph:assume(from_lowest, "ult", 2 * #text + 1), values.NOTHING)
  return access.index(lowering, lowering:import(bytes), position)
end

return standard
