-- /proc/kallsyms: the functions of the kernel, of its modules and of BPF programs.
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"

local kallsyms = {}

local PATH = "/proc/kallsyms"
local HIDDEN = PATH .. " hides the kernel's addresses from this user; run as root or with "
  .. "CAP_SYSLOG, with kernel.kptr_restrict at 1 or less"
local LONGEST_LINE = 1024

--- All of the functions, by address.
---@return perfbpf.core.SymbolTable?, string?, integer?
function kallsyms.read()
  local text, message, code = file.read(PATH)
  if not text then
    return nil, "cannot read the kernel's symbols: " .. message, code
  end
  local symbols = core.parse_kallsyms(text)
  if symbols:count() == 0 then
    return nil, HIDDEN, errno.EACCES
  end
  return symbols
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

--- The name of a BPF program's code at an address. The list has names that are longer than a program's
--- own, and those of subprograms, but it may be older than the program: the tag tells.
---@param symbols perfbpf.core.SymbolTable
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
