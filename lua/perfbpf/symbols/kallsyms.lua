-- /proc/kallsyms: the functions of the kernel, of its modules and of BPF programs.
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local lines = require "perfbpf.util.lines"

local kallsyms = {}

local PATH = "/proc/kallsyms"
local HIDDEN = PATH .. " hides the kernel's addresses from this user; run as root or with "
  .. "CAP_SYSLOG, with kernel.kptr_restrict at 1 or less"
local LONGEST_LINE, BLOCK_BYTES = 1024, 8192
local MOST_REMEMBERED = 1 << 16
local ADDRESS_AND_TYPE = #"ffffffff81000000 T"

--- The kernel's own lines come first, in order of address. A profile needs few of them, so they are kept
--- as text, in blocks that are parsed on demand.
---@class perfbpf.symbols.Kallsyms
---@field package blocks string[]
---@field package parsed table<integer, perfbpf.core.SymbolTable> the functions of the blocks
---@field package starts integer[] the first address in each
---@field package rest perfbpf.core.SymbolTable from where the modules begin
---@field package rest_text string
---@field package variables table<integer, string|false> by the addresses that were asked about
---@field package asked integer
local List = {}
List.__index = List

---@package
---@param index integer
---@return perfbpf.core.SymbolTable
function List:block(index)
  self.parsed[index] = self.parsed[index] or core.parse_kallsyms(self.blocks[index])
  return self.parsed[index]
end

---@param starts integer[]
---@param address integer
---@return integer index of the last block that starts at or below the address; 0 if none does
local function block_at(starts, address)
  local low, high = 0, #starts
  while low < high do
    local middle = (low + high + 1) // 2
    if math.ult(address, starts[middle]) then
      high = middle - 1
    else
      low = middle
    end
  end
  return low
end

---@param address integer
---@return string? name
---@return integer? start
---@return string? module
function List:at(address)
  local low = block_at(self.starts, address)
  local name, start, module = self.rest:at(address)
  -- A block may begin with a line that is no function.
  for index = low, math.max(low - 1, 1), -1 do
    local own_name, own_start = self:block(index):at(address)
    if own_name and (not name or math.ult(start, own_start)) then
      return own_name, own_start
    end
  end
  return name, start, module
end

--- Only a kernel built with CONFIG_KALLSYMS_ALL lists variables. The list has no sizes, so an address
--- must be the variable's own.
---@param address integer
---@return string? name
function List:variable_at(address)
  if self.variables[address] == nil then
    if self.asked == MOST_REMEMBERED then
      self.variables, self.asked = {}, 0
    end
    self.variables[address], self.asked = self:find_variable(address) or false, self.asked + 1
  end
  return self.variables[address] or nil
end

---@private
---@param address integer
---@return string? name
function List:find_variable(address)
  local line = ("%016x [bBdDrRvV] (%%S+)"):format(address)
  local name = (self.blocks[block_at(self.starts, address)] or ""):match(line)
  local in_rest = not name and self.rest_text:find(("%016x "):format(address), 1, true)
  return in_rest and self.rest_text:match("^" .. line, in_rest) or name
end

