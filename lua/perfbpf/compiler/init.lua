-- Compiles a Lua function to BPF instructions, descriptions of the maps that they use, and the
-- relocations that join the two. It makes no BPF call, and so needs no privileges.
-- docs/compiler.md describes the stages.
local BUILTINS = require "perfbpf.compiler.builtins"
local Lowering = require "perfbpf.compiler.front.lowering"
local assemble = require "perfbpf.compiler.back.assemble"
local conditions = require "perfbpf.compiler.front.conditions"
local interpret = require "perfbpf.compiler.front.interpret"
local isa = require "perfbpf.compiler.back.isa"
local listing = require "perfbpf.compiler.back.listing"
local memory = require "perfbpf.compiler.memory"
local settle = require "perfbpf.compiler.objects.settle"
local source = require "perfbpf.compiler.source"
local strings = require "perfbpf.compiler.strings"

local compiler = {}

---@class perfbpf.compiler.Options
---@field kind string what messages call the program, such as "uprobe"
---@field context perfbpf.compiler.Context
---@field arch string "x86_64" or "aarch64"
---@field describe_map fun(value: any): perfbpf.compiler.Map? nil for a value of the script's that is no map
---@field variant? table the site that it is compiled for, if that is known
---@field services? perfbpf.compiler.Services
---@field filter? function runs first, with ctx; the run ends unless its result is true
---@field marks_verdicts? boolean record whether the filter has ever passed a run, and turned one away
---@field in_target? function what k.in_target() stands for; without it, true
---@field pid_namespace? { dev: integer, ino: integer } where k.pid and k.tid count

--- A map, as far as the compiler knows it. It is one of the script's (`origin`), the counter of a ring
--- buffer's drops (`drops_of`), or else the program's own, which the loader is to make from `value`.
---@class perfbpf.compiler.Map
---@field type string
---@field name string
---@field max_entries integer
---@field origin? any the script's value, which the compiler only hands back
---@field is_closed? boolean
---@field key_type? perfbpf.Type
---@field value_type? perfbpf.Type
---@field data_type? perfbpf.Type
---@field drops_of? perfbpf.compiler.Map
---@field value? string the name of a type
---@field contents? string the bytes of its first entry
---@field open? fun(guard: perfbpf.Guard): table?, string?, integer? gives a map that is made on first use
---@field note_refusal? fun(code: integer, is_new: boolean): string leaves its own note on refused writes
---@field prepare? function what must run from before each link is attached: see bpf/companions.lua
---@field companion? function what must run beside each link of the program: see bpf/companions.lua

--- Tells apart the sites that one program cannot serve together.
---@alias perfbpf.compiler.SiteKey fun(spec: table, variant: table): string

--- An instruction whose immediate is to be a map's file descriptor.
---@alias perfbpf.compiler.Relocation { instruction: integer, map: perfbpf.compiler.Map }

--- The source line that starts at an instruction. Instructions count from 0.
---@alias perfbpf.compiler.Line { instruction: integer, file: string, line: integer, text: string }

---@class perfbpf.compiler.Compiled
---@field instructions string
---@field maps perfbpf.compiler.Map[] each one that a relocation names
---@field relocations perfbpf.compiler.Relocation[] in the order of their instructions
---@field lines perfbpf.compiler.Line[]
---@field causes perfbpf.compiler.Cause[] the ways in which a run can fail or drop a write
---@field counters perfbpf.compiler.Map counts each of them; it is in `maps` only if there are any
---@field verdicts perfbpf.compiler.Map holds { passed, turned away }; in `maps` only with `marks_verdicts`
---@field updated_in_place table<perfbpf.compiler.Map, true> the maps whose entries it changes where they lie
---@field site_keys table<perfbpf.compiler.SiteKey, true> it serves only sites whose keys equal its own
---@field companions function[] those that belong to no map
---@field takes_stacks boolean
---@field passes_samples boolean
---@field listing fun(): string

