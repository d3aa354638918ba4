-- The top-down trees among some metrics, and the bottleneck of each.
local tree = {}

local CATEGORIES = 4

--- A metric with its value.
---@class perfbpf.metrics.Row
---@field metric perfbpf.metrics.Metric
---@field detail perfbpf.MetricDetail
---@field presence integer nanoseconds on its core type, if it is about one
---@field children? perfbpf.metrics.Row[] if it is in a tree; the largest first

---@param a perfbpf.metrics.Row
---@param b perfbpf.metrics.Row
---@return boolean
local function is_larger(a, b)
  local first, second = a.detail.value or -math.huge, b.detail.value or -math.huge
  return first > second or first == second and a.detail.name < b.detail.name
end

--- There is a tree for each core type, and for each choice of modes.
---@param row perfbpf.metrics.Row
---@param name string? of a metric; nil for the place above the roots
---@return string
local function key_in_tree(row, name)
  return ("%s%s %s"):format(row.metric.definition.pmu or "", row.metric.modifiers, name or "")
end

--- Gives the rows their children. A metric whose parent was not asked for is in no tree.
---@param rows perfbpf.metrics.Row[]
---@return perfbpf.metrics.Row[][] trees the roots of each
function tree.grow(rows)
  local trees, places, level, has_grown = {}, {}, 1, true
  while has_grown do
    has_grown = false
    for _, row in ipairs(rows) do
      local definition, top = row.metric.definition, key_in_tree(row, nil)
      if definition.level == 1 and not places[top] then
        places[top] = { children = {} }
        table.insert(trees, places[top].children)
      end
      local parent = definition.level == level and places[key_in_tree(row, definition.parent)]
      if parent and not places[key_in_tree(row, definition.name)] then
        table.insert(parent.children, row)
        row.children, row.detail.parent = {}, parent.detail and parent.detail.name
        places[key_in_tree(row, definition.name)], has_grown = row, true
      end
    end
    level = level + 1
  end
  for _, place in pairs(places) do
    table.sort(place.children, is_larger)
  end
  return trees
end

---@param siblings perfbpf.metrics.Row[]
---@param least integer how many it takes
---@return boolean
local function can_be_compared(siblings, least)
  return #siblings >= least and siblings[#siblings].detail.value ~= nil
end

--- Marks the largest loss, and its largest part at each level where all the parts are known.
---@param roots perfbpf.metrics.Row[]
---@return perfbpf.metrics.Row? deepest
function tree.mark_bottleneck(roots)
  if not can_be_compared(roots, CATEGORIES) then
    return nil
  end
  local is_first_useful = roots[1].metric.definition.name:lower():find("retiring$")
  local worst, deepest = roots[is_first_useful and 2 or 1], nil
  while worst.detail.value > 0 do
    worst.detail.bottleneck, deepest = true, worst
    if not can_be_compared(worst.children, 2) then
      break
    end
    worst = worst.children[1]
  end
  return deepest
end

return tree
