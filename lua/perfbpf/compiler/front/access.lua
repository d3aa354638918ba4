-- Indexing, assignment and length, for each kind of value that has them.
local boxed = require "perfbpf.compiler.boxed"
local maps = require "perfbpf.compiler.maps"
local metamethods = require "perfbpf.compiler.front.metamethods"
local strings = require "perfbpf.compiler.strings"
local tables = require "perfbpf.compiler.tables"
local values = require "perfbpf.compiler.values"
local views = require "perfbpf.compiler.views"

local access = {}

local kind_of = values.kind

---@alias perfbpf.compiler.Indexer fun(lowering: perfbpf.compiler.Lowering, object: any, key: any): any

---@type table<string, perfbpf.compiler.Indexer>
local INDEX = { table = tables.index }

function INDEX.host(lowering, object, key)
  if type(object.value) == "function" then
    lowering:refuse("%s is a function, which cannot be indexed", lowering:name(object, "the value"))
  end
  local is_constant, constant = lowering:export(key)
  if not is_constant then
    return require("perfbpf.compiler.constants").index(lowering, object.value, key)
  end
  local found = type(object.value) == "table" and rawget(object.value, constant)
    or metamethods.evaluate(lowering, function() return object.value[constant] end)
  if found == nil and type(constant) == "string" and type(object.value) == "table" then
    -- This nil remembers where it came from, so that a refusal can suggest a similar name.
    return { kind = "nil", tag = values.NIL.tag, name = constant, owner = object.value }
  elseif found == nil and type(constant) == "number" then
    return values.ABSENT
  end
  return lowering:import(found)
end

function INDEX.string(lowering, _, key)
  return INDEX.host(lowering, lowering:import(string), key)
end

function INDEX.map(lowering, object, key)
  return maps.index(lowering, object, key)
end

function INDEX.memory(lowering, object, key)
  return views.index(lowering, object, key)
end

function INDEX.context(lowering, _, key)
  return lowering.context.field(lowering, key)
end

---@param lowering perfbpf.compiler.Lowering
---@param object perfbpf.compiler.Value
---@param key perfbpf.compiler.Value
---@return perfbpf.compiler.Value
function access.index(lowering, object, key)
  object = lowering:definite(object, "the value to index")
  local index = boxed.operation(object, "index") or INDEX[kind_of(object)]
  if boxed.operation(object, "code") or boxed.operation(object, "text") then
    lowering:refuse("%s is %s, which only the script can spell out; print it, or make it a key",
      lowering:name(object, "the value"), values.describe(object))
  elseif not index then
    lowering:refuse("%s is %s, which cannot be indexed; to follow a pointer, use k.cast, k.user_cast "
      .. "or k.read(type, p), or k.user_string(p) for a string",
      lowering:name(object, "the value"), values.describe(object))
  end
  -- Reading a table at nil gives nil.
  if key == values.ABSENT and kind_of(object) ~= "context" then
    return key
  elseif kind_of(key) == "mixed" and key.tags >> values.ABSENT.tag & 1 == 1 then
    lowering:also(lowering.graph:assume(key.tag, "~=", values.ABSENT.tag), values.ABSENT)
  end
  return index(lowering, object, lowering:definite(key, "the index"))
end

---@param lowering perfbpf.compiler.Lowering
---@param object perfbpf.compiler.Value
---@param key perfbpf.compiler.Value
---@param value perfbpf.compiler.Value
function access.assign(lowering, object, key, value)
  object = lowering:definite(object, "the value to index")
  key = lowering:definite(key, "the index")
  local kind = kind_of(object)
  if kind == "table" then
    tables.assign(lowering, object, key, value)
  elseif boxed.operation(object, "assign") then
    boxed.operation(object, "assign")(lowering, object, key, value)
  elseif kind == "memory" and not object.in_context then
    views.assign(lowering, object, key, value)
  elseif kind == "host" then
    lowering:refuse("the kernel cannot assign to %s, which is read once, when compiling; "
      .. "use a local, or keep it in a pb.table() or a map",
      object.value == _G and ("the global '%s'"):format(key) or "a table of the script's")
  elseif kind == "map" then
    lowering:refuse("a map is not a table; write map:set(key, value)")
  else
    lowering:refuse("%s cannot be changed; copy what you need into a local",
      kind == "memory" and "ctx" or values.describe(object))
  end
end

---@param lowering perfbpf.compiler.Lowering
---@param object perfbpf.compiler.Value
---@return perfbpf.compiler.Value
function access.length(lowering, object)
  object = lowering:definite(object, "the operand of #")
  local kind = kind_of(object)
  if kind == "string" then
    return strings.length(lowering, object)
  elseif kind == "table" then
    return tables.length(lowering, object)
  elseif kind == "host" then
    return lowering:import(metamethods.evaluate(lowering, function() return #object.value end))
  elseif boxed.operation(object, "length") then
    return object.class.length(lowering, object)
  elseif kind == "int" then
    lowering:refuse("an integer has no length; %s", strings.READ_IT)
  elseif kind ~= "memory" or object.type.fields then
    lowering:refuse("%s has no length", values.describe(object))
  end
  return object.type.count or object.type.size
end

return access
