-- Reads Lua 5.4's binary chunks. Only this file and opcodes.lua know the bytecode format.
local opcodes = require "perfbpf.compiler.front.opcodes"

local undump = {}

---@class perfbpf.compiler.Prototype
---@field source string the chunk's name
---@field first_line integer
---@field parameters integer how many are named
---@field code perfbpf.compiler.Operation[]
---@field upvalues { in_stack: boolean, index: integer, name: string? }[]
---@field children perfbpf.compiler.Prototype[]
---@field locals { name: string, first: integer, last: integer }[]
---@field live? table<integer, boolean>[] the registers that matter at each operation

local HEADER_SIZE = 32
local ABSOLUTE_LINE = -128
local NIL, FALSE, TRUE, INTEGER, FLOAT = 0, 1, 17, 3, 19

---@class perfbpf.compiler.Chunk
---@field bytes string
---@field position integer
local Chunk = {}
Chunk.__index = Chunk

---@param format string
---@return any
function Chunk:unpack(format)
  local value
  value, self.position = string.unpack(format, self.bytes, self.position)
  return value
end

--- A variable-length integer: seven bits a byte, high ones first; the last byte has its top bit set.
---@return integer
function Chunk:size()
  local size, position = 0, self.position
  repeat
    local byte = self.bytes:byte(position)
    size = (size << 7) | (byte & 0x7f)
    position = position + 1
  until byte >= 0x80
  self.position = position
  return size
end

---@return string?
function Chunk:string()
  local size = self:size()
  if size == 0 then
    return nil
  end
  -- The size is one more than the length, which leaves 0 to mean no string.
  local start, length = self.position, size - 1
  self.position = start + length
  return self.bytes:sub(start, start + length - 1)
end

---@param read fun(chunk: perfbpf.compiler.Chunk, argument: any): any
---@param argument? any
---@return any[]
function Chunk:list(read, argument)
  local items = {}
  for index = 1, self:size() do
    items[index] = read(self, argument)
  end
  return items
end

---@return perfbpf.compiler.Literal
function Chunk:constant()
  local tag = self:unpack("B")
  if tag == NIL then
    return {}
  elseif tag == FALSE or tag == TRUE then
    return { value = tag == TRUE }
  elseif tag == INTEGER or tag == FLOAT then
    return { value = self:unpack(tag == INTEGER and "j" or "n") }
  end
  return { value = self:string() }
end

---@return table
function Chunk:upvalue()
  local in_stack, index = self.bytes:byte(self.position, self.position + 1)
  self.position = self.position + 3 -- the third byte is the variable's kind
  return { in_stack = in_stack == 1, index = index }
end

---@return integer
function Chunk:absolute_line()
  self:size() -- skips the pc
  return self:size()
end

---@return table
function Chunk:variable()
  return { name = self:string(), first = self:size() + 1, last = self:size() }
end

---@param line integer where the function starts
---@return integer[] lines one for each instruction; none if the function was stripped
function Chunk:lines(line)
  local lines = self:list(Chunk.unpack, "b")
  local absolute, used = self:list(Chunk.absolute_line), 0
  for pc, step in ipairs(lines) do
    if step == ABSOLUTE_LINE then
      used = used + 1
      line = absolute[used]
    else
      line = line + step
    end
    lines[pc] = line
  end
  return lines
end

---@param parent_source string
---@return perfbpf.compiler.Prototype
function Chunk:prototype(parent_source)
  local source = self:string() or parent_source
  local first_line = self:size()
  self:size() -- skips the last line
  local parameters = self.bytes:byte(self.position)
  self.position = self.position + 3 -- the other two bytes are is_vararg and maxstacksize
  local words = self:list(Chunk.unpack, "I4")
  local constants = self:list(Chunk.constant)
  local upvalues = self:list(Chunk.upvalue)
  local children = self:list(Chunk.prototype, source)
  local code = opcodes.decode(words, constants, self:lines(first_line))
  local locals = self:list(Chunk.variable)
  for index, name in ipairs(self:list(Chunk.string)) do
    upvalues[index].name = name
  end
  return {
    source = source, first_line = first_line, parameters = parameters, code = code,
    upvalues = upvalues, children = children, locals = locals,
  }
end

---@type table<function, perfbpf.compiler.Prototype>
local known = setmetatable({}, { __mode = "k" })

---@param fn function written in Lua
---@return perfbpf.compiler.Prototype
function undump.prototype(fn)
  if not known[fn] then
    local chunk = setmetatable({ bytes = string.dump(fn), position = HEADER_SIZE + 1 }, Chunk)
    known[fn] = chunk:prototype("=?")
  end
  return known[fn]
end

--- The name of the local variable that a register holds at an operation, if it holds one.
---@param prototype perfbpf.compiler.Prototype
---@param pc integer
---@param register any
---@return string?
function undump.local_name(prototype, pc, register)
  local active = 0
  for _, variable in ipairs(prototype.locals) do
    if variable.first <= pc and pc <= variable.last then
      if active == register then
        return variable.name
      end
      active = active + 1
    end
  end
  return nil
end

return undump
