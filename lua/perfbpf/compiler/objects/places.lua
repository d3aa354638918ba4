-- What is certain of the places where objects lie. objects/init.lua says what may be so.
local objects = require "perfbpf.compiler.objects"

local places = {}

--- Whether an assignment may put another table in the place of a member between two views of it.
---@param a perfbpf.compiler.Object
---@param b perfbpf.compiler.Object
---@param replacements perfbpf.compiler.Marker[]
---@return boolean
local function may_be_replaced_between(a, b, replacements)
  local first, last = math.min(a.serial or 0, b.serial or 0), math.max(a.serial or 0, b.serial or 0)
  for _, marker in ipairs(replacements) do
    local replaced = marker.object
    local is_between = marker.weight > 1 and (a.in_loop or b.in_loop)
      or first < marker.serial and marker.serial <= last and replaced ~= a and replaced ~= b
    if is_between and objects.may_lie_in(a, replaced) and objects.may_lie_in(replaced, a) then
      return true
    end
  end
  return false
end

--- Whether two members have one key in one table.
---@param a perfbpf.compiler.Object
---@param b perfbpf.compiler.Object
---@param replacements perfbpf.compiler.Marker[] all of the function's
---@return boolean
function places.are_same(a, b, replacements)
  local left, right = a.parent, b.parent
  if not left or not right or a.key ~= b.key then
    return false
  elseif not left.parent or not right.parent then
    return left == right
  end
  return places.are_same(left, right, replacements) and not may_be_replaced_between(left, right, replacements)
end

---@param a perfbpf.compiler.Object
---@param b perfbpf.compiler.Object
---@return boolean
local function have_same_key(a, b)
  local left, right = a.entry_key, b.entry_key
  if not left or not right or a.routes[1][1].owner ~= b.routes[1][1].owner then
    return false
  end
  for _, side in ipairs { left, right } do
    for part in next, side do
      if left[part] ~= right[part] then
        return false
      end
    end
  end
  return true
end

--- What a write certainly takes from its place: an object, one that contains it, or neither.
---@param marker perfbpf.compiler.Marker a "replace"
---@param object perfbpf.compiler.Object
---@param replacements perfbpf.compiler.Marker[]
---@return perfbpf.compiler.Object?
function places.emptied_by(marker, object, replacements)
  while object.parent do
    if places.are_same(object, marker.object, replacements) then
      return object
    end
    object = object.parent --[[@as perfbpf.compiler.Object]]
  end
  -- An entry that is stored under its own key stays.
  return not marker.keeps and not marker.from and have_same_key(object, marker.object) and object or nil
end

--- Whether the same code may mean another place in each round of a loop.
---@param place perfbpf.compiler.Object
---@return boolean
function places.varies(place)
  if place.parent then
    return type(place.key) == "table" or places.varies(place.parent)
  end
  return place.in_loop or false
end

return places