---@class perfbpf.compiler.Refusal
---@field message string with the file, the line and the remedy
---@field needs_event? boolean the function reads what only a context made for an event describes

local CTX = { kind = "context" }
local PASS_SAMPLE = 1
local STACK_HELPERS = { [isa.HELPERS.get_stackid] = true, [isa.HELPERS.get_stack] = true }
local PASSED_OFFSET, TURNED_AWAY_OFFSET = 0, 4

--- Inlines a function of ctx. Goes on where its result is true, and gives the blocks where not.
---@param lowering perfbpf.compiler.Lowering
---@param fn function
---@param is_tested boolean? otherwise any result counts as false
---@return perfbpf.compiler.Block[] rejected
local function inline_test(lowering, fn, is_tested)
  local graph, passed, rejected = lowering.graph, {}, {}
  for index, outcome in ipairs(lowering:inline(lowering:import(fn), { CTX }, {})) do
    graph.block = outcome.path.block
    rejected[index] = conditions.assume(graph, is_tested and outcome[1] or false)
    passed[index] = graph.block
  end
  graph:join(passed)
  return rejected
end

--- Ends the runs that reach these blocks, with the context's default result.
---@param lowering perfbpf.compiler.Lowering
---@param blocks perfbpf.compiler.Block[]
local function exit_from(lowering, blocks)
  local graph = lowering.graph
  local current = graph.block
  graph:join(blocks)
  graph:exit(lowering.context.default_result)
  graph.block = current
end

--- Only the first run writes the flag, so the CPUs never contend for it.
---@param graph perfbpf.compiler.Graph
---@param map perfbpf.compiler.Map
---@param offset integer
---@return perfbpf.compiler.Block current
local function set_flag(graph, map, offset)
  local flags = graph:pointer { op = "map_value", map = map }
  local is_set = graph:assume(memory.load(graph, { base = flags, offset = offset }, 4), "==", 0)
  graph.block.rare = true
  memory.store(graph, { base = flags, offset = offset }, 4, 1)
  graph:join { is_set, graph.block }
  return graph.block
end

--- Goes on in the body's first block. An empty block, the gate, comes before it: the back end claims
--- scratch space there, so that runs which the filter turns away do not pay for it.
---@param lowering perfbpf.compiler.Lowering
---@return perfbpf.compiler.Block gate
local function enter_body(lowering)
  local graph = lowering.graph
  local is_unreachable = graph.block.dead
  local gate = graph:new_block(graph.block)
  gate.gate = true
  graph.in_body, lowering.failures = true, {}
  local body = graph:new_block(gate)
  body.dead = is_unreachable
  graph:jump(gate)
  graph.block = gate
  graph:jump(body)
  graph.block = body
  return gate
end

