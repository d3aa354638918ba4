-- The files behind memory mappings, each opened once however many processes map it.
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local demangle = require "perfbpf.symbols.demangle"
local elf = require "perfbpf.symbols.elf"
local handle = require "perfbpf.util.handle"
local proc = require "perfbpf.system.proc"

local binaries = {}

-- Beyond this many, a file is closed once its symbols are read.
local MOST_KEPT_OPEN = 128
local MOST_ANCESTORS = 8
local HIGHEST_32_BIT_ADDRESS = 0xffffffff

---@class perfbpf.symbols.Binary
---@field path string as the process knew it
---@field elf perfbpf.symbols.Elf? may be closed
---@field tables perfbpf.core.SymbolTable[]?
---@field stripped boolean?
---@field problem string? why it cannot be read

---@class perfbpf.symbols.Binaries
---@field known table<string, perfbpf.symbols.Binary>
---@field kept perfbpf.symbols.Elf[]
---@field debug_directories string[]?
local Binaries = {}
Binaries.__index = Binaries

--- The rule for the option `debug_directories`.
---@param value any
---@param what string
---@return string[]
function binaries.check_directories(value, what)
  return check.texts(value, what, "a path")
end

---@param debug_directories string[]?
---@return perfbpf.symbols.Binaries
function binaries.new(debug_directories)
  return setmetatable({ known = {}, kept = {}, debug_directories = debug_directories }, Binaries)
end

--- Devices are not compared, nor an inode's upper bits: overlayfs and btrfs give stat their own.
---@param path string
---@param mapping perfbpf.symbols.Mapping
---@return boolean
local function is_mapped_file(path, mapping)
  local status = core.stat(path)
  return status ~= nil and (status.inode ~ mapping.inode) & 0xffffffff == 0
end

--- Where the file can be opened, and the root directory of its process.
---@param mapping perfbpf.symbols.Mapping
---@param process perfbpf.symbols.Process
---@return string? path
---@return string? root
local function locate(mapping, process)
  if is_mapped_file(mapping.path, mapping) then
    return mapping.path
  end
  local directory = proc.directory_of(process.pid)
  -- These two reach even a file that was deleted.
  for _, path in ipairs { proc.path_of_mapping(process.pid, mapping), directory .. "/exe" } do
    if is_mapped_file(path, mapping) then
      return path, directory .. "/root"
    end
  end
  -- Once a process has exited, its ancestors are the way into its mount namespace.
  local relative = process ---@type perfbpf.symbols.Process?
  for _ = 0, MOST_ANCESTORS do
    if not relative then
      break
    end
    local root = ("/proc/%d/root"):format(relative.pid)
    if is_mapped_file(root .. mapping.path, mapping) then
      return root .. mapping.path, root
    end
    relative = relative.parent
  end
  return nil
end

--- The kernel maps the same vdso into every 64-bit process, so this one's copy serves.
---@return string?
local function own_vdso()
  for _, mapping in ipairs(proc.mappings("self", true) or {}) do
    if mapping.name == "[vdso]" then
      local memory <close> = io.open("/proc/self/mem", "rb")
      return memory and memory:seek("set", mapping.start) and memory:read(mapping.size) or nil
    end
  end
  return nil
end

---@param mapping perfbpf.symbols.Mapping
---@param process perfbpf.symbols.Process
---@return perfbpf.symbols.Elf?, string?, integer?
function Binaries:open(mapping, process)
  local options = { name = mapping.path, debug_directories = self.debug_directories }
  if mapping.path == "[vdso]" then
    local image = mapping.start > HIGHEST_32_BIT_ADDRESS and own_vdso()
    if not image then
      return nil, "[vdso]: this process has no copy of it"
    end
    return elf.from_bytes(image, mapping.path, options)
  end
  local path, root = locate(mapping, process)
  if not path then
    return nil, mapping.path .. ": the file was deleted or replaced, or is out of reach"
  end
  options.root = root
  return elf.open(path, options)
end

---@param binary perfbpf.symbols.Binary
local function read_symbols(binary)
  binary.tables, binary.stripped = binary.elf:symbol_tables(), binary.elf:is_stripped()
end

--- The file behind a mapping. One that cannot be read is tried again for the next process.
---@param mapping perfbpf.symbols.Mapping
---@param process perfbpf.symbols.Process
---@return perfbpf.symbols.Binary
function Binaries:get(mapping, process)
  if mapping.binary then
    return mapping.binary
  end
  local is_narrow = mapping.start <= HIGHEST_32_BIT_ADDRESS
  local key = ("%d %s %s"):format(mapping.inode, mapping.inode == 0 and is_narrow, mapping.path)
  local binary = self.known[key] or { path = mapping.path }
  self.known[key], mapping.binary = binary, binary
  if not binary.elf then
    binary.elf, binary.problem = self:open(mapping, process)
    if #self.kept < MOST_KEPT_OPEN then
      self.kept[#self.kept + 1] = binary.elf
    elseif binary.elf then
      read_symbols(binary)
      binary.elf:close()
    end
  end
  return binary
end

--- Opens a file now, in case it is out of reach once its process has gone.
---@param mapping perfbpf.symbols.Mapping
---@param process perfbpf.symbols.Process
---@param always boolean? even if it can be reached by its path
function Binaries:hold(mapping, process, always)
  if #self.kept < MOST_KEPT_OPEN and (always or not is_mapped_file(mapping.path, mapping)) then
    self:get(mapping, process)
  end
end

function Binaries:close()
  handle.close_all(self.kept)
end

--- The function at an address of a file, demangled.
---@param binary perfbpf.symbols.Binary
---@param address integer
---@return string? name
---@return integer? start
function binaries.function_at(binary, address)
  if not binary.tables then
    read_symbols(binary)
  end
  local name, start = elf.function_in(binary.tables, address)
  if name then
    return demangle.short(name), start
  end
  for _, section in ipairs(binary.elf.sections) do
    if math.ult(address - section.address, section.size) and section.name:find("^%.plt") then
      return "[plt]", section.address
    end
  end
  return nil
end

--- The global or static variable at an address of a file.
---@param binary perfbpf.symbols.Binary
---@param address integer
---@return string? name as linked
---@return integer? start
function binaries.variable_at(binary, address)
  if not binary.tables then
    read_symbols(binary)
  end
  return elf.variable_in(binary.tables, address)
end

return binaries
