-- What lies at an address of one file, by everything in it that tells: symbols, stubs, Go's table and
-- the unwind table. What most lookups need is read at once, and the rest if the file can still be had.
local demangle = require "perfbpf.symbols.demangle"
local eh_frame = require "perfbpf.symbols.eh_frame"

local lookup = {}

---@class perfbpf.symbols.Lookup
---@field private file perfbpf.symbols.Elf may be closed
---@field private open fun(): perfbpf.symbols.Elf?
---@field private tables perfbpf.core.SymbolTable[] all but the dynamic symbols
---@field private parts table<function, any> what each reader gave, or false
---@field private demangled table<string, string>
local Lookup = {}
Lookup.__index = Lookup

---@param file perfbpf.symbols.Elf
---@return perfbpf.core.SymbolTable?
local function read_exported(file)
  return file:dynamic_table()
end

---@param file perfbpf.symbols.Elf
---@return perfbpf.symbols.GoTable?
local function read_go(file)
  return file:has_go() and require("perfbpf.symbols.go").table_of(file) or nil
end

---@private
---@generic T
---@param read fun(file: perfbpf.symbols.Elf): T?
---@return T?
function Lookup:part(read)
  if self.parts[read] == nil then
    local file = self.open()
    self.parts[read] = file and read(file) or false
  end
  return self.parts[read] or nil
end

---@param file perfbpf.symbols.Elf
---@param open fun(): perfbpf.symbols.Elf? gives an open file with the same contents
---@return perfbpf.symbols.Lookup
function lookup.new(file, open)
  return setmetatable({
    file = file, open = open, tables = file:static_tables(), parts = {}, demangled = {},
  }, Lookup)
end

--- Reads now what a stripped file's names depend on, since it may be gone later.
function Lookup:read_ahead()
  if self.file:is_stripped() then
    self:part(read_exported)
    self:part(read_go)
    self:part(eh_frame.bounds_of)
  end
end

--- The unwind table's last function that starts at or before an address.
---@private
---@param address integer
---@return integer? start
---@return integer size
function Lookup:last_bounds(address)
  local bounds = self:part(eh_frame.bounds_of)
  if not bounds then
    return nil, 0
  end
  local start, size = bounds:last_from(address)
  return start, size
end

--- A symbol of unknown size ends where the unwind table ends it, or begins another function.
---@private
---@param symbol_start integer
---@param address integer
---@return boolean
function Lookup:reaches(symbol_start, address)
  local start, size = self:last_bounds(address)
  return not start or not math.ult(symbol_start, start + size)
    or not math.ult(symbol_start, start) and math.ult(address - start, size)
end

--- The function whose symbol covers an address.
---@param address integer
---@return string? name as linked
---@return integer? start
function Lookup:symbol_at(address)
  local guess, guess_start
  for index = 1, #self.tables + 1 do
    local symbols = self.tables[index] or self:part(read_exported)
    if symbols then
      local name, start, size = symbols:function_at(address)
      if name and size > 0 then
        return name, start
      elseif name and (not guess or math.ult(guess_start, start)) then
        guess, guess_start = name, start
      end
    end
  end
  if guess and self:reaches(guess_start, address) then
    return guess, guess_start
  end
  return nil
end

---@private
---@param address integer
---@param section perfbpf.symbols.Section
---@return string name
---@return integer start
function Lookup:stub_at(address, section)
  local file = self.open()
  if file then
    local name, start = require("perfbpf.symbols.plt").target_at(file, address)
    if name and start then
      return demangle.short(name) .. "@plt", start
    end
  end
  return "[plt]", section.address
end

--- A function that only the unwind table knows has a start, and no name.
---@param address integer
---@return string? name demangled
---@return integer? start
function Lookup:function_at(address)
  local section = self.file:stub_section_at(address)
  if section then
    return self:stub_at(address, section)
  end
  local name, start = self:symbol_at(address)
  if name then
    self.demangled[name] = self.demangled[name] or demangle.short(name)
    return self.demangled[name], start
  end
  local go_table = self:part(read_go)
  if go_table then
    name, start = go_table:name_at(address)
    if name then
      return name, start
    end
  end
  local nearest, size = self:last_bounds(address)
  return nil, nearest and math.ult(address - nearest, size) and nearest or nil
end

--- How many bytes a Go function has put on the stack at an address.
---@param address integer
---@return integer? depth nil for any other code
function Lookup:go_stack_depth(address)
  local go_table = self:part(read_go)
  return go_table and go_table:stack_depth_at(address)
end

--- The global or static variable that holds an address.
---@param address integer
---@return string? name as linked
---@return integer? start
function Lookup:variable_at(address)
  for index = 1, #self.tables + 1 do
    local symbols = self.tables[index] or self:part(read_exported)
    if symbols then
      local name, start = symbols:variable_at(address)
      if name then
        return name, start
      end
    end
  end
  return nil
end

return lookup
