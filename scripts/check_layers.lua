-- check_layers.lua FILE...: fails if a require in one of the library's files points to a later layer,
-- names its module by anything but a literal, or is lazy without saving time.
-- docs/architecture.md gives the reasons.
local LAYERS = {
  "util", "core", "native", "system", "types", "compiler", "symbols", "event", "records", "recording",
  "perf", "bpf", "report", "tools",
}

-- Loading this much source takes about 0.1 ms.
local WORTH_DEFERRING = 6000

-- The root table loads each public name's module on first use. Annotations are never loaded.
local EXEMPT = { "^lua/perfbpf%.lua$", "^lua/perfbpf/meta/" }

local RANKS = {}
for rank, layer in ipairs(LAYERS) do
  RANKS[layer] = rank
end

local function read(path)
  local stream <close> = io.open(path)
  return stream and stream:read("a")
end

--- The position after the comment or string that starts here; nil if none does.
local function skip_text(source, at)
  local level = source:match("^%-%-%[(=*)%[", at) or source:match("^%[(=*)%[", at)
  if level then
    return source:match("%]" .. level .. "%]()", at)
  elseif source:find("^%-%-", at) then
    return source:match("^[^\n]*()", at)
  end
  local quote = source:match("^[\"']", at)
  while quote do
    at = source:find("[\\" .. quote .. "]", at + 1)
    if source:sub(at, at) == quote then
      return at + 1
    end
    at = at + 1
  end
  return nil
end

--- Each use of the word `require` outside comments and strings: { line, module or nil, is_lazy }.
local function requires_in(source)
  local found, at = {}, source:find("[-\"'[%a_]")
  while at do
    local word, after = source:match("^([%a_][%w_]*)()", at)
    if word == "require" then
      local before = source:sub(1, at - 1)
      local line_start = before:match("()[^\n]*$", math.max(1, #before - 200))
      found[#found + 1] = {
        line = select(2, before:gsub("\n", "")) + 1,
        module = source:match('^%s*"([%w_.]+)"', after) or source:match('^%("([%w_.]+)"%)', after),
        is_lazy = before:find("^%s", line_start) or before:find("%f[%w_]function%f[^%w_]", line_start),
      }
    end
    at = source:find("[-\"'[%a_]", after or skip_text(source, at) or at + 1)
  end
  return found
end

local function path_of(module)
  return package.searchpath(module, "lua/?.lua;lua/?/init.lua")
end

local files = {}

local function file_at(path)
  if not files[path] then
    local source = assert(read(path), path .. " cannot be read")
    files[path] = { size = #source, requires = requires_in(source) }
  end
  return files[path]
end

--- Adds a file, and all that loading it loads, to a set of paths. Gives the bytes that were added.
local function load_into(loaded, path)
  if not path or loaded[path] then
    return 0
  end
  loaded[path] = true
  local size = file_at(path).size
  for _, use in ipairs(file_at(path).requires) do
    if use.module and not use.is_lazy then
      size = size + load_into(loaded, path_of(use.module))
    end
  end
  return size
end

local function bytes_deferred(path, module)
  local loaded = {}
  load_into(loaded, path_of("perfbpf.native")) -- which is always loaded first
  load_into(loaded, path)
  return load_into(loaded, path_of(module))
end

--- The compiler is a pure function, so it must not come to load the layers that ask the kernel.
local function reaches_system(module)
  local loaded = {}
  load_into(loaded, path_of(module))
  for path in pairs(loaded) do
    if path:find("^lua/perfbpf/system/") or path == path_of("perfbpf.native") then
      return true
    end
  end
  return module == "perfbpf.core"
end

local function fault_of(path, use)
  if not use.module then
    return "require takes a literal name in double quotes, so that the layers can be checked"
  end
  local own, wanted = path:match("^lua/perfbpf/([%w_]+)"), use.module:match("^perfbpf%.([%w_]+)")
  if not RANKS[own] then
    return "this file is in no layer; the layers are " .. table.concat(LAYERS, ", ")
  elseif not RANKS[wanted] or use.module ~= "perfbpf.core" and not path_of(use.module) then
    return use.module .. " is not a module of any layer"
  elseif RANKS[wanted] > RANKS[own] then
    return ("%s may not require %s, which is a later layer; move the code, or hand it in"):format(own, wanted)
  elseif own == "compiler" and reaches_system(use.module) then
    return ("the compiler may not require %s, which asks the system; hand it in"):format(use.module)
  elseif use.is_lazy and bytes_deferred(path, use.module) < WORTH_DEFERRING then
    return ("requiring %s lazily defers only %d bytes of source; require it at the top")
      :format(use.module, bytes_deferred(path, use.module))
  end
  return nil
end

local function is_exempt(path)
  for _, pattern in ipairs(EXEMPT) do
    if path:find(pattern) then
      return true
    end
  end
  return false
end

local faults = 0
for _, path in ipairs(arg) do
  if not is_exempt(path) then
    for _, use in ipairs(file_at(path).requires) do
      local fault = fault_of(path, use)
      if fault then
        io.stderr:write(("%s:%d: %s\n"):format(path, use.line, fault))
        faults = faults + 1
      end
    end
  end
end
os.exit(faults == 0)
