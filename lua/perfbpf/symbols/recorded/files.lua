-- Finds the files behind a recording's mappings, by their build ids.
local binaries = require "perfbpf.symbols.binaries"
local build_id_cache = require "perfbpf.symbols.build_id_cache"
local core = require "perfbpf.native"
local debug_files = require "perfbpf.symbols.debug_files"
local elf = require "perfbpf.symbols.elf"
local notes = require "perfbpf.util.notes"
local text = require "perfbpf.util.text"

local files = {}

local PAGE_SIZES = { 4 << 10, 16 << 10, 64 << 10 }
-- A recording has room for 20 bytes of an id.
local ID_DIGITS = 40

files.REMEDY = "unpack perf archive's file into ~/.debug, or set debug_directories"
local REMEDY_FOR_IDS =
  "vouch for a copy by putting it in one of debug_directories, or for the files here with "
  .. '{ "/" }; perf lists more ids with --buildid-mmap'
local UNCHECKED = "some names are taken on trust from debug_directories, as no build id can be checked"

---@class perfbpf.symbols.RecordedFiles: perfbpf.symbols.Binaries
---@field private build_ids table<string, string|false> by path
---@field private notes string[]
---@field debug_directories string[]
local Files = setmetatable({}, { __index = binaries.Binaries })
Files.__index = Files

---@param build_ids table<string, string|false> by path; a pipe may add to them later
---@param debug_directories string[]?
---@param run_notes string[]
---@return perfbpf.symbols.RecordedFiles
function files.new(build_ids, debug_directories, run_notes)
  local self = binaries.new(debug_directories or {}) --[[@as table]]
  self.build_ids, self.notes = build_ids, run_notes
  return setmetatable(self, Files)
end

--- Where the script may have put a copy of a file.
---@param path string as it was recorded
---@return string[]
function Files:copies_of(path)
  local places = {}
  for _, directory in ipairs(self.debug_directories) do
    places[#places + 1] = directory .. "/" .. path
    places[#places + 1] = directory .. "/" .. text.base_name(path)
  end
  return places
end

function Files:note_unchecked()
  notes.add(self.notes, UNCHECKED)
end

---@private
---@param place string
---@param path string as it was recorded
---@return perfbpf.symbols.Binary?
function Files:open_at(place, path)
  local status = core.stat(place)
  local file = status and status.kind == "file"
    and elf.open(place, { name = path, debug_directories = self.debug_directories, uses_cache = true })
  return file and { path = path, elf = file, status = status, reached_by = place } or nil
end

---@param path string
---@param cause string
---@param remedy string
---@return perfbpf.symbols.Binary
local function missing(path, cause, remedy)
  return { path = path, problem = path .. ": " .. cause, remedy = remedy }
end

--- A debug file alone, which gives names and no unwind tables, comes last.
---@private
---@param id string
---@param path string as it was recorded
---@param others string[]
---@return string[]
function Files:places_of(id, path, others)
  local directories = self.debug_directories
  local places = { path:find("^/") and path or nil }
  local function add(paths)
    table.move(paths, 1, #paths, #places + 1, places)
  end
  add(build_id_cache.places(id, path == "[vdso]" and "vdso" or "elf", directories))
  add(self:copies_of(path))
  add(others)
  add(debug_files.places_by_id(id, { debug_directories = directories, uses_cache = true }))
  return places
end

--- Opens the first file that has a build id.
---@param id string
---@param path string as it was recorded
---@param others? string[] more places to try
---@return perfbpf.symbols.Binary
function Files:find(id, path, others)
  local why_not = "no file here has its build id, " .. id
  for _, place in ipairs(self:places_of(id, path, others or {})) do
    local binary = self:open_at(place, path)
    if binary and (binary.elf.build_id or ""):sub(1, ID_DIGITS) == id then
      return binary
    elseif binary then
      why_not = place == path and "the file there is not the build that was recorded, " .. id or why_not
      binary.elf:close()
    end
  end
  return missing(path, why_not, files.REMEDY)
end

--- A debug file has its segments' addresses, and not where their bytes lay. But the one segment of code
--- that fills a mapping must be the one that was mapped.
---@param file perfbpf.symbols.Elf
---@param mapping perfbpf.symbols.Mapping
---@return boolean is_placed
local function place_code(file, mapping)
  for _, segment in ipairs(file:code_segments()) do
    for _, page in ipairs(PAGE_SIZES) do
      local slack = segment.address % page
      if (slack + segment.memory_size + page - 1) // page * page == mapping.size then
        segment.offset, segment.size = mapping.offset + slack, segment.memory_size
        return true
      end
    end
  end
  return false
end

--- Without a build id, only the script can say which file is the right one. One that had been deleted is
--- surely not the one at its path.
---@private
---@param mapping perfbpf.symbols.Mapping
---@return perfbpf.symbols.Binary
function Files:find_vouched(mapping)
  local path = mapping.path --[[@as string]]
  for _, place in ipairs(self:copies_of(mapping.name)) do
    local binary = self:open_at(place, path)
    if binary then
      self:note_unchecked()
      return binary
    end
  end
  return missing(path, "the recording has no build id for it", REMEDY_FOR_IDS)
end

---@private
---@param id string?
---@param mapping perfbpf.symbols.Mapping
---@return perfbpf.symbols.Binary
function Files:open_by_id(id, mapping)
  local path = mapping.path --[[@as string]]
  local binary = id and self:find(id, path) or self:find_vouched(mapping)
  if binary.elf and binary.elf:is_debug_file() and not place_code(binary.elf, mapping) then
    binary.elf:close()
    return missing(path, "only its debug file is here", files.REMEDY)
  end
  return binary
end

---@param mapping perfbpf.symbols.Mapping
---@return perfbpf.symbols.Binary
function Files:get(mapping)
  -- By its name and not its path, as "x (deleted)" is not the x that replaced it.
  local listed = mapping.build_id or self.build_ids[mapping.name]
  local id = listed and #listed >= 4 and listed or nil
  local key = (id or "") .. " " .. mapping.name
  if not self.known[key] then
    self:keep(key, self:open_by_id(id, mapping))
  end
  mapping.binary = self.known[key]
  return mapping.binary
end

--- No process is about to take a file with it.
function Files.hold() end

return files
