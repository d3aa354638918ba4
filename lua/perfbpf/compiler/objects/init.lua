-- Structs and arrays as objects. In Lua a table outlives its place, and two places can hold one table;
-- in a map a struct is its place. The front end leaves markers in the graph of what happens to each
-- object, and objects/settle.lua makes up the difference once the whole function is known.
local Graph = require "perfbpf.compiler.graph"

local objects = {}

--- One step on the way to an object. The first names a map's entry or a buffer, and the rest its members.
---@class perfbpf.compiler.Hop
---@field owner? perfbpf.compiler.Map|perfbpf.compiler.Variable
---@field known? table<any, integer|string> the constant parts of an entry's key
---@field key? perfbpf.compiler.Value of a member
---@field offset? integer of a member in its parent, unless its key is a variable
---@field stride? integer if it is

---@alias perfbpf.compiler.Route perfbpf.compiler.Hop[]

---@class perfbpf.compiler.Object
---@field type perfbpf.Type
---@field routes perfbpf.compiler.Route[] where it was found; several if paths have joined
---@field parent? perfbpf.compiler.Object
---@field key? perfbpf.compiler.Value in its parent
---@field entry_key? table<any, perfbpf.compiler.Value> the parts of an entry's key, if none can change
---@field base perfbpf.compiler.Variable a pointer of its own, once a view holds it
---@field offset integer from there
---@field in_loop? boolean
---@field serial integer counts the objects in the order in which views came to hold them

--- An instruction that only the passes in this folder see.
---@class perfbpf.compiler.Marker: perfbpf.compiler.Instruction
---@field event "hold"|"use"|"change"|"share"|"replace"|"replaced"
---@field object perfbpf.compiler.Object|table or a table that the function built
---@field key? perfbpf.compiler.Value the member that is used or changed; nil for all of them
---@field from? perfbpf.compiler.Object|table what is held under a new name, or stored
---@field serial integer counts the markers
---@field block perfbpf.compiler.Block
---@field weight integer how often one run may meet it
---@field start perfbpf.compiler.Marker the "replace" that a "replaced" ends
---@field status? perfbpf.compiler.Variable what the helper that replaced it returned
---@field find? fun(): perfbpf.compiler.Variable, perfbpf.compiler.Block looks the entry up, if it is hashed
---@field keeps? boolean the write leaves an existing entry alone
---@field evicts? boolean the write may take the memory of any other entry

local AGGREGATES = { struct = true, union = true, array = true, bytes = true }

---@param described perfbpf.Type
---@return boolean
function objects.is_aggregate(described)
  return AGGREGATES[described.kind] or false
end

---@param graph perfbpf.compiler.Graph
---@param marker table
---@param block? perfbpf.compiler.Block
---@return perfbpf.compiler.Marker
local function leave_marker(graph, marker, block)
  graph.markers = graph.markers + 1
  marker.op, marker.serial = "marker", graph.markers
  marker.block, marker.weight = block or graph.block, graph.weight
  return graph:emit(marker, block) --[[@as perfbpf.compiler.Marker]]
end

--- A map's entry, or all of a buffer. A scalar is no object.
---@param described perfbpf.Type
---@param owner perfbpf.compiler.Map|perfbpf.compiler.Variable
---@param known? table<any, integer|string>
---@return perfbpf.compiler.Object?
function objects.whole(described, owner, known)
  if not AGGREGATES[described.kind] then
    return nil
  end
  return { type = described, routes = { { { owner = owner, known = known or {} } } } }
end

