-- Writes CSV, with RFC 4180's quoting and one line for each row.
local format = require "perfbpf.util.format"
local text = require "perfbpf.util.text"

local csv = {}

--- A spreadsheet takes text that begins with one of four signs for a formula, unless an apostrophe leads.
---@param value any
---@return string
local function cell(value)
  if type(value) == "number" then
    return format.exact(value) or ""
  elseif type(value) == "boolean" then
    return tostring(value)
  elseif type(value) ~= "string" then
    return ""
  end
  value = text.printable(value):gsub("^ *[-=+@]", "'%0")
  return value:find('[",; ]') and '"' .. value:gsub('"', '""') .. '"' or value
end

---@param keys any[]
---@param row table
---@return string
local function line(keys, row)
  local cells = {}
  for index, key in ipairs(keys) do
    cells[index] = cell(row[key])
  end
  return table.concat(cells, ",") .. "\n"
end

--- A heading, and a line for each row. A value that is nil leaves its cell empty.
---@param columns string|string[] the names of the rows' fields, with spaces between; or, for rows that are
--- lists, a list of headings
---@param rows table[]
---@return string
function csv.encode(columns, rows)
  local keys, heading = {}, {}
  if type(columns) == "string" then
    for name in columns:gmatch("%S+") do
      keys[#keys + 1], heading[name] = name, name
    end
  else
    for index, name in ipairs(columns) do
      keys[index], heading[index] = index, name
    end
  end
  local lines = { line(keys, heading) }
  for index, row in ipairs(rows) do
    lines[index + 1] = line(keys, row)
  end
  return table.concat(lines)
end

return csv
