-- Makes a plain table of results print its contents: on one line, safe for a terminal, and not too long.
local suggest = require "perfbpf.util.suggest"
local text = require "perfbpf.util.text"

local MOST_LISTED, MOST_ITEMS, LONGEST_STRING, DEEPEST = 32, 200, 200, 8

--- The fields of a record that hold addresses.
local ADDRESSES = { ip = true, addr = true, phys_addr = true, callchain = true }

--- Quotes show where a string ends, unless it is one word.
---@param value string
---@return string
local function show_string(value)
  if #value <= LONGEST_STRING and value:find("^[%a_/][%w_/.:+-]*$") then
    return value
  end
  local shown = '"' .. text.printable((value:sub(1, LONGEST_STRING):gsub('[\\"]', "\\%0"))) .. '"'
  return #value > LONGEST_STRING and ("%s... (%d bytes)"):format(shown, #value) or shown
end

--- The keys to show, in order. Those of a list come first, and need no showing themselves.
---@param value table
---@return any[] keys
---@return integer listed how many of them are 1, 2, 3 and so on
---@return integer count of all its keys
local function keys_of(value)
  local numbers, count = {}, 0
  for key in pairs(value) do
    numbers[#numbers + 1], count = math.type(key) == "integer" and key or nil, count + 1
  end
  table.sort(numbers)
  local keys = table.move(numbers, 1, math.min(#numbers, MOST_LISTED), 1, {})
  local listed = numbers[1] == 1 and numbers[#numbers] == #numbers and #keys or 0
  local names = suggest.keys(value)
  return table.move(names, 1, #names, #keys + 1, keys), listed, count
end

---@param value any
---@param budget { items: integer } how many more may be shown
---@param depth integer
---@param is_address? boolean
---@return string
local function show(value, budget, depth, is_address)
  if math.type(value) == "float" then
    return (tostring(value):gsub(",", ".")) -- as the script's locale may have a decimal comma
  elseif type(value) == "number" and is_address then
    return ("0x%x"):format(value)
  elseif type(value) == "string" then
    return show_string(value)
  elseif type(value) ~= "table" then
    return text.printable(tostring(value))
  end
  local keys, listed, count = keys_of(value)
  local parts, is_record = {}, depth == 0 and rawget(value, "kind") and rawget(value, "event")
  for index, key in ipairs(keys) do
    if budget.items == 0 or depth == DEEPEST then
      break
    end
    budget.items = budget.items - 1
    parts[index] = show(value[key], budget, depth + 1, is_address or is_record and ADDRESSES[key])
    if index > listed then
      local label = type(key) == "string" and text.abridge(key) or "[" .. key .. "]"
      parts[index] = label .. " = " .. parts[index]
    end
  end
  if #parts < count then
    parts[#parts + 1] = ("... %d more"):format(count - #parts)
  end
  return parts[1] and ("{ %s }"):format(table.concat(parts, ", ")) or "{}"
end

local PRETTY = { __tostring = function(value) return show(value, { items = MOST_ITEMS }, 0) end }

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
