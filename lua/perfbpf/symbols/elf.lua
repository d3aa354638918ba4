-- An ELF file: its symbols, its separate debug file, and where its addresses lie in the file.
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local debug_files = require "perfbpf.symbols.debug_files"
local elf_notes = require "perfbpf.symbols.elf_notes"
local handle = require "perfbpf.util.handle"
local lookup = require "perfbpf.symbols.lookup"

local elf = {}

local PT_LOAD, PF_X, SHT_NOBITS = 1, 1, 8
local MACHINES = { [3] = "i386", [40] = "arm", [62] = "x86_64", [183] = "aarch64", [247] = "bpf" }
-- DWARF's number for the stack pointer, and how much a call puts on the stack.
local FRAME_AT_ENTRY = { x86_64 = { 7, 8 }, aarch64 = { 31, 0 } }
local KINDS = { "relocatable", "executable", "shared", "core" }

---@class perfbpf.symbols.ElfOptions
---@field name string? what messages call it, and where its .gnu_debuglink is looked for
---@field root string? a second place for debug files, such as /proc/PID/root
---@field debug_directories string[]? searched before /usr/lib/debug
---@field uses_cache boolean? perf's build-id cache is searched after it

---@class perfbpf.symbols.Elf: perfbpf.Handle
---@field path string
---@field machine string as uname gives it
---@field kind string "executable", or "shared" for libraries and PIE
---@field bits integer
---@field order string the byte order, for string.unpack
---@field entry integer
---@field build_id string? in hexadecimal
---@field segments perfbpf.symbols.Segment[]
---@field sections perfbpf.symbols.Section[]
---@field stub_sections perfbpf.symbols.Section[]
---@field debug_problem string? why symbols that were found, as in a stale debug file, are not used
---@field package file perfbpf.core.ElfFile
---@field options perfbpf.symbols.ElfOptions
---@field package debug perfbpf.symbols.Elf|false|nil
---@field package by_name table<string, perfbpf.symbols.Section>
---@field package lookup perfbpf.symbols.Lookup?
---@field package exported perfbpf.core.SymbolTable|false|nil
---@field package tables perfbpf.core.SymbolTable[]?
---@field package stripped boolean?
local Elf = {}
local check_open = handle.define(Elf, "elf")

---@package
function Elf:release()
  self.file:close()
  if self.debug then
    self.debug:close()
  end
end

---@package
---@return string
function Elf:describe()
  return ("elf %s (%s, %s)"):format(self.path, self.machine, self.kind)
end

---@param file perfbpf.core.ElfFile
---@param name string
---@param options perfbpf.symbols.ElfOptions
---@return perfbpf.symbols.Elf
local function wrap(file, name, options)
  local header = file:header()
  local self = setmetatable({
    file = file, path = name, options = options,
    machine = MACHINES[header.machine] or ("machine " .. header.machine),
    kind = KINDS[header.type] or "other", bits = header.bits, order = header.order,
    entry = header.entry, segments = file:segments(), sections = file:sections(),
    by_name = {}, stub_sections = {},
  }, Elf)
  for _, section in ipairs(self.sections) do
    self.by_name[section.name] = self.by_name[section.name] or section
    if section.name:find("^%.i?plt") then
      table.insert(self.stub_sections, section)
    end
  end
  self.build_id = elf_notes.build_id(self)
  return self
end

--- Opens a file. One that is truncated, or is not ELF, is refused with ENOEXEC.
---@param path string
---@param options? perfbpf.symbols.ElfOptions
---@return perfbpf.symbols.Elf?, string?, integer?
function elf.open(path, options)
  options = options or {}
  local name = options.name or path
  local file, message, code = core.elf_open(check.text(path, "path"), name)
  if not file then
    return nil, message, code
  end
  return wrap(file, name, options)
end

--- Opens an image in memory, such as the vdso.
---@param bytes string
---@param name string
---@param options? perfbpf.symbols.ElfOptions
---@return perfbpf.symbols.Elf?, string?, integer?
function elf.from_bytes(bytes, name, options)
  local file, message, code = core.elf_from_bytes(bytes, name)
  if not file then
    return nil, message, code
  end
  return wrap(file, name, options or {})
end

--- Bytes of the file; nil if they lie outside it.
---@param offset integer
---@param size integer
---@return string?
function Elf:read(offset, size)
  return check_open(self).file:read(offset, size)
end

--- The open file's descriptor; -1 for an image in memory.
---@return integer
function Elf:fileno()
  return check_open(self).file:fileno()
