-- Compiles a Lua function for this machine, binds it to its maps, and loads it.
local Map = require "perfbpf.bpf.map"
local Program = require "perfbpf.bpf.program"
local companions = require "perfbpf.bpf.companions"
local compiler = require "perfbpf.compiler"
local contexts = require "perfbpf.compiler.contexts"
local errno = require "perfbpf.util.errno"
local fired = require "perfbpf.bpf.fired"
local handle = require "perfbpf.util.handle"
local linux = require "perfbpf.system.linux"
local losses = require "perfbpf.bpf.losses"
local namespace = require "perfbpf.system.namespace"
local providers = require "perfbpf.bpf.providers"
local returns = require "perfbpf.bpf.returns"
local services = require "perfbpf.bpf.services"
local source = require "perfbpf.compiler.source"

local compile = {}

---@class perfbpf.bpf.CompileOptions
---@field name? string after the script and the line unless given
---@field spec? perfbpf.event.Spec the event, if it is known
---@field variant? perfbpf.event.Variant and its site
---@field peers? perfbpf.bpf.Peer[] all the sites that the program may come to serve, that one first
---@field shared? perfbpf.bpf.LinkState
---@field provider? perfbpf.bpf.Provider in place of the kind's own
---@field filter? function as for the compiler
---@field in_target? function

--- Common to all the programs of one link.
---@class perfbpf.bpf.LinkState
---@field guard perfbpf.Guard what it holds closes with the link
---@field options perfbpf.bpf.ProbeOptions
---@field pairings? table<string, perfbpf.compiler.Pairing> of returns with their entries, by name
---@field call_tables? table<string, perfbpf.compiler.CallTable> by what their plans save

---@class perfbpf.compiler.Compiled
---@field registers_read? table<integer, true> by their offsets in ctx

---@class perfbpf.bpf.CompileFailure: perfbpf.compiler.Refusal
---@field errno? integer

local LONGEST_NAME = 15
local INSTRUCTION_SIZE, IMMEDIATE_OFFSET = 8, 4

