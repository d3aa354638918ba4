-- Finds a type in DWARF by its name. Each unit that uses a type describes it anew, and in C two units may
-- mean different types by one name.
local c = require "perfbpf.types.c"
local errno = require "perfbpf.util.errno"
local suggest = require "perfbpf.util.suggest"

local search = {}

local KEYWORDS = { struct = "struct", class = "struct", union = "union", enum = "enum" }
local DEEPEST_OUTLINE = 8

--- Equal for the copies of one type.
---@param tree perfbpf.types.DwarfTree
---@param id integer|false|nil
---@param depth integer
---@return string
local function outline(tree, id, depth)
  local entry = tree:plain(id)
  local parts = { KEYWORDS[entry.tag] or entry.tag, entry.size or "", entry.encoding or "" }
  if entry.tag == "pointer" and not tree:plain(entry.type).name then
    return "pointer" -- a header may show outsiders `void *` for what has no name
  elseif entry.tag == "pointer" or entry.tag == "array" then
    parts[2] = depth < DEEPEST_OUTLINE and outline(tree, entry.type, depth + 1) or ""
  elseif depth > 1 then
    return KEYWORDS[entry.tag] and entry.name or table.concat(parts, " ")
  end
  for _, child in ipairs(tree:children(entry)) do
    if entry.tag == "array" then
      parts[#parts + 1] = child.count or child.upper_bound and child.upper_bound + 1 or ""
    elseif child.tag == "enumerator" then
      parts[#parts + 1] = ("%s=%s"):format(child.name, child.constant)
    elseif child.tag == "inheritance" or child.tag == "member" and not child.is_declaration then
      local place = child.bit_size and child.bit_size .. " bits" or child.offset or 0
      parts[#parts + 1] = ("%s@%s:%s"):format(child.name, place, outline(tree, child.type, 2))
    end
  end
  return table.concat(parts, " ")
end

--- The last part of a qualified name. A template's arguments may be qualified too.
---@param name string
---@return string
local function last_part(name)
  local masked = name:gsub("%b<>", function(arguments) return ("_"):rep(#arguments) end)
  return name:sub(masked:match(".*::()") or 1)
end

---@param tree perfbpf.types.DwarfTree
---@param name string
---@param keyword string?
---@return perfbpf.types.Entry[]
local function candidates(tree, name, keyword)
  local found = {}
  for _, id in ipairs(tree.native:types_named(last_part(name))) do
    local entry = tree:entry(id)
    if (not keyword or KEYWORDS[entry.tag] == keyword) and tree:qualified_name(entry) == name then
      found[#found + 1] = entry
    end
  end
  return found
end

--- One of each type. What is only declared counts only if nothing is defined.
---@param tree perfbpf.types.DwarfTree
---@param entries perfbpf.types.Entry[]
---@return perfbpf.types.Entry[]
local function distinct(tree, entries)
  local different, is_seen = {}, {}
  for _, entry in ipairs(entries) do
    local key = not tree:plain(entry.id).is_declaration and outline(tree, entry.id, 1)
    if key and not is_seen[key] then
      different[#different + 1], is_seen[key] = entry, true
    end
  end
  return different[1] and different or { entries[1] }
end

--- The different types that a declaration may stand for.
---@param tree perfbpf.types.DwarfTree
---@param declaration perfbpf.types.Entry
---@return perfbpf.types.Entry[]
function search.definitions(tree, declaration)
  return distinct(tree, candidates(tree, tree:qualified_name(declaration) or "", KEYWORDS[declaration.tag]))
end

--- Those in a unit, or in the units that dwz has made of its parts.
---@param tree perfbpf.types.DwarfTree
---@param entries perfbpf.types.Entry[]
---@param unit integer
---@return perfbpf.types.Entry[]
local function within(tree, entries, unit)
  local units, is_included = { unit }, { [unit] = true }
  for _, id in ipairs(units) do
    for _, child in ipairs(tree:children(tree:entry(id))) do
      if child.import and child.tag == "import" and not is_included[child.import] then
        units[#units + 1], is_included[child.import] = child.import, true
      end
    end
  end
  local kept = {}
  for _, entry in ipairs(entries) do
    if is_included[entry.unit] then
      kept[#kept + 1] = entry
    end
  end
  return kept
end

---@param tree perfbpf.types.DwarfTree
---@param name string
---@return string
local function hint_for(tree, name)
  local keywords, spellings = tree.native:type_names(), {}
  for _, near in ipairs(suggest.nearest(last_part(name), suggest.keys(keywords))) do
    local entry = tree:entry(tree.native:types_named(near)[1])
    local keyword = keywords[near] ~= "" and keywords[near] .. " " or ""
    spellings[#spellings + 1] = keyword .. (tree:qualified_name(entry) or near)
  end
  return suggest.phrase(spellings) or "a compiler describes only the types that the program uses"
end

---@param tree perfbpf.types.DwarfTree
---@param text string such as "struct node", "shapes::Circle" or "struct node#2"
---@param what string the file, for messages
---@param unit? integer
---@return perfbpf.types.Entry?, string?, integer?
function search.named(tree, text, what, unit)
  local name = c.split_name(text, KEYWORDS)
  local all = candidates(tree, name.bare, KEYWORDS[name.keyword])
  if #all == 0 then
    return nil, ("%s has no type '%s'; %s"):format(what, name.spelling, hint_for(tree, name.bare)),
      errno.ENOENT
  end
  if unit and not name.choice then
    local own = distinct(tree, within(tree, all, unit))
    if #own == 1 then
      return own[1]
    end
  end
  return c.choose(distinct(tree, all), name, what)
end

return search
