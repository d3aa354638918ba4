-- Writes JSON. Integers keep all 64 bits, and any bytes in a name give valid UTF-8.
local format = require "perfbpf.util.format"
local suggest = require "perfbpf.util.suggest"
local text = require "perfbpf.util.text"

local json = {}

--- A value that has been written already.
---@class perfbpf.util.Json
---@field text string
local Written = {}

local ESCAPES = { ['"'] = '\\"', ["\\"] = "\\\\", ["\n"] = "\\n", ["\t"] = "\\t" }

---@param character string
---@return string
local function escape(character)
  return ESCAPES[character] or ("\\u%04x"):format(utf8.codepoint(character))
end

--- Controls beyond ASCII are escaped too, as the text may go to a terminal.
---@param value string
---@return string
local function quote(value)
  if value:find('[^ !#-[%]-~]') then
    value = text.valid(value):gsub('[\0-\31"\\\127]', escape):gsub("\xC2[\x80-\x9F]", escape)
  end
  return '"' .. value .. '"'
end

---@param written string
---@return perfbpf.util.Json
local function keep(written)
  return setmetatable({ text = written }, Written)
end

--- An integer whose top bit is no sign, such as an address.
---@param value integer?
---@return perfbpf.util.Json?
function json.unsigned(value)
  return value and keep(format.unsigned(value))
end

--- An object with those fields, in that order. One that is nil is written as null.
---@param source table
---@param fields? string|string[] their names, as a list or with spaces between; all, sorted, unless given
---@param others? table what to write in place of the source's own values
---@return perfbpf.util.Json
function json.object(source, fields, others)
  local members = {}
  local function add(name)
    local value = others and others[name]
    if value == nil then
      value = source[name]
    end
    members[#members + 1] = quote(name) .. ":" .. json.encode(value)
  end
  if type(fields) == "string" then
    fields:gsub("%S+", add)
  else
    for _, name in ipairs(fields or suggest.keys(source)) do
      add(name)
    end
  end
  return keep("{" .. table.concat(members, ",") .. "}")
end

--- A list of objects.
---@param sources table[]
---@param fields string|string[] as for `object`
---@param others? fun(source: table): table likewise
---@return perfbpf.util.Json
function json.objects(sources, fields, others)
  local items = {}
  for index, source in ipairs(sources) do
    items[index] = json.object(source, fields, others and others(source)).text
  end
  return keep("[" .. table.concat(items, ",") .. "]")
end

--- A table is a list, unless it has named keys and no first item. What JSON has no word for is null.
---@param value any
---@return string
function json.encode(value)
  local kind = type(value)
  if kind == "string" then
    return quote(value)
  elseif kind == "number" then
    return format.exact(value) or "null"
  elseif kind ~= "table" then
    return kind == "boolean" and tostring(value) or "null"
  elseif getmetatable(value) == Written then
    return value.text
  elseif value[1] == nil and next(value) ~= nil then
    return json.object(value).text
  end
  local items = {}
  for index, item in ipairs(value) do
    items[index] = json.encode(item)
  end
  return "[" .. table.concat(items, ",") .. "]"
end

return json
