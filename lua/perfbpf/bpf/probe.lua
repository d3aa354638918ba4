-- pb.probe: compiles a Lua function for an event and a target, and attaches it.
local attach = require "perfbpf.bpf.attach"
local check = require "perfbpf.util.check"
local companions = require "perfbpf.bpf.companions"
local compile = require "perfbpf.bpf.compile"
local event = require "perfbpf.event"
local filters = require "perfbpf.bpf.filter"
local handle = require "perfbpf.util.handle"
local losses = require "perfbpf.bpf.losses"
local notes = require "perfbpf.util.notes"
local providers = require "perfbpf.bpf.providers"
local targets = require "perfbpf.system.target"

local probe = {}

--- The options of `pb.probe`.
---@class perfbpf.ProbeOptions: perfbpf.AttachOptions
---@field filter? boolean false runs the function for every task; `k.in_target()` still tells

---@class perfbpf.Link
---@field program? perfbpf.Program What `pb.probe` compiled its function to.

--- The options of `pb.probe`, and those that only the library gives.
---@class perfbpf.bpf.ProbeOptions: perfbpf.ProbeOptions
---@field unfiltered? boolean the function may run for other tasks too
---@field quiet? boolean no notes on what `link:stats()` counts, as the caller words its own
---@field notes? string[] the list for the link's notes, if it shares one

local RULES = check.join_rules(attach.OPTIONS, { filter = "boolean" })

---@class perfbpf.bpf.Programs
---@field list perfbpf.Program[]
---@field by_variant table<perfbpf.event.Variant, perfbpf.Program>

--- Loads one program for all of the event's sites, or several if the provider tells them apart.
---@param spec perfbpf.event.Spec
---@param provider perfbpf.bpf.Provider
---@param fn function
---@param tests { filter: function?, in_target: function? }
---@param guard perfbpf.Guard
---@return perfbpf.bpf.Programs?, string?, integer?, string? log
local function load_programs(spec, provider, fn, tests, guard)
  local programs, by_key = { list = {}, by_variant = {} }, {}
  for _, variant in ipairs(spec.variants) do
    local key = provider.program_key and provider.program_key(variant) or ""
    if not by_key[key] then
      local program, message, code, log = guard:hold(compile.program(provider.kind, fn, {
        spec = spec, variant = variant, filter = tests.filter, in_target = tests.in_target,
      }))
      if not program then
        return nil, message, code, log
      end
      by_key[key] = program
      table.insert(programs.list, program)
    end
    programs.by_variant[variant] = by_key[key]
  end
  return programs
end

--- `pb.probe`, for arguments that are already checked.
---@param spec perfbpf.event.Spec
---@param fn function
---@param target perfbpf.system.Target
---@param options perfbpf.bpf.ProbeOptions
---@return perfbpf.Link?, string?, integer?, string? log
function probe.attach(spec, fn, target, options)
  local provider, message, code = providers.of(spec)
  if not provider then
    return nil, message, code
  end
  local guard <close> = handle.guard()
  local runs_for_all, filter, tests = options.filter == false, nil, {}
  if (provider.sees_every_task or runs_for_all) and not options.unfiltered then
    filter, message, code = guard:hold(filters.open(target, options.inherit))
    if not filter then
      return nil, message, code
    end
    tests[runs_for_all and "in_target" or "filter"] = filter.test
  end
  local programs, refusal, load_code, log = load_programs(spec, provider, fn, tests, guard)
  if not programs then
    return nil, refusal, load_code, log
  end
  local link
  link, message, code = attach.link {
    specs = { spec }, program_of = programs.by_variant, options = options,
    target = runs_for_all and targets.everything() or target, is_filtered = provider.sees_every_task,
  }
  if not link then
    return nil, message, code
  end
  local held = guard:release()
  for index = #held, 1, -1 do
    link:own(held[index])
  end
  link.program = programs.list[1]
  notes.add_all(link.notes, filter and filter.notes or {})
  losses.watch(link, { programs = programs.list, filter = filter, quiet = options.quiet })
  return companions.start(programs.list, { link = link, specs = { spec }, target = target, options = options })
end

--- Compiles a Lua function to BPF and runs it in the kernel each time that the target causes the
--- event. The link's `program` is what it was compiled to.
---@param given perfbpf.OneEvent
---@param fn fun(ctx: table): any
---@param target? perfbpf.Child|perfbpf.TargetOptions|"self" all CPUs by default
---@param options? perfbpf.ProbeOptions
---@return perfbpf.Link? link
---@return string? message
---@return integer? errno
---@return string? log the verifier's
function probe.probe(given, fn, target, options)
  check.type(fn, "probe: the second argument", "function")
  local checked = check.options(options, "probe", RULES)
  local resolved, message, code = targets.resolve(target, "cpus")
  if not resolved then
    return nil, message, code
  end
  local spec
  spec, message, code =
    event.parse_one(given, { target = resolved, parsers = providers.PARSERS, returns = checked.returns })
  if not spec then
    return nil, message, code
  end
  return probe.attach(spec, fn, resolved, checked)
end

return probe
