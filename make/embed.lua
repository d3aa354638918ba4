-- embed.lua FILE...: compiles Lua files to the C table that src/embed/lua_layer.h declares.

-- In a dump, the header and the number of upvalues come before the chunk's name.
local HEADER_SIZE, NAME = 32, "="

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

print('#include "embed/lua_layer.h"\n\nconst struct pb_lua_module pb_lua_layer[] = {')
for _, path in ipairs(arg) do
  local stream <close> = assert(io.open(path, "rb"))
  local source, file = stream:read("a"), path:match("^lua/(.*)")
  local name = file:gsub("%.lua$", ""):gsub("/init$", ""):gsub("/", ".")
  assert(loadfile(path))
  local dump = string.dump(assert(load(source, NAME)))
  local code = dump:sub(1, HEADER_SIZE) .. dump:sub(HEADER_SIZE + 2 + #NAME)
  print(("{%s, %s, %d, %du, %d, %s},")
    :format(literal(name), literal(file), #source, adler32(source), #code, literal(code)))
end
print("{0},\n};")
