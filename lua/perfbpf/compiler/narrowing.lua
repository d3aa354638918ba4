-- What the branches on the way to a block say about an integer, beyond its own range.
local Graph = require "perfbpf.compiler.graph"

local narrowing = {}

--- How many blocks back it looks. A test that matters is seldom further.
local FURTHEST = 64

--- Narrows a range by the branch that leads into a block.
---@param block perfbpf.compiler.Block
---@param operand perfbpf.compiler.Operand
---@param min integer
---@param max integer
---@return integer min
---@return integer max
local function past_branch(block, operand, min, max)
  local branch = block.branch
  if not branch or branch[1] ~= operand and branch[2] ~= operand then
    return min, max
  end
  local condition, holds, is_left = branch.condition, branch.yes == block, branch[1] == operand
  local low, high = Graph.range(is_left and branch[2] or branch[1])
  if condition == (holds and "==" or "~=") then
    return math.max(min, low), math.min(max, high)
  elseif condition ~= "<" and condition ~= "<=" then
    return min, max
  end
  local gap = (condition == "<") == holds and 1 or 0
  if is_left == holds then
    return min, math.min(max, high - gap)
  end
  return math.max(min, low + gap), max
end

---@param block perfbpf.compiler.Block
---@param operand perfbpf.compiler.Operand
---@return integer min
---@return integer max
function narrowing.range(block, operand)
  local known = {}
  local function range_in(current, distance)
    if not known[current] then
      local min, max = Graph.range(operand)
      if distance < FURTHEST and current.joined then
        min, max = math.maxinteger, math.mininteger
        for _, earlier in ipairs(current.joined) do
          local low, high = range_in(earlier, distance + 1)
          min, max = math.min(min, low), math.max(max, high)
        end
      elseif distance < FURTHEST and current.branch then
        min, max = range_in(current.dominator, distance + 1)
      end
      known[current] = { past_branch(current, operand, min, max) }
    end
    return known[current][1], known[current][2]
  end
  return range_in(block, 0)
end

return narrowing
