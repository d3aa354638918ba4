-- The build id of each file that a recorded process maps, read while the file is still the one it mapped.
-- The kernel could give them, but only from Linux 5.12, and not for a page that it would have to read.
local core = require "perfbpf.native"
local elf = require "perfbpf.symbols.elf"
local mapped_file = require "perfbpf.symbols.mapped_file"
local proc = require "perfbpf.system.proc"
local processes = require "perfbpf.symbols.processes"
local vdso = require "perfbpf.symbols.vdso"

local build_ids = {}

---@class perfbpf.record.BuildIds
---@field by_path table<string, string> without the paths that have named several builds
---@field vdso string?
---@field private finder perfbpf.symbols.Finder
---@field private by_file table<string, string|false>
---@field private is_ambiguous table<string, true>
local BuildIds = {}
BuildIds.__index = BuildIds

---@return perfbpf.record.BuildIds
function build_ids.new()
  local image <close> = elf.from_bytes(vdso.image() or "", "[vdso]")
  return setmetatable({
    by_path = {}, by_file = {}, is_ambiguous = {}, finder = mapped_file.finder(),
    vdso = image and image.build_id,
  }, BuildIds)
end

---@private
---@param record table
---@return string?
function BuildIds:of_file(record)
  local mapping = processes.mapping_in(record)
  local process = { pid = record.pid } --[[@as any]]
  mapping.path, mapping.mapped_at = proc.unmarked(mapping.name), mapping.mapped_at or core.wall_time()
  local path = self.finder:locate(mapping, process)
  local status = path and core.stat(path)
  if not (path and status and self.finder:is_as_mapped(status, mapping, process)) then
    return nil
  end
  local key = ("%d %d %d"):format(status.device, status.inode, status.changed)
  if self.by_file[key] == nil then
    local file <close> = status.kind == "file" and elf.open(path) or nil
    self.by_file[key] = file and file.build_id or false
  end
  return self.by_file[key] or nil
end

--- Gives the record of a mapping of code its build id, if there is one.
---@param record table an mmap2
function BuildIds:add_to(record)
  local name = record.filename
  if record.mmap_data or not (name:find("^/[^/]") or name == "[vdso]") then
    return
  elseif name == "[vdso]" then
    record.build_id = not vdso.is_narrow(record.addr) and self.vdso or nil
  else
    record.build_id = record.build_id or self:of_file(record)
  end
  -- A mapping without an id must not be taken for another build at the same path.
  if not record.build_id or (self.by_path[name] or record.build_id) ~= record.build_id then
    self.is_ambiguous[name] = true
  end
  self.by_path[name] = not self.is_ambiguous[name] and record.build_id or nil
end

return build_ids
