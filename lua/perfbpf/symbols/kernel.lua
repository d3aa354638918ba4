-- The kernel's functions, with those of its modules and of BPF programs.
local budget = require "perfbpf.symbols.budget"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"

local kernel = {}

local HIDDEN = "/proc/kallsyms hides the kernel's addresses from this user; run as root or with "
  .. "CAP_SYSLOG, with kernel.kptr_restrict at 1 or less"
local END_MARKERS = { _etext = true, _einittext = true }

---@class perfbpf.symbols.Range
---@field address integer
---@field size integer
---@field name string

---@class perfbpf.symbols.Kernel
---@field symbols perfbpf.core.SymbolTable
---@field modules string? their names when `symbols` was read
---@field programs perfbpf.symbols.Range[]? nil if this user may not list them
---@field ration fun(work: function)
local Kernel = {}
Kernel.__index = Kernel

---@return string
local function module_names()
  return ((file.read("/proc/modules") or ""):gsub(" [^\n]*", ""))
end

---@return true?, string?, integer?
function Kernel:read()
  self.modules = module_names()
  local list, message, code = file.read("/proc/kallsyms")
  if not list then
    return nil, "cannot read the kernel's symbols: " .. message, code
  end
  self.symbols = core.parse_kallsyms(list)
  if self.symbols:count() == 0 then
    return nil, HIDDEN, errno.EACCES
  end
  return true
end

---@return perfbpf.symbols.Kernel?, string?, integer?
function kernel.open()
  local self = setmetatable({ ration = budget() }, Kernel)
  local done, message, code = self:read()
  return done and self, message, code
end

--- The loaded BPF programs. Unlike /proc/kallsyms this gives their sizes, and is quick.
---@return perfbpf.symbols.Range[]?
local function list_programs()
  local ids, ranges = core.bpf_ids("program"), {}
  for _, id in ipairs(ids or {}) do
    local descriptor <close> = core.bpf_program_by_id(id)
    local info = descriptor and core.bpf_program_info(descriptor:fileno()) or {}
    for _, symbol in ipairs(info.symbols or {}) do
      local name = ("bpf_prog_%s%s%s"):format(info.tag, info.name ~= "" and "_" or "", info.name)
      ranges[#ranges + 1] = { address = symbol.address, size = symbol.size, name = name }
    end
  end
  return ids and ranges
end

--- The last range that holds an address.
---@param ranges perfbpf.symbols.Range[]?
---@param address integer
---@return perfbpf.symbols.Range?
function kernel.range_at(ranges, address)
  for index = ranges and #ranges or 0, 1, -1 do
    local range = ranges and ranges[index]
    if range and math.ult(address - range.address, range.size) then
      return range
    end
  end
  return nil
end

---@param address integer
---@return string? name
---@return integer? start
---@return string? module
function Kernel:function_at(address)
  local name, start, module = self.symbols:at(address)
  if name and not module and not END_MARKERS[name] then
    return name, start, "[kernel]"
  end
  self.ration(function()
    self.programs = list_programs()
    if module_names() ~= self.modules then
      self:read()
    end
  end)
  name, start, module = self.symbols:at(address)
  local program = kernel.range_at(self.programs, address)
  if program then
    -- kallsyms has the whole name, and those of subprograms; the tag tells that it is not stale.
    local tag = program.name:match("^bpf_prog_%x+")
    local is_listed = name and start == program.address and name:sub(1, #tag) == tag
    return is_listed and name or program.name, program.address, "[bpf]"
  elseif not module or self.programs and name and name:find("^bpf_prog_") then
    return nil
  end
  return name, start, module
end

return kernel