--- A name for bpftool to show: the script's, and the function's line.
---@param fn function
---@return string
function compile.name_of(fn)
  local site = source.site_of(fn)
  local script = site.source:match("^@.-([%w_]+)%.lua$") or "lua"
  local line = "_" .. site.line
  return script:sub(1, LONGEST_NAME - #line) .. line
end

---@param value any
---@return perfbpf.compiler.Map?
local function describe_map(value)
  if debug.getmetatable(value) ~= Map then
    return nil
  end
  return {
    origin = value, type = value.type, name = value:given_name() or "", max_entries = value.max_entries,
    key_type = value.key_type, value_type = value.value_type, data_type = value.data_type,
    is_closed = value.closed,
  }
end

---@param peers perfbpf.bpf.Peer[]
---@return boolean
local function may_fire_elsewhere(peers)
  for _, site in ipairs(peers) do
    if losses.may_fire_elsewhere(site.spec) then
      return true
    end
  end
  return false
end

--- The first half of `compile.program`, which creates nothing in the kernel.
---@param kind string a provider's
---@param fn function
---@param options perfbpf.bpf.CompileOptions
---@return perfbpf.compiler.Compiled? compiled
---@return perfbpf.bpf.CompileFailure? failure
function compile.translate(kind, fn, options)
  local provider = options.provider or providers.named(kind)
  if provider.load_fields and not options.spec then
    return nil, { message = ("a %s program is loaded for one event"):format(kind), needs_event = true }
  end
  local peers =
    options.peers or options.spec and { { spec = options.spec, variant = options.variant, index = 1 } }
  local context, message, code = provider.context(contexts, options.spec, options.variant, peers)
  if not context then
    return nil, { message = message, errno = code }
  elseif peers then
    fired.describe(context, peers, provider.has_cookies)
  end
  returns.extend(context, provider, options)
  context.registers_read = {}
  local compiled, refusal = compiler.compile(fn, {
    kind = kind, context = context, arch = linux.architecture(), pid_namespace = namespace.own(),
    describe_map = describe_map, services = services, filter = options.filter, in_target = options.in_target,
    marks_verdicts = peers and may_fire_elsewhere(peers), variant = options.variant,
  })
  if compiled then
    compiled.registers_read = context.registers_read
  end
  return compiled, refusal --[[@as perfbpf.bpf.CompileFailure?]]
end

--- The map that a description stands for.
---@param described perfbpf.compiler.Map
---@param guard perfbpf.Guard takes it, if it is the program's own
---@return perfbpf.Map?, string?, integer?
local function find_or_create(described, guard)
  if described.origin then
    return described.origin
  elseif described.open then
    return described.open(guard)
  elseif described.drops_of then
    return described.drops_of.origin:drop_counter()
  end
  local map, message, code = guard:hold(Map.open {
    type = described.type, name = described.name, value = described.value,
    max_entries = described.max_entries,
  })
  if not map or not described.contents then
    return map, message, code
  end
  local filled, reason, fill_code = map:set(0, described.contents)
  return filled and map, reason, fill_code
end

--- The instructions, with each map's file descriptor in its places.
---@param compiled { instructions: string, relocations: { instruction: integer, map: any }[] }
---@param maps table<any, perfbpf.Map> by what the relocations call them
---@return string
function compile.relocate(compiled, maps)
  local pieces, copied = {}, 0
  for _, relocation in ipairs(compiled.relocations) do
    local immediate = relocation.instruction * INSTRUCTION_SIZE + IMMEDIATE_OFFSET
    pieces[#pieces + 1] = compiled.instructions:sub(copied + 1, immediate)
    pieces[#pieces + 1] = ("<i4"):pack(maps[relocation.map]:fileno())
    copied = (relocation.instruction + 1) * INSTRUCTION_SIZE
  end
  return table.concat(pieces) .. compiled.instructions:sub(copied + 1)
end

--- The second half of `compile.program`.
---@param kind string
---@param compiled perfbpf.compiler.Compiled
---@param name string
---@param spec? perfbpf.event.Spec
---@param provider? perfbpf.bpf.Provider in place of the kind's own
---@return perfbpf.Program?, string?, integer?, string? log
function compile.load(kind, compiled, name, spec, provider)
  provider = provider or providers.named(kind)
  local fields, message, code
  if provider.load_fields then
    fields, message, code = provider.load_fields(assert(spec))
    if not fields then
      return nil, message, code
    end
  end
  local guard <close> = handle.guard()
  local maps = {}
  for _, described in ipairs(compiled.maps) do
    maps[described], message, code = find_or_create(described, guard)
    if not maps[described] then
      return nil, message, code
    end
  end
  local program, refusal, load_code, log = Program.from_instructions {
    type = provider.program_type, name = name,
    load_fields = fields or { expected_attach_type = provider.attach_type },
    instructions = compile.relocate(compiled, maps), lines = compiled.lines, keep = maps,
  }
  if not program then
    return nil, refusal, load_code, log
  end
  for _, map in ipairs(guard:release()) do
    program:own(map)
  end
  program.loaded_for = fields and assert(spec).probe_name
  program.attach_type = provider.attach_type
  program.listing = compiled.listing
  program.companions = companions.of(compiled)
  program.script_maps = {}
  for described in pairs(maps) do
    if described.origin then
      program.script_maps[described.origin] = compiled.updated_in_place[described] or false
    end
  end
  losses.count_in(program, compiled, maps)
  program.takes_stacks, program.passes_samples = compiled.takes_stacks, compiled.passes_samples
  return program
end

---@param failure perfbpf.bpf.CompileFailure
---@return nil, string, integer
function compile.refuse(failure)
  return nil, failure.message, failure.errno or errno.EINVAL
end

--- Compiles a function for one kind of probe, and loads it. The program is `quiet`: the library's
--- tools word their own notes.
---@param kind string a provider's
---@param fn function
---@param options perfbpf.bpf.CompileOptions
---@return perfbpf.Program?, string?, integer?, string? log
function compile.program(kind, fn, options)
  local compiled, failure = compile.translate(kind, fn, options)
  if not compiled then
    return compile.refuse(assert(failure))
  end
  local name = options.name or compile.name_of(fn)
  local program, message, code, log = compile.load(kind, compiled, name, options.spec)
  if not program then
    return nil, message, code, log
  end
  program.quiet = true
  return program
end

--- Runs a function on a raw tracepoint, for every task.
---@param tracepoint string such as "sched_switch"
---@param fn function
---@return perfbpf.Program? program closing it detaches it
---@return string? message
---@return integer? errno
function compile.hook(tracepoint, fn)
  local program, message, code = compile.program("raw_tracepoint", fn, { name = "pb_" .. tracepoint })
  if not program then
    return nil, message, code
  end
  local link, refusal, attach_code = program:attach_raw_tracepoint(tracepoint)
  if not link then
    program:close()
    return nil, refusal, attach_code
  end
  return program
end

return compile
