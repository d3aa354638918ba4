-- The kernel's functions, kept up to date as modules and BPF programs come and go.
local budget = require "perfbpf.symbols.budget"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local kallsyms = require "perfbpf.symbols.kallsyms"

local kernel = {}

--- Symbols that no code follows.
kernel.END_MARKERS = { _etext = true, _einittext = true }

--- Code that the kernel generated.
---@class perfbpf.symbols.Range
---@field address integer
---@field size integer
---@field name? string
---@field program? perfbpf.ProgramInfo

---@class perfbpf.symbols.Kernel
---@field symbols perfbpf.symbols.Kallsyms
---@field modules string as `list_modules` gave them when `symbols` was read
---@field programs perfbpf.symbols.Range[]? nil if this user may not list them
---@field ration fun(work: function)
local Kernel = {}
Kernel.__index = Kernel

--- A line for each: its name, size and address. One that is loaded again may lie elsewhere.
---@return string
function kernel.list_modules()
  return ((file.read("/proc/modules") or ""):gsub("(%S+ %d+) [^\n]- 0x(%x+)[^\n]*", "%1 %2"))
end

---@return perfbpf.symbols.Kernel?, string?, integer?
function kernel.open()
  local modules = kernel.list_modules()
  local symbols, message, code = kallsyms.read()
  if not symbols then
    return nil, message, code
  end
  return setmetatable({ symbols = symbols, modules = modules, ration = budget() }, Kernel)
end

--- The BPF programs that are loaded now.
---@return perfbpf.ProgramInfo[]? programs nil if they cannot be listed
---@return string? problem why some, or all, are missing
function kernel.programs()
  local ids, problem = core.bpf_program_ids()
  if not ids then
    return nil, problem
  end
  local programs = {}
  for _, id in ipairs(ids) do
    local fd <close>, message, code = core.bpf_program_by_id(id)
    local program = fd and core.bpf_program_info(fd)
    if program then
      programs[#programs + 1] = program
    elseif code ~= errno.ENOENT then
      problem = message
    end
  end
  return programs, problem
end

--- Unlike /proc/kallsyms, the programs themselves tell their sizes, and are quick to ask.
---@return perfbpf.symbols.Range[]?
local function ranges_of_programs()
  local programs, ranges = kernel.programs(), {}
  if not programs then
    return nil
  end
  for _, program in ipairs(programs) do
    for _, symbol in ipairs(program.symbols) do
      ranges[#ranges + 1] = { address = symbol.address, size = symbol.size, program = program }
    end
  end
  return ranges
end

--- The last range that holds an address.
---@param ranges perfbpf.symbols.Range[]
---@param address integer
---@return perfbpf.symbols.Range?
function kernel.range_at(ranges, address)
  for index = #ranges, 1, -1 do
    if math.ult(address - ranges[index].address, ranges[index].size) then
      return ranges[index]
    end
  end
  return nil
end

--- Reads the symbols again if a module has come or gone.
function Kernel:follow_modules()
  local modules = kernel.list_modules()
  if modules ~= self.modules then
    self.modules, self.symbols = modules, kallsyms.read() or self.symbols
  end
end

---@param address integer
---@return string? name of the variable that begins there
function Kernel:variable_at(address)
  return self.symbols:variable_at(address)
end

--- The symbols that have a name now.
---@param name string
---@return { address: integer, is_global: boolean }[]
function Kernel:named(name)
  if not name:find("^%S+$") then
    return {}
  end
  self:follow_modules()
  return self.symbols:named(name)
end

---@private
function Kernel:refresh()
  self.programs = ranges_of_programs()
  self:follow_modules()
end

--- Symbols have no sizes, so a module's last one would seem to cover whatever lay after it, such as a BPF
--- program that has gone.
---@private
---@param module string such as "[loop]"
---@param address integer
---@return boolean
function Kernel:is_past_end(module, address)
  local name = module:sub(2, -2):gsub("%p", "%%%0")
  local size, start = ("\n" .. self.modules):match("\n" .. name .. " (%d+) (%x+)")
  local base = start and tonumber(start, 16) or 0 -- which is also how a hidden one reads
  return base ~= 0 and address - base >= tonumber(size, 10)
end

---@param address integer
---@return string? name
---@return integer? start
---@return string? module
function Kernel:function_at(address)
  local name, start, module = self.symbols:at(address)
  if name and not module and not kernel.END_MARKERS[name] then
    return name, start, "[kernel]"
  end
  self.ration(function() self:refresh() end)
  local range = kernel.range_at(self.programs or {}, address)
  if range then
    return kallsyms.name_of_program(self.symbols, range.program, range.address), range.address, "[bpf]"
  end
  name, start, module = self.symbols:at(address)
  local is_unloaded_program = self.programs and name and name:find("^bpf_prog_")
  if not module or is_unloaded_program or self:is_past_end(module, address) then
    return nil
  end
  return name, start, module
end

return kernel
