-- The files behind memory mappings, each opened once however many processes map it.
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local elf = require "perfbpf.symbols.elf"
local elf_notes = require "perfbpf.symbols.elf_notes"
local handle = require "perfbpf.util.handle"
local lookup = require "perfbpf.symbols.lookup"
local mapped_file = require "perfbpf.symbols.mapped_file"
local shelf = require "perfbpf.symbols.shelf"
local vdso = require "perfbpf.symbols.vdso"

local binaries = {}

-- Beyond this many, a file is closed once its symbols are read.
local MOST_KEPT_OPEN = 128
local OUT_OF_REACH = ": the file was deleted or replaced, or is out of reach"
local OVERWRITTEN = ": the file was changed or replaced before its symbols could be read"

---@class perfbpf.symbols.Binary
---@field path string as the process knew it
---@field elf perfbpf.symbols.Elf? may be closed; `binaries.file_of` gives an open one
---@field reached_by string? the path by which it was opened
---@field shelf perfbpf.symbols.Shelf? where it is opened again
---@field status perfbpf.core.FileStatus? when it was opened; the vdso has none
---@field since integer? the time from which the file is known to have held these contents
---@field lookup perfbpf.symbols.Lookup? once its symbols have been read
---@field stripped boolean? it has lost all or some of its symbols
---@field problem string? why it cannot be read
---@field remedy string? for that, where many files share one

---@class perfbpf.symbols.Binaries
---@field known table<string, perfbpf.symbols.Binary> for each inode, the contents that were opened last
---@field finder perfbpf.symbols.Finder
---@field kept perfbpf.symbols.Elf[]
---@field shelf perfbpf.symbols.Shelf
---@field debug_directories string[]?
local Binaries = {}
Binaries.__index = Binaries

--- For a recording, which finds its files in another way.
binaries.Binaries = Binaries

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
  return setmetatable({
    known = {}, kept = {}, shelf = shelf.new(), finder = mapped_file.finder(),
    debug_directories = debug_directories,
  }, Binaries)
end

--- Whether an open file has been written to since it was opened.
---@param binary perfbpf.symbols.Binary
---@return boolean
function binaries.is_overwritten(binary)
  local file, before = binary.elf, binary.status
  local now = file and not file.closed and before and file:status()
  if not (file and before and now) or now.changed == before.changed and now.size == before.size then
    return false
  elseif now.size ~= before.size then
    return true
  elseif file.build_id then
    return elf_notes.build_id(file) ~= file.build_id
  end
  return now.modified ~= before.modified
end

---@param binary perfbpf.symbols.Binary
---@param file perfbpf.symbols.Elf
---@return boolean
local function has_same_contents(binary, file)
  local before, now = binary.status, file:status()
  if binary.elf.build_id then
    return file.build_id == binary.elf.build_id and not file:is_debug_file()
  end
  return before ~= nil and now ~= nil and now.inode == before.inode and now.device == before.device
    and now.changed == before.changed and now.size == before.size
end

---@param binary perfbpf.symbols.Binary
---@return perfbpf.symbols.Elf?
local function reopen(binary)
  local options = binary.elf.options
  if not binary.reached_by then
    return (elf.from_bytes(vdso.image() or "", binary.path, options))
  end
  for _, path in ipairs { binary.reached_by, binary.path } do
    local file = elf.open(path, options)
    if file and has_same_contents(binary, file) then
      return file
    elseif file then
      file:close()
    end
  end
  return nil
end

--- An open file with a binary's contents; nil if they are gone. The caller does not close it, and asks
--- again for each use, since a later call may close it.
---@param binary perfbpf.symbols.Binary
---@param own_shelf perfbpf.symbols.Shelf? needed once the binaries have been closed
---@return perfbpf.symbols.Elf?
function binaries.file_of(binary, own_shelf)
  if not binary.elf or binary.problem then
    return nil
  elseif not (binary.elf.closed or binaries.is_overwritten(binary)) then
    return binary.elf
  end
  return (own_shelf or binary.shelf):get(binary, reopen)
end

--- Reads a file's symbols, unless that has been tried.
---@param binary perfbpf.symbols.Binary
---@return boolean has_symbols if not, it has a `problem`
function binaries.read_symbols(binary)
  if binary.elf and not binary.lookup then
    binary.lookup = lookup.new(binary.elf, function() return binaries.file_of(binary) end)
    binary.lookup:read_ahead()
    binary.stripped = binary.elf:is_stripped()
    if binaries.is_overwritten(binary) then
      binary.stripped, binary.problem = nil, binary.path .. OVERWRITTEN
    end
  end
  return binary.problem == nil