--- Puts what the context wants done first between the gate and the body, whose needs are now known.
---@param lowering perfbpf.compiler.Lowering
---@param gate perfbpf.compiler.Block
local function insert_prologue(lowering, gate)
  local graph, jump = lowering.graph, gate[#gate]
  local body, start = jump.yes, graph:new_block(gate)
  graph.block, graph.site = start, jump.site
  lowering.prologue(lowering)
  graph:jump(body)
  jump.yes = start
end

---@param code perfbpf.compiler.Machine[]
---@return boolean
local function takes_stacks(code)
  for _, machine in ipairs(code) do
    if machine.opcode == isa.CALL and STACK_HELPERS[machine.immediate] then
      return true
    end
  end
  return false
end

---@param lowering perfbpf.compiler.Lowering
---@param fn function
---@return perfbpf.compiler.Compiled
local function build(lowering, fn)
  local graph = lowering.graph
  local verdicts = { type = "array", name = "verdicts", value = "u32[2]", max_entries = 1 }
  if lowering.options.filter then
    local rejected = inline_test(lowering, lowering.options.filter, true)
    if lowering.options.marks_verdicts then
      local passed = graph.block
      graph:join(rejected)
      rejected = { set_flag(graph, verdicts, TURNED_AWAY_OFFSET) }
      graph.block = passed
      set_flag(graph, verdicts, PASSED_OFFSET)
    end
    exit_from(lowering, rejected)
  end
  local gate = enter_body(lowering)
  if not graph.block.dead then
    exit_from(lowering, inline_test(lowering, fn, lowering.context.can_pass_samples))
  end
  local passes_samples = not graph.block.dead
  graph:exit(PASS_SAMPLE)
  if lowering.prologue then
    insert_prologue(lowering, gate)
  end
  strings.finish(lowering)
  settle.objects(lowering)
  local program = assemble.program(lowering, gate)
  return {
    instructions = program.instructions, maps = program.maps, relocations = program.relocations,
    lines = program.lines, causes = lowering.causes, counters = lowering.causes.map,
    verdicts = verdicts, updated_in_place = program.updated_in_place, site_keys = lowering.site_keys,
    companions = lowering.companions, takes_stacks = takes_stacks(program.code),
    passes_samples = passes_samples,
    listing = function() return listing.render(program.code, program.lines) end,
  }
end

---@param fn function
---@param options perfbpf.compiler.Options
---@param site perfbpf.compiler.Site
---@param additions 0|false as in the graph
---@param drafts table as in the lowering
---@return perfbpf.compiler.Lowering
---@return boolean succeeded
---@return any result or the error
local function attempt(fn, options, site, additions, drafts)
  local lowering = Lowering.new(options, site, drafts)
  -- These two require the front end, so it cannot require them.
  lowering.inline, lowering.builtins = interpret.inline, BUILTINS
  lowering.graph.additions = additions
  return lowering, pcall(build, lowering, fn)
end

--- Lets each of the script's objects draw its types from the uses that an attempt has made of it.
---@param lowering perfbpf.compiler.Lowering
---@return boolean has_learnt the code was made for types that have changed since
local function review_uses(lowering)
  local has_learnt = false
  lowering.step = nil
  for _, use in ipairs(lowering.uses) do
    lowering.graph.site = use.site
    has_learnt = use.review(lowering) or has_learnt
  end
  return has_learnt
end

--- Compiles until no use tells anything new. Each round can only add to the types, so that ends.
---@param fn function
---@param options perfbpf.compiler.Options
---@param site perfbpf.compiler.Site
---@return perfbpf.compiler.Lowering
---@return boolean succeeded
---@return any result or the error
local function attempt_until_typed(fn, options, site)
  local drafts = { shapes = {}, are_final = false }
  while true do
    local lowering, succeeded, result = attempt(fn, options, site, 0, drafts)
    -- Tables that may grow make more paths. If that is too much, the runs that would grow one end instead.
    if not succeeded and lowering.graph.additions > 0 then
      lowering, succeeded, result = attempt(fn, options, site, false, drafts)
    end
    local uses_agree, learnt_or_refusal = pcall(review_uses, lowering)
    local is_settled = not learnt_or_refusal
    if not uses_agree then
      return lowering, false, learnt_or_refusal
    elseif is_settled and succeeded and lowering.is_provisional then
      drafts.are_final = true
    elseif is_settled then
      return lowering, succeeded, result
    end
  end
end

---@param fn function
---@param options perfbpf.compiler.Options
---@return perfbpf.compiler.Compiled? compiled
---@return perfbpf.compiler.Refusal? refusal
function compiler.compile(fn, options)
  if debug.getinfo(fn, "S").what == "C" then
    return nil, { message = "a C function cannot run in the kernel; write it in Lua" }
  elseif BUILTINS[fn] then
    return nil, { message = "a builtin alone does nothing here; call it from a function" }
  end
  local lowering, succeeded, result = attempt_until_typed(fn, options, source.site_of(fn))
  if succeeded then
    return result
  elseif type(result) ~= "table" then
    error(result, 0)
  end
  local raised = result --[[@as { refusal: string }]]
  return nil, { message = raised.refusal, needs_event = lowering.needs_event }
end

return compiler
