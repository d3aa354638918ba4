-- Keeps an object for the views that hold it when a write takes its place: it is copied first, and their
-- pointers move to the copy. One that may still be changed moves only if the run finds that the write
-- hits it, since changes must otherwise go on reaching the map.
local Graph = require "perfbpf.compiler.graph"
local held = require "perfbpf.compiler.objects.held"
local integers = require "perfbpf.compiler.integers"
local memory = require "perfbpf.compiler.memory"
local objects = require "perfbpf.compiler.objects"

local detach = {}

---@class perfbpf.compiler.Detaching
---@field lowering perfbpf.compiler.Lowering
---@field graph perfbpf.compiler.Graph
---@field rooms table<perfbpf.compiler.Object, { [integer]: perfbpf.compiler.Variable, [string]: any }>
---@field all_rooms perfbpf.compiler.Variable[]
---@field frozen_in table<perfbpf.compiler.Object, perfbpf.compiler.Block[]>
---@field crowding integer
---@field avoids_stack? boolean
---@field skipped table<perfbpf.compiler.Marker, perfbpf.compiler.Block> the runs that have nothing to write
local Detaching = {}
Detaching.__index = Detaching

local WORD = 8
--- The verifier tries every way in which pointers may have moved. With more than a few, that multiplies
--- at each write, the more so if they may share a copy; past this measure of it, it gives up slowly.
local FEW_CANDIDATES, MOST_CROWDING = 4, 100
--- A verifier that merges paths cannot merge a pointer to the stack with one into a map. If a pointer has
--- more rooms than this, or moves in a loop, all rooms go to scratch space, which is a map.
local MOST_ROOMS_ON_STACK = 8
local EVICTED = "an entry that it held under two names was evicted from its LRU map; make the map larger"
local DERIVES_POINTER = { move = true, address = true, element = true }

