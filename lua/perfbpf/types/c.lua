-- What C's declarations add to the type description: pointers, typedefs, qualifiers and prototypes, and
-- their spelling. BTF and DWARF both build their descriptions with this. It needs no C core.
local copy_of = require "perfbpf.util.copy"
local errno = require "perfbpf.util.errno"

local c = {}

-- Far more than any program nests. Damaged debug information can make a type contain itself.
local DEEPEST = 32
local LONGEST_NAME, LONGEST_COUNT = 256, 7

---@type perfbpf.Type
c.VOID = { kind = "void", size = 0, name = "void" }

--- A pointer is an unsigned integer that knows its target.
---@param find_target fun(): perfbpf.Type? called at most once; nil stands for void
---@param size? integer 8 by default
---@return perfbpf.Type
function c.pointer(find_target, size)
  local found
  local function target()
    found = found or find_target() or c.VOID
    return found
  end
  return {
    kind = "int", size = size or 8, align = size or 8, signed = false, name = "pointer", target = target,
  }
end

--- Lets a table work out some of its fields on first use.
---@generic T: table
---@param described T
---@param makers table<string, fun(source: any, item: any): any> by field
---@param source any the makers' first argument
---@param item any their second
---@return T
function c.lazy(described, makers, source, item)
  return setmetatable(described, {
    __index = function(_, key)
      if makers[key] then
        described[key] = makers[key](source, item)
      end
      return rawget(described, key)
    end,
  })
end

--- The codec reads descriptions raw, so what is there already is copied. What is lazy stays so.
---@param alias perfbpf.Alias
---@return perfbpf.Type
local function aliased(alias)
  local copy = copy_of(alias.of)
  copy.alias = alias
  return setmetatable(copy, { __index = alias.of })
end

---@param name string
---@param described perfbpf.Type
---@return perfbpf.Type
function c.typedef(name, described)
  return aliased { typedef = name, of = described }
end

---@param qualifier string such as "const" or "__user"
---@param described perfbpf.Type
---@return perfbpf.Type
function c.qualified(qualifier, described)
  return aliased { qualifier = qualifier, of = described }
end

--- A struct or a union that is only declared.
---@param name string such as "struct sock"
---@param define? fun(): perfbpf.Type? looks for its definition
---@return perfbpf.Type
function c.opaque(name, define)
  return { kind = "opaque", size = 0, name = name, define = define }
end

--- What a pointer to a function points to.
---@param prototype perfbpf.Prototype
---@return perfbpf.Type
function c.callable(prototype)
  return { kind = "function", size = 0, prototype = prototype }
end

--- The type without its typedefs and qualifiers.
---@param described perfbpf.Type
---@return perfbpf.Type
function c.plain(described)
  while described.alias do
    described = described.alias.of
  end
  return described
end

--- The type without the qualifiers that stand before its name.
---@param described perfbpf.Type
---@return perfbpf.Type
function c.unqualified(described)
  while described.alias and described.alias.qualifier do
    described = described.alias.of
  end
  return described
end

--- As `plain`, but a struct that is only declared gives its definition, if there is one.
---@param described perfbpf.Type
---@return perfbpf.Type
function c.defined(described)
  local plain = c.plain(described)
  return plain.define and plain.define() or plain
end

---@param described perfbpf.Type
---@param qualifier string
---@return boolean
function c.has_qualifier(described, qualifier)
  while described.alias and described.alias.qualifier ~= qualifier do
    described = described.alias.of
  end
  return described.alias ~= nil
end

--- Whether this is `char`, signed or not. A typedef of one with a sign, such as `u8`, is a number.
---@param described perfbpf.Type
---@return boolean
function c.is_character(described)
  if described.name ~= "signed char" and described.name ~= "unsigned char" then
    return described.name == "char"
  end
  return c.unqualified(described).alias == nil
end

---@param described perfbpf.Type
---@param start integer
---@param is_entered table<perfbpf.Type, boolean> no valid struct has one anonymous member twice
---@param visit fun(field: perfbpf.Field, offset: integer)
local function visit_members(described, start, is_entered, visit)
  is_entered[described] = true
  for _, field in ipairs(described.fields or {}) do
    if field.name then
      visit(field, start + field.offset)
    elseif not is_entered[field.type] then
      visit_members(field.type, start + field.offset, is_entered, visit)
    end
  end
end

