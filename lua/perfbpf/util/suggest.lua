-- The nearest valid names to a misspelt one.
local suggest = {}

local LONGEST_COMPARED = 96

--- Edit distance in which a swap of neighbours costs 1. Gives up with `limit + 1`.
---@param a string
---@param b string
---@param limit integer
---@return integer
local function distance(a, b, limit)
  if math.abs(#a - #b) > limit then
    return limit + 1
  end
  local x, y = { a:byte(1, -1) }, { b:byte(1, -1) }
  local older, previous, row = {}, {}, {}
  for j = 0, #y do
    previous[j] = j
  end
  for i = 1, #x do
    row[0] = i
    local lowest = i
    for j = 1, #y do
      local cost = previous[j - 1] + (x[i] == y[j] and 0 or 1)
      cost = math.min(cost, previous[j] + 1, row[j - 1] + 1)
      local is_swap = i > 1 and j > 1 and x[i] == y[j - 1] and x[i - 1] == y[j]
      if is_swap then
        cost = math.min(cost, older[j - 2] + 1)
      end
      row[j] = cost
      lowest = math.min(lowest, cost)
    end
    if lowest > limit then
      return limit + 1
    end
    older, previous, row = previous, row, older
  end
  return previous[#y]
end

--- Lower is nearer; nil when the two have little in common.
---@param wanted string
---@param candidate string
---@return number?
local function score(wanted, candidate)
  local limit = math.min(3, 1 + #wanted // 4)
  local edits = distance(wanted, candidate, limit)
  local is_near = edits <= limit and edits < #wanted
  if is_near and edits <= 1 then
    return edits
  end
  local shorter = math.min(#wanted, #candidate)
  if shorter >= 3 and (candidate:find(wanted, 1, true) or wanted:find(candidate, 1, true)) then
    -- One is part of the other. That ranks from 1.5 to 2.5, by how much of it the part is.
    return 2.5 - shorter / math.max(#wanted, #candidate)
  end
  return is_near and edits or nil
end

---@param a string
---@param b string
---@return boolean
local function precedes(a, b)
  local index = 1
  while index <= #a and a:byte(index) == b:byte(index) do
    index = index + 1
  end
  return (a:byte(index) or -1) < (b:byte(index) or -1)
end

--- The string keys of a table, sorted by their bytes in any locale.
---@param set table
---@return string[]
function suggest.keys(set)
  local names = {}
  for name in pairs(set) do
    if type(name) == "string" then
      names[#names + 1] = name
    end
  end
  table.sort(names, "a" < "B" and precedes or nil)
  return names
end

---@param name string
---@param candidates string[]
---@param count? integer how many to give at most (default 3)
---@return string[] nearest best first; empty when nothing is near
function suggest.nearest(name, candidates, count)
  local wanted = name:sub(1, LONGEST_COMPARED):lower()
  local scores, near = {}, {}
  for _, candidate in ipairs(candidates) do
    if not scores[candidate] then
      scores[candidate] = score(wanted, candidate:sub(1, LONGEST_COMPARED):lower())
      if scores[candidate] then
        near[#near + 1] = candidate
      end
    end
  end
  table.sort(near, function(a, b)
    return scores[a] < scores[b] or scores[a] == scores[b] and a < b
  end)
  return table.move(near, 1, math.min(#near, count or 3), 1, {})
end

--- Offers some names, as in "did you mean 'a' or 'b'?".
---@param names string[]
---@return string? question nil if there are none
function suggest.phrase(names)
  return names[1] and ("did you mean '%s'?"):format(table.concat(names, "' or '"))
end

--- The end of an error message: the nearest names, or else all of them when they are few.
---@param name any
---@param candidates string[]
---@return string hint starts with "; ", or is empty
function suggest.hint(name, candidates)
  local near = {}
  if type(name) == "string" or type(name) == "number" then -- an object's __tostring may lead back here
    near = suggest.nearest(tostring(name), candidates)
  end
  if #near > 0 then
    return "; " .. suggest.phrase(near)
  elseif #candidates > 0 and #candidates <= 24 then
    return "; expected one of: " .. table.concat(candidates, ", ")
  end
  return ""
end

return suggest
