-- Finds a file's separate debug file, wherever gdb would. No server is ever asked.
local build_id_cache = require "perfbpf.symbols.build_id_cache"
local core = require "perfbpf.native"
local text = require "perfbpf.util.text"

local debug_files = {}

local SYSTEM_DIRECTORY = "/usr/lib/debug"
local CHUNK = 1 << 20

---@param file perfbpf.symbols.Elf
---@return string? name
---@return integer? checksum of the debug file's bytes
local function link_of(file)
  local bytes = file:section_bytes(".gnu_debuglink") or ""
  local name = bytes:match("^([^%z]+)%z")
  local checksum_at = name and (#name + 4 & ~3) + 1
  if not name or checksum_at + 3 > #bytes then
    return nil
  end
  return name, ((file.order .. "I4"):unpack(bytes, checksum_at))
end

---@param path string
---@param root string?
---@return string? rest of a path that lies under the root
local function within(path, root)
  return root and path:sub(1, #root + 1) == root .. "/" and path:sub(#root + 1) or nil
end

--- The directories that the file may be said to be in, each with its last slash.
---@param file perfbpf.symbols.Elf
---@param root string?
---@return string[]
local function homes_of(file, root)
  local named = file.path:match("^.*/") or "./"
  named = within(named, root) or named
  local resolved = not root and core.real_path(named)
  local homes = { named }
  homes[#homes + 1] = resolved and resolved:gsub("/?$", "/", 1) or nil
  homes[#homes + 1] = (file:real_path() or ""):match("^/.*/")
  -- Where /lib is a link to /usr/lib, a package may still file its debug files under the first.
  homes[#homes + 1] = homes[#homes]:match("^/usr(/.+)")
  return homes
end

---@param options perfbpf.symbols.ElfOptions
---@return string[]
local function directories_of(options)
  local directories = { table.unpack(options.debug_directories or {}) }
  directories[#directories + 1] = SYSTEM_DIRECTORY
  directories[#directories + 1] = options.root and options.root .. SYSTEM_DIRECTORY
  return directories
end

--- Where a debug file lies by its build id, and last where perf keeps one.
---@param id string
---@param options perfbpf.symbols.ElfOptions
---@return string[]
function debug_files.places_by_id(id, options)
  local places = {}
  for index, directory in ipairs(directories_of(options)) do
    places[index] = build_id_cache.link_in(directory, id) .. ".debug"
  end
  local cached = options.uses_cache and build_id_cache.places(id, "debug", options.debug_directories) or {}
  return table.move(cached, 1, #cached, #places + 1, places)
end

--- The places to try, in order, each once.
---@param file perfbpf.symbols.Elf
---@param options perfbpf.symbols.ElfOptions
---@param link string?
---@return string[]
local function places_of(file, options, link)
  local directories, places, seen = directories_of(options), {}, {}
  local function add(path)
    places[#places + 1], seen[path] = not seen[path] and path or nil, true
  end
  if file.build_id then
    for _, place in ipairs(debug_files.places_by_id(file.build_id, options)) do
      add(place)
    end
  end
  if not link then
    return places
  end
  for _, home in ipairs(homes_of(file, options.root)) do
    for _, top in ipairs { "", options.root } do
      add(top .. home .. link)
      add(top .. home .. ".debug/" .. link)
    end
    if home:find("^/") then
      for _, directory in ipairs(directories) do
        add(directory .. home .. link)
      end
    end
  end
  for _, directory in ipairs(directories) do
    add(directory .. "/" .. link)
  end
  return places
end

---@param holder perfbpf.symbols.Elf
---@param options perfbpf.symbols.ElfOptions
---@param link string
---@param id string
---@return string[]
local function shared_places_of(holder, options, link, id)
  local places = debug_files.places_by_id(id, options)
  for _, directory in ipairs(directories_of(options)) do
    places[#places + 1] = directory .. (link:match("/%.dwz/.*") or ("/" .. text.base_name(link)))
  end
  local path = link:find("^/") and link or ((holder:real_path() or ""):match("^.*/") or "") .. link
  places[#places + 1] = path
  places[#places + 1] = options.root and options.root .. path
  return places
end

--- The kernel would take an absolute link under another root to ours.
---@param path string
---@param root string?
---@return string
local function reach(path, root)
  local inside = within(path, root)
  return inside and require("perfbpf.system.view").at_root(root --[[@as string]]):reach(inside) or path
end

---@param file perfbpf.symbols.Elf
---@return integer
local function checksum_of(file)
  local checksum, size = 0, file:status().size
  for offset = 0, size - 1, CHUNK do
    checksum = core.crc32(file:read(offset, math.min(CHUNK, size - offset)) or "", checksum)
  end
  return checksum
end

--- A link may give the file's own name, and so lead back to it.
---@param file perfbpf.symbols.Elf
---@param status perfbpf.core.FileStatus
---@return boolean
local function is_itself(file, status)
  local own = file:status()
  return own ~= nil and own.inode == status.inode and own.device == status.device
end

---@param candidate perfbpf.symbols.Elf
---@return boolean
local function is_of_use(candidate)
  return candidate:has_contents(".symtab") or candidate:has_contents(".debug_info")
    or candidate:has_contents(".debug_frame")
end

--- Build ids decide where both files have one, and otherwise the link's checksum does.
---@param file perfbpf.symbols.Elf
---@param options perfbpf.symbols.ElfOptions
---@param open fun(path: string): perfbpf.symbols.Elf?, string?
---@return perfbpf.symbols.Elf? debug_file
---@return string? problem with one that was found, and cannot be used
function debug_files.find(file, options, open)
  local link, checksum = link_of(file)
  local problem
  for _, place in ipairs(places_of(file, options, link)) do
    local path = reach(place, options.root)
    local status = core.stat(path)
    if status and not is_itself(file, status) then
      local candidate, refusal = open(path)
      if candidate then
        local has_ids = file.build_id and candidate.build_id
        local matches = has_ids and candidate.build_id == file.build_id
          or not has_ids and checksum and checksum_of(candidate) == checksum
        if matches and is_of_use(candidate) then
          return candidate
        end
        candidate:close()
        refusal = not matches and ("the debug file %s is from another build"):format(path) or nil
      end
      problem = problem or refusal
    end
  end
  for _, directory in ipairs(options.debug_directories or {}) do
    problem = problem or not core.stat(directory) and ("there is no directory %s"):format(directory) or nil
  end
  return nil, problem
end

--- The file into which dwz has moved part of the DWARF, if .gnu_debugaltlink names one.
---@param holder perfbpf.symbols.Elf
---@param options perfbpf.symbols.ElfOptions
---@param open fun(path: string): perfbpf.symbols.Elf?, string?
---@return perfbpf.symbols.Elf? shared
---@return string? missing its path, if it was not found
function debug_files.find_shared(holder, options, open)
  local link, id_bytes = (holder:section_bytes(".gnu_debugaltlink") or ""):match("^([^%z]+)%z(.+)")
  if not link then
    return nil
  end
  local id = text.hex(id_bytes)
  for _, place in ipairs(shared_places_of(holder, options, link, id)) do
    local candidate = open(reach(place, options.root))
    if candidate and candidate.build_id == id then
      return candidate
    elseif candidate then
      candidate:close()
    end
  end
  return nil, link
end

return debug_files
