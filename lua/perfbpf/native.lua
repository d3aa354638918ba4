-- The C core, told where the Lua layer lives so that its errors point at the script's own line.
local check = require "perfbpf.util.check"

---@type perfbpf.core
local core = require "perfbpf.core"
core.set_library_root(check.LIBRARY_ROOT)
return core
