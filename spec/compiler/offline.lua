-- Compiles without the kernel: the maps are only descriptions, so nothing here needs privileges.
local compiler = require "perfbpf.compiler"
local contexts = require "perfbpf.compiler.contexts"
local types = require "perfbpf.types"

local offline = {}

local CONTEXTS = {
  raw_tracepoint = contexts.words(12), perf_event = contexts.sample(), tracepoint = contexts.tracepoint(nil),
  uprobe = contexts.function_entry("user"), uretprobe = contexts.function_return(),
}

--- What stands in for `pb.map(options)` among a function's upvalues.
function offline.map(options)
  local map = { type = options.type, name = options.name or "", max_entries = options.max_entries or 16 }
  for _, part in ipairs { "key", "value", "data" } do
    map[part .. "_type"] = options[part] and types.parse(options[part], part)
  end
  map.origin, map.is_closed = map, options.is_closed
  return map
end

function offline.compile(kind, fn, arch)
  return compiler.compile(fn, {
    kind = kind, context = CONTEXTS[kind], arch = arch or "x86_64",
    describe_map = function(value)
      return type(value) == "table" and rawget(value, "origin") == value and value or nil
    end,
  })
end

--- The message with which a function is refused, and the whole refusal.
function offline.refusal(fn, kind)
  local compiled, refusal = offline.compile(kind or "raw_tracepoint", fn)
  assert(compiled == nil, "expected a refusal")
  return refusal.message, refusal
end

return offline
