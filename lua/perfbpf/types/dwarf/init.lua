-- Reads DWARF into type descriptions. Members and the targets of pointers are converted on first use.
local c = require "perfbpf.types.c"
local classes = require "perfbpf.types.dwarf.classes"
local members = require "perfbpf.types.dwarf.members"
local search = require "perfbpf.types.dwarf.search"
local tree = require "perfbpf.types.dwarf.tree"

local dwarf = {}

local DEEPEST_NESTING = 64
local LARGEST_SIZE = 1 << 40
local INTEGER_SIZES = { [1] = true, [2] = true, [4] = true, [8] = true }

-- By DW_ATE_*.
local ENCODINGS = {
  [1] = "unsigned", [2] = "bool", [3] = "complex", [4] = "float", [5] = "signed", [6] = "signed",
  [7] = "unsigned", [8] = "unsigned", [16] = "unsigned",
}

--- What calling conventions need to know of a type beyond its layout.
---@class perfbpf.Type
---@field machine_kind? "integer"|"float"|"complex"|"vector"|"unknown" of "bytes" that are one scalar in C
---@field passing? perfbpf.types.Passing of a C++ class
---@field stated_align? integer of a struct, from `alignas`
---@field members_align? integer the same, of its members

---@class perfbpf.types.DwarfTypes
---@field tree perfbpf.types.DwarfTree
---@field word integer the size of a pointer
---@field private known table<integer, perfbpf.Type>
---@field private definitions table<integer, perfbpf.types.Entry>
local Types = {}
Types.__index = Types

---@param native perfbpf.core.DwarfEntries
---@param word integer
---@return perfbpf.types.DwarfTypes
function dwarf.new(native, word)
  return setmetatable({ tree = tree.new(native), word = word, known = {}, definitions = {} }, Types)
end

---@param entry perfbpf.types.Entry
---@return integer
local function size_of(entry)
  return entry.size and math.ult(entry.size, LARGEST_SIZE) and entry.size or 0
end

--- What has no value in Lua.
---@param name string|false|nil
---@param size integer
---@param machine_kind string
---@return perfbpf.Type
local function raw(name, size, machine_kind)
  return { kind = "bytes", size = size, align = 1, name = name or nil, machine_kind = machine_kind }
end

local UNKNOWN = raw("<unknown type>", 0, "unknown")

--- By tag. Each takes the types, an entry, and how deep that lies in the type that was asked for.
local READERS = {}

---@param id integer|false|nil nil for void
---@param depth? integer
---@return perfbpf.Type
function Types:type(id, depth)
  if id == nil then
    return c.VOID
  end
  local entry = self.tree:entry(id)
  entry = entry.signature and self.tree:entry(entry.signature) or entry
  depth = depth or 1
  if not self.known[entry.id] and READERS[entry.tag] and depth < DEEPEST_NESTING then
    self.known[entry.id] = UNKNOWN -- for a type that is made of itself
    self.known[entry.id] = READERS[entry.tag](self, entry, depth + 1)
  end
  return self.known[entry.id] or UNKNOWN
end

--- The type of what is held by value. A compiler may describe a class only in the unit that has its methods.
---@param id integer|false|nil
---@param depth? integer
---@return perfbpf.Type
function Types:complete(id, depth)
  local described = self:type(id, depth)
  local defined = described.kind == "opaque" and c.defined(described)
  return defined and defined.kind ~= "opaque" and defined or described
end

--- The entry that defines a declared type; that same entry if there is none, or several that differ.
---@param entry perfbpf.types.Entry
---@return perfbpf.types.Entry
function Types:definition(entry)
  if entry.is_declaration and entry.name and not self.definitions[entry.id] then
    local found = search.definitions(self.tree, entry)
    self.definitions[entry.id] = #found == 1 and found[1] or entry
  end
  return self.definitions[entry.id] or entry
end

function READERS.base(_, entry)
  local encoding, size, name = ENCODINGS[entry.encoding], size_of(entry), entry.name or nil
  if encoding == "float" and (size == 4 or size == 8) then
    return { kind = "float", size = size, align = size, name = name }
  elseif encoding == "float" or encoding == "complex" or not encoding then
    return raw(name, size, encoding or "unknown")
  elseif not INTEGER_SIZES[size] then
    return raw(name, size, "integer")
  end
  return {
    kind = encoding == "bool" and "bool" or "int", size = size, align = size, signed = encoding == "signed",
    name = name,
  }
end

function READERS.pointer(types, entry)
  return c.pointer(function() return types:type(entry.type) end, types.word)
