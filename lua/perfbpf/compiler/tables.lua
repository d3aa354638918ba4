-- Tables that the function builds. They exist only while compiling: each path knows their fields.
-- An item that is added under a variable key is kept beside them, as a key and a value, until the path
-- forks on which constant that key is.
local Graph = require "perfbpf.compiler.graph"
local boxed = require "perfbpf.compiler.boxed"
local narrowing = require "perfbpf.compiler.narrowing"
local objects = require "perfbpf.compiler.objects"
local paths = require "perfbpf.compiler.front.paths"
local values = require "perfbpf.compiler.values"

local tables = {}

local kind_of = values.kind
--- The fields that hold each added item. No Lua value equals their keys.
local ADDED = {}
for slot = 1, 4 do
  ADDED[slot] = { key = {}, value = {} }
end
--- Each addition makes a path of its own, so a function may have only so many.
local MOST_ADDITIONS = 32
local NO_ROOM = "the index is not one of the table's items, and there is no room to add it; "
  .. "make the table with all of its items, or use a map"
local HAS_GAP = "the table has an item far past its end, so it is no list; make it with all of its items"

---@param value perfbpf.compiler.Value
---@return boolean
local function is_nil(value)
  return value == nil or kind_of(value) == "nil"
end

--- The slots of the items that this path has added, which come first.
---@param fields table
---@return { key: table, value: table }[]
local function added_in(fields)
  local slots = {}
  for _, slot in ipairs(ADDED) do
    slots[#slots + 1] = not is_nil(fields[slot.key]) and slot or nil
  end
  return slots
end

--- Goes on where no added item has this constant key. Where one has, it becomes an ordinary field, and
--- the step is taken again.
---@param lowering perfbpf.compiler.Lowering
---@param object table
---@param key perfbpf.compiler.Value
local function rule_out_added(lowering, object, key)
  local graph, step = lowering.graph, lowering.step
  local fields = step.path.heap[object]
  if not fields[paths.JOINS_EXACTLY] or type(key) ~= "number" or not is_nil(fields[key]) then
    return
  end
  local slots = added_in(fields)
  local last = slots[#slots]
  for _, slot in ipairs(slots) do
    local path = paths.fork(step.path, graph:assume(fields[slot.key], "~=", key))
    paths.set_field(path, object, key, fields[slot.value])
    for _, part in ipairs { "key", "value" } do
      paths.set_field(path, object, slot[part], fields[last[part]])
      paths.set_field(path, object, last[part], values.NIL)
    end
    table.insert(step.again, path)
  end
end

--- The field at a constant key, for a step that cannot end with just that value.
---@param lowering perfbpf.compiler.Lowering
---@param object table
---@param key perfbpf.compiler.Value
---@return perfbpf.compiler.Value
function tables.field(lowering, object, key)
  objects.mark(lowering.graph, "use", object, key)
  rule_out_added(lowering, object, key)
  return values.or_nil(lowering.step.path.heap[object][key])
end

--- The field at a constant key, which is known to be nil or not: if it may be either, the step is taken
--- again for each case, and this gives nil with no run left.
---@param lowering perfbpf.compiler.Lowering
---@param object table
---@param key perfbpf.compiler.Value
---@return perfbpf.compiler.Value
function tables.certain(lowering, object, key)
  rule_out_added(lowering, object, key)
  local graph, step = lowering.graph, lowering.step
  local field = values.or_nil(step.path.heap[object][key])
  local may_be_nil = kind_of(field) == "mixed" and field.tags & values.NIL_TAGS ~= 0
  if not may_be_nil and not boxed.may_be_nil(field) then
    return field
  end
  for _, path in ipairs(paths.split(graph, step.path, field)) do
    table.insert(step.again, path)
  end
  graph.block = Graph.dead_block()
  return values.NIL
end

--- Visits each item under an integer key, in the block where a variable key selects it.
---@param lowering perfbpf.compiler.Lowering
---@param object table
---@param key perfbpf.compiler.Value
---@param visit fun(field: any) gets the key of the field that holds the item
---@return perfbpf.compiler.Block otherwise
local function each_item(lowering, object, key, visit)
  local graph, fields, keys = lowering.graph, lowering.step.path.heap[object], {}
  for candidate, field in pairs(fields) do
    if type(candidate) == "number" and field ~= values.NIL then
      keys[#keys + 1] = candidate
    end
  end
  table.sort(keys)
  -- In a long loop this refusal is not final: loops.lua then unrolls it, which may make the key a constant.
  if kind_of(key) ~= "int" or #keys == 0 then
    lowering:refuse("a table that the function builds takes constant keys, or an integer that picks "
      .. "one of the items that it has; use a map for other keys")
  end
  graph.block = require("perfbpf.compiler.constants").switch(graph, key, keys, visit)
  for _, slot in ipairs(added_in(fields)) do
    local otherwise = graph:assume(fields[slot.key], "==", key)
    visit(slot.value)
    graph.block = otherwise
  end
  return graph.block
end

--- The field at a constant key. Unlike `tables.field`, it leaves the table as it is, so a loop stays one.
---@param lowering perfbpf.compiler.Lowering
---@param object table
---@param key perfbpf.compiler.Value
---@param found fun(item: perfbpf.compiler.Value) is called in each block where an added item has that key
---@return perfbpf.compiler.Value
local function peek(lowering, object, key, found)
  local graph, fields = lowering.graph, lowering.step.path.heap[object]
  objects.mark(graph, "use", object, key)
  for _, slot in ipairs(type(key) == "number" and is_nil(fields[key]) and added_in(fields) or {}) do
    -- Old verifiers learn from an order, and nothing from "not equal": they would fork in each round.
    local below = graph:assume(key, "<=", fields[slot.key])
    local above = graph:assume(fields[slot.key], "<=", key)
    found(fields[slot.value])
    graph:join { below, above }
  end
  return values.or_nil(fields[key])
end

--- As `peek`, for a walk that has found an item at each index before this one.
---@param lowering perfbpf.compiler.Lowering
---@param object table
---@param index integer
---@param found fun(item: perfbpf.compiler.Value)
---@return perfbpf.compiler.Value
function tables.next_item(lowering, object, index, found)
  local fields = lowering.step.path.heap[object]
  local unmet = #added_in(fields)
  for earlier = 1, unmet > 0 and index - 1 or 0 do
    unmet = unmet - (is_nil(fields[earlier]) and 1 or 0)
  end
  if unmet > 0 then
    return peek(lowering, object, index, found)
  end
  objects.mark(lowering.graph, "use", object, index)
  return values.or_nil(fields[index])
end

---@param lowering perfbpf.compiler.Lowering
---@param object table
---@param key perfbpf.compiler.Value
---@return perfbpf.compiler.Value
function tables.index(lowering, object, key)
  local fields = lowering.step.path.heap[object]
  if type(key) ~= "table" then
    return peek(lowering, object, key, function(item) lowering:also(lowering.graph.block, item) end)
  end
  objects.mark(lowering.graph, "use", object)
  each_item(lowering, object, key, function(field)
    lowering:also(lowering.graph.block, fields[field])
  end)
  return values.ABSENT
end

---@param fields table
---@param min integer
---@param max integer
---@return boolean
local function has_every_key(fields, min, max)
  for key = min, max do
    if fields[key] == nil or fields[key] == values.NIL then
      return false
    end
  end
  return true
end

--- Adds an item under a variable key that the table does not have.
---@param lowering perfbpf.compiler.Lowering
---@param object table
---@param key perfbpf.compiler.Value
---@param value perfbpf.compiler.Value
local function add_item(lowering, object, key, value)
  local graph, path = lowering.graph, lowering.step.path
  local slot = ADDED[#added_in(path.heap[object]) + 1]
  if graph.weight > 1 then
    lowering:refuse("this index may add an item to the table")
  elseif not slot or graph.additions == false then
    lowering:abandon(NO_ROOM)
  elseif graph.additions == MOST_ADDITIONS then
    lowering:refuse("too many assignments may add an item to a table; make it with all of its items")
  end
  graph.additions = graph.additions + 1
  paths.set_field(path, object, paths.JOINS_EXACTLY, true)
  paths.set_field(path, object, slot.key, key)
  paths.set_field(path, object, slot.value, value)
end

---@param lowering perfbpf.compiler.Lowering
---@param object table
---@param key perfbpf.compiler.Value
---@param value perfbpf.compiler.Value
function tables.assign(lowering, object, key, value)
  local graph = lowering.graph
  if type(key) == "number" or type(key) == "string" then
    rule_out_added(lowering, object, key)
    objects.mark(graph, "change", object, key)
    return paths.set_field(lowering.step.path, object, key, value)
  end
  objects.mark(graph, "change", object)
  local entered = graph.block
  local otherwise = each_item(lowering, object, key, function(field)
    paths.set_field(lowering:also(graph.block), object, field, value)
  end)
  if otherwise.dead or is_nil(value) then
    return
  elseif has_every_key(lowering.step.path.heap[object], narrowing.range(entered, key)) then
    lowering:abandon(NO_ROOM) -- no run comes here, but the block needs an end
  end
  add_item(lowering, object, key, value)
end

--- As in Lua, a table keeps the length that its constructor gave it while the last of those items is there,
--- whatever nils come before that.
---@param lowering perfbpf.compiler.Lowering
---@param object table
---@return integer
function tables.length(lowering, object)
  local length = object.listed or 0
  if length > 0 and is_nil(tables.certain(lowering, object, length)) then
    length = length > 1 and not is_nil(tables.certain(lowering, object, length - 1)) and length - 1 or 0
  end
  while not is_nil(tables.certain(lowering, object, length + 1)) do
    length = length + 1
  end
  return length
end

--- Gives a table the items of its constructor's list.
---@param lowering perfbpf.compiler.Lowering
---@param object table
---@param before integer how many it has been given already
---@param items perfbpf.compiler.Value[]
function tables.set_list(lowering, object, before, items)
  for position, item in ipairs(items) do
    paths.set_field(lowering.step.path, object, before + position, values.adjusted(item))
  end
  -- Paths that list fewer items get nil for the rest.
  object.listed = math.max(object.listed or 0, before + #items)
end

--- Keeps apart the paths on which different fields of a table are nil, as a walk of its keys needs.
---@param lowering perfbpf.compiler.Lowering
---@param object table
function tables.prepare_walk(lowering, object)
  local path = lowering.step.path
  for _, field in next, path.heap[object] do
    if kind_of(field) == "mixed" then
      return paths.set_field(path, object, paths.JOINS_EXACTLY, true)
    end
  end
end

--- The keys that a table may have, for what takes all of it. Items that were added just past its end are
--- among them; the runs that added others end here.
---@param lowering perfbpf.compiler.Lowering
---@param object table
---@return any[] keys
function tables.keys(lowering, object)
  local fields, keys = lowering.step.path.heap[object], {}
  if added_in(fields)[1] then
    local last = 0
    for key, field in pairs(fields) do
      last = type(key) == "number" and not is_nil(field) and math.max(last, key) or last
    end
    for key = 1, math.min(last, #object.keys) + #ADDED do
      rule_out_added(lowering, object, key)
    end
    lowering:abandon(HAS_GAP)
  end
  for _, key in ipairs(object.keys) do
    keys[#keys + 1] = type(key) ~= "table" and key or nil
  end
  return keys
end

return tables
