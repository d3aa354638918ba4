-- Numbers, units and aligned tables, for everything that prints.
local text = require "perfbpf.util.text"

local format = {}

---@param digits string
---@return string
local function group_digits(digits)
  return (digits:reverse():gsub("%d%d%d", "%0,"):reverse():gsub("^,", ""))
end

--- A number with its thousands grouped, as in "1,234,567.89". Integers stay exact.
---@param value number
---@param decimals? integer by default 0 for an integer and 2 for a float
---@return string
function format.number(value, decimals)
  local is_exact = math.type(value) == "integer" and (decimals or 0) == 0
  local digits = is_exact and tostring(value) or ("%." .. (decimals or 2) .. "f"):format(value)
  -- Under another locale the C library may have written a decimal comma.
  return (digits:gsub(",", "."):gsub("%d+", group_digits, 1))
end

--- The digits that read back as that very number, in any locale; nil for infinity and NaN.
---@param value number
---@return string?
function format.exact(value)
  if math.type(value) == "integer" then
    return ("%d"):format(value)
  elseif value - value ~= 0 then
    return nil
  end
  local digits = ("%.15g"):format(value)
  return ((tonumber(digits) == value and digits or ("%.17g"):format(value)):gsub(",", "."))
end

--- The decimal digits of a 64-bit integer, taken as unsigned.
---@param value integer
---@return string
function format.unsigned(value)
  if value >= 0 then
    return ("%d"):format(value)
  end
  local tens = (value >> 1) // 5
  return ("%d%d"):format(tens, value - tens * 10)
end

---@param value number
---@param step number
---@param units string[]
---@return string
local function in_units(value, step, units)
  local index = 1
  while math.abs(value) >= step and units[index + 1] do
    value, index = value / step, index + 1
  end
  return format.number(value) .. " " .. units[index]
end

--- A time such as "850 ns" or "1.25 ms".
---@param nanoseconds number
---@return string
function format.duration(nanoseconds)
  return in_units(nanoseconds, 1000, { "ns", "us", "ms", "s" })
end

--- A size such as "512 B" or "2.00 MiB".
---@param bytes number
---@return string
function format.bytes(bytes)
  return in_units(bytes, 1024, { "B", "KiB", "MiB", "GiB", "TiB" })
end

--- The first few of a list, and how many more it has, as in "a, b and 3 more".
---@param names (string|integer)[]
---@param most integer
---@return string
function format.some_of(names, most)
  if #names <= most then
    return table.concat(names, ", ")
  end
  return ("%s and %d more"):format(table.concat(names, ", ", 1, most), #names - most)
end

--- A rate such as "1.25 K/sec".
---@param per_second number
---@return string
function format.rate(per_second)
  return in_units(per_second + 0.0, 1000, { "/sec", "K/sec", "M/sec", "G/sec" })
end

--- A share such as "12.50%".
---@param part number
---@param whole number
---@return string
function format.percent(part, whole)
  return format.number(whole == 0 and 0.0 or 100.0 * part / whole) .. "%"
end

--- Lines of aligned columns, with no final newline. A heading is just the first row.
---@param rows (string|number)[][] numbers are grouped
---@param alignment? string a letter for each column: "l" (the default) or "r"
---@param gap? string between columns; two spaces unless given
---@return string
function format.table(rows, alignment, gap)
  local cells, widths = {}, {}
  for index, row in ipairs(rows) do
    cells[index] = {}
    for column, value in ipairs(row) do
      local cell = type(value) == "number" and format.number(value) or text.printable(tostring(value))
      cells[index][column], widths[column] = cell, math.max(widths[column] or 0, utf8.len(cell))
    end
  end
  local lines = {}
  for index, row in ipairs(cells) do
    for column, cell in ipairs(row) do
      local padding = (" "):rep(widths[column] - utf8.len(cell))
      local is_right = alignment and alignment:sub(column, column) == "r"
      row[column] = is_right and padding .. cell or cell .. padding
    end
    lines[index] = table.concat(row, gap or "  "):match("^.*[^ ]") or ""
  end
  return table.concat(lines, "\n")
end

return format