--- The symbols of a name, functions or not.
---@param name string
---@return { address: integer, is_global: boolean }[]
function List:named(name)
  local found, wanted = {}, " " .. name
  local function search(text)
    local at, last = text:find(wanted, 1, true)
    while at and last do
      local address, letter = text:sub(math.max(at - ADDRESS_AND_TYPE, 1), at - 1):match("^(%x+) (%a)$")
      if address and text:find("^[\t\n]", last + 1) then
        found[#found + 1] = { address = tonumber(address, 16), is_global = letter == letter:upper() }
      end
      at, last = text:find(wanted, last + 1, true)
    end
  end
  for _, block in ipairs(self.blocks) do
    search(block)
  end
  search(self.rest_text)
  return found
end

---@return integer functions
function List:count()
  local count = self.rest:count()
  for index = 1, #self.blocks do
    count = count + self:block(index):count()
  end
  return count
end

--- As it was read.
---@return string
function List:text()
  return table.concat(self.blocks) .. self.rest_text
end

--- All of the functions, by address.
---@param path string? of a copy of the list; the running kernel's unless given
---@return perfbpf.symbols.Kallsyms?, string?, integer?
function kallsyms.read(path)
  local stream <close>, message, code = io.open(path or PATH, "rb")
  if not stream then
    return nil, "cannot read the kernel's symbols: " .. message, code
  end
  local blocks, starts, rest = {}, {}, {}
  for most, end_of_line in stream:lines(BLOCK_BYTES, "L") do
    local block = most .. (end_of_line or "")
    if not (blocks[1] or rest[1] or block:find("\n0*[1-9a-f]")) then
      return nil, HIDDEN, errno.EACCES
    elseif rest[1] or block:find("\t", 1, true) then
      rest[#rest + 1] = block
    else
      blocks[#blocks + 1], starts[#starts + 1] = block, tonumber(block:match("^%x+") or "0", 16)
    end
  end
  if not (blocks[1] or rest[1]) then -- as in a container that masks the file
    return nil, HIDDEN, errno.EACCES
  end
  local rest_text = table.concat(rest)
  return setmetatable({
    blocks = blocks, parsed = {}, starts = starts, variables = {}, asked = 0,
    rest = core.parse_kallsyms(rest_text), rest_text = rest_text,
  }, List)
end

--- Only the BPF programs, which are a small part at the end of the list.
---@return perfbpf.core.SymbolTable
function kallsyms.read_programs()
  local text = file.read(PATH) or ""
  local first_program = text:find("\t[bpf]", 1, true) or #text
  local earlier_line = text:find("\n", math.max(1, first_program - LONGEST_LINE), true)
  return core.parse_kallsyms(text:sub(earlier_line or 1))
end

--- The functions' names, which even a user who may not see their addresses can read.
---@return string[]? names with one item for each function that has the name
function kallsyms.names()
  local text = file.read(PATH)
  if not text then
    return nil
  end
  local names = {}
  for index, symbol in ipairs(core.parse_kallsyms(text, true):list()) do
    names[index] = symbol.name
  end
  return names
end

--- The names of one address are on neighbouring lines.
---@param text string
---@param position integer of a line
---@return string
local function first_name_at(text, position)
  local digits, name = text:match("^(%x+) . (%S+)", position)
  while position > 1 and digits:find("[^0]") do
    position = lines.start_at(text, position - 1)
    if text:sub(position, position + #digits - 1) ~= digits then
      break
    end
    name = text:match("^%x+ . (%S+)", position)
  end
  return name
end

---@class perfbpf.symbols.ListedFunction
---@field name string
---@field address integer 0 where the kernel hides it
---@field module? string
---@field first_name string of all the names of that address

--- Some of the functions, in the list's order. Even a user who may not see their addresses gets them.
---@param part string only lines that hold this text are looked at
---@param is_wanted fun(name: string, module: string?): boolean
---@return perfbpf.symbols.ListedFunction[]?, string?, integer?
function kallsyms.functions_with(part, is_wanted)
  local text, message, code = file.read(PATH)
  if not text then
    return nil, "cannot read the kernel's symbols: " .. message, code
  end
  local found = {}
  for line, position in lines.with(text, part) do
    local digits, name, rest = line:match("^(%x+) [tTwW] (%S+)(.*)")
    local module = rest and rest:match("%[(.*)%]")
    if name and is_wanted(name, module) then
      found[#found + 1] = {
        name = name, address = tonumber(digits, 16), module = module,
        first_name = first_name_at(text, position),
      }
    end
  end
  return found
end

--- The name of a BPF program's code at an address. The list has names that are longer than a program's
--- own, and those of subprograms, but it may be older than the program: the tag tells.
---@param symbols perfbpf.core.SymbolTable|perfbpf.symbols.Kallsyms
---@param program perfbpf.ProgramInfo
---@param address integer the start of one of the program's functions
---@return string
function kallsyms.name_of_program(symbols, program, address)
  local prefix = "bpf_prog_" .. program.tag
  local listed, start = symbols:at(address)
  if listed and start == address and listed:sub(1, #prefix) == prefix then
    return listed
  end
  return program.name == "" and prefix or prefix .. "_" .. program.name
end

return kallsyms
