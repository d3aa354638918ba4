-- What a reader of a profile should know about its stacks and names.
local format = require "perfbpf.util.format"
local nameless = require "perfbpf.symbols.nameless"

local caveats = {}

-- Every process has a few such stacks, from the dynamic loader or the C library.
local CUT_SHARE_WORTH_A_NOTE = 0.1
local CUT = "%s of the stacks are cut short for want of frame pointers, in %s; build with "
  .. "-fno-omit-frame-pointer to see the callers"

local ENTRY_POINTS = {}
for name in ([[
  main _start __libc_start_main __libc_start_call_main start_thread clone clone3 __clone __clone3
  thread_start _dl_start _dl_start_user runtime.goexit runtime.goexit.abi0 runtime.mstart.abi0
]]):gmatch("%S+") do
  ENTRY_POINTS[name] = true
end

--- The module in which the kernel lost its way up a user stack; nil if it reached the start.
---@param locations perfbpf.symbols.Location[]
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

---@param traces perfbpf.tools.Trace[]
---@param collector perfbpf.tools.Collector
---@return string[] sentences
function caveats.find(traces, collector)
  local cut, innermost = {}, {}
  for _, trace in ipairs(traces) do
    local locations = trace.locations
    local module, last = #locations <= collector.deepest and cut_in(locations), locations[#locations]
    if module then
      local name = module:match("[^/]*$")
      cut[name] = (cut[name] or 0) + trace.samples
    end
    innermost[last] = (innermost[last] or 0) + trace.samples
  end
  local sentences = { nameless.summarise(CUT, cut, collector.samples, CUT_SHARE_WORTH_A_NOTE) }
  for _, sentence in ipairs(nameless.functions(innermost, collector.samples, collector.namer)) do
    sentences[#sentences + 1] = sentence
  end
  if collector.too_deep > 0 then
    sentences[#sentences + 1] = ("%s of the stacks reach the limit of %d frames and lack their "
      .. "outer callers; raise kernel.perf_event_max_stack")
      :format(format.percent(collector.too_deep, collector.samples), collector.deepest)
  end
  return sentences
end

return caveats
