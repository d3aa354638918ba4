-- Finds the files behind a recording's mappings, by their build ids.
local binaries = require "perfbpf.symbols.binaries"
local build_id_cache = require "perfbpf.symbols.build_id_cache"
local core = require "perfbpf.native"
local debug_files = require "perfbpf.symbols.debug_files"
local elf = require "perfbpf.symbols.elf"
local text = require "perfbpf.util.text"

local files = {}

local PAGE_SIZES = { 4 << 10, 16 << 10, 64 << 10 }
-- A recording has room for 20 bytes of an id.
local ID_DIGITS = 40

files.REMEDY = "unpack perf archive's file into ~/.debug, or set debug_directories"
local REMEDY_FOR_IDS = "record with perf record --buildid-mmap"

---@class perfbpf.symbols.RecordedFiles: perfbpf.symbols.Binaries
---@field private build_ids table<string, string|false> by path
local Files = setmetatable({}, { __index = binaries.Binaries })
Files.__index = Files

---@param build_ids table<string, string|false> by path; a pipe may add to them later
---@param debug_directories string[]?
---@return perfbpf.symbols.RecordedFiles
function files.new(build_ids, debug_directories)
  local self = binaries.new(debug_directories) --[[@as table]]
  self.build_ids = build_ids
  return setmetatable(self, Files)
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
  local directories = self.debug_directories or {}
  local places = { path:find("^/") and path or nil }
  local function add(paths)
    table.move(paths, 1, #paths, #places + 1, places)
  end
  add(build_id_cache.places(id, path == "[vdso]" and "vdso" or "elf", directories))
  for _, directory in ipairs(directories) do
    add { directory .. "/" .. path, directory .. "/" .. text.base_name(path) }
  end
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
    local status = core.stat(place)
    local file = status and status.kind == "file"
      and elf.open(place, { name = path, debug_directories = self.debug_directories, uses_cache = true })
    if file and (file.build_id or ""):sub(1, ID_DIGITS) == id then
      return { path = path, elf = file, status = status, reached_by = place }
    elseif file then
      why_not = place == path and "the file there is not the build that was recorded, " .. id or why_not
      file:close()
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
  for _, segment in ipairs(file.segments) do
    for _, page in ipairs(PAGE_SIZES) do
      local slack = segment.address % page
      if elf.is_code(segment) and (slack + segment.memory_size + page - 1) // page * page == mapping.size then
        segment.offset, segment.size = mapping.offset + slack, segment.memory_size
        return true
      end
    end
  end
  return false
end

---@private
---@param id string?
---@param mapping perfbpf.symbols.Mapping
---@return perfbpf.symbols.Binary
function Files:open_by_id(id, mapping)
  local path = mapping.path --[[@as string]]
  if not id then
    return missing(path, "the recording has no build id for it", REMEDY_FOR_IDS)
  end
  local binary = self:find(id, path)
  if binary.elf and binary.elf:is_debug_file() and not place_code(binary.elf, mapping) then
    binary.elf:close()
    return missing(path, "only its debug file is here", files.REMEDY)
  end
  return binary
end

---@param mapping perfbpf.symbols.Mapping
---@return perfbpf.symbols.Binary
function Files:get(mapping)
  local listed = mapping.build_id
    or self.build_ids[mapping.name] -- "x (deleted)" is not the x that replaced it
  local id = listed and #listed >= 4 and listed or nil
  local key = (id or "") .. " " .. mapping.path
  if not self.known[key] then
    self:keep(key, self:open_by_id(id, mapping))
  end
  mapping.binary = self.known[key]
  return mapping.binary
end

--- No process is about to take a file with it.
function Files.hold() end

return files
