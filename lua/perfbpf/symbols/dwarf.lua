-- A file's source lines and inlined calls, for many addresses at once.
local core = require "perfbpf.native"
local debug_files = require "perfbpf.symbols.debug_files"
local demangle = require "perfbpf.symbols.demangle"
local elf = require "perfbpf.symbols.elf"

local dwarf = {}

--- A position in the source.
---@class perfbpf.symbols.Position
---@field file string?
---@field line integer?
---@field within perfbpf.symbols.InlinedCall? nil if it is in the real function

--- Its own position is that of the call.
---@class perfbpf.symbols.InlinedCall: perfbpf.symbols.Position
---@field names string[] of the function that it calls, then of what encloses that

--- A file's bytes, or the open file.
---@alias perfbpf.symbols.Contents { bytes: string?, file: perfbpf.symbols.Elf? }

---@class perfbpf.symbols.Dwarf
---@field size integer of its files
---@field private own perfbpf.symbols.Contents
---@field private shared perfbpf.symbols.Contents? what dwz has moved out
---@field private missing string? the path of that file, if it was not found
local Dwarf = {}
Dwarf.__index = Dwarf

-- So that a series of profiles holds one copy of the C library's debug file.
---@type table<string, perfbpf.symbols.Contents>
local copies = setmetatable({}, { __mode = "v" })

--- Finds a file's DWARF, in it or in its debug file, and reads none yet. Close it before the file.
---@param file perfbpf.symbols.Elf
---@return perfbpf.symbols.Dwarf?
function dwarf.of(file)
  local holder = file:holder_of(".debug_info")
  local status = holder and holder:status()
  if not (holder and status) then
    return nil
  end
  local shared, missing = debug_files.find_shared(holder, file.options, elf.open)
  return setmetatable({
    own = { file = holder }, shared = shared and { file = shared }, missing = missing,
    size = status.size + (shared and assert(shared:status()).size or 0),
  }, Dwarf)
end

function Dwarf:__close()
  if self.shared and self.shared.file then
    self.shared.file:close()
  end
end

---@param file perfbpf.symbols.Elf
---@return perfbpf.symbols.Contents
local function copy_of(file)
  local status = assert(file:status())
  local key = ("%d %d %d %d"):format(status.device, status.inode, status.changed, status.size)
  local copy = copies[key] or { bytes = file:read(0, status.size) or "" }
  copies[key] = copy
  return copy
end

--- The same in memory, as it is on disk, so that it no longer depends on any file.
---@return perfbpf.symbols.Dwarf
function Dwarf:copy()
  return setmetatable({
    own = copy_of(self.own.file), shared = self.shared and copy_of(self.shared.file),
    missing = self.missing, size = self.size,
  }, Dwarf)
end

---@param contents perfbpf.symbols.Contents
---@return string|integer
local function readable(contents)
  return contents.bytes or contents.file:fileno()
end

--- Needs libdw, which holds nothing afterwards.
---@param addresses integer[] in rising order
---@param inline boolean whether to find inlined calls too
---@return perfbpf.symbols.Position[] positions one for each address
---@return string? problem why some may be incomplete, with the remedy
function Dwarf:positions(addresses, inline)
  local positions, is_whole = core.dwarf_positions(readable(self.own), self.shared and readable(self.shared),
    addresses, inline and not self.missing)
  if not is_whole then
    return positions, "its DWARF is damaged, or in a form that this libdw cannot read; build it again, or "
      .. "expand it with objcopy --decompress-debug-sections"
  end
  return positions, inline and self.missing
    and ("part of its DWARF is in %s; install that file, or put it in debug_directories"):format(self.missing)
    or nil
end

--- The qualified name of the function that was inlined, in the form that a symbol's would have.
---@param call perfbpf.symbols.InlinedCall
---@return string
function dwarf.name_of(call)
  local qualified
  for _, name in ipairs(call.names) do
    local readable_name = demangle.short(name)
    qualified = qualified and readable_name .. "::" .. qualified or readable_name
    if readable_name ~= name then
      break -- a mangled name includes what encloses it
    end
  end
  return qualified or "[unknown]"
end

return dwarf
