-- The three ways to name a place in code: FUNCTION, FUNCTION+OFFSET and a bare number.
local numbers = require "perfbpf.util.numbers"

local place = {}

---@param text string
---@return string? name nil for a bare number
---@return integer offset
function place.split(text)
  local bare = numbers.unsigned(text)
  if bare then
    return nil, bare
  end
  local name, suffix = text:match("^(.+)%+(%w+)$")
  local offset = name and numbers.unsigned(suffix)
  if offset then
    return name, offset
  end
  return text, 0
end

return place
