-- After `e.prev = e.cur`, Lua has one table in two places, and the kernel has two copies. That shows only
-- if one of them changes and the other is then read, or stays in a map; such a function is refused.
-- For each object that is stored, a forward data-flow analysis follows its copies.
local held = require "perfbpf.compiler.objects.held"
local objects = require "perfbpf.compiler.objects"
local source = require "perfbpf.compiler.source"

local sharing = {}

--- What may be true of one copy at a point of the function.
---@class perfbpf.compiler.Copy
---@field placed? boolean it is still where it was put
---@field holders table<table, boolean> the objects and tables that may be it, or a part of it
---@field partners table<table, boolean> the places of the copies that one run may have beside it
---@field missed table<any, perfbpf.compiler.Marker> by key, the changes to other copies

--- Each copy goes by the place that it was put in; the original, by itself.
---@alias perfbpf.compiler.Copies table<perfbpf.compiler.Object|table, perfbpf.compiler.Copy>

---@class perfbpf.compiler.Following
---@field original perfbpf.compiler.Object|table
---@field older perfbpf.compiler.Object[] those that may hold it before it is held by its own name
---@field earlier table<table, table> for a place in a loop, what stands for it in the earlier rounds
---@field last_notes table<table, number> the serial of the last marker that names each object
---@field conflict? perfbpf.compiler.Marker

local EVERY_KEY = {}
local may_lie_in = objects.may_lie_in

---@param placed boolean?
---@param holder? table
---@return perfbpf.compiler.Copy
local function new_copy(placed, holder)
  return { placed = placed, holders = holder and { [holder] = true } or {}, partners = {}, missed = {} }
end

--- Adds what may be true of a copy to `copies`.
---@param copies perfbpf.compiler.Copies
---@param place table
---@param copy perfbpf.compiler.Copy
---@return boolean grew
local function include(copies, place, copy)
  local grew = not copies[place]
  local known = copies[place] or new_copy()
  copies[place] = known
  if copy.placed and not known.placed then
    known.placed, grew = true, true
  end
  for _, part in ipairs { "holders", "partners", "missed" } do
    for key, value in next, copy[part] do
      if not known[part][key] then
        known[part][key], grew = value, true
      end
    end
  end
  return grew
end

---@param a perfbpf.compiler.Object
---@param b perfbpf.compiler.Object
---@return boolean
local function is_same_place(a, b)
  if a.parent and b.parent then
    return a.key == b.key and is_same_place(a.parent, b.parent)
  end
  return a == b
end

--- Whether a marker's use or change may reach a copy.
---@param marker perfbpf.compiler.Marker
---@param place table
---@param copy perfbpf.compiler.Copy
---@return boolean?
local function reaches(marker, place, copy)
  return copy.holders[marker.object] or marker.key == nil and copy.placed and may_lie_in(place, marker.object)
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

---@type table<string, fun(following: perfbpf.compiler.Following, copies: perfbpf.compiler.Copies, at: any)>
local EVENTS = {}

function EVENTS.hold(following, copies, marker)
  local object = marker.object
  if object == following.original then
    -- In a loop it is another object each round. Copies of the last one matter only if they are wrong.
    for place, copy in next, copies do
      copies[place] = next(copy.missed) and copy or nil
    end
    copies[object] = new_copy(object.routes ~= nil, object)
    for _, older in ipairs(following.older) do
      copies[object].holders[older] = true
    end
    return
  end
  for place, copy in next, copies do
    copy.holders[object] = copy.holders[marker.from or object.parent]
      or not marker.from and copy.placed and may_lie_in(object, place) or nil
  end
end

function EVENTS.use(following, copies, marker)
  for place, copy in next, copies do
    if reaches(marker, place, copy) then
      observe(following, copy, marker.key)
    end
  end
end

function EVENTS.change(_, copies, marker)
  for place, copy in next, copies do
    for other_place, other in next, reaches(marker, place, copy) and copies or {} do
      if other ~= copy and copy.partners[other_place.stands_for or other_place] then
        other.missed[marker.key or EVERY_KEY] = marker
      end
    end
  end
end

function EVENTS.share(_, copies, marker)
  local is_copied = false
  for place, copy in next, copies do
    is_copied = is_copied or copy.holders[marker.from] and marker.from.type == place.type
  end
  copies[marker.object] = nil
  if is_copied then
    local added = new_copy(true)
    for place, copy in next, copies do
      added.partners[place.stands_for or place], copy.partners[marker.object] = true, true
    end
    copies[marker.object] = added
  end
end

function EVENTS.replace(_, copies, marker)
  for place, copy in next, copies do
    local outer = place
    while outer and not is_same_place(outer, marker.object) do
      outer = outer.parent
    end
    copy.placed = not outer and copy.placed
  end
end

function EVENTS.replaced() end

---@param place table
---@return boolean
local function is_in_map(place)
  return place.routes ~= nil and place.routes[1][1].owner.kind ~= "buffer"
end

