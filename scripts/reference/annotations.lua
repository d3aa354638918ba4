-- Reads the LuaLS annotations of Lua files: classes, aliases and functions.
local annotations = {}

--- A field, a parameter, a result, or one choice of an alias.
---@class reference.Entry
---@field name string empty for a choice, and for a result that has no name
---@field type string
---@field description string

--- One run of `---` lines, which describes a class, an alias or a function.
---@class reference.Block
---@field kind "class"|"alias"|nil nil for a function
---@field name string
---@field description string
---@field type string a class's parents, or what an alias stands for
---@field fields reference.Entry[] a class's fields, or the choices on an alias's `---|` lines
---@field functions reference.Block[] a class's public functions
---@field parameters reference.Entry[]
---@field results reference.Entry[]
---@field arguments string a function's parameter list as written, with its parentheses
---@field is_method boolean?
---@field hidden boolean? marked package, private or protected

---@class reference.Annotations
---@field types table<string, reference.Block> classes and aliases by name
---@field functions table<string, reference.Block> by "path:line"

local DEPTHS = { ["("] = 1, ["<"] = 1, ["{"] = 1, ["["] = 1 }
for bracket in (")>}]"):gmatch(".") do
  DEPTHS[bracket] = -1
end

--- A type ends at the first space that is outside brackets and not beside ":", "," or "|".
---@param text string
---@return string type
---@return string rest
local function split_type(text)
  local depth = 0
  for at, byte in text:gmatch("()(.)") do
    depth = depth + (DEPTHS[byte] or 0)
    local joined = text:sub(at - 1, at + 1):find("^[:,|]") or text:sub(at + 1, at + 1) == "|"
    if byte == " " and depth == 0 and not joined then
      return text:sub(1, at - 1), (text:sub(at + 1):gsub("^[#%s]+", ""))
    end
  end
  return text, ""
end

---@param text string "NAME TYPE DESCRIPTION"
---@return reference.Entry
local function named_entry(text)
  local name, rest = text:match("^(%S+)%s+(.*)")
  local kind, description = split_type(rest)
  return { name = name, type = kind, description = description }
end

---@generic T
---@param list T[]
---@param entry T
---@return T entry
local function append(list, entry)
  list[#list + 1] = entry
  return entry
end

--- Each handler adds its tag to the block, and returns the entry that further plain lines describe, if any.
---@type table<string, fun(block: reference.Block, text: string): { description: string }?>
local TAGS = {}

function TAGS.class(block, text)
  block.name, block.type = text:gsub("^%(%a+%) ", ""):match("^([%w_.]+)%s*:?%s*(.*)")
  block.kind = "class"
end

function TAGS.alias(block, text)
  block.kind, block.name, block.type = "alias", text:match("^(%S+)%s*(.*)")
end

function TAGS.field(block, text)
  local scope = text:match("^(%a+) %S+ %S")
  if scope == "package" or scope == "private" or scope == "protected" then
    return { description = "" }
  end
  return append(block.fields, named_entry(scope == "public" and text:sub(#"public " + 1) or text))
end

function TAGS.param(block, text)
  return append(block.parameters, named_entry(text))
end

function TAGS.result(block, text)
  local kind, rest = split_type(text)
  local name, description = rest:match("^(%S*)[#%s]*(.*)")
  if text:find(kind .. " #", 1, true) then
    name, description = "", rest
  end
  return append(block.results, { type = kind, name = name, description = description })
end

function TAGS.package(block)
  block.hidden = true
end

TAGS["return"], TAGS.private, TAGS.protected = TAGS.result, TAGS.package, TAGS.package

---@param lines string[] without their `---`
---@return reference.Block
local function parse_block(lines)
  local block = { description = "", fields = {}, parameters = {}, results = {} }
  local described = block
  for _, line in ipairs(lines) do
    local tag, text = line:match("^@(%a+)%s*(.*)")
    if tag then
      described = TAGS[tag] and TAGS[tag](block, text) or block
    elseif line:find("^|") and block.kind == "alias" then
      local choice, description = split_type(line:match("^|%s*(.*)"))
      append(block.fields, { name = "", type = choice, description = description })
    else
      described.description = (described.description .. line):match("^%s*(.*)")
    end
  end
  return block
end

--- A class may be declared in several places, whose fields and functions add up.
---@param found reference.Annotations
---@param classes_here table<string, reference.Block> this file's classes, by the local that holds each
---@param block reference.Block
---@param code string the line after the block
---@param place string that line's "path:line"
local function add_declaration(found, classes_here, block, code, place)
  local owner, separator, name, arguments = code:match("^function ([%w_]+)([.:])([%w_]+)(%b())")
  if block.kind then
    local known = found.types[block.name]
    if known then
      table.move(block.fields, 1, #block.fields, #known.fields + 1, known.fields)
      known.description = known.description ~= "" and known.description or block.description
      known.type = known.type ~= "" and known.type or block.type
    else
      found.types[block.name], block.functions = block, {}
    end
    classes_here[code:match("^local ([%w_]+)") or ""] = found.types[block.name]
  elseif code:find("function") then
    block.name, block.is_method = name, separator == ":"
    block.arguments = arguments or code:match("function[^(]*(%b())")
    found.functions[place] = block
    if classes_here[owner] and not block.hidden and not name:find("^__") then
      append(classes_here[owner].functions, block)
    end
  end
end

---@param paths string[]
---@return reference.Annotations
function annotations.read(paths)
  local found = { types = {}, functions = {} }
  for _, path in ipairs(paths) do
    local lines, classes_here, number = {}, {}, 0
    local stream <close> = assert(io.open(path))
    for line in (stream:read("a") .. "\n"):gmatch("([^\n]*)\n") do
      number = number + 1
      local comment = line:match("^%-%-%-(.*)")
      if comment then
        lines[#lines + 1] = comment
      elseif #lines > 0 then
        add_declaration(found, classes_here, parse_block(lines), line, path .. ":" .. number)
        lines = {}
      end
    end
  end
  return found
end

return annotations
