-- The functions of the kernel that a recording was made on: from the kallsyms that perf cached under its
-- build id, or from its vmlinux. Either may have had the kernel at another address.
local binaries = require "perfbpf.symbols.binaries"
local build_id_cache = require "perfbpf.symbols.build_id_cache"
local core = require "perfbpf.native"
local files = require "perfbpf.symbols.recorded.files"
local kallsyms = require "perfbpf.symbols.kallsyms"
local live_kernel = require "perfbpf.symbols.kernel"
local text = require "perfbpf.util.text"

local kernel = {}

local NAME = build_id_cache.KERNEL
local VMLINUX_PLACES = { "/usr/lib/debug/boot/vmlinux-%s", "/usr/lib/debug/lib/modules/%s/vmlinux" }
local MOST_MODULES = 4096

local NO_ID =
  "the recording has no build id for the kernel; vouch for a copy of its /proc/kallsyms by putting "
  .. "it in one of debug_directories"
local NOT_FOUND =
  "no kallsyms or vmlinux here has the kernel's build id, %s; %s, where a copy of that kernel's "
  .. "/proc/kallsyms will do"

---@class perfbpf.symbols.RecordedKernel
---@field private recording { build_ids: table<string, string|false>, kernel: string? }
---@field private files perfbpf.symbols.RecordedFiles
---@field private image table? the record of its mapping
---@field private modules perfbpf.symbols.Range[]
---@field private list perfbpf.symbols.Kallsyms?
---@field private vmlinux perfbpf.symbols.Binary?
---@field private shift integer from the addresses of those to the recorded ones
local Kernel = {}
Kernel.__index = Kernel

---@param recording { build_ids: table<string, string|false>, kernel: string? }
---@param finder perfbpf.symbols.RecordedFiles
---@return perfbpf.symbols.RecordedKernel
function kernel.new(recording, finder)
  return setmetatable({ recording = recording, files = finder, modules = {}, shift = 0 }, Kernel)
end

--- Takes the record of the kernel's own mapping, or of a module's.
---@param record table
function Kernel:map(record)
  if record.filename:sub(1, #NAME) == NAME then
    self.image = record
  elseif #self.modules < MOST_MODULES then
    local name = text.base_name(record.filename):match("^%[?([^.%]]*)"):gsub("-", "_")
    table.insert(self.modules, { address = record.addr, size = record.len, name = "[" .. name .. "]" })
  end
end

---@private
---@param places string[]
---@param anchor string
---@return integer? address of that symbol in the list
function Kernel:load_list(places, anchor)
  for _, path in ipairs(places) do
    local status = core.stat(path)
    local list = status and status.kind == "file" and kallsyms.read(path)
    local symbol = list and list:named(anchor)[1]
    if list and symbol then
      self.list = list
      return symbol.address
    end
  end
  return nil
end

---@private
---@param id string
---@param anchor string
---@return integer? address of that symbol in the file
function Kernel:load_vmlinux(id, anchor)
  local places = {}
  for index, place in ipairs(VMLINUX_PLACES) do
    places[index] = place:format(self.recording.kernel or "")
  end
  local binary = self.files:find(id, "vmlinux", places)
  local symbol = binary.elf and binary.elf:symbols(anchor)[1]
  self.files:keep(NAME, binary)
  self.vmlinux = symbol and binary or nil
  return symbol and symbol.address
end

--- The name of the kernel's mapping ends in that of a symbol, whose address is the mapping's offset.
---@return string? problem why its functions have no names
function Kernel:load()
  local image = self.image
  local id = image and image.build_id or self.recording.build_ids[NAME]
  if not image or image.pgoff == 0 then
    return "the recording does not say where the kernel lay, as when kernel.kptr_restrict hides that"
  end
  local anchor, directories = image.filename:sub(#NAME + 1), self.files.debug_directories
  local address = id and #id >= 4
    and (self:load_list(build_id_cache.places(id, "kallsyms", directories), anchor)
      or self:load_vmlinux(id, anchor))
  if not address then
    address = self:load_list(self.files:copies_of("kallsyms"), anchor)
    if not address then
      return id and NOT_FOUND:format(id, files.REMEDY) or NO_ID
    end
    self.files:note_unchecked()
  end
  self.shift = image.pgoff - address
  return nil
end

--- A list from another boot has the modules elsewhere, and perhaps in other builds.
---@private
---@param module perfbpf.symbols.Range
---@return boolean
function Kernel:lists(module)
  if not self.list or self.shift ~= 0 then
    return false
  end
  local _, start, owner = self.list:at(module.address)
  return owner == module.name and start == module.address
end

---@param address integer
---@return string? name
---@return integer? start
---@return string? module
function Kernel:function_at(address)
  local module = live_kernel.range_at(self.modules, address)
  if module then
    local name, start, owner
    if self:lists(module) then
      name, start, owner = self.list:at(address)
    end
    return owner == module.name and name or nil, start, module.name
  end
  local name, start, owner
  if self.list then
    name, start, owner = self.list:at(address - self.shift)
  elseif self.vmlinux then
    name, start = binaries.function_at(self.vmlinux, address - self.shift)
  end
  if not name or owner or live_kernel.END_MARKERS[name] then
    return nil
  end
  return name, start + self.shift, "[kernel]"
end

return kernel