end

--- The open file's status as it is now; nil for an image in memory.
---@return perfbpf.core.FileStatus?
function Elf:status()
  return (core.stat("/proc/thread-self/fd/" .. self:fileno()))
end

--- Where the open file is, without symbolic links; nil for an image in memory.
---@return string?
function Elf:real_path()
  return (core.read_link("/proc/thread-self/fd/" .. self:fileno()))
end

---@param name string
---@return perfbpf.symbols.Section?
function Elf:section(name)
  return self.by_name[name]
end

--- Whether a section's bytes are in this file. Older linkers rename one that they compress.
---@param name string
---@return boolean
function Elf:has_contents(name)
  local section = self:section(name) or self:section(".z" .. name:sub(2))
  return section ~= nil and section.type ~= SHT_NOBITS
end

---@param name string
---@return string?
function Elf:section_bytes(name)
  local section = self:section(name)
  if not section or section.type == SHT_NOBITS then
    return nil
  end
  return (self:read(section.offset, section.size))
end

--- The section of stubs, through which the file calls into others, that holds an address.
---@param address integer
---@return perfbpf.symbols.Section?
function Elf:stub_section_at(address)
  for _, section in ipairs(self.stub_sections) do
    if math.ult(address - section.address, section.size) then
      return section
    end
  end
  return nil
end

--- Whether it has the symbols of a program, and not its code.
---@return boolean
function Elf:is_debug_file()
  local text = self:section(".text")
  return text ~= nil and text.type == SHT_NOBITS
end

--- Whether any of it is written in Go.
---@return boolean
function Elf:has_go()
  local sign = self:section(".go.buildinfo") or self:section(".note.go.buildid") or self:section(".gopclntab")
  return sign ~= nil
end

---@param segments perfbpf.symbols.Segment[]
---@param value integer
---@param from "address"|"offset"
---@param to "address"|"offset"
---@return integer?
local function translate(segments, value, from, to)
  for _, segment in ipairs(segments) do
    if segment.type == PT_LOAD and math.ult(value - segment[from], segment.size) then
      return value - segment[from] + segment[to]
    end
  end
  return nil
end

--- The file offset of an address, which is what a uprobe wants.
---@param address integer
---@return integer?
function Elf:offset_of(address)
  return translate(self.segments, address, "address", "offset")
end

---@param offset integer
---@return integer?
function Elf:address_of(offset)
  return translate(self.segments, offset, "offset", "address")
end

--- Bytes by their address; nil if they are not in the file.
---@param address integer
---@param size integer
---@return string?
function Elf:read_at(address, size)
  local offset = self:offset_of(address)
  return offset and self:read(offset, size)
end

--- Where a loaded file lies in its process.
---@class perfbpf.symbols.Placement
---@field bias integer what the loader added to the file's addresses
---@field start integer
---@field zeros integer where its last bytes from the file end, and .bss begins
---@field stop integer

--- Works out where the whole file was loaded, from one mapping of its code.
---@param start integer the mapping's address
---@param offset integer its offset in the file
---@return perfbpf.symbols.Placement?
function Elf:placement(start, offset)
  local bias, first, last
  for _, segment in ipairs(self.segments) do
    if segment.type == PT_LOAD then
      first = first or segment
      last = segment
      -- The mapping may begin before its segment, in a page that it shares with the previous one.
      if not bias and segment.flags & PF_X ~= 0 and offset < segment.offset + segment.size then
        bias = start - offset + segment.offset - segment.address
      end
    end
  end
  return bias and {
    bias = bias, start = bias + first.address, zeros = bias + last.address + last.size,
    stop = bias + last.address + last.memory_size,
  }
end

---@return perfbpf.symbols.Usdt[]
function Elf:usdt()
  return elf_notes.usdt(check_open(self))
end

--- The separate debug file of the same build, if one is installed. It closes with this file.
---@return perfbpf.symbols.Elf?
function Elf:debug_file()
  if check_open(self).debug == nil then
    local found, problem = debug_files.find(self, self.options, elf.open)
    self.debug, self.debug_problem = found or false, problem
  end
  return self.debug or nil
end

--- This file or else its debug file, whichever holds a section such as ".debug_frame".
---@param name string
---@return perfbpf.symbols.Elf?
function Elf:holder_of(name)
  if self:has_contents(name) then
    return self
  end
  local debug_file = self:debug_file()
  return debug_file and debug_file:has_contents(name) and debug_file or nil
end

