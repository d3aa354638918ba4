-- An aggregation's rows as text: a table of numbers, or a block for each row that has stacks or bars.
local Distribution = require "perfbpf.tools.aggregation.distribution"
local format = require "perfbpf.util.format"
local text = require "perfbpf.util.text"

local printing = {}

--- No count or id is as low as this, but every address in the kernel is.
local KERNEL_ADDRESSES = -(1 << 40)

---@param key any no stack
---@return string
local function spell_key(key)
  if key == "" then
    return '""'
  elseif math.type(key) and key < KERNEL_ADDRESSES then
    return ("0x%x"):format(key)
  end
  return tostring(key)
end

--- The exact value, and the same in a unit that suits it, if it has one.
---@param value integer
---@param unit string?
---@return string exact
---@return string? rounded
local function spell_value(value, unit)
  local exact, rounded = format.number(value), Distribution.spell(value, unit)
  return exact, rounded ~= exact and rounded or nil
end

---@param rows perfbpf.AggregationRow[]
---@param settings perfbpf.tools.Settings
---@return string
local function as_table(rows, settings)
  local lines, alignment = {}, {}
  for index, key in ipairs(rows[1]) do
    alignment[index] = math.type(key) and "r" or "l"
  end
  if rows[1][1] ~= nil and (settings.keys or settings.unit) then
    lines[1] = { [#alignment + 1] = settings.unit or settings.kind }
    for index = 1, #alignment do
      lines[1][index] = settings.keys and settings.keys[index] or ""
    end
  end
  for _, row in ipairs(rows) do
    local cells = {}
    for index, key in ipairs(row) do
      cells[index] = spell_key(key)
    end
    cells[#row + 1], cells[#row + 2] = spell_value(row.value --[[@as integer]], settings.unit)
    lines[#lines + 1] = cells
  end
  return format.table(lines, table.concat(alignment) .. "rr")
end

---@param row perfbpf.AggregationRow
---@param settings perfbpf.tools.Settings
---@return string
local function as_block(row, settings)
  local heading, lines, plain, has_stack = {}, {}, {}, false
  for index, key in ipairs(row) do
    if type(key) == "table" then
      if lines[1] and key[1] then
        lines[#lines + 1] = "    --"
      end
      has_stack = true
      for _, frame in ipairs(key) do
        lines[#lines + 1] = "    " .. text.printable(frame)
      end
    else
      local name = settings.keys and settings.keys[index]
      plain[#plain + 1] = text.printable((name and name .. " = " or "") .. spell_key(key))
    end
  end
  if has_stack and not lines[1] then
    lines[1] = "    [no stack]"
  end
  if type(row.value) == "table" then
    lines[#lines + 1] = tostring(row.value)
  else
    heading = { spell_value(row.value --[[@as integer]], settings.unit) }
  end
  heading[#heading + 1] = plain[1] and table.concat(plain, ", ")
  if heading[1] then
    table.insert(lines, 1, table.concat(heading, "  "))
  end
  return table.concat(lines, "\n")
end

---@param rows perfbpf.AggregationRow[]
---@param settings perfbpf.tools.Settings
---@return string
function printing.rows(rows, settings)
  if not rows[1] then
    return "(nothing was added)"
  end
  local needs_blocks = settings.kind == "hist"
  for _, key in ipairs(rows[1]) do
    needs_blocks = needs_blocks or type(key) == "table"
  end
  if not needs_blocks then
    return as_table(rows, settings)
  end
  local blocks = {}
  for index, row in ipairs(rows) do
    blocks[index] = as_block(row, settings)
  end
  return table.concat(blocks, "\n\n")
end

return printing
