-- The C core, told where the Lua layer lives: it then serves the layer's bytecode, and its errors
-- point at the script's own line.

---@type perfbpf.core
local core = require "perfbpf.core"

local directory = debug.getinfo(1, "S").source:match("^@(.-)perfbpf/native%.lua$")
if directory then
  core.use_precompiled(directory)
end

-- Only now, so that these too come as bytecode.
local check = require "perfbpf.util.check"
local handle = require "perfbpf.util.handle"
local pretty = require "perfbpf.util.pretty"
local suggest = require "perfbpf.util.suggest"
local text = require "perfbpf.util.text"

core.set_up_errors(check.LIBRARY_ROOT, function(name, choices)
  return suggest.hint(name, suggest.keys(choices))
end, text.message)
core.set_up_printing(getmetatable(pretty {}))
handle.enclose_function = core.enclose
return core
