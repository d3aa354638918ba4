-- Shell-style patterns over names: "*", "?" and "[a-z]". The pieces between stars are found left to
-- right, so no pattern backtracks.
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

---@param name string
---@return string
local function unchanged(name)
  return name
end

--- A Lua set for what stands between brackets.
---@param body string
---@param normal fun(name: string): string
---@return string
local function set_of(body, normal)
  local negation, rest = body:match("^([!^]?)(.*)$")
  local members = {}
  local singles = rest:gsub("%w%-%w", function(range)
    members[#members + 1] = range
    return ""
  end)
  members[#members + 1] = normal(singles):gsub("%W", "%%%0")
  -- No name holds a NUL, which keeps the set from being empty.
  return ("[%s\0%s]"):format(negation == "" and "" or "^", table.concat(members))
end

--- Lua patterns of fixed length, one for each piece between stars.
---@param text string in which a backslash takes the meaning from what follows it
---@param normal fun(name: string): string
---@return string[] pieces
---@return integer shortest the length of the shortest name that could match
local function pieces_of(text, normal)
  local pieces, atoms, shortest, position = {}, {}, 0, 1
  while position <= #text do
    local character = text:sub(position, position)
    local body = text:match("^%[([^%]]*)%]", position)
    if character == "*" then
      pieces[#pieces + 1] = table.concat(atoms)
      atoms = {}
      position = text:match("^%*+()", position)
    elseif body then
      atoms[#atoms + 1] = set_of(body, normal)
      shortest = shortest + 1
      position = position + #body + 2
    else
      local escaped = text:match("^\\(.)", position)
      atoms[#atoms + 1] = character == "?" and "." or normal(escaped or character):gsub("%W", "%%%0")
      shortest = shortest + 1
      position = position + (escaped and 2 or 1)
    end
  end
  pieces[#pieces + 1] = table.concat(atoms)
  return pieces, shortest
end

---@param text string
---@param normal fun(name: string): string
---@return fun(name: string): boolean matches
local function compile(text, normal)
  if #text > LONGEST_PATTERN then
    return function() return false end
  end
  local pieces, shortest = pieces_of(text, normal)
  pieces[1] = "^" .. pieces[1]
  pieces[#pieces] = pieces[#pieces] .. "$"
  return function(name)
    if #name < shortest then
      return false
    end
    local folded, position = normal(name), 1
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

--- For events' names, in which letter case, and "_" for "-", make no difference.
---@param text string
---@return fun(name: string): boolean matches
function glob.compile(text)
  return compile(text:lower(), fold)
end

--- For the names of code, which may hold brackets themselves. The star of Go's "pkg.(*Type)" is only a star.
---@param text string
---@return fun(name: string): boolean matches
function glob.compile_symbol(text)
  local pattern = text:gsub("%.%(%*%f[%a_]", ".(\\*")
  local with_sets = compile(pattern, unchanged)
  if not pattern:find("[", 1, true) then
    return with_sets
  end
  local with_brackets = compile(pattern:gsub("\\?%[", "\\["), unchanged)
  return function(name) return with_sets(name) or with_brackets(name) end
end

--- The longest text that all matches of `compile_symbol` hold. It has no dot, which starts a suffix.
---@param text string
---@return string
function glob.longest_text(text)
  local longest = ""
  for part in text:gsub("%[[^%]]*%]", "*"):gmatch("[^*?\\.]+") do
    longest = #part > #longest and part or longest
  end
  return longest
end

return glob
