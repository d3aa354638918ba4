-- Finds a file's separate debug file, wherever gdb would. No server is ever asked.
local core = require "perfbpf.native"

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

--- The places to try, in order, each once.
---@param file perfbpf.symbols.Elf
---@param options perfbpf.symbols.ElfOptions
---@param link string?
---@return string[]
local function places_of(file, options, link)
  local root, id, places, seen = options.root, file.build_id or "", {}, {}
  local function add(path)
    places[#places + 1], seen[path] = not seen[path] and path or nil, true
  end
  local directories = { table.unpack(options.debug_directories or {}) }
  directories[#directories + 1] = SYSTEM_DIRECTORY
  directories[#directories + 1] = root and root .. SYSTEM_DIRECTORY
  for _, directory in ipairs(id ~= "" and directories or {}) do
    add(("%s/.build-id/%s/%s.debug"):format(directory, id:sub(1, 2), id:sub(3)))
  end
  for _, home in ipairs(link and homes_of(file, root) or {}) do
    for _, top in ipairs { "", root } do
      add(top .. home .. link)
      add(top .. home .. ".debug/" .. link)
    end
    for _, directory in ipairs(home:find("^/") and directories or {}) do
      add(directory .. home .. link)
    end
  end
  for _, directory in ipairs(link and directories or {}) do
    add(directory .. "/" .. link)
  end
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
  return nil, problem
end

return debug_files