end

---@param mapping perfbpf.symbols.Mapping
---@param options perfbpf.symbols.ElfOptions
---@return perfbpf.symbols.Binary
local function open_vdso(mapping, options)
  local binary, image = { path = mapping.path }, not vdso.is_narrow(mapping.start) and vdso.image()
  if image then
    binary.elf, binary.problem = elf.from_bytes(image, mapping.path, options)
  else
    binary.problem = "[vdso]: this process has no copy of it"
  end
  return binary
end

---@private
---@param mapping perfbpf.symbols.Mapping
---@param process perfbpf.symbols.Process
---@param known perfbpf.symbols.Binary? of the same inode
---@return perfbpf.symbols.Binary
function Binaries:open(mapping, process, known)
  local options = { name = mapping.path, debug_directories = self.debug_directories }
  if mapping.path == "[vdso]" then
    return known or open_vdso(mapping, options)
  end
  local path, root = self.finder:locate(mapping, process)
  local status = path and core.stat(path)
  if not (path and status) then
    return { path = mapping.path, problem = mapping.path .. OUT_OF_REACH }
  elseif not self.finder:is_as_mapped(status, mapping, process) then
    return { path = mapping.path, problem = mapping.path .. OVERWRITTEN }
  elseif known and known.status.changed == status.changed and known.status.size == status.size then
    return known
  end
  options.root = root
  local file, problem = elf.open(path, options)
  if file and root then
    file:debug_file() -- while the root can still be reached
  end
  return {
    path = mapping.path, elf = file, problem = problem, status = status, reached_by = path,
    since = math.min(status.changed, mapping.mapped_at),
  }
end

--- Whether a file that is still open holds what a mapping had.
---@param binary perfbpf.symbols.Binary
---@param mapping perfbpf.symbols.Mapping
---@return boolean
local function serves(binary, mapping)
  return binary.since ~= nil and binary.since <= mapping.mapped_at and not binary.elf.closed
    and not binaries.is_overwritten(binary)
end

--- Remembers a binary, and sees to the closing of its file.
---@param key string
---@param binary perfbpf.symbols.Binary
function Binaries:keep(key, binary)
  self.known[key], binary.shelf = binary, self.shelf
  if #self.kept < MOST_KEPT_OPEN then
    self.kept[#self.kept + 1] = binary.elf
  elseif binary.elf then
    binaries.read_symbols(binary)
    binary.elf:close()
  end
end

--- The file behind a mapping. One that cannot be read is tried again for the next process.
---@param mapping perfbpf.symbols.Mapping
---@param process perfbpf.symbols.Process
---@return perfbpf.symbols.Binary
function Binaries:get(mapping, process)
  if mapping.binary then
    return mapping.binary
  end
  local is_narrow = mapping.inode == 0 and vdso.is_narrow(mapping.start)
  local key = ("%d %d %s %s"):format(mapped_file.device_of(mapping), mapping.inode, is_narrow, mapping.path)
  local known = self.known[key]
  local binary = known and serves(known, mapping) and known or self:open(mapping, process, known)
  mapping.binary = binary
  if binary ~= known and binary.elf then
    self:keep(key, binary)
  end
  return binary
end

--- Opens a file now, in case it is out of reach once its process has gone.
---@param mapping perfbpf.symbols.Mapping
---@param process perfbpf.symbols.Process
---@param always boolean? even if it can be reached by its path
function Binaries:hold(mapping, process, always)
  if #self.kept < MOST_KEPT_OPEN and (always or not self.finder:is_at(mapping.path, mapping)) then
    self:get(mapping, process)
  end
end

function Binaries:close()
  handle.close_all(self.kept)
  self.shelf:close()
end

--- The function at an address of a file, demangled. One that only the unwind table knows has no name.
---@param binary perfbpf.symbols.Binary
---@param address integer
---@return string? name
---@return integer? start
function binaries.function_at(binary, address)
  if not binaries.read_symbols(binary) then
    return nil
  end
  local name, start = binary.lookup:function_at(address)
  if start and not name then
    binary.stripped = true
    local file = binary.path == "[vdso]" and binaries.file_of(binary)
    name = file and vdso.entry_to(file, start) or nil
  end
  return name, start
end

--- The global or static variable at an address of a file.
---@param binary perfbpf.symbols.Binary
---@param address integer
---@return string? name as linked
---@return integer? start
function binaries.variable_at(binary, address)
  if not binaries.read_symbols(binary) then
    return nil
  end
  return binary.lookup:variable_at(address)
end

return binaries