--- The members of a struct or a union that have names, among them those of its anonymous members.
---@param described perfbpf.Type
---@return perfbpf.Field[] members with their offsets in the whole; none for other types
function c.members(described)
  local members = {}
  visit_members(described, 0, {}, function(field, offset)
    members[#members + 1] = setmetatable({ offset = offset }, { __index = field })
  end)
  return members
end

--- One of those by its name.
---@param described perfbpf.Type
---@param name string
---@return perfbpf.Field?
---@return integer offset in the whole
function c.member(described, name)
  local found, found_at = nil, 0
  visit_members(described, 0, {}, function(field, offset)
    if field.name == name and not found then
      found, found_at = field, offset
    end
  end)
  return found, found_at
end

--- An array, which is a string if it holds characters.
---@param element perfbpf.Type
---@param count integer 0 for a flexible array
---@return perfbpf.Type
function c.array(element, count)
  if c.is_character(element) then
    return { kind = "string", character = element, size = count, align = 1, flexible = count == 0 }
  end
  return {
    kind = "array", element = element, count = count, size = element.size * count, flexible = count == 0,
    align = rawget(element, "align"),
  }
end

local declare

---@param prototype perfbpf.Prototype
---@param declarator string
---@param depth integer
---@return string
local function declare_function(prototype, declarator, depth)
  local parameters = {}
  for index, parameter in ipairs(prototype.parameters) do
    -- Parameters count for more, since a function that takes itself would double with each level.
    parameters[index] = declare(parameter.type, parameter.name or "", depth + DEEPEST // 4)
  end
  if prototype.is_variadic then
    parameters[#parameters + 1] = "..."
  end
  local list = #parameters > 0 and table.concat(parameters, ", ") or "void"
  return declare(prototype.result or c.VOID, ("%s(%s)"):format(declarator, list), depth + 1)
end

---@param first string
---@param rest string
---@return string
local function join(first, rest)
  return rest:find("^[^[]") and first .. " " .. rest or first .. rest
end

---@param alias perfbpf.Alias
---@param declarator string
---@param depth integer
---@return string
local function declare_qualified(alias, declarator, depth)
  local qualifier, inner = alias.qualifier or "", c.unqualified(alias.of)
  if qualifier:find("^__") or inner.target and not inner.alias then
    return declare(alias.of, join(qualifier, declarator), depth + 1)
  end
  local text = declare(alias.of, declarator, depth + 1)
  -- Compilers put an array's qualifier both on it and on its elements.
  return text:sub(1, #qualifier + 1) == qualifier .. " " and text or qualifier .. " " .. text
end

---@param described perfbpf.Type
---@return string
local function base_name(described)
  if described.name == "enum " or described.name == "enum" then
    return "enum {...}"
  elseif described.kind == "int" and not described.name then
    return (described.signed and "s" or "u") .. described.size * 8
  elseif described.kind == "struct" or described.kind == "union" then
    return described.name or described.kind .. " {...}"
  end
  return described.name or described.kind
end

local TEXT_ELEMENTS = { string = "char", bytes = "u8" }

--- C builds a declaration from the name outwards.
---@param described perfbpf.Type
---@param declarator string
---@param depth integer
---@return string
function declare(described, declarator, depth)
  local alias = described.alias
  if depth > DEEPEST then
    return join("...", declarator)
  elseif alias then
    return alias.typedef and join(alias.typedef, declarator) or declare_qualified(alias, declarator, depth)
  elseif described.target then
    return declare(described.target(), "*" .. declarator, depth + 1)
  end
  local is_array = described.element or TEXT_ELEMENTS[described.kind] and not described.name
  if not is_array and not described.prototype then
    return join(base_name(described), declarator)
  end
  declarator = declarator:find("^%*") and "(" .. declarator .. ")" or declarator
  if described.prototype then
    return declare_function(described.prototype, declarator, depth)
  end
  local count = described.count or described.size
  declarator = ("%s[%s]"):format(declarator, count > 0 and described.kind ~= "dynamic" and count or "")
  local element = described.element or described.character
  if element and not (described.kind == "dynamic" and element.kind == "string") then
    return declare(element, declarator, depth + 1)
  end
  return join(TEXT_ELEMENTS[described.kind] or "char", declarator)
end

--- A type as C spells it, such as "const char *"; with a name, its declaration.
---@param described perfbpf.Type? nil for void
---@param name? string
---@return string
function c.spell(described, name)
  return declare(described or c.VOID, name or "", 0)
end

--- Such as "int close(int fd)".
---@param prototype perfbpf.Prototype
---@return string
function c.spell_prototype(prototype)
  return declare_function(prototype, prototype.name or "", 0)
end

---@param name string
---@param size integer
---@param signed boolean
---@return perfbpf.Type
local function integer(name, size, signed)
  return { kind = "int", size = size, align = size, signed = signed, name = name }
end

local INTEGER_SIZES = {
  char = 1, short = 2, ["short int"] = 2, int = 4, [""] = 4, long = 8, ["long int"] = 8, ["long long"] = 8,
  ["long long int"] = 8,
}

--- C's own types, which debug information spells in several ways, and the integers of a stated width.
---@param name string
---@return perfbpf.Type?
local function built_in(name)
  local sign, bits = name:match("^_?_?([us])(%d+)$")
  if not sign then
    sign, bits = name:match("^(u?)int(%d+)_t$")
  end
  local size = ({ ["8"] = 1, ["16"] = 2, ["32"] = 4, ["64"] = 8 })[bits]
  if size then
    return integer(name, size, sign ~= "u")
  end
  local rest, unsigned = (" " .. name .. " "):gsub(" unsigned ", " ", 1)
  size = INTEGER_SIZES[rest:gsub(" signed ", " ", 1):match("^ ?(.-) ?$")]
  if size then
    return integer(name, size, unsigned == 0)
  end
  return name == "void" and c.VOID or nil
end

--- The parts of a name such as "struct cache#2".
---@class perfbpf.types.Name
---@field spelling string "struct cache"
---@field keyword? string "struct"
---@field bare string "cache"
---@field choice? number 2

---@param text string
---@param keywords table<string, any> those that may come first
---@return perfbpf.types.Name
function c.split_name(text, keywords)
  local spelling, digits = text:match("^(.-) ?#(%d+)$")
  spelling = spelling or text
  local keyword, bare = spelling:match("^(%l+) (.+)$")
  if not keywords[keyword] then
    keyword, bare = nil, spelling
  end
  return { spelling = spelling, keyword = keyword, bare = bare, choice = tonumber(digits) }
end

--- Which of the different types of one name is meant.
---@generic T
---@param found T[] at least one
---@param name perfbpf.types.Name
---@param owner string such as "the kernel"
---@return T?, string?, integer?
function c.choose(found, name, owner)
  local is_ambiguous = found[2] and not name.choice
  local chosen, spelling = found[name.choice or 1], name.spelling
  if is_ambiguous or not chosen then
    return nil, ("%s has %d of '%s'; choose one, from '%s#1' to '%s#%d', which pb.type shows")
      :format(owner, #found, spelling, spelling, spelling, #found), errno.EINVAL
  end
  return chosen
end

local QUALIFIERS = { const = true, volatile = true, __user = true }

--- Reads a type's name as a cast spells it: "struct sock *", "const char **" or "u8[6]".
---@param text string
---@param find fun(name: string): perfbpf.Type?, string?, integer? gives the type of a bare name
---@return perfbpf.Type?, string?, integer? the last two are `find`'s, or say that the text is no type
function c.parse(text, find)
  local base, stars, count = text:sub(1, LONGEST_NAME):match("^([^*[]*)([*%s]*)(.*)$")
  local words, qualifiers = {}, {}
  for word in base:gmatch("%S+") do
    table.insert(QUALIFIERS[word] and qualifiers or words, word)
  end
  local digits = count:match("^%[%s*(%d*)%s*%]%s*$")
  local has_valid_end = count == "" or digits and #digits <= LONGEST_COUNT
  if #text > LONGEST_NAME or #words == 0 or base:find("\0") or not has_valid_end then
    return nil, 'cannot read this as a type; write it as "struct sock", "char *" or "u8[6]"'
  end
  local name = table.concat(words, " ")
  local result, message, code = built_in(name), nil, nil
  if not result then
    result, message, code = find(name)
  end
  if not result then
    return nil, message, code
  end
  for _, qualifier in ipairs(qualifiers) do
    result = c.qualified(qualifier, result)
  end
  for _ in stars:gmatch("%*") do
    local target = result
    result = c.pointer(function() return target end)
  end
  return digits and c.array(result, tonumber(digits) or 0) or result
end

return c
