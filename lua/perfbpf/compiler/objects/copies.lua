-- Follows the copies of one stored object through the function, by a forward data-flow analysis, to find
-- a change that one of them misses. Each copy goes by the place that it was put in, and the original by
-- itself. When a loop comes to that place again, the copies from all earlier rounds share another name.
local objects = require "perfbpf.compiler.objects"
local places = require "perfbpf.compiler.objects.places"

local copies = {}

--- What may be true of one copy at a point of the function; only `vacated` is certain.
---@class perfbpf.compiler.Copy
---@field placed? boolean it is still where it was put
---@field is_twofold? boolean it is an aggregate that has the table in two of its members
---@field holders table<table, boolean> the objects and tables that may be it, or a part of it
---@field containers table<table, boolean> the objects that took it with them when they lost their place
---@field partners table<table, boolean> the names of the copies that are the same table in Lua
---@field missed table<any, perfbpf.compiler.Marker> by key, the changes to those
---@field vacated table<table, boolean> members that it is not, since they have been assigned

---@alias perfbpf.compiler.Copies table<perfbpf.compiler.Object|table, perfbpf.compiler.Copy>

--- What is known of the whole function.
---@class perfbpf.compiler.Survey
---@field held perfbpf.compiler.Object[]
---@field replacements perfbpf.compiler.Marker[]
---@field last_markers table<table, number> the serial of the last marker that names each object

---@class perfbpf.compiler.Following: perfbpf.compiler.Survey
---@field original perfbpf.compiler.Object|table
---@field earlier table<table, table> for a place in a loop, what stands for it in the earlier rounds
---@field conflict? perfbpf.compiler.Marker

local EVERY_KEY = {}
local FLAGS, SETS = { "placed", "is_twofold" }, { "holders", "containers", "partners", "missed" }
local may_lie_in = objects.may_lie_in

---@param placed boolean?
---@param holder? table
---@return perfbpf.compiler.Copy
local function new_copy(placed, holder)
  return {
    placed = placed, holders = holder and { [holder] = true } or {}, containers = {}, partners = {},
    missed = {}, vacated = {},
  }
end

--- Adds what may be true of a copy to a state.
---@param state perfbpf.compiler.Copies
---@param place table
---@param copy perfbpf.compiler.Copy
---@return boolean grew
local function include(state, place, copy)
  local known, grew = state[place], false
  if not known then
    known, grew = new_copy(), true
    state[place] = known
    for member in next, copy.vacated do
      known.vacated[member] = true
    end
  end
  for member in next, known.vacated do
    if not copy.vacated[member] then
      known.vacated[member], grew = nil, true
    end
  end
  for _, flag in ipairs(FLAGS) do
    if copy[flag] and not known[flag] then
      known[flag], grew = true, true
    end
  end
  for _, set in ipairs(SETS) do
    for key, value in next, copy[set] do
      if not known[set][key] then
        known[set][key], grew = value, true
      end
    end
  end
  return grew
end

---@param state perfbpf.compiler.Copies
local function forget_unreachable(state)
  for place, copy in next, state do
    if not copy.placed and not next(copy.holders) and not next(copy.containers) then
      state[place] = nil
      for _, other in next, state do
        other.partners[place] = nil
      end
    end
  end
end

--- Frees a place's name for the next round of a loop.
---@param following perfbpf.compiler.Following
---@param state perfbpf.compiler.Copies
---@param place table
local function retire(following, state, place)
  forget_unreachable(state)
  if not state[place] then
    return
  end
  following.earlier[place] = following.earlier[place]
    or { routes = place.routes, key = place.key, parent = not places.varies(place) and place.parent or nil }
  local earlier = following.earlier[place]
  include(state, earlier, state[place])
  state[place] = nil
  for _, copy in next, state do
    copy.partners[earlier], copy.partners[place] = copy.partners[earlier] or copy.partners[place], nil
  end
end

