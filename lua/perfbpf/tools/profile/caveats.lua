-- What a reader of a profile should know about its stacks and names.
local core = require "perfbpf.native"
local format = require "perfbpf.report.format"
local text = require "perfbpf.report.text"

local caveats = {}

-- Every process has a few such samples, from the dynamic loader or the C library.
local CUT_SHARE_WORTH_A_NOTE, UNNAMED_SHARE_WORTH_A_NOTE = 0.1, 0.02
local MOST_MODULES_NAMED = 3

local ENTRY_POINTS = {}
for name in ([[
  main _start __libc_start_main __libc_start_call_main start_thread clone clone3 __clone __clone3
  thread_start _dl_start _dl_start_user runtime.goexit runtime.goexit.abi0 runtime.mstart.abi0
]]):gmatch("%S+") do
  ENTRY_POINTS[name] = true
end

--- The module in which the kernel lost its way up a user stack; nil if it reached the start.
---@param locations perfbpf.tools.Location[]
---@return string?
local function cut_in(locations)
  local outermost, depth = locations[2].frame, 0
  for index = 2, #locations do
    local frame = locations[index].frame
    if ENTRY_POINTS[frame.name] or frame.kind == "lua" then
      return nil
    end
    depth = depth + (frame.kind == "kernel" and 0 or 1)
  end
  -- Without its debug file, the C library's caller of main has no name.
  local base = (outermost.module or ""):match("[^/]*$")
  local is_libc = base:find("^libc[.-]") or base:find("^libpthread") or base:find("^ld%-musl")
  if depth == 0 or depth > 1 and outermost.unnamed and is_libc then
    return nil
  end
  return outermost.module
end

--- Why the innermost function has no name, as a key of UNNAMED and what to list.
---@param location perfbpf.tools.Location
---@return string?, string?
local function unnamed_because(location)
  local frame = location.frame
  if not frame.unnamed or frame.kind == "kernel" or frame.module == "[vdso]" then
    return nil
  elseif location.problem then
    return "unreadable", location.problem
  elseif frame.kind == "jit" then
    return "jit", "/tmp/perf-PID.map"
  end
  return location.binary and location.binary.stripped and "stripped" or nil, frame.module
end

local SENTENCES = {
  { "cut", CUT_SHARE_WORTH_A_NOTE, "%s of the stacks are cut short for want of frame pointers, "
    .. "in %s; build with -fno-omit-frame-pointer to see the callers" },
  { "stripped", UNNAMED_SHARE_WORTH_A_NOTE, "%s of the samples have no function name, because of "
    .. "stripped symbols in %s; install the debug files, or set debug_directories" },
  { "unreadable", 0, "%s of the samples have no function name (%s)" },
  { "jit", UNNAMED_SHARE_WORTH_A_NOTE, "%s of the samples are in generated code that has no name; "
    .. "have the JIT write %s" },
}

---@param samples_by_name table<string, integer>
---@return integer total
---@return string names the largest few
local function summarise(samples_by_name)
  local names, total = {}, 0
  for name, samples in pairs(samples_by_name) do
    names[#names + 1], total = name, total + samples
  end
  table.sort(names, function(a, b) return samples_by_name[a] > samples_by_name[b] end)
  local listed = table.concat(names, ", ", 1, math.min(#names, MOST_MODULES_NAMED))
  return total, text.printable(listed) .. (#names > MOST_MODULES_NAMED and " and others" or "")
end

---@param traces perfbpf.tools.Trace[]
---@param deepest integer
---@return table<string, table<string, integer>> samples by kind of sentence, then by name
local function tally(traces, deepest)
  local found = { cut = {}, stripped = {}, unreadable = {}, jit = {} }
  local function add(kind, name, samples)
    if kind and name then
      found[kind][name] = (found[kind][name] or 0) + samples
    end
  end
  for _, trace in ipairs(traces) do
    local locations = trace.locations
    local module = #locations <= deepest and cut_in(locations)
    add("cut", module and module:match("[^/]*$"), trace.samples)
    local kind, name = unnamed_because(locations[#locations])
    add(kind, kind == "stripped" and name and name:match("[^/]*$") or name, trace.samples)
  end
  return found
end

---@param namer perfbpf.tools.Namer
---@return boolean
local function has_mangled_names(namer)
  for _, frame in pairs(namer.frames) do
    if frame.name:find("^_Z") then
      return true
    end
  end
  return false
end

---@param traces perfbpf.tools.Trace[]
---@param collector perfbpf.tools.Collector
---@return string[] sentences
function caveats.find(traces, collector)
  local sentences, found = {}, tally(traces, collector.deepest)
  for _, rule in ipairs(SENTENCES) do
    local samples, names = summarise(found[rule[1]])
    if samples > collector.samples * rule[2] then
      sentences[#sentences + 1] = rule[3]:format(format.percent(samples, collector.samples), names)
    end
  end
  if collector.too_deep > 0 then
    sentences[#sentences + 1] = ("%s of the stacks reach the limit of %d frames and lack their "
      .. "outer callers; raise kernel.perf_event_max_stack")
      :format(format.percent(collector.too_deep, collector.samples), collector.deepest)
  end
  if collector.namer.kernel_problem then
    sentences[#sentences + 1] = "kernel functions have no names: " .. collector.namer.kernel_problem
  end
  if has_mangled_names(collector.namer) and not core.has_demangler() then
    sentences[#sentences + 1] = "C++ names stay mangled; install libstdc++ to demangle them"
  end
  return sentences
end

return caveats
