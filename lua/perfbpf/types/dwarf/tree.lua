-- DWARF's tree of entries, read as it is needed.
local tree = {}

local LONGEST_CHAIN = 32
local SCOPES = { namespace = true, struct = true, class = true, union = true, ["function"] = true }
local IS_ALIAS = { typedef = true, const = true, qualifier = true }

-- By DW_LANG_*.
local LANGUAGES = {
  [0x01] = "C", [0x02] = "C", [0x0c] = "C", [0x1d] = "C", [0x2c] = "C",
  [0x04] = "C++", [0x19] = "C++", [0x1a] = "C++", [0x21] = "C++", [0x2a] = "C++", [0x2b] = "C++",
  [0x16] = "Go", [0x1c] = "Rust", [0x8001] = "assembly",
}

---@alias perfbpf.types.Entry perfbpf.core.DwarfEntry

---@class perfbpf.types.DwarfTree
---@field native perfbpf.core.DwarfEntries
---@field private entries table<integer, perfbpf.types.Entry>
---@field private names table<integer, string>
local Tree = {}
Tree.__index = Tree

---@param native perfbpf.core.DwarfEntries
---@return perfbpf.types.DwarfTree
function tree.new(native)
  return setmetatable({ native = native, entries = {}, names = {} }, Tree)
end

---@param id integer|false|nil
---@return perfbpf.types.Entry entry with the tag "damaged" if there is none
function Tree:entry(id)
  id = id or -1
  self.entries[id] = self.entries[id] or self.native:read(id) or { id = id, unit = -1, tag = "damaged" }
  return self.entries[id]
end

---@param entry perfbpf.types.Entry
---@return perfbpf.types.Entry[]
function Tree:children(entry)
  local children = {}
  for index, id in ipairs(self.native:children(entry.id)) do
    children[index] = self:entry(id)
  end
  return children
end

--- Follows one kind of link to its end.
---@param entry perfbpf.types.Entry
---@param link "origin"|"specification"
---@return perfbpf.types.Entry
function Tree:follow(entry, link)
  for _ = 1, LONGEST_CHAIN do
    entry = entry[link] and self:entry(entry[link]) or entry
  end
  return entry
end

--- A type's entry, past its typedefs and qualifiers.
---@param id integer|false|nil
---@return perfbpf.types.Entry
function Tree:plain(id)
  local entry = self:entry(id)
  for _ = 1, LONGEST_CHAIN do
    if not (entry.signature or IS_ALIAS[entry.tag]) then
      break
    end
    entry = self:entry(entry.signature or entry.type)
  end
  return entry
end

--- It is nil for an unknown one, and in the units that dwz makes.
---@param entry perfbpf.types.Entry
---@return "C"|"C++"|"Go"|"Rust"|"assembly"|nil
function Tree:language(entry)
  return LANGUAGES[self:entry(entry.unit).language]
end

--- Its name, after those of the namespaces and classes that it is in.
---@param entry perfbpf.types.Entry
---@return string?
function Tree:qualified_name(entry)
  local language = self:language(entry)
  if not entry.name or language == "C" or language == "Go" then
    return entry.name or nil
  elseif not self.names[entry.id] then
    local parts = {}
    local declaration = self:follow(self:follow(entry, "origin"), "specification")
    for _, id in ipairs(self.native:scopes(declaration.id)) do
      local scope = self:entry(id)
      scope = scope.signature and self:entry(scope.signature) or scope
      if SCOPES[scope.tag] and scope.name then
        parts[#parts + 1] = scope.name
      end
    end
    parts[#parts + 1] = entry.name
    self.names[entry.id] = table.concat(parts, "::")
  end
  return self.names[entry.id]
end

--- The parameters of a function, with those of a template's packs.
---@param entry perfbpf.types.Entry
---@return perfbpf.types.Entry[] parameters
---@return boolean is_variadic
function Tree:parameters(entry)
  local parameters, is_variadic = {}, false
  for _, child in ipairs(self:children(entry)) do
    if child.tag == "parameter" then
      parameters[#parameters + 1] = child
    elseif child.tag == "parameter_pack" then
      local packed = self:children(child)
      table.move(packed, 1, #packed, #parameters + 1, parameters)
    end
    is_variadic = is_variadic or child.tag == "ellipsis"
  end
  return parameters, is_variadic
end

return tree
