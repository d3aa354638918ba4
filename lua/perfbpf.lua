-- Every version of Lua must be able to parse this file, to get as far as this message.
if _VERSION ~= "Lua 5.4" then
  error("perfbpf needs Lua 5.4, but this is " .. (package.loaded.jit and "LuaJIT" or _VERSION), 0)
end

--- Linux perf events and BPF for Lua 5.4. Each part loads on first use.
---@class perfbpf
local pb = { VERSION = "0.2.0" }

-- Public name = { module, field }; without a field it is the module itself. `runs` marks the calls that
-- run a function that they are given, and `loops` the one that does little but call the script.
local PARTS = {
  attr = { "perfbpf.event", "attr" },
  list = { "perfbpf.event.list", "list" },
  cpus = { "perfbpf.system.cpus", "online" },
  features = { "perfbpf.tools.features", "features" },
  perf_event_open = { "perfbpf.perf.raw_event", "open" },
  open = { "perfbpf.tools.open", "open" },
  spawn = { "perfbpf.system.child", "spawn" },
  target = { "perfbpf.system.shared_target", "new" },
  read = { "perfbpf.recording", "read" },
  record = { "perfbpf.tools.record", "record", runs = true },
  run = { "perfbpf.tools.run", "run", loops = true },
  STOP = { "perfbpf.records.stop" },
  timer = { "perfbpf.records.timer", "timer" },
  load = { "perfbpf.bpf.object", "load" },
  map = { "perfbpf.bpf.map", "open" },
  kernel = { "perfbpf.compiler.k" },
  program = { "perfbpf.bpf.lua_program", "program" },
  probe = { "perfbpf.bpf.probe", "probe" },
  links = { "perfbpf.bpf.link", "list" },
  table = { "perfbpf.bpf.table", "new" },
  name = { "perfbpf.bpf.decoders", "name" },
  type = { "perfbpf.tools.type", "find" },
  now = { "perfbpf.records.clock", "now" },
  count = { "perfbpf.tools.aggregation", "count", runs = true },
  sum = { "perfbpf.tools.aggregation", "sum", runs = true },
  hist = { "perfbpf.tools.aggregation", "hist", runs = true },
  trace = { "perfbpf.tools.trace", "trace", runs = true },
  stat = { "perfbpf.tools.stat", "stat", runs = true },
  compare = { "perfbpf.tools.compare", "compare", runs = true },
  funcstat = { "perfbpf.tools.funcstat", "funcstat", runs = true },
  profile = { "perfbpf.tools.profile", "profile", runs = true },
  memory = { "perfbpf.tools.memory", "memory", runs = true },
  symbols = { "perfbpf.tools.symbols", "open" },
  histogram = { "perfbpf.report.histogram", "histogram" },
  metrics = { "perfbpf.report.metrics", "metrics" },
  printable = { "perfbpf.tools.printable", "printable" },
  on_note = { "perfbpf.util.notes", "print_once" },
}

local meta = {}

--- Whether this is the stock interpreter, and it is going to show its prompt.
---@param native perfbpf.core
---@return boolean
local function has_prompt(native)
  local words = rawget(_G, "arg")
  if type(words) ~= "table" then
    return false
  end
  local has_script, has_statement = words[-1] ~= nil, false
  for index, word in pairs(words) do
    if word == "-i" and math.type(index) and (index < 0) == has_script then
      return true
    end
    has_statement = has_statement or type(word) == "string" and word:find("^%-e") ~= nil
  end
  return not (has_script or has_statement) and native.is_terminal(0)
end

---@type perfbpf.core?
local core

local EMFILE = 24

---@return perfbpf.core
local function set_up()
  local is_loaded, native = pcall(require, "perfbpf.native") -- first, as it brings the rest ready compiled
  if not is_loaded then
    local probe, _, code = io.open("/dev/null")
    if probe then
      probe:close()
    end
    error(code == EMFILE and "cannot load perfbpf: this process has used up its limit of "
      .. "descriptors; close some, or raise it with `ulimit -n`" or native, 3)
  end
  local function tell(sentence)
    if pb.on_note then
      native.call_script(pb.on_note, sentence)
    end
  end
  require("perfbpf.util.notes").audience = { on_note = tell }
  native.set_up_notes(tell)
  if has_prompt(native) then
    require("perfbpf.tools.prompt").watch_all()
  end
  return native
end

---@param name any
---@return any
function meta.__index(_, name)
  local part = PARTS[name]
  if not part then
    return nil
  end
  core = core or set_up()
  local value = require(part[1])
  if part[2] then
    local watch = require("perfbpf.util.hooks").watch_function
    value = value[part[2]]
    if watch then
      value = watch(value)
    end
    if not part.loops then
      value = core.enclose(value, part.runs)
    end
  end
  rawset(pb, name, value)
  return value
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