---@param parent perfbpf.compiler.Object
---@param described perfbpf.Type
---@param hop perfbpf.compiler.Hop
---@return perfbpf.compiler.Object
function objects.member(parent, described, hop)
  local routes = {}
  for index, route in ipairs(parent.routes) do
    routes[index] = table.move(route, 1, #route, 1, {})
    table.insert(routes[index], hop)
  end
  return { type = described, routes = routes, parent = parent, key = hop.key }
end

--- Makes a view the holder of an object.
---@param graph perfbpf.compiler.Graph
---@param view perfbpf.compiler.View
---@param object? perfbpf.compiler.Object
---@return perfbpf.compiler.View
function objects.hold(graph, view, object)
  if object then
    view.object, object.base, object.offset, object.serial = object, view.base, view.offset, graph.markers
    object.in_loop = graph.weight > 1
    leave_marker(graph, { event = "hold", object = object })
  end
  return view
end

--- Makes a view the holder of the object that `choices[i]` holds when the run comes from `blocks[i]`.
---@param graph perfbpf.compiler.Graph
---@param view perfbpf.compiler.View
---@param blocks perfbpf.compiler.Block[]
---@param choices perfbpf.compiler.View[]
function objects.choose(graph, view, blocks, choices)
  local object = {
    type = view.type, routes = {}, base = view.base, offset = view.offset, serial = graph.markers,
    in_loop = graph.weight > 1,
  }
  local is_listed = {}
  for index, choice in ipairs(choices) do
    for _, route in ipairs(choice.object.routes) do
      if not is_listed[route] then
        object.routes[#object.routes + 1], is_listed[route] = route, true
      end
    end
    leave_marker(graph, { event = "hold", object = object, from = choice.object }, blocks[index])
  end
  view.object = object
end

--- Marks an event of a view, or of a table that the function built. Those of a table matter only once it
--- has been stored in a struct, which in a loop may have happened in an earlier round.
---@param graph perfbpf.compiler.Graph
---@param event "hold"|"use"|"change"
---@param value perfbpf.compiler.Value
---@param key? perfbpf.compiler.Value
function objects.mark(graph, event, value, key)
  local object = value.object or value.kind == "table" and (value.stored or graph.weight > 1) and value
  if object then
    leave_marker(graph, { event = event, object = object, key = key })
  end
end

--- Marks that Lua would now have one table in two places.
---@param graph perfbpf.compiler.Graph
---@param object perfbpf.compiler.Object the place that was assigned
---@param value perfbpf.compiler.Value
function objects.share(graph, object, value)
  if value.kind == "table" then
    value.stored = true
  end
  if value.stored or value.object then
    leave_marker(graph, { event = "share", object = object, from = value.object or value })
  end
end

--- Lowers a write that takes an object from its place, so that the views which hold it can keep it.
---@param graph perfbpf.compiler.Graph
---@param start table a marker's `object` and what follows it; without an object this only calls `write`
---@param write fun(): perfbpf.compiler.Variable? gives the status of its helper, if it calls one
---@return perfbpf.compiler.Variable status
function objects.replace(graph, start, write)
  if start.object then
    start.event = "replace"
    leave_marker(graph, start)
  end
  local status = write()
  if start.object then
    leave_marker(graph, { event = "replaced", start = start })
    start.status = status
  end
  return status --[[@as perfbpf.compiler.Variable]]
end

--- Whether two keys of members may be equal. A key that is nil stands for all.
---@param x perfbpf.compiler.Value
---@param y perfbpf.compiler.Value
---@return boolean
function objects.keys_may_meet(x, y)
  if x == nil or y == nil or x == y then
    return true
  elseif type(x) == "string" or type(y) == "string" then
    return false
  end
  local x_min, x_max = Graph.range(x)
  local y_min, y_max = Graph.range(y)
  return x_min <= y_max and y_min <= x_max
end

--- Whether a route may lead through the end of another.
---@param route perfbpf.compiler.Route
---@param outer perfbpf.compiler.Route
---@return boolean
function objects.may_pass(route, outer)
  if #route < #outer or route[1].owner ~= outer[1].owner then
    return false
  end
  for part, constant in next, route[1].known do
    if (outer[1].known[part] or constant) ~= constant then
      return false
    end
  end
  for depth = 2, #outer do
    if not objects.keys_may_meet(route[depth].key, outer[depth].key) then
      return false
    end
  end
  return true
end

--- Whether an object may be another, or a part of it. A table that the function built is in no other.
---@param object perfbpf.compiler.Object|table
---@param outer perfbpf.compiler.Object|table
---@return boolean
function objects.may_lie_in(object, outer)
  for _, route in ipairs(outer.routes and object.routes or {}) do
    for _, outer_route in ipairs(outer.routes) do
      if objects.may_pass(route, outer_route) then
        return true
      end
    end
  end
  return false
end

return objects
