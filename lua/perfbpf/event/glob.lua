-- Shell-style patterns over names: "*", "?" and "[a-z]". Letter case, and "_" for "-", make no
-- difference. The pieces between stars are found left to right, so no pattern backtracks.
local glob = {}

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
  local negation, members = body:match("^([!^]?)(.*)$")
  members = members:gsub("[^%w-]", "%%%0"):gsub("%f[-]%-+%f[^%w-]", "_"):gsub("^%-+", "_")
  return members == "" and "%z" or "[" .. (negation == "" and "" or "^") .. members:gsub("%-+$", "_") .. "]"
end

--- Lua patterns of fixed length, one for each piece between stars.
---@param text string
---@return string[] pieces
---@return integer shortest the length of the shortest name that could match
local function pieces_of(text)
  local pieces, atoms, shortest, position = {}, {}, 0, 1
  local last_bracket = text:match(".*()%]") or 0
  while position <= #text do
    local character = text:sub(position, position)
    local body = character == "[" and position < last_bracket and text:match("^[^%]]*", position + 1)
    if character == "*" then
      pieces[#pieces + 1], atoms = table.concat(atoms), {}
    else
      local literal = character == "?" and "." or fold(character):gsub("%W", "%%%0")
      atoms[#atoms + 1], shortest = body and set_of(body) or literal, shortest + 1
    end
    position = body and position + #body + 2 or text:match("^%*+()", position) or position + 1
  end
  pieces[#pieces + 1] = table.concat(atoms)
  return pieces, shortest
end

---@param text string
---@return fun(name: string): boolean matches
function glob.compile(text)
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