end
READERS.reference, READERS.rvalue_reference = READERS.pointer, READERS.pointer

function READERS.unspecified(types, entry)
  return entry.name == "decltype(nullptr)" and c.pointer(function() return nil end, types.word) or UNKNOWN
end

-- An offset in the class; for a method, an address and an adjustment of `this`.
function READERS.member_pointer(types, entry)
  local offset = { kind = "int", size = types.word, align = types.word, signed = true, name = "ptrdiff_t" }
  return types.tree:plain(entry.type).tag == "function_type" and c.array(offset, 2) or offset
end

function READERS.typedef(types, entry, depth)
  return c.typedef(types.tree:qualified_name(entry) or "", types:type(entry.type, depth))
end

function READERS.const(types, entry, depth)
  return c.qualified("const", types:type(entry.type, depth))
end

function READERS.qualifier(types, entry, depth)
  return types:type(entry.type, depth)
end

---@param subrange perfbpf.types.Entry
---@return integer count 0 if it is not a constant
local function count_of(subrange)
  local first, last = subrange.lower_bound or 0, subrange.upper_bound
  local count = subrange.count or last and last - first + 1
  return count and math.ult(count, LARGEST_SIZE) and count or 0
end

function READERS.array(types, entry, depth)
  local result, children = types:complete(entry.type, depth), types.tree:children(entry)
  for index = math.min(#children, DEEPEST_NESTING), 1, -1 do
    local count = count_of(children[index])
    if result.flexible or count > 0 and result.size > LARGEST_SIZE // count then
      return UNKNOWN -- as for rows whose length only a run can tell
    end
    result = c.array(result, count)
  end
  return entry.is_vector and raw(entry.name, result.size, "vector") or result
end

function READERS.enum(types, entry, depth)
  local base = types:type(entry.type, depth)
  local size, name = entry.size or base.size, "enum " .. (types.tree:qualified_name(entry) or "")
  if not INTEGER_SIZES[size] then
    return raw(name, size_of(entry), size == 16 and "integer" or "unknown")
  end
  local values, signed = {}, base.signed or ENCODINGS[entry.encoding] == "signed"
  for _, child in ipairs(types.tree:children(entry)) do
    if child.tag == "enumerator" and child.name and child.constant then
      values[child.name] = child.constant
      signed = signed or not entry.type and child.constant < 0
    end
  end
  return { kind = "int", size = size, align = size, signed = signed, values = values, name = name }
end

--- What a struct works out on first use.
local LAZY = { fields = members.of, passing = classes.passing }

function LAZY.members_align(types, entry)
  local align = 1
  for _, child in ipairs(types.tree:children(entry)) do
    if child.tag == "member" and not child.is_declaration then
      align = math.max(align, child.alignment or 1)
    end
  end
  return align
end

function READERS.struct(types, entry)
  local name = entry.name and entry.tag .. " " .. types.tree:qualified_name(entry) or nil
  if entry.is_declaration then
    return c.opaque(name or entry.tag, function()
      local definition = types:definition(entry)
      return definition ~= entry and types:type(definition.id) or nil
    end)
  end
  local kind = entry.tag == "union" and "union" or "struct"
  local known = { kind = kind, size = size_of(entry), name = name, stated_align = entry.alignment or nil }
  return c.lazy(known, LAZY, types, entry)
end
READERS.class = READERS.struct

-- gcc leaves out the members of a transparent union, which is a choice of pointers, as in `accept`.
function READERS.union(types, entry)
  if entry.size == types.word and not entry.name and not types.tree:children(entry)[1] then
    return c.pointer(function() return nil end, types.word)
  end
  return READERS.struct(types, entry)
end

function READERS.function_type(types, entry, depth)
  local entries, is_variadic = types.tree:parameters(entry)
  local parameters = {}
  for index, parameter in ipairs(entries) do
    parameters[index] = { type = types:type(parameter.type, depth) }
  end
  local result = entry.type and types:type(entry.type, depth) or nil
  local callable = c.callable { parameters = parameters, result = result, is_variadic = is_variadic or nil }
  -- Go describes a pointer to a closure so.
  return entry.size and c.pointer(function() return nil end, types.word) or callable
end

--- A type by its name, as a cast spells it.
---@param text string
---@param what string the file, for messages
---@param unit? integer of types that share the name, this unit's is meant
---@return perfbpf.Type?, string?, integer?
function Types:find(text, what, unit)
  return c.parse(text, function(name)
    local entry, message, code = search.named(self.tree, name, what, unit)
    return entry and self:complete(entry.id), message, code
  end)
end

return dwarf
