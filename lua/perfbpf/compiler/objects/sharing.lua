-- After `e.prev = e.cur`, Lua has one table in two places, and the kernel has two copies. That shows only
-- if one of them changes and the other is then read, or stays in a map; such a function is refused.
local copies = require "perfbpf.compiler.objects.copies"
local held = require "perfbpf.compiler.objects.held"
local objects = require "perfbpf.compiler.objects"
local source = require "perfbpf.compiler.source"

local sharing = {}

local may_lie_in = objects.may_lie_in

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

--- Markers are numbered in the order in which a run meets them, except that a loop meets its own again.
---@param markers table<string, perfbpf.compiler.Marker[]>
---@return table<table, number>
local function last_markers_of(markers)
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
  local survey = {
    held = held.objects_of(markers.hold), replacements = markers.replace,
    last_markers = last_markers_of(markers),
  }
  local is_followed = {}
  for _, share in ipairs(any_may_change(shares, markers.change) and shares or {}) do
    local original = share.from --[[@as perfbpf.compiler.Object]]
    local change = not is_followed[original] and copies.missed_change(original, blocks[1], survey)
    if change then
      lowering.graph.site = change.site
      lowering:refuse("in Lua this would change a table that has two names since the assignment at %s, "
        .. "but a struct holds its own copy; there, assign a new table of the fields, as in "
        .. "e.prev = { t = e.cur.t }", source.where(share.site))
    end
    is_followed[original] = true
  end
end

return sharing
