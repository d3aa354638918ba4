-- pb.probe: compiles a Lua function for some events and a target, and attaches it.
local Link = require "perfbpf.bpf.link"
local attach = require "perfbpf.bpf.attach"
local check = require "perfbpf.util.check"
local companions = require "perfbpf.bpf.companions"
local event = require "perfbpf.event"
local filters = require "perfbpf.bpf.filter"
local handle = require "perfbpf.util.handle"
local hit_counts = require "perfbpf.bpf.hit_counts"
local losses = require "perfbpf.bpf.losses"
local notes = require "perfbpf.util.notes"
local probe_programs = require "perfbpf.bpf.probe_programs"
local providers = require "perfbpf.bpf.providers"
local shortcuts = require "perfbpf.bpf.shortcuts"
local targets = require "perfbpf.system.target"

local probe = {}

--- The options of `pb.probe`.
---@class perfbpf.ProbeOptions: perfbpf.AttachOptions
---@field filter? boolean False runs the function for every task, and not only for the target's.
--- `k.in_target()` then tells which tasks are the target's.
---@field max_calls? integer How many calls may be in progress at once, when a return probe uses
--- `k.duration()` or the call's arguments; 8,192 by default.

---@class perfbpf.Link
---@field program? perfbpf.Program The program that `pb.probe` compiled its function to; the first, if the
--- events needed several.

--- The options of `pb.probe`, and those that only the library gives.
---@class perfbpf.bpf.ProbeOptions: perfbpf.ProbeOptions
---@field unfiltered? boolean the function may run for other tasks too
---@field quiet? boolean no notes on what `link:stats()` counts, as the caller words its own
---@field notes? string[] the list for the link's notes, if it shares one
---@field output? fun(line: string): any takes the lines that the function prints
---@field index_of? table<perfbpf.event.Spec, integer> from 1, in place of each event's place in the list

---@class perfbpf.bpf.Attachment
---@field program_of table<perfbpf.event.Variant, perfbpf.Program>
---@field index_of table<perfbpf.event.Spec, integer>

--- The rules of `pb.probe`'s options, for `check.options`.
probe.OPTIONS = check.join_rules(attach.OPTIONS, { filter = "boolean", max_calls = check.range(1, 1 << 24) })

--- What is known of a link before its programs are compiled.
---@class perfbpf.bpf.ProbePlan
---@field provider_of table<perfbpf.event.Spec, perfbpf.bpf.Provider>
---@field index_of table<perfbpf.event.Spec, integer>
---@field choose function picks a provider, as in bpf/shortcuts.lua
---@field traced perfbpf.event.Spec[] those whose programs the kernel runs for every task
---@field is_counted boolean

---@param specs perfbpf.event.Spec[]
---@param target perfbpf.system.Target
---@param options perfbpf.bpf.ProbeOptions
---@return perfbpf.bpf.ProbePlan?, string?, integer?
local function plan_for(specs, target, options)
  local choose = shortcuts.chooser { specs = specs, target = target, options = options }
  local plan = { choose = choose, provider_of = {}, index_of = {}, traced = {} }
  plan.is_counted = attach.is_counted(specs, options)
  for index, spec in ipairs(specs) do
    local provider, message, code = providers.of(spec)
    if not provider then
      return nil, message, code
    end
    plan.provider_of[spec] = choose(spec, provider)
    plan.index_of[spec] = (options.index_of or {})[spec] or index
    if provider.sees_every_task then
      table.insert(plan.traced, spec)
    end
  end
  return plan
end

--- Opens what the programs test before the function runs: the target's filter, and the counts.
---@param plan perfbpf.bpf.ProbePlan
---@param target perfbpf.system.Target
---@param options perfbpf.bpf.ProbeOptions
---@param guard perfbpf.Guard
---@return { filter: perfbpf.bpf.Filter?, passes: function?, in_target: function?, hits: table? }?
---@return string? message
---@return integer? errno
local function open_tests(plan, target, options, guard)
  local tests, runs_for_all = {}, options.filter == false
  local message, code
  if (plan.traced[1] or runs_for_all) and not options.unfiltered then
    tests.filter, message, code = guard:hold(filters.open(target, options.inherit))
    if not tests.filter then
      return nil, message, code
    end
    tests[runs_for_all and "in_target" or "passes"] = tests.filter.test
  end
  if plan.traced[1] and plan.is_counted then
    tests.hits, message, code = hit_counts.open(plan.traced, plan.index_of, guard)
    if not tests.hits then
      return nil, message, code
    end
  end
  return tests
end