---@param following perfbpf.compiler.Following
---@param copies perfbpf.compiler.Copies at the block's start; left as at its end
---@param block perfbpf.compiler.Block
local function pass_through(following, copies, block)
  local reached = 0
  for _, instruction in ipairs(block) do
    if instruction.op == "marker" then
      ---@cast instruction perfbpf.compiler.Marker
      EVENTS[instruction.event](following, copies, instruction)
      reached = instruction.serial
    end
  end
  -- Forgetting the holders that are done with keeps the analysis quick.
  for _, copy in next, copies do
    for holder in next, copy.holders do
      copy.holders[holder] = following.last_notes[holder] > reached or nil
    end
  end
  for place, copy in next, block[#block].op == "exit" and copies or {} do
    if copy.placed and is_in_map(place) then
      observe(following, copy)
    end
  end
end

--- Whether the same code may mean another place in each round of a loop.
---@param place perfbpf.compiler.Object
---@return boolean
local function varies(place)
  if place.parent then
    return type(place.key) == "table" or varies(place.parent)
  end
  return place.in_loop or false
end

--- What a place goes by in the next round of a loop, where a write to it need not be to the same place.
---@param following perfbpf.compiler.Following
---@param place table
---@return table
local function in_next_round(following, place)
  if not varies(place) then
    return place
  end
  following.earlier[place] = following.earlier[place]
    or { type = place.type, routes = place.routes, stands_for = place }
  return following.earlier[place]
end

---@param following perfbpf.compiler.Following
---@param entry perfbpf.compiler.Block
local function follow(following, entry)
  local original, at_start, queue, is_queued = following.original, { [entry] = {} }, { entry }, {}
  if not original.routes then
    at_start[entry][original] = new_copy(false, original)
  end
  for _, block in ipairs(queue) do
    local copies = {}
    is_queued[block] = nil
    for place, copy in next, at_start[block] do
      include(copies, place, copy)
    end
    pass_through(following, copies, block)
    for _, successor in ipairs { block[#block].yes, block[#block].no } do
      local grew, goes_round = not at_start[successor], successor.loop and block.depth >= successor.depth
      at_start[successor] = at_start[successor] or {}
      for place, copy in next, copies do
        local name = goes_round and in_next_round(following, place) or place
        grew = include(at_start[successor], name, copy) or grew
      end
      if grew and not is_queued[successor] then
        queue[#queue + 1], is_queued[successor] = successor, true
      end
    end
  end
end

--- The tables that one assignment stores once, and that are never seen again, as most constructors are.
---@param markers table<string, perfbpf.compiler.Marker[]>
---@return table<table, perfbpf.compiler.Marker|false> first the first marker of each being stored
local function temporaries(markers)
  local first, weights, stored_in = {}, {}, {}
  for _, marker in ipairs(markers.hold) do
    weights[marker.object] = marker.weight
  end
  for _, marker in ipairs(markers.share) do
    local stored = assert(marker.from)
    local earlier = first[stored]
    if stored.routes or earlier == false or stored_in[stored] == marker.block
      or earlier and earlier.site ~= marker.site or marker.weight ~= (weights[stored] or 1) then
      first[stored] = false
    elseif not earlier or marker.serial < earlier.serial then
      first[stored] = marker
    end
    stored_in[stored] = marker.block
  end
  for _, event in ipairs { "use", "change" } do
    for _, marker in ipairs(markers[event]) do
      local share = first[marker.object]
      if share and marker.serial > share.serial and marker.site ~= share.site then
        first[marker.object] = false
      end
    end
  end
  return first
end

--- Marks are numbered in the order in which a run meets them, except that a loop meets its own again.
---@param markers table<string, perfbpf.compiler.Marker[]>
---@return table<table, number>
local function last_notes_of(markers)
  local last = {}
  for _, list in next, markers do
    for _, marker in ipairs(list) do
      local serial = marker.weight > 1 and math.huge or marker.serial
      for _, named in pairs { marker.object, marker.from, marker.object and marker.object.parent } do
        last[named] = math.max(last[named] or 0, serial)
      end
    end
  end
  return last
end

--- Whether any change may reach an object that is stored, or a place where one is. Most functions have none.
---@param shares perfbpf.compiler.Marker[]
---@param changes perfbpf.compiler.Marker[]
---@return boolean
local function any_may_change(shares, changes)
  for _, change in ipairs(changes) do
    local object = change.object
    for _, share in ipairs(shares) do
      if object == share.from or may_lie_in(object, assert(share.from)) or may_lie_in(object, share.object)
        or change.key == nil and may_lie_in(share.object, object) then
        return true
      end
    end
  end
  return false
end

---@param lowering perfbpf.compiler.Lowering
---@param blocks perfbpf.compiler.Block[]
---@param markers table<string, perfbpf.compiler.Marker[]>
function sharing.check(lowering, blocks, markers)
  local is_temporary, shares = temporaries(markers), {}
  for _, share in ipairs(markers.share) do
    shares[#shares + 1] = not is_temporary[share.from] and share or nil
  end
  local all, last_notes, is_followed = held.objects_of(markers.hold), last_notes_of(markers), {}
  for _, share in ipairs(any_may_change(shares, markers.change) and shares or {}) do
    local original = share.from --[[@as perfbpf.compiler.Object]]
    if not is_followed[original] then
      is_followed[original] = true
      local following = { original = original, older = {}, earlier = {}, last_notes = last_notes }
      for _, object in ipairs(all) do
        local is_older = original.routes and object.serial < original.serial
        if is_older and last_notes[object] > original.serial and may_lie_in(object, original) then
          table.insert(following.older, object)
        end
      end
      follow(following, blocks[1])
      if following.conflict then
        lowering.graph.site = following.conflict.site
        lowering:refuse("in Lua this would change a table that has two names since the assignment at %s, "
          .. "but a struct holds its own copy; there, assign a new table of the fields, as in "
          .. "e.prev = { t = e.cur.t }", source.where(share.site))
      end
    end
  end
end

return sharing