--- Room for a copy that `holder` is to point into. Each holder has its own, so that a later round of a
--- loop never overwrites a copy that an older holder needs.
---@param holder perfbpf.compiler.Object
---@param copied perfbpf.Type
---@param offset integer keeps the alignment of the original
---@return perfbpf.compiler.Place
function Detaching:room(holder, copied, offset)
  self.rooms[holder] = self.rooms[holder] or {}
  local rooms, name = self.rooms[holder], ("%p+%d"):format(copied, offset)
  if not rooms[name] then
    rooms[name] = Graph.variable("buffer")
    rooms[name].size, rooms[#rooms + 1] = offset + copied.size, rooms[name]
    table.insert(self.all_rooms, rooms[name])
  end
  return { base = rooms[name], offset = offset }
end

---@param object perfbpf.compiler.Object
---@return perfbpf.compiler.Place copy
function Detaching:copy(object)
  local room = self:room(object, object.type, object.offset)
  memory.copy(self.graph, room, object --[[@as perfbpf.compiler.Place]], object.type.size)
  return room
end

---@param object perfbpf.compiler.Object
---@param place perfbpf.compiler.Place where it is from now on
function Detaching:move(object, place)
  self.avoids_stack = self.avoids_stack or self.graph.weight > 1
  self.graph:emit { op = "address", to = object.base, offset = place.offset - object.offset, place.base }
end

--- Moves an object that nothing will change to a copy, unless every run has done so already.
---@param object perfbpf.compiler.Object
---@param block perfbpf.compiler.Block
function Detaching:freeze(object, block)
  self.frozen_in[object] = self.frozen_in[object] or {}
  for _, earlier in ipairs(self.frozen_in[object]) do
    if Graph.dominates(earlier, block) then
      return
    end
  end
  table.insert(self.frozen_in[object], block)
  self:move(object, self:copy(object))
end

--- Where in `outer` an object would lie.
---@param object perfbpf.compiler.Object
---@param outer perfbpf.compiler.Object
---@return integer? offset nil if only the run knows
---@return integer alignment that the offset has in any case
local function offset_in(object, outer)
  local only, varies, bits = nil, false, WORD
  for _, route in ipairs(object.routes) do
    for _, outer_route in ipairs(outer.routes) do
      if objects.may_pass(route, outer_route) then
        local offset = 0
        for depth = #outer_route + 1, #route do
          local hop = route[depth]
          offset, bits = offset + (hop.offset or 0), bits | (hop.offset or hop.stride)
          varies = varies or not hop.offset
        end
        varies, only = varies or (only or offset) ~= offset, offset
      end
    end
  end
  return not varies and only or nil, bits & -bits
end

--- Goes on where an object lies in the one at `place`, and gives the block where it does not.
---@param object perfbpf.compiler.Object
---@param outer perfbpf.compiler.Object
---@param place perfbpf.compiler.Place
---@return perfbpf.compiler.Block otherwise
---@return perfbpf.compiler.Operand offset
function Detaching:assume_inside(object, outer, place)
  local graph, offset = self.graph, offset_in(object, outer)
  if offset then
    return graph:assume(object.base, "==", graph:address(memory.at(place, offset - object.offset))), offset
  end
  local distance = graph:integer { op = "sub", object.base, graph:address(memory.at(place, -object.offset)) }
  return graph:assume(distance, "ult", outer.type.size), distance
end

--- Moves an object that lies in `outer` to the copy of that.
---@param object perfbpf.compiler.Object
---@param outer perfbpf.compiler.Object
---@param offset perfbpf.compiler.Operand of the one in the other
---@param copy perfbpf.compiler.Place
---@return boolean is_aligned whether the stack will do for the copy
function Detaching:follow(object, outer, offset, copy)
  if type(offset) == "number" then
    self:move(object, memory.at(copy, offset))
    return (copy.offset + offset - object.offset) % WORD == 0
  end
  local _, alignment = offset_in(object, outer)
  local count = (outer.type.size - object.type.size) // alignment + 1
  local position = integers.alu(self.graph, "div", offset, alignment)
  self:move(object, memory.element(self.graph, copy, position, count, alignment))
  return false
end

--- Copies the object at `original` if any of these lie in it, and moves those that do. They share one copy,
--- since they may be the same object.
---@param candidates perfbpf.compiler.Object[]
---@param outer perfbpf.compiler.Object
---@param original perfbpf.compiler.Place
---@return perfbpf.compiler.Block moved where that has happened; the current block is where it has not
function Detaching:move_together(candidates, outer, original)
  local graph, hit, rooms, addresses = self.graph, {}, {}, {}
  local elsewhere, offset
  for index, object in ipairs(candidates) do
    elsewhere, offset = self:assume_inside(object, outer, original)
    rooms[index] = self:room(object, outer.type, original.offset).base
    hit[index], addresses[index] = graph.block, graph:address { base = rooms[index], offset = 0 }
    graph.block = elsewhere
  end
  local untouched = graph.block
  local copy = { base = graph:join(hit, addresses), offset = original.offset }
  memory.copy(graph, copy, original, outer.type.size)
  for _, object in ipairs(candidates) do
    elsewhere = Graph.dead_block()
    if candidates[2] then
      elsewhere, offset = self:assume_inside(object, outer, original)
    end
    local is_aligned = self:follow(object, outer, offset, copy)
    graph:join { graph.block, elsewhere }
    for _, room in ipairs(rooms) do
      room.indexed = room.indexed or not is_aligned
    end
  end
  local moved = graph.block
  graph.block = untouched
  return moved
end

---@param start perfbpf.compiler.Marker
---@param candidates perfbpf.compiler.Object[]
function Detaching:move_if_hit(start, candidates)
  local graph, ends = self.graph, {}
  local original = start.object --[[@as perfbpf.compiler.Place]]
  if start.find then
    local pointer, missing = start.find()
    original, ends[1] = { base = pointer, offset = 0 }, missing
  end
  if start.from and start.from.base.kind == "pointer" then
    -- An object that is stored where it already is stays there.
    local stored = graph:address(start.from --[[@as perfbpf.compiler.Place]])
    local other = graph:assume(stored, "==", graph:address(original))
    if start.status then
      graph:emit { op = "move", to = start.status, 0 }
    end
    self.skipped[start], graph.block = graph.block, other
  end
  for _, group in ipairs(held.by_container(candidates, start.object)) do
    self.crowding = self.crowding + (#candidates > FEW_CANDIDATES and #group * #group or 0)
    if self.crowding > MOST_CROWDING then
      self.lowering:refuse("%d entries or structs that this may replace are changed after it, which is too "
        .. "many for the kernel to follow; change them before it", #candidates)
    end
    ends[#ends + 1] = self:move_together(group, start.object, original)
  end
  graph:join { graph.block, table.unpack(ends) }
end

---@param start perfbpf.compiler.Marker
---@param needed perfbpf.compiler.Held
function Detaching:before_write(start, needed)
  local candidates = {}
  for _, object in ipairs(needed.frozen) do
    self:freeze(object, needed.block)
  end
  for _, object in ipairs(needed.changing) do
    if not start.keeps and objects.may_lie_in(object, start.object) then
      candidates[#candidates + 1] = object
    end
  end
  if candidates[1] then
    self:move_if_hit(start, candidates)
  end
  -- Which entry an insertion evicts shows only afterwards.
  for _, object in ipairs(start.evicts and needed.changing or {}) do
    self:copy(object)
  end
end

---@param object perfbpf.compiler.Object
---@param others perfbpf.compiler.Object[]
---@return boolean
local function may_overlap(object, others)
  for _, other in ipairs(others) do
    if other ~= object and (objects.may_lie_in(object, other) or objects.may_lie_in(other, object)) then
      return true
    end
  end
  return false
end

--- Moves each object whose memory the new entry has taken to the copy that was made beforehand.
---@param start perfbpf.compiler.Marker
---@param changing perfbpf.compiler.Object[]
function Detaching:move_if_evicted(start, changing)
  local graph = self.graph
  local failed = graph:assume(assert(start.status), "==", 0)
  local pointer, missing = start.find()
  local any_entry = assert(objects.whole(start.object.type, start.object.routes[1][1].owner))
  local evicted = 0 ---@type perfbpf.compiler.Operand
  for _, object in ipairs(changing) do
    local elsewhere = self:assume_inside(object, any_entry, { base = pointer, offset = 0 })
    self:move(object, self:room(object, object.type, object.offset))
    local count = integers.alu(graph, "add", evicted, may_overlap(object, changing) and 1 or 0)
    evicted = graph:join({ graph.block, elsewhere }, { count, evicted })
  end
  -- Separate copies would no longer be one object.
  self.lowering:check(evicted, "<", 2, EVICTED)
  graph:join { graph.block, failed, missing }
end

---@param start perfbpf.compiler.Marker
---@param needed perfbpf.compiler.Held
function Detaching:after_write(start, needed)
  if start.evicts and needed.changing[1] then
    self:move_if_evicted(start, needed.changing)
  end
  if self.skipped[start] then
    self.graph:join { self.graph.block, self.skipped[start] }
  end
end

--- Writes a block again, with the instructions that its markers call for. It may become several.
---@param block perfbpf.compiler.Block
---@param needed table<perfbpf.compiler.Marker, perfbpf.compiler.Held>
function Detaching:expand(block, needed)
  local graph, instructions = self.graph, table.move(block, 1, #block, 1, {})
  table.move({}, 1, #block, 1, block)
  graph.block, graph.weight, graph.in_body = block, block.weight, block.in_body
  for _, instruction in ipairs(instructions) do
    graph.site = instruction.site
    if needed[instruction] then
      self:before_write(instruction, needed[instruction])
    elseif needed[instruction.start] then
      self:after_write(instruction.start, needed[instruction.start])
    end
    table.insert(graph.block, instruction)
  end
end

--- Each holder's rooms last from where it starts to hold its object.
---@param block perfbpf.compiler.Block
function Detaching:allocate_rooms(block)
  for index = #block, 1, -1 do
    local marker = block[index] --[[@as perfbpf.compiler.Marker]]
    for _, room in ipairs(marker.event == "hold" and self.rooms[marker.object] or {}) do
      local allocation = { op = "allocate", to = room, site = marker.site }
      table.insert(room.definitions, allocation)
      table.insert(block, index, allocation)
    end
  end
end

--- Tells each pointer that may now point into a room so, which keeps the room for as long as the pointer.
---@param blocks perfbpf.compiler.Block[]
function Detaching:trace_rooms(blocks)
  local derivations = {}
  for _, block in ipairs(blocks) do
    for _, instruction in ipairs(block) do
      local from = instruction[1]
      if DERIVES_POINTER[instruction.op] and type(from) == "table" and from.kind ~= "int" then
        derivations[from] = derivations[from] or {}
        table.insert(derivations[from], instruction)
      end
    end
  end
  for _, room in ipairs(self.all_rooms) do
    local queue, seen = { room }, {}
    for _, pointer in ipairs(queue) do
      for _, instruction in ipairs(derivations[pointer] or {}) do
        local derived = instruction.to
        room.indexed = room.indexed or instruction.op == "element"
        if not seen[derived] then
          queue[#queue + 1], seen[derived] = derived, true
          derived.holds = { room, table.unpack(derived.holds or {}) }
          self.avoids_stack = self.avoids_stack or #derived.holds > MOST_ROOMS_ON_STACK
        end
      end
    end
  end
  for _, room in ipairs(self.avoids_stack and self.all_rooms or {}) do
    room.indexed = true
  end
end

---@param lowering perfbpf.compiler.Lowering
---@param blocks perfbpf.compiler.Block[]
---@param markers table<string, perfbpf.compiler.Marker[]>
function detach.held_objects(lowering, blocks, markers)
  local needed = held.across_writes(blocks, markers.hold)
  if not next(needed) then
    return
  end
  local graph = lowering.graph
  local self = setmetatable({
    lowering = lowering, graph = graph, rooms = {}, all_rooms = {}, frozen_in = {}, crowding = 0,
    skipped = {},
  }, Detaching)
  local site = graph.site
  for _, block in ipairs(blocks) do
    self:expand(block, needed)
  end
  graph.site, graph.weight, graph.in_body = site, 1, true
  blocks = graph:reachable()
  for _, block in ipairs(blocks) do
    self:allocate_rooms(block)
  end
  self:trace_rooms(blocks)
end

return detach
