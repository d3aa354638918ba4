-- Writes CSV, with RFC 4180's quoting and one line for each row.
local format = require "perfbpf.util.format"
local text = require "perfbpf.util.text"

local csv = {}

--- A spreadsheet takes text for a formula if it begins with one of four signs, unless an apostrophe is before.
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

--- A heading, and a line for each row. A value that is nil leaves its cell empty.
---@param columns string|any[] the rows' keys, as a list or with spaces between
---@param rows table[]
---@param headings? string[] if the keys are not
---@return string
function csv.encode(columns, rows, headings)
  local keys, heading = columns, {}
  if type(columns) == "string" then
    keys = {}
    columns:gsub("%S+", function(name) keys[#keys + 1] = name end)
  end
  ---@cast keys any[]
  for index, key in ipairs(keys) do
    heading[index] = cell(headings and headings[index] or key)
  end
  local lines = { table.concat(heading, ",") }
  for _, row in ipairs(rows) do
    local cells = {}
    for index, key in ipairs(keys) do
      cells[index] = cell(row[key])
    end
    lines[#lines + 1] = table.concat(cells, ",")
  end
  return table.concat(lines, "\n") .. "\n"
end

return csv
