-- Which of a tree's frames a flame graph draws, and where. Whole stacks have far more frames than a
-- picture has room for.
local call_tree = require "perfbpf.report.call_tree"
local format = require "perfbpf.util.format"

local flame_layout = {}

-- Narrower frames would only make the file heavy.
local SMALLEST_SHARE = 1 / 20000
-- Beyond this many frames the narrowest are left out, but none that is wider than two pixels.
local MOST_BOXES, ALWAYS_DRAWN = 3000, 1 / 500
-- Only frames with this share make the graph taller than its usual rows.
local USUAL_ROWS, SHARE_THAT_ADDS_ROWS = 48, 1 / 100
local MOST_ROWS_WITH_RECURSION = 160

local ALL = { name = "all", kind = "thread" }

---@class perfbpf.report.Box
---@field frame perfbpf.Frame
---@field start integer
---@field depth integer
---@field amounts perfbpf.report.Amounts

---@class perfbpf.report.Layout
---@field boxes perfbpf.report.Box[] callers before their callees, from left to right; the first is the whole
---@field rows integer
---@field remarks string[] on what was left out

--- Each node's row, and how many rows the graph needs.
---@param tree perfbpf.report.Tree
---@param widths integer[] totals
---@return integer[] depths
---@return integer rows
local function measure_rows(tree, widths)
  local depths, rows = { [0] = 0 }, USUAL_ROWS
  for node = 1, tree.size do
    depths[node] = depths[tree.parent[node]] + 1
    if depths[node] >= rows and widths[node] >= widths[0] * SHARE_THAT_ADDS_ROWS then
      rows = depths[node] + 1
    end
  end
  return depths, rows
end

--- The tree in which a call to a function that is already on the stack goes back to that frame.
---@param tree perfbpf.report.CallTree
---@param series table<string, integer[]>
---@return perfbpf.report.CallTree, table<string, integer[]>
local function fold_recursion(tree, series)
  local flat, places, known = call_tree.new(), { [0] = 0 }, {}
  for node = 1, tree.size do
    local frame, caller = tree.frame[node], places[tree.parent[node]]
    known[frame] = known[frame] or {}
    if not known[frame][caller] then
      local same = caller
      while same ~= 0 and flat.frame[same] ~= frame do
        same = flat.parent[same]
      end
      known[frame][caller] = same ~= 0 and same or flat:child(caller, frame)
    end
    places[node] = known[frame][caller]
  end
  local gathered = {}
  for name, weights in pairs(series) do
    gathered[name] = flat:gather(places, weights)
  end
  return flat, gathered
end

--- The children to draw of each node that is drawn.
---@param tree perfbpf.report.CallTree
---@param widths integer[] totals
---@param remarks string[]
---@return table<integer, integer[]>
local function choose_nodes(tree, widths, remarks)
  local depths, rows = measure_rows(tree, widths)
  local least, candidates, is_cut = math.max(widths[0] * SMALLEST_SHARE, 1), {}, false
  for node = 1, tree.size do
    if widths[node] >= least then
      is_cut = is_cut or depths[node] >= rows
      candidates[#candidates + 1] = depths[node] < rows and widths[node] or nil
    end
  end
  if is_cut then
    remarks[#remarks + 1] = ("frames of under %s are not drawn above row %d")
      :format(format.percent(SHARE_THAT_ADDS_ROWS, 1), rows)
  end
  if #candidates > MOST_BOXES then
    table.sort(candidates)
    least = math.min(candidates[#candidates - MOST_BOXES] + 1, widths[0] * ALWAYS_DRAWN)
    remarks[#remarks + 1] = ("frames of under %s are not drawn"):format(format.percent(least, widths[0]))
  end
  local children = { [0] = {} }
  for node = 1, tree.size do
    if widths[node] >= least and depths[node] < rows then
      children[node] = {}
      table.insert(children[tree.parent[node]], node)
    end
  end
  return children
end

---@param tree perfbpf.report.CallTree
---@param series table<string, integer[]> each node's own amounts; `width` is required
---@return perfbpf.report.Layout
function flame_layout.new(tree, series)
  local layout, totals = { boxes = {}, rows = 0, remarks = {} }, {}
  if select(2, measure_rows(tree, call_tree.totals(tree, series.width))) > MOST_ROWS_WITH_RECURSION then
    local size = tree.size
    tree, series = fold_recursion(tree, series)
    layout.remarks[1] = tree.size < size and "recursive calls are drawn as part of the outermost one" or nil
  end
  for name, weights in pairs(series) do
    totals[name] = call_tree.totals(tree, weights)
  end
  local children = choose_nodes(tree, totals.width, layout.remarks)
  local pending = { totals.width[0] > 0 and { node = 0, start = 0, depth = 0 } or nil }
  while pending[1] do
    local box = table.remove(pending)
    box.frame, box.amounts = tree.frame[box.node] or ALL, {}
    for name, amounts in pairs(totals) do
      box.amounts[name] = amounts[box.node]
    end
    layout.boxes[#layout.boxes + 1], layout.rows = box, math.max(layout.rows, box.depth + 1)
    local callees, start = children[box.node], box.start
    table.sort(callees, function(a, b) return tree.frame[a].name < tree.frame[b].name end)
    local beyond = #pending + #callees + 1
    for index, node in ipairs(callees) do
      pending[beyond - index] = { node = node, start = start, depth = box.depth + 1 }
      start = start + totals.width[node]
    end
  end
  return layout
end

return flame_layout
