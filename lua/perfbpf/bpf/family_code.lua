-- The hooks for a family with one root, as instructions. Compiling them would take a fifth of a short
-- script's start-up, so this module gives plain data, and make/embed.lua stores that in place of its code.
local compiler = require "perfbpf.compiler"
local contexts = require "perfbpf.compiler.contexts"
local hooks = require "perfbpf.bpf.family_hooks"
local types = require "perfbpf.types"

--- The compiler's counters of what went wrong are never read: the hooks count for themselves.
---@class perfbpf.bpf.HookCode
---@field instructions string
---@field relocations { instruction: integer, map: "marks"|"state"|"counters" }[]
---@field counters? string the type of their map's value

local maps, described, names = {}, {}, {}
for name, options in pairs(hooks.MAPS) do
  maps[name] = {}
  described[maps[name]] = {
    origin = maps[name], type = options.type, name = options.name, max_entries = options.max_entries,
    key_type = types.parse(options.key, "key"), value_type = types.parse(options.value, "value"),
  }
  names[maps[name]] = name
end

---@type table<string, perfbpf.bpf.HookCode>
local by_tracepoint = {}
for tracepoint, fn in pairs(hooks.of(maps, hooks.ROOT_IN_STATE)) do
  -- A raw tracepoint has no registers, so the code is the same on every machine.
  local compiled, refusal = compiler.compile(fn, {
    kind = "raw_tracepoint", context = contexts.words(2), arch = "x86_64",
    describe_map = function(value) return described[value] end,
  })
  assert(compiled, refusal and refusal.message)
  local code = { instructions = compiled.instructions, relocations = {}, counters = compiled.counters.value }
  for index, relocation in ipairs(compiled.relocations) do
    local name = relocation.map == compiled.counters and "counters" or assert(names[relocation.map.origin])
    code.relocations[index] = { instruction = relocation.instruction, map = name }
  end
  by_tracepoint[tracepoint] = code
end

return by_tracepoint
