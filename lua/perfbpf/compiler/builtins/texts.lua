-- `print`, and the text that `string.format`, `table.concat`, `tostring` and `..` make for it or for a key.
-- The kernel sends only the values, and the script puts them together.
local Packing = require "perfbpf.compiler.packing"
local boxed = require "perfbpf.compiler.boxed"
local maps = require "perfbpf.compiler.maps"
local metamethods = require "perfbpf.compiler.front.metamethods"
local standard = require "perfbpf.compiler.builtins.standard"
local values = require "perfbpf.compiler.values"

local texts = {}

local kind_of = values.kind
--- Every path fits. The long strings of one line share the room, as each may be in scratch space twice.
local LONGEST_STRING = 4097
local ROOM_FOR_STRINGS = 3 * LONGEST_STRING
local CUT = "print cut a string short at %d bytes; give it a size, as in s:sub(1, 8192)"
local CONVERSION = "%%[-+ #0]*%d*%.?%d*(.?)"

--- Where the lines of a script's kernel functions go.
---@class perfbpf.compiler.Printer
---@field ring perfbpf.compiler.Map
---@field number fun(line: perfbpf.compiler.Node, size: integer): integer the first word of its records

--- Each text has a class of its own, as no two can be told by their words.
---@param format string
---@param parts perfbpf.compiler.Value[]
---@return perfbpf.compiler.Boxed
local function new_text(format, parts)
  return boxed.new {
    description = "a text from string.format, tostring or ..", lua_type = "string",
    text = { format = format, parts = parts },
  }
end

--- What stands for a value that is to be shown as `tostring` shows it.
---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.Value
---@return perfbpf.compiler.Value
local function shown(lowering, value)
  if kind_of(value) == "host" then
    return (metamethods.evaluate(lowering, tostring, value.value))
  elseif kind_of(value) == "nil" and value.owner == _G then
    lowering:definite(value, "the value to show") -- a misspelt name, which this refuses
  end
  return value
end

---@type perfbpf.compiler.Builtin
function texts.tostring(lowering, value)
  if value == nil then
    lowering:refuse("tostring needs an argument")
  end
  return kind_of(value) == "string" and value or new_text("%s", { shown(lowering, value) })
end

---@param lowering perfbpf.compiler.Lowering
---@param operands perfbpf.compiler.Value[]
---@param joiner? string what joins them, for messages
---@return perfbpf.compiler.Value
function texts.concatenate(lowering, operands, joiner)
  local parts = {}
  joiner = joiner or ".."
  for index, operand in ipairs(operands) do
    local part = lowering:definite(operand, "an operand of " .. joiner)
    local kind = kind_of(part)
    if kind ~= "int" and kind ~= "string" and kind ~= "boxed" then
      lowering:refuse("%s is %s, which %s cannot join; use tostring", lowering:name(part, "an operand"),
        values.describe(part), joiner)
    end
    parts[index] = shown(lowering, part)
  end
  return new_text(("%s"):rep(#parts), parts)
end

---@type perfbpf.compiler.Builtin
function texts.concat(lowering, list, separator, first, last)
  local has_separator, operands = kind_of(values.or_nil(separator)) ~= "nil", {}
  for index, item in ipairs(standard.items(lowering, "table.concat", list, first, last)) do
    if index > 1 and has_separator then
      operands[#operands + 1] = separator
    end
    operands[#operands + 1] = item
  end
  return texts.concatenate(lowering, operands, "table.concat")
end

--- The argument for one conversion of a format, and a constant of its type on which Lua can try the format.
---@param lowering perfbpf.compiler.Lowering
---@param conversion string such as "d"
---@param value perfbpf.compiler.Value
---@param what string
---@return perfbpf.compiler.Value part
---@return any sample
local function convertible(lowering, conversion, value, what)
  if type(value) ~= "table" then
    return value, value
  elseif conversion == "s" or conversion == "q" and kind_of(value) ~= "boxed" then
    return shown(lowering, value), ""
  elseif conversion == "q" and value.class.lua_type == "string" then
    return value, ""
  elseif conversion == "p" then
    lowering:refuse("%%p gives the address of a Lua value; write 0x%%x for an integer or a pointer")
  end
  return lowering:integer(value, ("%s, for %%%s,"):format(what, conversion)), 0
end

---@type perfbpf.compiler.Builtin
function texts.format(lowering, format, ...)
  if type(format) ~= "string" then
    lowering:refuse('the format of string.format must be a constant, such as "%%s: %%d"')
  end
  local arguments, parts, samples = { ... }, {}, {}
  for conversion in format:gmatch(CONVERSION) do
    local index = #parts + 1
    if conversion ~= "%" and arguments[index] ~= nil then
      local what = ("argument %d of string.format"):format(index + 1)
      parts[index], samples[index] = convertible(lowering, conversion, arguments[index], what)
    end
  end
  lowering:evaluate(string.format, format, table.unpack(samples))
  return new_text(format, parts)
end

---@param value perfbpf.compiler.Value
---@return integer count of the strings in it whose length has no limit
local function count_unlimited(value)
  local text = boxed.operation(value, "text") --[[@as table?]]
  local count = type(value) == "table" and value.kind == "string" and not value.limit and 1 or 0
  for _, part in ipairs(text and text.parts or {}) do
    count = count + count_unlimited(part)
  end
  return count
end

--- Sends a record, or counts it as dropped.
---@param lowering perfbpf.compiler.Lowering
---@param ring perfbpf.compiler.Map
---@param place perfbpf.compiler.Place
---@param size perfbpf.compiler.Operand
local function send(lowering, ring, place, size)
  local graph, failed = lowering.graph, {}
  if type(size) ~= "number" then -- the verifier must see its bound tested
    size = graph:integer { op = "move", size }
    size.tracked = true
    failed[1] = graph:assume(size, "ult", place.base.size + 1)
  end
  local status = graph:status("ringbuf_output", maps.pointer(lowering, ring), graph:address(place), size, 0)
  table.insert(failed, graph:assume(status, "==", 0))
  local sent = graph.block
  graph:join(failed)
  lowering:count_drop(ring)
  graph:join { sent, graph.block }
end

---@type perfbpf.compiler.Builtin
function texts.print(lowering, ...)
  local parts = {}
  for index, value in ipairs { ... } do
    parts[index] = shown(lowering, value)
  end
  local line = new_text(("%s"):rep(#parts, "\t"), parts)
  local longest = math.min(LONGEST_STRING, ROOM_FOR_STRINGS // math.max(count_unlimited(line), 1))
  local packing = Packing.new(lowering, { longest = longest, when_cut = CUT })
  packing:add_words(0)
  local node = packing:add(line, "an argument of print")
  lowering.printer = lowering.printer or lowering.options.services.printer()
  packing.words[1].operand = lowering.printer.number(node, packing.size)
  send(lowering, lowering.printer.ring, packing:write())
end

return texts
