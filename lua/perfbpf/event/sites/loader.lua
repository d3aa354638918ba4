-- Where the dynamic loader finds libraries, and which files a command will load. See ld.so(8).
local command = require "perfbpf.system.command"
local core = require "perfbpf.native"
local elf = require "perfbpf.symbols.elf"
local file = require "perfbpf.system.file"
local linux = require "perfbpf.system.linux"

local loader = {}

local CACHE_MAGIC, CACHE_HEADER_SIZE, CACHE_ENTRY_SIZE = "glibc-ld.so.cache1.1", 48, 24
local CACHE_FLAGS = { x86_64 = 0x303, aarch64 = 0xa03 }
local DIRECTORIES = "/usr/local/lib:/usr/lib/@-linux-gnu:/lib/@-linux-gnu:/usr/lib64:/lib64:"
  .. "/usr/lib:/lib"
local PT_DYNAMIC, PT_INTERP = 2, 3
local DT_NULL, DT_NEEDED, DT_STRTAB, DT_STRSZ, DT_RPATH, DT_RUNPATH = 0, 1, 5, 10, 15, 29
local MOST_INTERPRETERS, LONGEST_FIRST_LINE = 4, 256

--- What a program or a library asks of the loader.
---@class perfbpf.event.Needs
---@field libraries string[]
---@field rpath string[] its own directories, then those of the files that brought it in
---@field runpath string[]?
---@field origin string its directory

--- What to look for.
---@class perfbpf.event.Wanted
---@field prefix string with which each name that fits begins
---@field fits? fun(base_name: string): any only the prefix itself, unless given

