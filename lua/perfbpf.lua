--- Linux perf events and BPF for Lua 5.4. Each part loads on first use.
---@class perfbpf
local pb = { VERSION = "0.1.0" }

-- Public name = { module, field }; without a field it is the module itself.
local PARTS = {
  attr = { "perfbpf.event", "attr" },
  list = { "perfbpf.event.list", "list" },
  cpus = { "perfbpf.system.cpus", "online" },
  features = { "perfbpf.tools.features", "features" },
  perf_event_open = { "perfbpf.perf.raw_event", "open" },
  open = { "perfbpf.tools.open", "open" },
  spawn = { "perfbpf.system.child", "spawn" },
  run = { "perfbpf.records.run", "run" },
  STOP = { "perfbpf.records.stop" },
  timer = { "perfbpf.records.timer", "timer" },
  load = { "perfbpf.bpf.object", "load" },
  map = { "perfbpf.bpf.map", "open" },
  kernel = { "perfbpf.compiler.k" },
  program = { "perfbpf.bpf.lua_program", "program" },
  probe = { "perfbpf.bpf.probe", "probe" },
  stat = { "perfbpf.tools.stat", "stat" },
  funcstat = { "perfbpf.tools.funcstat", "funcstat" },
  profile = { "perfbpf.tools.profile", "profile" },
  memory = { "perfbpf.tools.memory", "memory" },
  symbols = { "perfbpf.tools.symbols", "open" },
  histogram = { "perfbpf.report.histogram", "histogram" },
  metrics = { "perfbpf.report.metrics", "metrics" },
  on_note = { "perfbpf.util.notes", "print_once" },
}

local meta = {}

---@param name any
---@return any
function meta.__index(_, name)
  local part = PARTS[name]
  if not part then
    return nil
  end
  require "perfbpf.native" -- first, as it brings the other parts ready compiled
  require("perfbpf.util.notes").audience = pb
  local module = require(part[1])
  pb[name] = part[2] and module[part[2]] or module
  return rawget(pb, name)
end

---@return function, table
function meta.__pairs()
  for name in pairs(PARTS) do
    local _ = pb[name]
  end
  return next, pb
end

---@return string
function meta.__tostring()
  local names = {}
  for name in pairs(PARTS) do
    names[#names + 1] = name
  end
  table.sort(names)
  return ("perfbpf %s: %s"):format(pb.VERSION, table.concat(names, ", "))
end

return setmetatable(pb, meta)
