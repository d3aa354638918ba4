-- Go's own table of functions, which stripped programs keep.
local relocations = require "perfbpf.symbols.relocations"

local go = {}

---@class perfbpf.symbols.GoFunction: perfbpf.symbols.Bounds
---@field name string
---@field is_compiled boolean it is not written in assembly
---@field passes? "registers"|"stack" where its arguments are; nil if nothing in the file tells

---@class perfbpf.symbols.GoTable
---@field package elf perfbpf.symbols.Elf
---@field package format perfbpf.symbols.GoFormat
---@field package count integer
---@field package text integer what the addresses of functions count from
---@field package names string
---@field package values string lists of what changes along a function, such as the depth of its stack
---@field package step integer the unit of their distances
---@field package functions string pairs of an address and a record's offset, and then the records
local Table = {}
Table.__index = Table

---@class perfbpf.symbols.GoFormat
---@field word string an address or an offset in `functions`
---@field is_relative? boolean the header has the address of the text
---@field flags integer where they are in a record, after its address

-- By magic number: Go 1.16, 1.18 and 1.20.
---@type table<string, perfbpf.symbols.GoFormat>
local FORMATS = {
  ["\xfa"] = { word = "<i8", flags = 33 },
  ["\xf0"] = { word = "<I4", flags = 33, is_relative = true },
  ["\xf1"] = { word = "<I4", flags = 37, is_relative = true },
}
local HEADER, HEADER_SIZE = "([\xf0\xf1\xfa])\xff\xff\xff\0\0[\1\4]\8", 72
local STACK_TABLE, ASSEMBLY, MODULE_TEXT = 12, 4, 176
local MOST_STACK_CHANGES = 1 << 14
-- A position-independent program that the C linker made has no section for the table.
local SECTIONS = { ".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro" }

--- Go 1.26 moved it from the table's header to the module's description. lld leaves it to a relocation.
---@param elf perfbpf.symbols.Elf
---@param in_header integer the address of that field
---@return integer?
local function text_address(elf, in_header)
  local module = elf:section(".go.module")
  local field = module and module.size >= MODULE_TEXT + 8 and module.address + MODULE_TEXT or in_header
  local address = ("<i8"):unpack(elf:read_at(field, 8) or ("\0"):rep(8))
  if address ~= 0 then
    return address
  end
  local relocation = relocations.at(elf, field)
  return relocation and relocation.symbol == 0 and relocation.addend or nil
end