---@param list string?
---@param origin string
---@return string[]
local function directories_in(list, origin)
  local directories = {}
  for directory in (list or ""):gmatch("[^:]+") do
    directories[#directories + 1] = directory:gsub("%${?ORIGIN}?", function() return origin end)
  end
  return directories
end

---@param list any[]
---@param more any[]
---@return any[] list
local function extend(list, more)
  return table.move(more, 1, #more, #list + 1, list)
end

--- The strings of a file's dynamic section, by tag, and the loader that it names.
---@param object perfbpf.symbols.Elf
---@return table<integer, string[]>
---@return string? interpreter
local function read_dynamic(object)
  local values, interpreter = { [DT_NEEDED] = {}, [DT_RPATH] = {}, [DT_RUNPATH] = {} }, nil
  local entries, numbers = "", {}
  for _, segment in ipairs(object.segments) do
    if segment.type == PT_DYNAMIC and object.bits == 64 then
      entries = object:read(segment.offset, segment.size) or ""
    elseif segment.type == PT_INTERP then
      interpreter = (object:read(segment.offset, segment.size) or ""):match("^[^\0]+")
    end
  end
  for at = 1, #entries - 15, 16 do
    local tag, value = (object.order .. "i8i8"):unpack(entries, at)
    if tag == DT_NULL then
      break
    end
    numbers[tag] = value
    table.insert(values[tag] or {}, value)
  end
  local start = numbers[DT_STRTAB] and object:offset_of(numbers[DT_STRTAB])
  local strings = start and object:read(start, numbers[DT_STRSZ] or 0) or ""
  for _, list in pairs(values) do
    for index, offset in ipairs(list) do
      list[index] = math.ult(offset, #strings) and strings:match("^[^\0]*", offset + 1) or ""
    end
  end
  return values, interpreter
end

---@param code_file perfbpf.system.CodeFile?
---@param parent? perfbpf.event.Needs of the file that brought it in
---@return perfbpf.event.Needs
function loader.needs_of(code_file, parent)
  local origin = code_file and code_file.seen_as:match("^(.*)/") or ""
  local object <close> = code_file and elf.open(code_file.path)
  if not object then
    return { libraries = {}, rpath = {}, origin = origin }
  end
  local values, interpreter = read_dynamic(object)
  local runpath = values[DT_RUNPATH][1]
  local rpath = directories_in(not runpath and values[DT_RPATH][1] or nil, origin)
  return {
    libraries = extend(values[DT_NEEDED], { not parent and interpreter or nil }), origin = origin,
    rpath = extend(rpath, parent and parent.rpath or {}),
    runpath = runpath and directories_in(runpath, origin),
  }
end

--- The loader passes over a linker script, such as libc.so, and a library for another machine.
---@param view perfbpf.system.View
---@param path string
---@return perfbpf.system.CodeFile?
local function loadable(view, path)
  local found = view:file(path)
  local object <close> = found and found.status.kind == "file" and elf.open(found.path) or nil
  return object and object.machine == linux.architecture() and found or nil
end

---@param view perfbpf.system.View
---@param directory string
---@param wanted perfbpf.event.Wanted
---@return perfbpf.system.CodeFile?
local function newest_in(view, directory, wanted)
  if not wanted.fits then
    return loadable(view, directory .. "/" .. wanted.prefix)
  end
  local names = {}
  for _, name in ipairs(core.list_directory(view:reach(directory)) or {}) do
    names[#names + 1] = wanted.fits(name) and name or nil
  end
  table.sort(names, function(a, b) return a > b end)
  for _, name in ipairs(names) do
    local found = loadable(view, directory .. "/" .. name)
    if found then
      return found
    end
  end
  return nil
end

--- Gives the builds for particular processors too, as only the loader knows which it will choose.
---@param view perfbpf.system.View
---@param directories string[]
---@param wanted perfbpf.event.Wanted
---@return perfbpf.system.CodeFile[]?
local function in_directories(view, directories, wanted)
  local found = {}
  for _, directory in ipairs(directories) do
    local builds = directory .. "/glibc-hwcaps"
    for _, level in ipairs(core.list_directory(view:reach(builds)) or {}) do
      found[#found + 1] = newest_in(view, builds .. "/" .. level, wanted)
    end
    local plain = newest_in(view, directory, wanted)
    if plain then
      return extend({ plain }, found)
    end
  end
  return found[1] and found
end

--- One entry of /etc/ld.so.cache.
---@alias perfbpf.event.Cached { name: string, path: string, is_plain: boolean }

--- Each view reads its cache once.
---@type table<perfbpf.system.View, string>
local caches = setmetatable({}, { __mode = "k" })

--- The entries for this machine whose names begin with a prefix, in the cache's order.
---@param view perfbpf.system.View
---@param prefix string
---@return perfbpf.event.Cached[]
local function cached(view, prefix)
  if not caches[view] then
    local found = view:file("/etc/ld.so.cache")
    local whole = found and found.status.kind == "file" and file.read(found.path) or ""
    caches[view] = whole:sub(whole:find(CACHE_MAGIC, 1, true) or math.maxinteger)
  end
  local cache, own_flags, entries = caches[view], CACHE_FLAGS[linux.architecture()], {}
  local count = #cache >= CACHE_HEADER_SIZE and ("I4"):unpack(cache, #CACHE_MAGIC + 1) or 0
  for index = 0, math.min(count, (#cache - CACHE_HEADER_SIZE) // CACHE_ENTRY_SIZE) - 1 do
    local flags, key, value, hwcaps =
      ("I4I4I4xxxxi8"):unpack(cache, CACHE_HEADER_SIZE + index * CACHE_ENTRY_SIZE + 1)
    if flags == own_flags and cache:sub(key + 1, key + #prefix) == prefix then
      entries[#entries + 1] = {
        name = cache:match("^[^\0]*", key + 1), path = cache:match("^[^\0]*", value + 1) or "",
        is_plain = hwcaps == 0,
      }
    end
  end
  return entries
end

---@param view perfbpf.system.View
---@param wanted perfbpf.event.Wanted
---@return perfbpf.system.CodeFile[]?
local function in_cache(view, wanted)
  local found = {}
  for _, entry in ipairs(cached(view, wanted.prefix)) do
    local fits = entry.name == wanted.prefix or wanted.fits and wanted.fits(entry.name)
    local library = fits and view:file(entry.path) or nil
    if library and entry.is_plain then -- the builds for particular processors come before it
      return extend({ library }, found)
    end
    found[#found + 1] = library
  end
  return found[1] and found
end

--- The library that a file would be given, in each of its builds.
---@param view perfbpf.system.View
---@param wanted perfbpf.event.Wanted
---@param needs perfbpf.event.Needs of the file that asks
---@param origin? string the program's directory, unless it is the one that asks
---@return perfbpf.system.CodeFile[]?
function loader.search(view, wanted, needs, origin)
  local directories = extend({}, needs.runpath and {} or needs.rpath)
  extend(directories, directories_in(view:variable("LD_LIBRARY_PATH"), origin or needs.origin))
  return in_directories(view, extend(directories, needs.runpath or {}), wanted) or in_cache(view, wanted)
    or in_directories(view, directories_in(DIRECTORIES:gsub("@", linux.architecture()), ""), wanted)
end

--- The program that a path comes to run: for a script, its interpreter.
---@param view perfbpf.system.View
---@param path string?
---@return perfbpf.system.CodeFile?
local function program_behind(view, path)
  for _ = 0, MOST_INTERPRETERS do
    local found = path and view:file(path)
    local stream <close> = found and found.status.kind == "file" and io.open(found.path, "rb") or nil
    local start = stream and stream:read(LONGEST_FIRST_LINE) or ""
    local interpreter, argument = start:match("^#![ \t]*([^%s\0]+)[ \t]*([^%s\0]*)")
    if not interpreter then
      return found
    end
    path = interpreter:find("/env$") and command.search(argument, { search_path = view:variable("PATH") })
      or interpreter
  end
  return nil
end

--- What a view's command will have loaded when its main function starts, with the program first.
---@param view perfbpf.system.View
---@return { file: perfbpf.system.CodeFile, asked_as: string }[]
function loader.files_of_command(view)
  local path = command.find_program(assert(view.command))
  local program = program_behind(view, path)
  if not program then
    return {}
  end
  local first = loader.needs_of(program)
  local preloads = view:variable("LD_PRELOAD") or ""
  first.libraries = extend(directories_in(preloads:gsub(" ", ":"), first.origin), first.libraries)
  local files, askers, is_asked = { { file = program, asked_as = path } }, { first }, {}
  for _, needs in ipairs(askers) do
    for _, name in ipairs(needs.libraries) do
      if not is_asked[name] and name ~= "" then
        is_asked[name] = true
        local builds = name:find("/", 1, true) and { loadable(view, directories_in(name, needs.origin)[1]) }
          or loader.search(view, { prefix = name }, needs, first.origin)
        for _, library in ipairs(builds or {}) do
          files[#files + 1] = { file = library, asked_as = name }
          askers[#askers + 1] = loader.needs_of(library, needs)
        end
      end
    end
  end
  return files
end

return loader
