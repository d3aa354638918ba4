-- Functions' names where there is little room.
local text = require "perfbpf.util.text"

local labels = {}

-- Matching brackets takes quadratic time where they do not pair.
local LONGEST_SEARCHED = 8000

--- The name with its template arguments left out, which would push the part that tells most off the end.
---@param name string
---@return string
function labels.brief(name)
  return #name > LONGEST_SEARCHED and name or (name:gsub("([%w_:])%b<>", "%1<\u{2026}>"))
end

--- For a cell of a table.
---@param name string
---@return string
function labels.in_table(name)
  local abridged = text.abridge(name)
  return abridged == text.printable(name) and abridged or text.abridge(labels.brief(name))
end

return labels
