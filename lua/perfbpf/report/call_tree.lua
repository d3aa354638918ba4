-- Stacks as a tree in flat arrays, where a parent comes before its children. That lets every question
-- be answered by a few passes over the nodes, however deep the stacks are.
local call_tree = {}

--- Nodes 1 to `size`. Those whose parent is 0 are threads.
---@class perfbpf.report.Tree
---@field size integer
---@field parent integer[]

--- A tree in which no two children of a node have the same frame.
---@class perfbpf.report.CallTree: perfbpf.report.Tree
---@field frame perfbpf.Frame[]
---@field private nodes_of table<perfbpf.Frame, table<integer, integer>> each frame's nodes, by parent
local CallTree = {}
CallTree.__index = CallTree

---@return perfbpf.report.CallTree
function call_tree.new()
  return setmetatable({ size = 0, parent = {}, frame = {}, nodes_of = {} }, CallTree)
end

--- The node of a frame below another node, which is added if it is new.
---@param parent integer
---@param frame perfbpf.Frame
---@return integer
function CallTree:child(parent, frame)
  local nodes = self.nodes_of[frame]
  if not nodes then
    nodes = {}
    self.nodes_of[frame] = nodes
  end
  local node = nodes[parent]
  if not node then
    node = self.size + 1
    self.size, self.parent[node], self.frame[node], nodes[parent] = node, parent, frame, node
  end
  return node
end

--- Adds the stacks of another tree, each of whose nodes stands for one frame or several.
---@generic T
---@param other perfbpf.report.Tree
---@param labels T[] of its nodes
---@param frames_of fun(label: T): perfbpf.Frame[] from the outermost inwards; asked once for each label
---@return integer[] places the node that each of the other's has become
function CallTree:graft(other, labels, frames_of)
  local places, known = { [0] = 0 }, {}
  for node = 1, other.size do
    local label, place = labels[node], places[other.parent[node]]
    local frames = known[label] or frames_of(label)
    known[label] = frames
    for index = 1, #frames do
      place = self:child(place, frames[index])
    end
    places[node] = place
  end
  return places
end

--- Carries the values of a grafted tree's nodes over to this one's.
---@param places integer[] from `graft`
---@param values integer[]
---@return integer[]
function CallTree:gather(places, values)
  local sums = {}
  for node = 1, self.size do
    sums[node] = 0
  end
  for node, place in ipairs(places) do
    sums[place] = sums[place] + values[node]
  end
  return sums
end

--- The labels from a node's thread down to the node.
---@generic T
---@param tree perfbpf.report.Tree
---@param labels T[]
---@param node integer
---@return T[]
function call_tree.path(tree, labels, node)
  local path, depth, parent = {}, 0, tree.parent
  while node ~= 0 do
    depth = depth + 1
    path[depth], node = labels[node], parent[node]
  end
  for index = 1, depth // 2 do
    path[index], path[depth + 1 - index] = path[depth + 1 - index], path[index]
  end
  return path
end

---@param tree perfbpf.report.Tree
---@param values integer[]
---@return integer
function call_tree.sum(tree, values)
  local sum = 0
  for node = 1, tree.size do
    sum = sum + values[node]
  end
  return sum
end

--- Each node's value with those of all below it. The sum of the whole tree is at [0].
---@param tree perfbpf.report.Tree
---@param values integer[]
---@return integer[]
function call_tree.totals(tree, values)
  local totals, parent = table.move(values, 1, tree.size, 1, { [0] = 0 }), tree.parent
  for node = tree.size, 1, -1 do
    local above = parent[node]
    totals[above] = totals[above] + totals[node]
  end
  return totals
end

--- The nodes in an order in which each is followed at once by all that are below it.
---@param tree perfbpf.report.Tree
---@return integer[] order
---@return integer[] spans by node, how many places it takes with those below it
function call_tree.depth_first(tree)
  local order, parent = {}, tree.parent
  for node = 1, tree.size do
    order[node] = 1
  end
  local spans, free = call_tree.totals(tree, order), { [0] = 1 }
  for node = 1, tree.size do
    local above = parent[node]
    local place = free[above]
    order[place], free[above], free[node] = node, place + spans[node], place + 1
  end
  return order, spans
end

return call_tree
