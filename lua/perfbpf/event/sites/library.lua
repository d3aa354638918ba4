-- Which file a probe means: a path, a library's short name such as "libc", or a program on PATH.
local command = require "perfbpf.system.command"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local linux = require "perfbpf.system.linux"
local proc = require "perfbpf.system.proc"

local library = {}

local CACHE_MAGIC, CACHE_HEADER_SIZE, CACHE_ENTRY_SIZE = "glibc-ld.so.cache1.1", 48, 24
local CACHE_FLAGS = { x86_64 = 0x303, aarch64 = 0xa03 }
local DIRECTORIES = "/usr/local/lib:/usr/lib/@-linux-gnu:/lib/@-linux-gnu:/usr/lib64:/lib64:"
  .. "/usr/lib:/lib"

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
  if not pid then
    return nil
  end
  for _, mapping in ipairs(proc.mappings(pid, true) or {}) do
    local path, deleted = mapping.name:gsub(" %(deleted%)$", "")
    if path ~= "" and is_named(path, name) then
      if deleted > 0 then
        return proc.path_of_mapping(pid, mapping)
      elseif pid == core.getpid() then
        return path
      end
      return proc.directory_of(pid) .. "/root" .. path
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
  local machine = linux.architecture()
  return in_process(name, pid) or in_directories(name, os.getenv("LD_LIBRARY_PATH") or "")
    or in_cache(name, machine) or in_directories(name, (DIRECTORIES:gsub("@", machine)))
end

---@param name string
---@param pid integer?
---@return string?
local function find_by_short_name(name, pid)
  local looks_like_library = name:find("^lib") or name:find("%.so")
  local library_path = looks_like_library and find_library(name, pid)
  return library_path or in_process(name, pid) or command.search(name) or find_library("lib" .. name, pid)
end

---@param name string a path, or a short name
---@param pid? integer a process whose own mappings come first
---@return string? path absolute
---@return string? message
---@return integer? errno
function library.find(name, pid)
  local path = name ---@type string?
  if name:find("/", 1, true) then
    local exists, message, code = core.stat(name)
    if not exists then
      return nil, message, code
    end
  else
    path = find_by_short_name(name, pid)
  end
  if not path then
    local remedy = is_file(name) and ("write ./%s for the file here"):format(name) or "give its path"
    return nil, ("no library or program is named '%s'; %s"):format(name, remedy), errno.ENOENT
  elseif path:sub(1, 1) == "/" then
    return path -- resolving its links would lose the meaning of /proc/PID/root
  end
  return core.real_path(path)
end

--- Splits "FILE:REST". A path may itself hold colons, so the longest that names a file is taken.
---@param text string
---@return string file
---@return string rest
function library.split(text)
  local name, rest = text:match("^([^:]*):(.*)$")
  for position in text:gmatch("():") do
    local colon = position --[[@as integer]]
    if text:sub(1, colon):find("/", 1, true) and is_file(text:sub(1, colon - 1)) then
      name, rest = text:sub(1, colon - 1), text:sub(colon + 1)
    end
  end
  return name, rest
end

return library
