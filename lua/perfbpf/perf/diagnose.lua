-- Says why the kernel refused an event.
local core = require "perfbpf.native"

local diagnose = {}

function diagnose.explain(spec, _, _, _, _, code)
  return ("cannot open '%s': %s"):format(spec.name, core.strerror(code))
end

return diagnose
