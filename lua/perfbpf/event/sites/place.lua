-- The three ways to name a place in code: FUNCTION, FUNCTION+OFFSET and a bare number.
local place = {}

---@param text string
---@return integer?
local function number(text)
  local digits = text:match("^0[xX]0*(%x+)$")
  if digits then
    return #digits <= 16 and tonumber(digits, 16) or nil
  end
  return text:find("^%d+$") and math.tointeger(tonumber(text)) or nil
end

---@param text string
---@return string? name nil for a bare number
---@return integer offset
function place.split(text)
  local bare = number(text)
  if bare then
    return nil, bare
  end
  local name, suffix = text:match("^(.+)%+(%w+)$")
  local offset = name and number(suffix)
  return offset and name or text, offset or 0
end

return place
