-- Which file a probe means: a path, a library's short name such as "libc", or a program on PATH.
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"

local library = {}

local CACHE_MAGIC, CACHE_HEADER_SIZE, CACHE_ENTRY_SIZE = "glibc-ld.so.cache1.1", 48, 24
local CACHE_FLAGS = { x86_64 = 0x303, aarch64 = 0xa03 }
local DIRECTORIES = "/usr/local/lib:/usr/lib/@-linux-gnu:/lib/@-linux-gnu:/usr/lib64:/lib64:"
  .. "/usr/lib:/lib"

---@class perfbpf.event.Mapping
---@field first integer
---@field limit integer
---@field offset integer
---@field path string

--- The executable mappings of a process.
---@param pid integer|"self"
---@return perfbpf.event.Mapping[]
function library.mappings(pid)
  local mappings, maps = {}, file.read(("/proc/%s/maps"):format(pid)) or ""
  for first, limit, offset, path in maps:gmatch("(%x+)%-(%x+) ..x. (%x+) %S+ %d+ +([^\n]+)") do
    mappings[#mappings + 1] = {
      first = tonumber(first, 16), limit = tonumber(limit, 16), offset = tonumber(offset, 16),
      path = path,
    }
  end
  return mappings
end

---@param path string
---@return boolean
local function is_file(path)
  local status = core.stat(path)
  return status ~= nil and status.kind == "file"
end

--- "libc" names libc.so.6 and libc-2.31.so, but not libcap.so.2.
---@param path string
---@param name string
---@return boolean
local function is_named(path, name)
  local base = path:match("[^/]*$")
  local rest = base:sub(1, #name) == name and base:sub(#name + 1)
  return rest and (rest == "" or rest:find("^[-.%d]*%.so[.%d]*$") ~= nil
    or name:find("%.so") ~= nil and rest:find("^%.[.%d]+$") ~= nil)
end

---@param name string
---@param pid integer?
---@return string?
local function in_process(name, pid)
  for _, mapping in ipairs(pid and library.mappings(pid) or {}) do
    local path, deleted = mapping.path:gsub(" %(deleted%)$", "")
    if is_named(path, name) then
      return deleted == 0 and ("/proc/%d/root%s"):format(pid, path)
        or ("/proc/%d/map_files/%x-%x"):format(pid, mapping.first, mapping.limit)
    end
  end
  return nil
end

--- A development link such as libc.so may be a linker script.
---@param path string
---@return boolean
local function is_elf(path)
  local stream <close> = is_file(path) and io.open(path, "rb") or nil
  return stream ~= nil and stream:read(4) == "\127ELF"
end

---@param name string
---@param directories string
---@return string?
local function in_directories(name, directories)
  for directory in directories:gmatch("[^:]+") do
    local entries = core.list_directory(directory) or {}
    table.sort(entries, function(a, b) return a > b end)
    for _, entry in ipairs(entries) do
      if is_named(entry, name) and is_elf(directory .. "/" .. entry) then
        return directory .. "/" .. entry
      end
    end
  end
  return nil
end

---@param name string
---@param machine string
---@return string?
local function in_cache(name, machine)
  local cache = file.read("/etc/ld.so.cache") or ""
  cache = cache:sub(cache:find(CACHE_MAGIC, 1, true) or math.maxinteger)
  local count = #cache >= CACHE_HEADER_SIZE and ("I4"):unpack(cache, #CACHE_MAGIC + 1) or 0
  for index = 0, math.min(count, (#cache - CACHE_HEADER_SIZE) // CACHE_ENTRY_SIZE) - 1 do
    local flags, key, value =
      ("I4I4I4"):unpack(cache, CACHE_HEADER_SIZE + index * CACHE_ENTRY_SIZE + 1)
    if flags == CACHE_FLAGS[machine] and cache:sub(key + 1, key + #name) == name then
      local path = cache:match("^[^%z]*", value + 1)
      if path and is_named(path, name) and is_file(path) then
        return path
      end
    end
  end
  return nil
end

---@param name string
---@param pid integer?
---@return string?
local function find_library(name, pid)
  local machine = select(2, core.uname())
  return in_process(name, pid) or in_directories(name, os.getenv("LD_LIBRARY_PATH") or "")
    or in_cache(name, machine) or in_directories(name, (DIRECTORIES:gsub("@", machine)))
end

---@param name string
---@return string?
local function find_program(name)
  for directory in (os.getenv("PATH") or ""):gmatch("[^:]+") do
    if is_file(directory .. "/" .. name) then
      return directory .. "/" .. name
    end
  end
  return nil
end

---@param name string
---@param pid integer?
---@return string?, string?, integer?
local function find(name, pid)
  if name:find("/", 1, true) then
    local status, message, code = core.stat(name)
    return status and name, message, code
  end
  local looks_like_library = name:find("^lib") or name:find("%.so")
  local path = looks_like_library and find_library(name, pid) or in_process(name, pid)
    or find_program(name) or find_library("lib" .. name, pid)
  if path then
    return path
  end
  local remedy = is_file(name) and ("write ./%s for the file here"):format(name) or "give its path"
  return nil, ("no library or program is named '%s'; %s"):format(name, remedy), errno.ENOENT
end

--- Splits "FILE:REST" and finds the file. A path may itself hold colons.
---@param text string
---@param pid? integer a process whose own mappings come first
---@return string? path absolute
---@return string? rest or the message
---@return integer? errno
function library.split(text, pid)
  local name, rest = text:match("^([^:]*):(.*)$")
  for position in text:gmatch("():") do
    local colon = math.tointeger(position) or 0
    if text:sub(1, colon):find("/", 1, true) and is_file(text:sub(1, colon - 1)) then
      name, rest = text:sub(1, colon - 1), text:sub(colon + 1)
    end
  end
  local path, message, code = find(name, pid)
  -- Resolving an absolute path would lose the meaning of /proc/PID/root.
  if path and path:sub(1, 1) ~= "/" then
    path, message, code = core.real_path(path)
  end
  return path, path and rest or message, code
end

return library
