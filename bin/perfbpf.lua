-- The perfbpf command. `make` puts a #! line before this, and fills in the settings.
-- Every version of Lua must be able to parse it, to be told which one perfbpf needs.
local INTERPRETER = "@INTERPRETER@"

-- Where the Lua layer and the C core were installed, and where they lie as seen from this file.
local INSTALLED = { lua = "@LUA_DIR@", core = "@CORE_DIR@" }
local RELATIVE = { lua = "@RELATIVE_LUA_DIR@", core = "@RELATIVE_CORE_DIR@" }

local function exists(path)
  local stream = io.open(path)
  return stream ~= nil and stream:close()
end

local home = INSTALLED
if not exists(home.lua .. "/perfbpf.lua") then -- a staged or moved tree
  local here = arg[0]:match("^.*/") or "./"
  home = { lua = here .. RELATIVE.lua, core = here .. RELATIVE.core }
end

-- Lua's own search paths end in the current directory, so they have no say in loading the library.
local path, cpath = package.path, package.cpath
package.path = ("%s/?.lua;%s/?/init.lua"):format(home.lua, home.lua)
-- On some systems LuaRocks deploys to lib64.
package.cpath = ("%s/?.so;%s/?.so"):format(home.core, (home.core:gsub("lib(/lua/5%.4)$", "lib64%1")))
local is_loaded, message = pcall(function()
  require "perfbpf"
  require "perfbpf.native" -- which serves the rest of it
end)
if not is_loaded then
  local advice = _VERSION == "Lua 5.4" and "perfbpf: cannot load its library; install it again: " or ""
  io.stderr:write(advice, message, "\n")
  os.exit(1)
end
package.path, package.cpath = package.path .. ";" .. path, cpath

return require("perfbpf.tools.command").main(arg, INTERPRETER)
