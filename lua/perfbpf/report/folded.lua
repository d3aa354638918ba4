-- Folded stacks, as flamegraph.pl and speedscope read them: "thread;outer;inner weight".
local call_tree = require "perfbpf.report.call_tree"
local text = require "perfbpf.util.text"

local folded = {}

--- Frames of one name are one in this format, whatever their modules.
---@param tree perfbpf.report.CallTree
---@return perfbpf.report.CallTree merged
---@return integer[] places
local function merge_by_name(tree)
  local merged, named = call_tree.new(), {}
  return merged, merged:graft(tree, tree.frame, function(frame)
    named[frame.name] = named[frame.name] or { { name = text.printable(frame.name):gsub(";", "\\x3b") } }
    return named[frame.name]
  end)
end

--- One line for each stack, with a column for each list of weights.
---@param tree perfbpf.report.CallTree
---@param ... integer[] each node's own weight
---@return string
function folded.render(tree, ...)
  local merged, places = merge_by_name(tree)
  local columns = { ... }
  for index, weights in ipairs(columns) do
    columns[index] = merged:gather(places, weights)
  end
  local lines, names, depths = {}, {}, { [0] = 0 }
  for _, node in ipairs((call_tree.depth_first(merged))) do
    local depth, has_weight = depths[merged.parent[node]] + 1, false
    depths[node], names[depth] = depth, merged.frame[node].name
    for _, weights in ipairs(columns) do
      has_weight = has_weight or weights[node] ~= 0
    end
    if has_weight then
      local words = { table.concat(names, ";", 1, depth) }
      for index, weights in ipairs(columns) do
        words[index + 1] = tostring(weights[node])
      end
      lines[#lines + 1] = table.concat(words, " ") .. "\n"
    end
  end
  table.sort(lines)
  return table.concat(lines)
end

return folded
