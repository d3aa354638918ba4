-- The first entries of a map, as printing shows them.
local format = require "perfbpf.util.format"
local pretty = require "perfbpf.util.pretty"

local map_preview = {}

local MOST_SHOWN, MOST_WALKED = 20, 10000

---@param value any
---@return string
local function show(value)
  return tostring(pretty { value }):sub(3, -3) -- as an item of a list, less the braces
end

---@param value any
---@return boolean
local function is_zero(value)
  if type(value) == "table" then
    for _, item in pairs(value) do
      if not is_zero(item) then
        return false
      end
    end
    return true
  end
  return value == 0 or value == false or type(value) == "string" and not value:find("[^\0]")
end

---@param a { key: any, label: string }
---@param b { key: any, label: string }
---@return boolean
local function by_key(a, b)
  if type(a.key) == "number" then
    return a.key < b.key
  end
  return a.label < b.label
end

---@param map perfbpf.Map
---@return string[] lines
local function entry_lines(map)
  local entries, found, walked = {}, 0, 0
  for key, value in pairs(map) do
    walked = walked + 1
    if walked > MOST_WALKED then
      break
    elseif not (map.kind.dense and is_zero(value)) then
      found = found + 1
      entries[#entries + 1] = found <= MOST_SHOWN and { key = key, label = show(key), value = value } or nil
    end
  end
  table.sort(entries, by_key)
  local lines = {}
  for index, entry in ipairs(entries) do
    lines[index] = ("[%s] = %s"):format(entry.label, show(entry.value))
  end
  if walked > MOST_WALKED then
    lines[#lines + 1] = ("... of more than %s; pairs gives them all"):format(format.number(MOST_WALKED))
  elseif found > #entries then
    lines[#lines + 1] = ("... and %s more; pairs gives them all"):format(format.number(found - #entries))
  elseif found < walked then
    lines[#lines + 1] = found == 0 and "every entry is zero" or "the others are zero"
  end
  return lines
end

--- The lines that follow a map's description; "" if it has nothing to show.
---@param map perfbpf.Map
---@return string
function map_preview.render(map)
  local lines = {}
  if map.kind.listed then
    local value = map:peek()
    lines[1] = value ~= nil and "next: " .. show(value) or nil
  elseif not map.kind.opaque then
    local is_read, result = pcall(entry_lines, map) -- a map may be write-only
    lines = is_read and result or { (tostring(result):gsub("^.-:%d+: ", "")) }
  end
  return lines[1] and "\n  " .. table.concat(lines, "\n  ") or ""
end

return map_preview
