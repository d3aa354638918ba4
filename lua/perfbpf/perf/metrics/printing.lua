-- Metrics as text: the top-down trees, and then the rest.
local format = require "perfbpf.util.format"

local printing = {}

--- The value in its unit, and that unit unless it is a percent sign.
---@param detail { value: number?, scale: number, unit: string? }|perfbpf.MetricDetail
---@return string figure
---@return string unit
function printing.spell(detail)
  if not detail.value then
    return "<no value>", ""
  end
  local value, unit = detail.value * detail.scale + 0.0, detail.unit or ""
  if unit == "%" then
    return format.number(value, 1) .. "%", ""
  elseif value ~= 0 and math.abs(value) < 0.1 then
    return ("%.3g"):format(value):gsub(",", "."), unit
  end
  return format.number(value, 2), unit
end

---@param row perfbpf.metrics.Row
---@param indent string
---@return string[]
local function line_of(row, indent)
  local detail, remarks = row.detail, ""
  local figure, unit = printing.spell(detail)
  if detail.bottleneck then
    local has_culprit = row.children[1] and row.children[1].detail.bottleneck
    remarks = has_culprit and " <==" or " <== bottleneck"
  end
  if detail.past_threshold then
    remarks = remarks .. " (past its threshold)"
  end
  if detail.multiplexed then
    remarks = remarks .. " (multiplexed)"
  end
  return { ("%18s"):format(figure), ("%-4s"):format(unit), indent .. detail.name, remarks }
end

---@param lines string[][]
---@param parent perfbpf.metrics.Row
---@param stem string what runs down beside its children
local function add_branches(lines, parent, stem)
  for index, row in ipairs(parent.children) do
    local is_last = index == #parent.children
    lines[#lines + 1] = line_of(row, stem .. (is_last and "`- " or "|- "))
    add_branches(lines, row, stem .. (is_last and "   " or "|  "))
  end
end

---@param trees perfbpf.metrics.Row[][]
---@param rows perfbpf.metrics.Row[] of which those that are in no tree follow
---@return string
function printing.render(trees, rows)
  local blocks, others = {}, {}
  for index, roots in ipairs(trees) do
    local lines = {}
    for _, root in ipairs(roots) do
      lines[#lines + 1] = line_of(root, "")
      add_branches(lines, root, "")
    end
    blocks[index] = format.table(lines, "rlll", " ")
  end
  for _, row in ipairs(rows) do
    if not row.children then
      others[#others + 1] = line_of(row, "")
    end
  end
  if others[1] then
    blocks[#blocks + 1] = format.table(others, "rlll", " ")
  end
  return table.concat(blocks, "\n\n")
end

return printing
