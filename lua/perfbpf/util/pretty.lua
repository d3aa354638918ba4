-- Makes a plain table of results print its contents, for the REPL.
local suggest = require "perfbpf.util.suggest"
local text = require "perfbpf.util.text"

---@param value any
---@return string
local function show(value)
  if math.type(value) == "float" then
    return (tostring(value):gsub(",", ".")) -- as the script's locale may have a decimal comma
  elseif type(value) ~= "table" then
    return text.printable(tostring(value))
  end
  local parts = {}
  for index, item in ipairs(value) do
    parts[index] = show(item)
  end
  for _, name in ipairs(suggest.keys(value)) do
    parts[#parts + 1] = text.printable(name) .. " = " .. show(value[name])
  end
  return parts[1] and ("{ %s }"):format(table.concat(parts, ", ")) or "{}"
end

local PRETTY = { __tostring = show }

--- Anything but a table passes through, as do the values after it.
---@generic T
---@param result T
---@param ... any
---@return T result
---@return any ...
return function(result, ...)
  if type(result) == "table" then
    setmetatable(result, PRETTY)
  end
  return result, ...
end
