-- Finds lines in a long text. Searching is much quicker than reading each of 100,000 lines.
local lines = {}

local NEWLINE = 10

---@param text string
---@param position integer
---@return integer start of the line that holds the position
function lines.start_at(text, position)
  while position > 1 and text:byte(position - 1) ~= NEWLINE do
    position = position - 1
  end
  return position
end

--- Iterates over the lines that hold a part, and where they start.
---@param text string
---@param part string
---@return fun(): string?, integer?
function lines.with(text, part)
  local position = 1
  return function()
    local found = position <= #text and text:find(part, position, true)
    if not found then
      return nil
    end
    found = lines.start_at(text, found)
    local line = text:match("^[^\n]*", found)
    position = found + #line + 1
    return line, found
  end
end

return lines