--- The exported symbols. Like all tables, they stay usable after the file is closed.
---@return perfbpf.core.SymbolTable?
function Elf:dynamic_table()
  if check_open(self).exported == nil then
    self.exported = self.file:symbols(true) or false
  end
  return self.exported or nil
end

--- MiniDebugInfo: an ELF file inside xz, with the functions that are not exported.
---@param self perfbpf.symbols.Elf
---@return perfbpf.core.SymbolTable?
local function packed_table(self)
  local packed = self:section_bytes(".gnu_debugdata")
  if not packed then
    return nil
  end
  local bytes, problem = core.unpack_xz(packed)
  local inner <close> = bytes and elf.from_bytes(bytes, self.path)
  local symbols = inner and inner.file:symbols(false)
  if not symbols then
    self.debug_problem = self.debug_problem or ("its .gnu_debugdata %s"):format(problem or "is damaged")
  end
  return symbols
end

--- The other symbols, the fullest table first. A file without DWARF may have lost some of its own.
---@return perfbpf.core.SymbolTable[]
function Elf:static_tables()
  if not self.tables then
    local own = check_open(self).file:symbols(false)
    local debug_file = not (own and self:has_contents(".debug_info")) and self:debug_file()
    local separate = debug_file and debug_file.file:symbols(false) or nil
    local tables = { separate }
    tables[#tables + 1] = own
    tables[#tables + 1] = not separate and packed_table(self) or nil
    self.tables, self.stripped = tables, not (own or separate)
  end
  return self.tables
end

--- True when neither the file nor a debug file has a full table of symbols.
---@return boolean
function Elf:is_stripped()
  self:static_tables()
  return self.stripped
end

--- The defined symbols, or those of one name in all its versions. Each is listed once.
---@param name? string as linked: C++ names are mangled
---@return perfbpf.symbols.Symbol[]
function Elf:symbols(name)
  local symbols, seen, tables = {}, {}, { self:dynamic_table() }
  table.move(self:static_tables(), 1, #self.tables, #tables + 1, tables)
  for _, symbol_table in ipairs(tables) do
    local earlier = #symbols
    for _, symbol in ipairs(symbol_table:list(name)) do
      local bare, marks, version = symbol.name:match("^([^@]+)(@@?)(.+)")
      if bare then
        symbol.name, symbol.version, symbol.default = bare, version, marks == "@@"
      end
      local key = symbol.name .. "@" .. symbol.address
      -- Within one table, the versions of a name may share an address.
      local is_in_earlier_table = seen[key] and seen[key] <= earlier
      if not is_in_earlier_table then
        symbols[#symbols + 1] = symbol
        seen[key] = #symbols
      end
    end
  end
  return symbols
end

--- The function whose symbol covers an address.
---@param address integer
---@return string? name as linked
---@return integer? start
function Elf:function_at(address)
  self.lookup = check_open(self).lookup or lookup.new(self, function() return self end)
  return self.lookup:symbol_at(address)
end

--- How to get from the code at an address to its caller. It needs libdw.
---@param address integer
---@param in_debug_frame? boolean and not in .eh_frame
---@return perfbpf.core.FrameRule?
---@return perfbpf.core.FrameKind?
function Elf:frame_rule(address, in_debug_frame)
  return check_open(self).file:frame_rule(address, in_debug_frame)
end

--- How the caller's stack pointer is found at an address. It needs libdw, and an unwind table.
---@param address integer
---@return integer? register by DWARF's number; -1 if it takes an expression
---@return integer? offset
function Elf:frame_base(address)
  return check_open(self).file:frame_base(address)
end

--- Whether the stack at an address holds more than it does on entry to a function. It is nil without
--- libdw, or where the file has no unwind table.
---@param address integer
---@return boolean?
function Elf:has_frame_at(address)
  local register, offset = self:frame_base(address)
  local at_entry = FRAME_AT_ENTRY[self.machine]
  return at_entry and register and (register ~= at_entry[1] or offset ~= at_entry[2])
end

--- Needs libdw, and DWARF in the file or in its debug file.
---@param address integer
---@return string? file
---@return integer? line
function Elf:source_line(address)
  local with_dwarf = self:holder_of(".debug_line")
  if with_dwarf then
    return check_open(with_dwarf).file:source_line(address)
  end
  return nil
end

---@return perfbpf.symbols.Segment[]
function Elf:code_segments()
  local found = {}
  for _, segment in ipairs(self.segments) do
    found[#found + 1] = segment.type == PT_LOAD and segment.flags & PF_X ~= 0 and segment or nil
  end
  return found
end

return elf