--- Compiles a program's function again, for one event. The link closes with the program.
---@param program perfbpf.Program
---@param fn function
---@param spec perfbpf.event.Spec
---@param target perfbpf.system.Target
---@param options perfbpf.AttachOptions
---@return perfbpf.Link?, string?, integer?, string? log
function probe.attach_again(program, fn, spec, target, options)
  local link, message, code, log = probe.attach({ spec }, fn, target, options --[[@as table]])
  if link then
    program:own(link)
    program.listing = program.listing or link.program.listing
  end
  return link, message, code, log
end

--- Whether a program was loaded for a shortcut, and so suits no perf event.
---@param program perfbpf.Program
---@param provider perfbpf.bpf.Provider that it was compiled for
---@return boolean
local function is_for_shortcut(program, provider)
  local original = provider.original
  return original ~= nil and (program.attach_type ~= nil or program.type ~= original.program_type)
end

--- `pb.probe`, for arguments that are already checked. `pb.links` does not list the link.
---@param specs perfbpf.event.Spec[]
---@param fn function
---@param target perfbpf.system.Target
---@param options perfbpf.bpf.ProbeOptions
---@return perfbpf.Link?, string?, integer?, string? log
function probe.attach(specs, fn, target, options)
  local link_target = options.filter == false and targets.everything() or target
  local plan, message, code = plan_for(specs, link_target, options)
  if not plan then
    return nil, message, code
  end
  local guard <close> = handle.guard()
  local tests
  tests, message, code = open_tests(plan, target, options, guard)
  if not tests then
    return nil, message, code
  end
  local programs, refusal, load_code, log = probe_programs.load {
    specs = specs, provider_of = plan.provider_of, index_of = plan.index_of, fn = fn,
    choose = plan.choose, filter = tests.passes, count = tests.hits and tests.hits.count,
    in_target = tests.in_target, shared = { guard = guard, options = options },
  }
  if not programs then
    return nil, refusal, load_code, log
  end
  local prepared, link
  prepared, message, code = companions.prepare(programs.list, target, options, guard)
  if not prepared then
    return nil, message, code
  end
  link, message, code = attach.link {
    specs = specs, program_of = programs.by_variant, provider_of = plan.provider_of,
    cookie_of = plan.index_of, options = options, target = link_target, is_filtered = true, hits = tests.hits,
    is_counted = plan.is_counted,
  }
  if not link then
    return nil, message, code
  end
  local held = guard:release()
  for index = #held, 1, -1 do
    link:own(held[index])
  end
  link.program = programs.list[1]
  if is_for_shortcut(link.program, plan.provider_of[specs[1]]) then
    link.program.attach_spec = function(program, ...) return probe.attach_again(program, fn, ...) end
  end
  losses.watch(link, { programs = programs.list, filter = tests.filter, quiet = options.quiet })
  notes.add_all(link.notes, tests.filter and tests.filter.notes or {})
  return companions.start(programs.list, {
    link = link, specs = link.specs, program_of = programs.by_variant, index_of = plan.index_of,
    target = target, options = options,
  })
end

--- As `attach`, for events as the script wrote them.
---@param events perfbpf.Events
---@param fn function
---@param target perfbpf.system.Target
---@param options perfbpf.bpf.ProbeOptions
---@return perfbpf.Link?, string?, integer?, string? log
function probe.attach_events(events, fn, target, options)
  local list, message, code = event.parse(events, {
    target = target, parsers = providers.PARSERS, returns = options.returns, defers_ids = true,
  })
  if not list then
    return nil, message, code
  end
  return probe.attach(list, fn, target, options)
end

--- Attaches a Lua function to events, and returns at once. The function is compiled to BPF, and runs in the
--- kernel each time that the target causes one of the events. `link.program` is the compiled program.
---@param events perfbpf.Events one event, a list or a glob
---@param fn fun(ctx: table): any the kernel-side function; see docs/kernel-lua.md
---@param target? perfbpf.Child|perfbpf.TargetOptions|"self" all CPUs by default
---@param options? perfbpf.ProbeOptions
---@return perfbpf.Link? link
---@return string? message
---@return integer? errno
---@return string? log the verifier's
function probe.probe(events, fn, target, options)
  check.type(fn, "probe: the second argument", "function")
  local checked = check.options(options, "probe", probe.OPTIONS)
  local resolved, message, code = targets.resolve(target, "cpus")
  if not resolved then
    return nil, message, code
  end
  return targets.bind(resolved, Link.publish(probe.attach_events(events, fn, resolved, checked)))
end

return probe
