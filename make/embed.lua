-- embed.lua FILE...: writes Lua files as the C table that src/embed/lua_layer.h declares.
local function literal(text)
  -- "?" is escaped because of trigraphs.
  local escaped = text:gsub('[%c"\\?\128-\255]', function(byte)
    return byte == "\n" and '\\n"\n"' or ("\\%03o"):format(byte:byte())
  end)
  return '"' .. escaped .. '"'
end

print('#include "embed/lua_layer.h"\n\nconst struct pb_lua_module pb_lua_layer[] = {')
for _, path in ipairs(arg) do
  local stream <close> = assert(io.open(path, "rb"))
  local source, file = stream:read("a"), path:match("^lua/(.*)")
  local name = file:gsub("%.lua$", ""):gsub("/init$", ""):gsub("/", ".")
  -- Errors skip the frames whose chunk names share a prefix with util/check.lua's.
  local chunk_name = "=(built in) " .. file
  print(("{%s, %s, %d,\n%s},"):format(literal(name), literal(chunk_name), #source, literal(source)))
end
print("{0},\n};")
