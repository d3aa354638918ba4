-- Finds the objects that a function still needs after each write that may take them from their place.
local objects = require "perfbpf.compiler.objects"

local held = {}

---@class perfbpf.compiler.Held
---@field block perfbpf.compiler.Block where the write ends
---@field index integer
---@field frozen perfbpf.compiler.Object[] nothing changes them later, so any copy will do
---@field changing perfbpf.compiler.Object[] the oldest first

---@alias perfbpf.compiler.Position { block: perfbpf.compiler.Block, index: integer }

--- Whether a write may take or overwrite an object.
---@param start perfbpf.compiler.Marker
---@param object perfbpf.compiler.Object
---@return boolean
local function endangers(start, object)
  if start.evicts then
    return objects.may_lie_in(object, assert(objects.whole(object.type, start.object.routes[1][1].owner)))
  end
  return objects.may_lie_in(object, start.object)
end

---@param blocks perfbpf.compiler.Block[]
---@return table<perfbpf.compiler.Block, perfbpf.compiler.Block[]> predecessors
---@return table<perfbpf.compiler.Variable, perfbpf.compiler.Position[]> reads of each pointer
local function survey(blocks)
  local predecessors, reads = {}, {}
  for _, block in ipairs(blocks) do
    predecessors[block] = {}
  end
  for _, block in ipairs(blocks) do
    for _, following in ipairs { block[#block].yes, block[#block].no } do
      table.insert(predecessors[following], block)
    end
    for index, instruction in ipairs(block) do
      for _, operand in ipairs(instruction) do
        if type(operand) == "table" and operand.kind == "pointer" then
          reads[operand] = reads[operand] or {}
          table.insert(reads[operand], { block = block, index = index })
        end
      end
    end
  end
  return predecessors, reads
end

--- Walks back from each read of a pointer to where it is set, and visits the ends of writes on the way.
---@param pointer perfbpf.compiler.Variable
---@param queue perfbpf.compiler.Position[] its reads
---@param predecessors table<perfbpf.compiler.Block, perfbpf.compiler.Block[]>
---@param visit fun(start: perfbpf.compiler.Marker, block: perfbpf.compiler.Block, index: integer)
local function each_write_across(pointer, queue, predecessors, visit)
  local passed = {}
  for _, read in ipairs(queue) do
    local block, index = read.block, read.index - 1
    while index > 0 and block[index].to ~= pointer and not passed[block[index]] do
      local instruction = block[index] --[[@as perfbpf.compiler.Marker]]
      passed[instruction] = true
      if instruction.event == "replaced" then
        visit(instruction.start, block, index)
      end
      index = index - 1
    end
    if index == 0 and not passed[block] then
      passed[block] = true
      for _, earlier in ipairs(predecessors[block]) do
        queue[#queue + 1] = { block = earlier, index = #earlier + 1 }
      end
    end
  end
end

--- The markers of the changes that may follow a position.
---@param position perfbpf.compiler.Position
---@return perfbpf.compiler.Marker[]
local function changes_after(position)
  local changes, queue, seen = {}, { position }, {}
  for _, from in ipairs(queue) do
    local block = from.block
    for index = from.index + 1, #block do
      local instruction = block[index] --[[@as perfbpf.compiler.Marker]]
      if instruction.event == "change" then
        changes[#changes + 1] = instruction
      end
    end
    for _, following in ipairs { block[#block].yes, block[#block].no } do
      if not seen[following] then
        queue[#queue + 1], seen[following] = { block = following, index = 0 }, true
      end
    end
  end
  return changes
end

---@param object perfbpf.compiler.Object
---@param changes perfbpf.compiler.Marker[]
---@return boolean
local function may_change(object, changes)
  for _, change in ipairs(changes) do
    local changed = change.object
    if objects.may_lie_in(changed, object) or change.key == nil and objects.may_lie_in(object, changed) then
      return true
    end
  end
  return false
end

---@param a perfbpf.compiler.Object
---@param b perfbpf.compiler.Object
---@return boolean
local function is_older(a, b)
  return a.serial < b.serial
end

--- The objects in memory that views hold, the oldest first.
---@param holds perfbpf.compiler.Marker[]
---@return perfbpf.compiler.Object[]
function held.objects_of(holds)
  local found, is_listed = {}, {}
  for _, marker in ipairs(holds) do
    if marker.object.routes and not is_listed[marker.object] then
      found[#found + 1], is_listed[marker.object] = marker.object, true
    end
  end
  table.sort(found, is_older)
  return found
end

---@param blocks perfbpf.compiler.Block[]
---@param holds perfbpf.compiler.Marker[]
---@return table<perfbpf.compiler.Marker, perfbpf.compiler.Held> by the start of each write that has any
function held.across_writes(blocks, holds)
  local predecessors, reads = survey(blocks)
  local found, changes = {}, {}
  for _, object in ipairs(held.objects_of(holds)) do
    each_write_across(object.base, reads[object.base] or {}, predecessors, function(start, block, index)
      if endangers(start, object) then
        found[start] = found[start] or { block = block, index = index, frozen = {}, changing = {} }
        changes[start] = changes[start] or changes_after { block = block, index = index }
        table.insert(found[start][may_change(object, changes[start]) and "changing" or "frozen"], object)
      end
    end)
  end
  return found
end

--- Whether one object like `outer` may contain both of these.
---@param a perfbpf.compiler.Object
---@param b perfbpf.compiler.Object
---@param outer perfbpf.compiler.Object
---@return boolean
local function may_lie_together(a, b, outer)
  local containers = { routes = {} }
  for _, route in ipairs(a.routes) do
    for _, outer_route in ipairs(outer.routes) do
      table.insert(containers.routes, table.move(route, 1, math.min(#route, #outer_route), 1, {}))
    end
  end
  return objects.may_lie_in(b, containers)
end

--- Sorts objects into groups, such that one write to `outer` hits those of one group at most.
---@param candidates perfbpf.compiler.Object[]
---@param outer perfbpf.compiler.Object
---@return perfbpf.compiler.Object[][] groups each with its oldest first
function held.by_container(candidates, outer)
  local groups, is_placed = {}, {}
  for _, first in ipairs(candidates) do
    if not is_placed[first] then
      local group = { first }
      groups[#groups + 1], is_placed[first] = group, true
      for _, member in ipairs(group) do
        for _, other in ipairs(candidates) do
          if not is_placed[other] and may_lie_together(member, other, outer) then
            group[#group + 1], is_placed[other] = other, true
          end
        end
      end
      table.sort(group, is_older)
    end
  end
  return groups
end

return held
