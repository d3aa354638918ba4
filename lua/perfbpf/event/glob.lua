-- Shell-style patterns over names: "*", "?" and "[a-z]". Letter case, and "_" for "-", make no
-- difference. The pieces between stars are found left to right, so no pattern backtracks.
local glob = {}

-- Several times the longest name.
local LONGEST_PATTERN = 512

---@param text string
---@return boolean
function glob.is_pattern(text)
  return text:find("[*?[]") ~= nil
end

---@param name string
---@return string
local function fold(name)
  return (name:lower():gsub("%-", "_"))
end

--- A Lua set for what stands between brackets.
---@param body string
---@return string
local function set_of(body)
  local negation, rest = body:match("^([!^]?)(.*)$")
  local members = {}
  local singles = rest:gsub("%w%-%w", function(range)
    members[#members + 1] = range
    return ""
  end)
  members[#members + 1] = fold(singles):gsub("%W", "%%%0")
  -- No name holds a space, which keeps the set from being empty.
  return ("[%s %s]"):format(negation == "" and "" or "^", table.concat(members))
end

--- Lua patterns of fixed length, one for each piece between stars.
---@param text string
---@return string[] pieces
---@return integer shortest the length of the shortest name that could match
local function pieces_of(text)
  local pieces, atoms, shortest, position = {}, {}, 0, 1
  while position <= #text do
    local character = text:sub(position, position)
    local body = text:match("^%[([^%]]*)%]", position)
    if character == "*" then
      pieces[#pieces + 1] = table.concat(atoms)
      atoms = {}
      position = text:match("^%*+()", position)
    elseif body then
      atoms[#atoms + 1] = set_of(body)
      shortest = shortest + 1
      position = position + #body + 2
    else
      atoms[#atoms + 1] = character == "?" and "." or fold(character):gsub("%W", "%%%0")
      shortest = shortest + 1
      position = position + 1
    end
  end
  pieces[#pieces + 1] = table.concat(atoms)
  return pieces, shortest
end

---@param text string
---@return fun(name: string): boolean matches
function glob.compile(text)
  if #text > LONGEST_PATTERN then
    return function() return false end
  end
  local pieces, shortest = pieces_of(text:lower())
  pieces[1] = "^" .. pieces[1]
  pieces[#pieces] = pieces[#pieces] .. "$"
  return function(name)
    if #name < shortest then
      return false
    end
    local folded, position = fold(name), 1
    for _, piece in ipairs(pieces) do
      local _, last = folded:find(piece, position)
      if not last then
        return false
      end
      position = last + 1
    end
    return true
  end
end

return glob
