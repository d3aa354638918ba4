-- The C core, told where the Lua layer lives so that its errors point at the script's own line.
local check = require "perfbpf.util.check"

---@type perfbpf.core
local core = require "perfbpf.core"
core.set_up_errors(check.LIBRARY_ROOT, function(name, choices)
  local suggest = require "perfbpf.util.suggest"
  return suggest.hint(name, suggest.keys(choices))
end)
local directory = check.LIBRARY_ROOT:match("^@(.-)perfbpf$")
if directory then
  core.use_precompiled(directory)
end
return core