---@param elf perfbpf.symbols.Elf
---@param section perfbpf.symbols.Section
---@param bytes string of that section
---@param at integer where the header is
---@param format perfbpf.symbols.GoFormat
---@return perfbpf.symbols.GoTable?
local function read_table(elf, section, bytes, at, format)
  local count, _, position = ("<i8i8"):unpack(bytes, at + 8)
  local text = 0 ---@type integer?
  if format.is_relative then
    text, position = text_address(elf, section.address + position - 1), position + 8
  end
  local names, names_end, _, values, functions = ("<i8i8i8i8i8"):unpack(bytes, position)
  local room = (#bytes - at - functions) // (2 * format.word:packsize())
  local is_in_order = 0 < names and names < names_end and names_end < functions and functions < #bytes
  if not (text and is_in_order and 0 < count and count < room) then
    return nil
  end
  return setmetatable({
    elf = elf, format = format, count = count, text = text,
    names = bytes:sub(at + names, at + names_end - 1), functions = bytes:sub(at + functions),
    values = 0 < values and values < functions and bytes:sub(at + values, at + functions - 1) or "",
    step = bytes:byte(at + 6),
  }, Table)
end

---@type table<perfbpf.symbols.Elf, perfbpf.symbols.GoTable|false>
local tables = setmetatable({}, { __mode = "k" })

---@param elf perfbpf.symbols.Elf
---@return perfbpf.symbols.GoTable?
local function find_table(elf)
  for _, name in ipairs(SECTIONS) do
    local bytes = elf:section_bytes(name) or ""
    for at, magic in bytes:gmatch("()" .. HEADER) do
      local found = at + HEADER_SIZE <= #bytes
        and read_table(elf, assert(elf:section(name)), bytes, at --[[@as integer]], FORMATS[magic])
      if found then
        return found
      end
    end
  end
  return nil
end

--- Gives nil for a program that is not Go's, or is from before Go 1.16.
---@param elf perfbpf.symbols.Elf
---@return perfbpf.symbols.GoTable?
function go.table_of(elf)
  if tables[elf] == nil then
    tables[elf] = elf:has_go() and find_table(elf) or false
  end
  return tables[elf] or nil
end

--- The one after the last gives the end of the text.
---@package
---@param index integer from 0
---@return integer start
---@return integer record where the function's record goes on after its address
function Table:entry(index)
  local word = self.format.word
  local start, record = (word .. word):unpack(self.functions, 2 * index * word:packsize() + 1)
  return self.text + start, record + word:packsize() + 1
end

--- Go 1.17 brought registers to x86-64, and 1.18 to arm64. Assembly takes either way, and then only the
--- linker's name for it tells.
---@package
---@param start integer
---@param flags integer
---@return "registers"|"stack"|nil
function Table:convention(start, flags)
  local linked = self.elf:function_at(start)
  local has_registers = self.format.is_relative
    or self.elf.machine == "x86_64" and self.names:find("\0runtime.spillArgs\0", 1, true)
  if not has_registers or linked and linked:find("%.abi0$") then
    return "stack"
  end
  return (linked or flags & ASSEMBLY == 0) and "registers" or nil
end

--- Gives no name for C code, which has no table of stack sizes.
---@package
---@param index integer
---@return string? name
---@return integer start
---@return integer size
---@return integer flags
function Table:record(index)
  local start, record = self:entry(index)
  local flags = record > 0 and self.functions:byte(record + self.format.flags)
  local is_go = flags and ("<I4"):unpack(self.functions, record + STACK_TABLE) ~= 0
  local name = is_go and self.names:match("^[^%z]*", ("<I4"):unpack(self.functions, record) + 1)
  return name or nil, start, self:entry(index + 1) - start, flags or 0
end

---@package
---@param address integer
---@return integer? index
function Table:index_at(address)
  local low, high = 0, self.count
  if address < self:entry(low) or address >= self:entry(high) then
    return nil
  end
  while high - low > 1 do
    local middle = (low + high) // 2
    if self:entry(middle) <= address then
      low = middle
    else
      high = middle
    end
  end
  return low
end

--- It needs no open file.
---@param address integer
---@return string? name
---@return integer? start
function Table:name_at(address)
  local index = self:index_at(address)
  if not index then
    return nil
  end
  local name, start = self:record(index)
  return name, start
end

---@param bytes string
---@param at integer
---@return integer? value nil if it is cut short or too long
---@return integer next
local function varint(bytes, at)
  local value = 0
  for shift = 0, 28, 7 do
    local byte = bytes:byte(at)
    if not byte then
      break
    end
    value, at = value | (byte & 0x7f) << shift, at + 1
    if byte < 0x80 then
      return value, at
    end
  end
  return nil, at
end

--- How many bytes a function has put on the stack at an address. It needs no open file.
---@param address integer
---@return integer? depth nil for C code
function Table:stack_depth_at(address)
  local index = self:index_at(address)
  if not (index and self:record(index)) then
    return nil
  end
  local reached, record = self:entry(index)
  local depth, at = -1, ("<I4"):unpack(self.functions, record + STACK_TABLE) + 1
  for _ = 1, MOST_STACK_CHANGES do
    local change, distance_at = varint(self.values, at)
    local distance, next_at = varint(self.values, distance_at)
    if not (change and distance) or change == 0 then
      break
    end
    depth, reached, at = depth + (change >> 1 ~ -(change & 1)), reached + distance * self.step, next_at
    if address < reached then
      return depth >= 0 and depth or nil
    end
  end
  return nil
end

---@param address integer
---@return perfbpf.symbols.GoFunction?
function Table:function_at(address)
  local index = self:index_at(address)
  if not index then
    return nil
  end
  local name, start, size, flags = self:record(index)
  return name and {
    name = name, start = start, size = size, is_compiled = flags & ASSEMBLY == 0,
    passes = self:convention(start, flags),
  }
end

--- The functions, as the symbols that a stripped program has lost. A wrapper between Go's two calling
--- conventions has its function's name, and is left out: it is never assembly, and follows compiled code.
---@param wanted? string only those of this name
---@return perfbpf.symbols.Symbol[]
function Table:symbols(wanted)
  local symbols, place_of = {}, {}
  for index = 0, self.count - 1 do
    local name, start, size, flags = self:record(index)
    if name and name == (wanted or name) and (not place_of[name] or flags & ASSEMBLY ~= 0) then
      local place = place_of[name] or #symbols + 1
      symbols[place] = { name = name, address = start, size = size, type = "function" }
      place_of[name] = not name:find("[", 1, true) and place or nil -- a generic's copies share a name
    end
  end
  return symbols
end

return go
