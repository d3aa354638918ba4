-- Compiles Lua functions to BPF. This part is pure: it reaches the kernel only through `new_map`.
--   front/     reads bytecode, and runs it over what is known of each value to build a graph
--   builtins/  k, ctx, maps and Lua's library
--   back/      simplifies the graph, allocates registers, and emits instructions
local Lowering = require "perfbpf.compiler.front.lowering"
local assemble = require "perfbpf.compiler.back.assemble"
local check = require "perfbpf.util.check"
local conditions = require "perfbpf.compiler.front.conditions"
local errno = require "perfbpf.util.errno"
local interpret = require "perfbpf.compiler.front.interpret"

local kernel = {}

--- The kernel's program type for each kind.
kernel.KINDS = {
  perf_event = "perf_event", tracepoint = "tracepoint", raw_tracepoint = "raw_tracepoint",
  uprobe = "kprobe", uretprobe = "kprobe", kprobe = "kprobe", kretprobe = "kprobe", usdt = "kprobe",
}

---@class perfbpf.compiler.Options
---@field arch string "x86_64" or "aarch64"
---@field new_map fun(options: table): table?, string?, integer?
---@field payload? perfbpf.Type a tracepoint's record
---@field usdt_arguments? string as the probe's note has them
---@field filter? function runs first, with ctx; the run ends unless its result is true
---@field in_target? function what k.in_target() stands for; without it, true
---@field pid_namespace? { dev: integer, ino: integer } where k.pid and k.tid count
---@field counters? table the `counters` of an earlier compilation, to share

---@class perfbpf.compiler.Compiled
---@field type string
---@field instructions string
---@field lines { instruction: integer, file: string, line: integer, text: string }[]
---@field keep table[] every map that the instructions name
---@field created table[] those of them that the compiler made, which the caller is to close
---@field counters? table the map behind `statistics`, unless nothing can fail
---@field takes_stacks boolean
---@field passes_samples boolean
---@field listing fun(): string
---@field statistics fun(): { errors: integer, dropped: integer }

local CONTEXT = { kind = "context" }

--- Inlines a function of ctx. Goes on where its result is true, and gives the blocks where not.
---@param lowering perfbpf.compiler.Lowering
---@param fn function
---@param is_tested boolean otherwise any result counts as false
---@return perfbpf.compiler.Block[] rejected
local function run(lowering, fn, is_tested)
  local graph, passed, rejected = lowering.graph, {}, {}
  for index, outcome in ipairs(lowering:inline(lowering:import(fn), { CONTEXT }, {})) do
    graph.block = outcome.path.block
    rejected[index] = conditions.assume(graph, is_tested and outcome[1] or false)
    passed[index] = graph.block
  end
  graph:join(passed)
  return rejected
end

---@param graph perfbpf.compiler.Graph
---@param blocks perfbpf.compiler.Block[]
---@param result integer
local function exit_from(graph, blocks, result)
  local current = graph.block
  graph:join(blocks)
  graph:exit(result)
  graph.block = current
end

---@param code perfbpf.compiler.Machine[]
---@return boolean
local function takes_stacks(code)
  local isa = require "perfbpf.compiler.back.isa"
  for _, machine in ipairs(code) do
    if machine.opcode == isa.CALL and machine.immediate == isa.HELPERS.get_stackid then
      return true
    end
  end
  return false
end

---@param lowering perfbpf.compiler.Lowering
---@param fn function
---@return perfbpf.compiler.Compiled
local function build(lowering, fn)
  local graph, is_sampled = lowering.graph, lowering.kind == "perf_event"
  -- A probe that returned 0 would hide its event from every other tool.
  lowering.default_result = (is_sampled or lowering.kind == "raw_tracepoint") and 0 or 1
  if lowering.options.filter then
    exit_from(graph, run(lowering, lowering.options.filter, true), lowering.default_result)
  end
  local before = graph.block
  local gate = graph:new_block(before)
  graph.in_body, lowering.failure = true, nil
  local body = graph:new_block(gate)
  graph:jump(gate)
  graph.block, gate.gate, body.dead = gate, true, before.dead
  graph:jump(body)
  graph.block = body
  exit_from(graph, body.dead and {} or run(lowering, fn, is_sampled), lowering.default_result)
  local passes_samples = not graph.block.dead
  graph:exit(1)
  if lowering.strings[1] then
    require("perfbpf.compiler.strings").finish(lowering)
  end
  local program = assemble.program(lowering, gate)
  local counters = lowering.counters.map
  return {
    type = kernel.KINDS[lowering.kind], instructions = program.instructions, lines = program.lines,
    keep = program.keep, created = lowering.created, counters = counters,
    takes_stacks = takes_stacks(program.code), passes_samples = passes_samples,
    listing = function()
      return require("perfbpf.compiler.back.listing").render(program.code, program.lines)
    end,
    statistics = function()
      local counts = counters and counters:get(0) or { 0, 0 }
      return { errors = counts[1], dropped = counts[2] }
    end,
  }
end

--- Compiles a function. The fourth result is "payload" if knowing the event would end the refusal.
---@param kind string a key of `KINDS`
---@param fn function
---@param options perfbpf.compiler.Options
---@return perfbpf.compiler.Compiled?, string?, integer?, string?
function kernel.compile(kind, fn, options)
  check.choice(kind, "program kind", kernel.KINDS)
  local info = debug.getinfo(check.type(fn, "the kernel's function", "function"), "S")
  if info.what == "C" then
    return nil, "a C function cannot run in the kernel; write it in Lua", errno.EINVAL
  end
  local lowering = Lowering.new(kind, options, { source = info.source, line = info.linedefined })
  lowering.inline = interpret.inline
  local succeeded, result = pcall(build, lowering, fn)
  if succeeded then
    return result
  end
  require("perfbpf.util.handle").close_all(lowering.created)
  if type(result) ~= "table" then
    error(result, 0)
  end
  local failure = result --[[@as { refusal: string, code: integer? }]]
  return nil, failure.refusal, failure.code or errno.EINVAL, lowering.needs_payload and "payload" or nil
end

return kernel
