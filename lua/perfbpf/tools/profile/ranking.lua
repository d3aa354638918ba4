-- Adds a profile's weight up by function, line or address.
local call_tree = require "perfbpf.report.call_tree"

local ranking = {}

---@class perfbpf.tools.Row
---@field name string
---@field self integer
---@field total integer

---@param a perfbpf.tools.Row
---@param b perfbpf.tools.Row
---@return boolean
local function is_heavier(a, b)
  if a.self ~= b.self then
    return a.self > b.self
  end
  return a.total > b.total or a.total == b.total and a.name < b.name
end

--- Sets `self` and `total` in the rows that the tree's locations belong to. A row counts once in a stack,
--- however often it recurs there.
---@generic T: perfbpf.tools.Row
---@param tree perfbpf.tools.SampleTree
---@param weights integer[] each node's own
---@param rows_of fun(location: perfbpf.symbols.Location): T[] the first of them gets the `self`
---@return T[] rows the heaviest first
function ranking.rank(tree, weights, rows_of)
  local totals, order, spans = call_tree.totals(tree, weights), call_tree.depth_first(tree)
  local parent, locations = tree.parent, tree.location
  local ranked, known, counted_until = {}, {}, {}
  for place = 1, tree.size do
    local node = order[place]
    if parent[node] ~= 0 then
      local location = locations[node]
      local rows = known[location] or rows_of(location)
      known[location] = rows
      for index = 1, #rows do
        local row = rows[index]
        if not counted_until[row] then
          ranked[#ranked + 1], counted_until[row], row.self, row.total = row, 0, 0, 0
        end
        if place >= counted_until[row] then
          row.total, counted_until[row] = row.total + totals[node], place + spans[node]
        end
      end
      rows[1].self = rows[1].self + weights[node]
    end
  end
  table.sort(ranked, is_heavier)
  return ranked
end

return ranking
