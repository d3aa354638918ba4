-- Indexing, assignment and length, for each kind of value that has them.
local Graph = require "perfbpf.compiler.graph"
local maps = require "perfbpf.compiler.maps"
local paths = require "perfbpf.compiler.front.paths"
local strings = require "perfbpf.compiler.strings"
local values = require "perfbpf.compiler.values"
local views = require "perfbpf.compiler.views"

local access = {}

local kind_of = values.kind

---@param lowering perfbpf.compiler.Lowering
---@param object table
---@return integer[] keys sorted
local function integer_keys(lowering, object)
  local keys = {}
  for key, field in pairs(lowering.step.path.heap[object]) do
    if type(key) == "number" and field ~= values.NIL then
      keys[#keys + 1] = key
    end
  end
  table.sort(keys)
  return keys
end

--- Visits each item of a table that the function built, in the block where `key` selects it.
---@param lowering perfbpf.compiler.Lowering
---@param object table
---@param key perfbpf.compiler.Value
---@param visit fun(key: integer)
---@return perfbpf.compiler.Block otherwise
local function each_item(lowering, object, key, visit)
  local keys = integer_keys(lowering, object)
  -- In a long loop this refusal is not final: loops.lua then unrolls it, which may make the key a constant.
  if kind_of(key) ~= "int" or #keys == 0 then
    lowering:refuse("a table that the function builds takes constant keys, or an integer that picks "
      .. "one of the items that it has; use a map for other keys")
  end
  return require("perfbpf.compiler.constants").switch(lowering.graph, key, keys, visit)
end

---@alias perfbpf.compiler.Indexer fun(lowering: perfbpf.compiler.Lowering, object: any, key: any): any

---@type table<string, perfbpf.compiler.Indexer>
local INDEX = {}

function INDEX.table(lowering, object, key)
  local fields = lowering.step.path.heap[object]
  if type(key) ~= "table" then
    return values.or_nil(fields[key])
  end
  lowering.graph.block = each_item(lowering, object, key, function(item)
    lowering:also(lowering.graph.block, fields[item])
  end)
  return values.ABSENT
end

function INDEX.host(lowering, object, key)
  if type(object.value) == "function" then
    lowering:refuse("%s is a function, which cannot be indexed", lowering:name(object, "the value"))
  end
  local is_constant, constant = lowering:export(key)
  if not is_constant then
    return require("perfbpf.compiler.constants").index(lowering, object.value, key)
  end
  local found = lowering:evaluate(function() return object.value[constant] end)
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
  local index = INDEX[kind_of(object)]
  if not index then
    lowering:refuse("%s is %s, which cannot be indexed; to follow a pointer, use k.read(type, p)",
      lowering:name(object, "the value"), values.describe(object))
  end
  return index(lowering, object, lowering:definite(key, "the index"))
end

---@param lowering perfbpf.compiler.Lowering
---@param object table
---@param key perfbpf.compiler.Value
---@param value perfbpf.compiler.Value
local function assign_in_table(lowering, object, key, value)
  local graph = lowering.graph
  if type(key) == "number" or type(key) == "string" then
    return paths.set_field(lowering.step.path, object, key, value)
  end
  local otherwise = each_item(lowering, object, key, function(item)
    paths.set_field(lowering:also(graph.block), object, item, value)
  end)
  local in_rolled_loop = graph.weight > 1
  if not otherwise.dead and in_rolled_loop then
    lowering:refuse("this index may add an item to the table")
  end
  lowering:fail_at(otherwise, "the index is not one of the table's items")
  graph.block = Graph.dead_block()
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
    assign_in_table(lowering, object, key, value)
  elseif kind == "memory" and not object.in_context then
    views.assign(lowering, object, key, value)
  elseif kind == "host" then
    lowering:refuse("the kernel cannot assign to %s, which is read once, when compiling; "
      .. "use a local, or keep it in a map, as in counts:add(0, 1)",
      object.value == _G and ("the global '%s'"):format(key) or "a table of the script's")
  elseif kind == "map" then
    lowering:refuse("a map is not a table; write map:set(key, value)")
  else
    lowering:refuse("%s cannot be changed; copy what you need into a local",
      kind == "memory" and "ctx" or values.describe(object))
  end
end

---@param lowering perfbpf.compiler.Lowering
---@param object table
---@return integer
local function table_length(lowering, object)
  local fields, length = lowering.step.path.heap[object], 0
  while fields[length + 1] ~= nil and kind_of(fields[length + 1]) ~= "nil" do
    length = length + 1
    if kind_of(fields[length]) == "mixed" then
      lowering:definite(fields[length], "an item of the list")
    end
  end
  return length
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
    return table_length(lowering, object)
  elseif kind == "host" then
    return lowering:import(lowering:evaluate(function() return #object.value end))
  elseif kind ~= "memory" or object.type.fields then
    lowering:refuse("%s has no length", values.describe(object))
  end
  return object.type.count or object.type.size
end

return access
