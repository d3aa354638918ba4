-- Abstract values: what the compiler knows of a Lua value. A constant integer, boolean or string stands
-- for itself. Everything else is a table with a `kind`:
--   nil      NIL, MISSING, ABSENT or NOTHING, below; `tag` says which
--   int      a variable of the graph
--   bool     `bit` is 0 or 1
--   mixed    a tagged union of nils, booleans and integers: `tags` has a bit for each possible tag,
--            and the variables `tag` and `bits` hold the actual tag and the value
--   string   see strings.lua
--   table    built by the function (tables.lua); its fields are in the path's heap, in the order of `keys`
--   memory   a struct or array of some `type` at `base` + `offset`
--   host     the table, function or userdata in `value`, as it is while compiling
--   map      one of the script's maps in `value`, and its description in `map`
--   boxed    see boxed.lua
--   closure, builtin, context, cell (a captured local), loop (a for loop's progress)
local values = {}

---@alias perfbpf.compiler.Value any

values.NIL = { kind = "nil", tag = 0 }
--- What a map gives for a missing key. Using it is refused.
values.MISSING = { kind = "nil", tag = 1 }
--- What an index out of range or a failed read gives. Using it ends the run, as an error would.
values.ABSENT = { kind = "nil", tag = 2 }
--- Stands last in a list of values for one that is not there, as from `s:byte(i)` past the end. It does not
--- count among them, and is absent to whatever takes it for one.
values.NOTHING = { kind = "nil", tag = 2 }

values.NILS = { [0] = values.NIL, values.MISSING, values.ABSENT }
values.BOOLEAN_TAG, values.INTEGER_TAG = 3, 4
values.NIL_TAGS = (1 << values.BOOLEAN_TAG) - 1

local CONSTANT_KINDS = { number = "int", boolean = "bool", string = "string" }

---@param value perfbpf.compiler.Value
---@return string
function values.kind(value)
  return CONSTANT_KINDS[type(value)] or value.kind
end

--- Turns Lua's own nil, as from an empty register or a missing argument, into NIL. Unlike
--- `value or values.NIL`, it keeps false.
---@param value perfbpf.compiler.Value
---@return perfbpf.compiler.Value
function values.or_nil(value)
  if value == nil then
    return values.NIL
  end
  return value
end

--- An item of a list of values, as a single value.
---@param value perfbpf.compiler.Value
---@return perfbpf.compiler.Value
function values.adjusted(value)
  if value == values.NOTHING then
    return values.ABSENT
  end
  return values.or_nil(value)
end

---@param bit perfbpf.compiler.Operand
---@return perfbpf.compiler.Value
function values.boolean(bit)
  if type(bit) == "number" then
    return bit ~= 0
  end
  return { kind = "bool", bit = bit }
end

---@param boolean perfbpf.compiler.Value
---@return perfbpf.compiler.Operand
function values.bit(boolean)
  if type(boolean) == "table" and boolean.bit then
    return boolean.bit
  end
  return boolean and 1 or 0
end

local DESCRIPTIONS = {
  ["nil"] = "nil", int = "an integer", bool = "a boolean", string = "a string", table = "a table",
  map = "a map", closure = "a function", builtin = "a function", context = "ctx",
  mixed = "a value that may be nil or a boolean",
}

---@param value perfbpf.compiler.Value
---@return string
function values.describe(value)
  local kind = values.kind(value)
  if kind == "host" then
    return "a " .. type(value.value)
  elseif kind == "boxed" then
    return value.class.description
  elseif kind == "memory" then
    return value.type.fields and "a struct" or "an array"
  elseif value == values.MISSING then
    return "a value that may be nil"
  end
  return DESCRIPTIONS[kind] or kind
end

return values
