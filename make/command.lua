-- command.lua INTERPRETER BIN_DIR LUA_DIR CORE_DIR: prints the perfbpf command for those places.
local interpreter, bin_dir, lua_dir, core_dir = ...
local checkout = assert(io.popen("pwd")):read("l")

local function parts_of(path)
  local parts = {}
  for part in (path:find("^/") and path or checkout .. "/" .. path):gmatch("[^/]+") do
    if part == ".." then
      parts[#parts] = nil
    elseif part ~= "." then
      parts[#parts + 1] = part
    end
  end
  return parts
end

local function tidy(path)
  return "/" .. table.concat(parts_of(path), "/")
end

local function from_bin_dir(path)
  local from, to, shared = parts_of(bin_dir), parts_of(path), 0
  while from[shared + 1] and from[shared + 1] == to[shared + 1] do
    shared = shared + 1
  end
  return ("../"):rep(#from - shared) .. table.concat(to, "/", shared + 1)
end

local settings = {
  INTERPRETER = interpreter,
  LUA_DIR = tidy(lua_dir), RELATIVE_LUA_DIR = from_bin_dir(lua_dir),
  CORE_DIR = tidy(core_dir), RELATIVE_CORE_DIR = from_bin_dir(core_dir),
}

assert(interpreter:find("^/%S+$"), "a #! line needs the interpreter's absolute path, with no space in it")
local template <close> = assert(io.open("bin/perfbpf.lua"))
local filled = template:read("a")
  :gsub('"@([%u_]+)@"', function(name) return ("%q"):format(settings[name]) end)
io.write("#!", interpreter, "\n", filled)
