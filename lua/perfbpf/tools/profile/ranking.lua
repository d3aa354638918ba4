-- Adds a profile's weight up by function, line or address.
local call_tree = require "perfbpf.report.call_tree"

local ranking = {}

---@class perfbpf.tools.Row
---@field name string
---@field self integer
---@field total integer

--- What a profile's nodes weigh, each by itself.
---@class perfbpf.tools.Weights
---@field all integer[]
---@field by_state table<string, integer[]> empty unless running and blocked time are mixed

---@param a perfbpf.tools.Row
---@param b perfbpf.tools.Row
---@return boolean
local function is_heavier(a, b)
  if a.self ~= b.self then
    return a.self > b.self
  end
  return a.total > b.total or a.total == b.total and a.name < b.name
end

--- Sets a field of each row to the weight of the stacks that it is in, however often it recurs there.
---@param tree perfbpf.tools.SampleTree
---@param rows_at table<perfbpf.symbols.Location, table[]>
---@param rows table[] all of them
---@param columns table<string, integer[]> the weights for each field
local function add_totals(tree, rows_at, rows, columns)
  local order, spans = call_tree.depth_first(tree)
  for field, weights in pairs(columns) do
    local totals, locations, counted_until = call_tree.totals(tree, weights), tree.location, {}
    for _, row in ipairs(rows) do
      row[field], counted_until[row] = 0, 0
    end
    for place = 1, tree.size do
      local node = order[place]
      local here = rows_at[locations[node]]
      for index = 1, #here do
        local row = here[index]
        if place >= counted_until[row] then
          row[field], counted_until[row] = row[field] + totals[node], place + spans[node]
        end
      end
    end
  end
end

local NO_ROWS = {}

--- Sets `self`, `total` and the total in each state, in the rows that the tree's locations belong to.
--- Threads and the markers of states belong to none.
---@param tree perfbpf.tools.SampleTree
---@param weights perfbpf.tools.Weights
---@param rows_of fun(location: perfbpf.symbols.Location): table[] the first of them gets the `self`
---@return table[] rows the heaviest first
function ranking.rank(tree, weights, rows_of)
  local parent, locations, own = tree.parent, tree.location, weights.all
  local rows, rows_at, is_listed = {}, {}, {}
  for node = 1, tree.size do
    local location = locations[node]
    local here = rows_at[location]
    if not here then
      here = (parent[node] == 0 or location.frame.kind == "state") and NO_ROWS or rows_of(location)
      rows_at[location] = here
      for _, row in ipairs(here) do
        if not is_listed[row] then
          rows[#rows + 1], is_listed[row], row.self = row, true, 0
        end
      end
    end
    local owner = here[1] or parent[node] ~= 0 and rows_at[locations[parent[node]]][1]
    if owner then
      owner.self = owner.self + own[node]
    end
  end
  local columns = { total = own }
  for state, in_state in pairs(weights.by_state) do
    columns[state] = in_state
  end
  add_totals(tree, rows_at, rows, columns)
  table.sort(rows, is_heavier)
  return rows
end

return ranking