--- The objects that were held before a marker, and are named again after it.
---@param following perfbpf.compiler.Following
---@param marker perfbpf.compiler.Marker
---@return perfbpf.compiler.Object[]
local function held_across(following, marker)
  local found = {}
  for _, object in ipairs(following.held) do
    if object.serial < marker.serial and following.last_markers[object] > marker.serial then
      found[#found + 1] = object
    end
  end
  return found
end

--- Whether an object may have a copy among its members, or theirs.
---@param object perfbpf.compiler.Object|table
---@param place table
---@param copy perfbpf.compiler.Copy
---@return boolean?
local function may_contain(object, place, copy)
  return (copy.placed or copy.containers[object]) and may_lie_in(place, object)
    and not may_lie_in(object, place)
end

--- Whether a marker's use or change may reach a copy.
---@param marker perfbpf.compiler.Marker
---@param place table
---@param copy perfbpf.compiler.Copy
---@return boolean?
local function reaches(marker, place, copy)
  return copy.holders[marker.object] or marker.key == nil and may_contain(marker.object, place, copy)
end

--- Whether an entry or a member that has just been found may be a copy, or a part of it.
---@param following perfbpf.compiler.Following
---@param object perfbpf.compiler.Object
---@param place table
---@param copy perfbpf.compiler.Copy
---@return boolean?
local function may_find(following, object, place, copy)
  local parent = object.parent
  if copy.holders[parent] then
    return true
  elseif not (copy.placed or copy.containers[parent]) or not may_lie_in(object, place)
    or parent and may_lie_in(parent, place) then
    return false
  end
  for member in next, copy.vacated do
    if places.are_same(object, member, following.replacements) then
      return false
    end
  end
  return true
end

---@param following perfbpf.compiler.Following
---@param copy perfbpf.compiler.Copy
---@param key? perfbpf.compiler.Value
local function observe(following, copy, key)
  for missed_key, change in next, copy.missed do
    local conflict = following.conflict
    local is_earliest = not conflict or change.site.line < conflict.site.line
    if is_earliest and objects.keys_may_meet(key, missed_key ~= EVERY_KEY and missed_key or nil) then
      following.conflict = change
    end
  end
end

---@type table<string, fun(following: perfbpf.compiler.Following, state: perfbpf.compiler.Copies, at: any)>
local EVENTS = {}

function EVENTS.hold(following, state, marker)
  local object, from = marker.object, marker.from
  for place, copy in next, state do
    copy.holders[object] = copy.holders[from] or not from and may_find(following, object, place, copy) or nil
    copy.containers[object] = copy.containers[from or object.parent] and may_lie_in(place, object) or nil
  end
  if object == following.original then
    retire(following, state, object)
    state[object] = new_copy(object.routes ~= nil, object)
    for _, older in ipairs(held_across(following, marker)) do
      state[object].holders[older] = may_lie_in(older, object) or nil
    end
    if from then
      state[object].holders[from] = true
    end
  end
end

function EVENTS.use(following, state, marker)
  for place, copy in next, state do
    if reaches(marker, place, copy) then
      observe(following, copy, marker.key)
    end
  end
end

function EVENTS.change(_, state, marker)
  for place, copy in next, state do
    for other_place, other in next, reaches(marker, place, copy) and state or {} do
      if copy.partners[other_place] or other == copy and copy.is_twofold then
        other.missed[marker.key or EVERY_KEY] = marker
      end
    end
  end
end

--- A copy of a copy takes over its partners. That those two are partners is left to the analysis that
--- follows the object which is stored here.
function EVENTS.share(following, state, marker)
  retire(following, state, marker.object)
  local added, from = new_copy(true), marker.from
  added.partners[from] = from == following.original and state[from] and true or nil
  for place, copy in next, state do
    local contained = may_contain(from, place, copy)
    if copy.holders[from] or contained then
      added.is_twofold = added.is_twofold or copy.is_twofold
      for partner in next, copy.partners do
        added.partners[partner] = true
        added.is_twofold = added.is_twofold or contained and may_contain(from, partner, state[partner])
      end
    end
  end
  if next(added.partners) or added.is_twofold then
    for partner in next, added.partners do
      state[partner].partners[marker.object] = true
    end
    state[marker.object] = added
  end
end

function EVENTS.replace(following, state, marker)
  local replaced = marker.object
  for place, copy in next, state do
    local emptied = places.emptied_by(marker, place, following.replacements)
    if emptied == place and place.parent then
      copy.placed, copy.containers = nil, {}
    elseif emptied and copy.placed then
      for _, object in ipairs(held_across(following, marker)) do
        if may_lie_in(object, emptied) and may_contain(object, place, copy) then
          copy.containers[object] = true
        end
      end
      copy.placed = nil
    elseif replaced.parent and may_lie_in(place, replaced) then
      copy.vacated[replaced] = true
    end
  end
end

function EVENTS.replaced() end

---@param place table
---@return boolean
local function is_in_map(place)
  return place.routes ~= nil and place.routes[1][1].owner.kind ~= "buffer"
end

---@param following perfbpf.compiler.Following
---@param state perfbpf.compiler.Copies at the block's start; left as at its end
---@param block perfbpf.compiler.Block
local function pass_through(following, state, block)
  local reached = 0
  for _, instruction in ipairs(block) do
    if instruction.op == "marker" then
      ---@cast instruction perfbpf.compiler.Marker
      EVENTS[instruction.event](following, state, instruction)
      reached = instruction.serial
    end
  end
  -- Forgetting the objects that are done with keeps the analysis quick.
  for _, copy in next, state do
    for _, set in ipairs { copy.holders, copy.containers } do
      for object in next, set do
        set[object] = following.last_markers[object] > reached or nil
      end
    end
  end
  forget_unreachable(state)
  for place, copy in next, block[#block].op == "exit" and state or {} do
    if copy.placed and is_in_map(place) then
      observe(following, copy)
    end
  end
end

--- In the next round of a loop, a write to a place that varies need not be to the same place.
---@param following perfbpf.compiler.Following
---@param state perfbpf.compiler.Copies
local function go_round(following, state)
  local varying = {}
  for place, copy in next, state do
    varying[#varying + 1] = places.varies(place) and place or nil
    for member in next, copy.vacated do
      copy.vacated[member] = not places.varies(member) or nil
    end
  end
  for _, place in ipairs(varying) do
    retire(following, state, place)
  end
end

--- The first change in the source that Lua would show under another name of a stored object.
---@param original perfbpf.compiler.Object|table
---@param entry perfbpf.compiler.Block
---@param survey perfbpf.compiler.Survey
---@return perfbpf.compiler.Marker?
function copies.missed_change(original, entry, survey)
  local following = setmetatable({ original = original, earlier = {} }, { __index = survey })
  ---@cast following perfbpf.compiler.Following
  local at_start, queue, is_queued = { [entry] = {} }, { entry }, {}
  if not original.routes then
    at_start[entry][original] = new_copy(false, original)
  end
  for _, block in ipairs(queue) do
    local state, last = {}, block[#block]
    is_queued[block] = nil
    for place, copy in next, at_start[block] do
      include(state, place, copy)
    end
    pass_through(following, state, block)
    if last.op == "jump" and last.yes.loop and block.depth >= last.yes.depth then
      go_round(following, state)
    end
    for _, successor in ipairs { last.yes, last.no } do
      local grew = not at_start[successor]
      at_start[successor] = at_start[successor] or {}
      for place, copy in next, state do
        grew = include(at_start[successor], place, copy) or grew
      end
      if grew and not is_queued[successor] then
        queue[#queue + 1], is_queued[successor] = successor, true
      end
    end
  end
  return following.conflict
end

return copies
