-- embed.lua FILE...: compiles Lua files to the C table that src/embed/lua_layer.h declares.

-- In a dump, the header and the number of upvalues come before the chunk's name.
local HEADER_SIZE, NAME = 32, "="

-- The kernel maps a file in 64 KiB at a time, so modules that load together should lie together: that
-- takes fewer faults, and less resident memory.
local MOST_USED = { "perfbpf.native", "perfbpf.tools.stat", "perfbpf.tools.open", "perfbpf.bpf.probe" }

-- These give plain data, which takes long to work out. They are run here, and only their results are stored.
local EVALUATED = { ["perfbpf.bpf.family_code"] = true }

package.path = "lua/?.lua;lua/?/init.lua"

--- Source for a string, a number or a table of them. The keys are sorted, so that builds come out alike.
local function constructor(value)
  if type(value) ~= "table" then
    return ("%q"):format(value)
  end
  local fields = {}
  for key, field in pairs(value) do
    fields[#fields + 1] = ("[%q] = %s"):format(key, constructor(field))
  end
  table.sort(fields)
  return "{" .. table.concat(fields, ", ") .. "}"
end

local function literal(bytes)
  local escaped = bytes:gsub("[^%w _]", function(byte) return ("\\%03o"):format(byte:byte()) end)
  return '"' .. escaped .. '"'
end

local function adler32(text)
  local low, high = 1, 0
  for index = 1, #text do
    low = (low + text:byte(index)) % 65521
    high = (high + low) % 65521
  end
  return high << 16 | low
end

local modules, names = {}, {}
for index, path in ipairs(arg) do
  local stream <close> = assert(io.open(path, "rb"))
  local file = path:match("^lua/(.*)")
  names[index] = file:gsub("%.lua$", ""):gsub("/init$", ""):gsub("/", ".")
  modules[names[index]] = { source = stream:read("a"), file = file }
  assert(loadfile(path))
end

--- Prints a module's entry, unless it has been printed, and then those of what it requires at once.
local function embed(name)
  local module = modules[name]
  if not module then
    return
  end
  modules[name] = nil
  local source = module.source
  local chunk = EVALUATED[name] and "return " .. constructor((require(name))) or source
  local dump = string.dump(assert(load(chunk, NAME)))
  local code = dump:sub(1, HEADER_SIZE) .. dump:sub(HEADER_SIZE + 2 + #NAME)
  print(("{%s, %s, %d, %du, %d, %s},")
    :format(literal(name), literal(module.file), #source, adler32(source), #code, literal(code)))
  for required in chunk:gmatch('\nlocal [%w_]+ = require "([%w_.]+)"') do
    embed(required)
  end
end

print('#include "embed/lua_layer.h"\n\nconst struct pb_lua_module pb_lua_layer[] = {')
for _, list in ipairs { MOST_USED, names } do
  for _, name in ipairs(list) do
    embed(name)
  end
end
print("{0},\n};")
