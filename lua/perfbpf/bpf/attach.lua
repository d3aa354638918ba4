-- Attaches programs to named events, with the defaults that make them fire.
local Link = require "perfbpf.bpf.link"
local check = require "perfbpf.util.check"
local errno = require "perfbpf.util.errno"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local precision = require "perfbpf.perf.precision"
local rules = require "perfbpf.bpf.attach_rules"
local targets = require "perfbpf.system.target"

local attach = {}

--- How to attach to an event.
---@class perfbpf.AttachOptions
---@field period? integer Runs the program on every nth event.
---@field frequency? integer Runs it about so many times a second.
---@field pages? integer The size of each CPU's ring, for `link:reader()`.
---@field count? boolean Counts for `link:read()`; off by default on probes, as it adds a probe.
---@field strict? boolean Turns fallbacks into refusals.

attach.OPTIONS = {
  period = check.range(1), frequency = check.range(1), pages = check.range(1), count = "boolean",
  strict = "boolean",
}

---@class perfbpf.bpf.AttachJob
---@field target perfbpf.system.Target
---@field options table
---@field notes string[]
---@field guard perfbpf.Guard

local DEFAULT_FREQUENCY = 999
local NO_ROOM = { [errno.EMFILE] = true, [errno.ENOMEM] = true, [errno.EPERM] = true }
local SAMPLE_IP, SAMPLE_TID, SAMPLE_ADDR, SAMPLE_CALLCHAIN = 1 << 0, 1 << 1, 1 << 3, 1 << 5

---@param spec perfbpf.event.Spec
---@param attr perfbpf.Attr
---@param program perfbpf.Program
---@param options table
local function add_sampling_defaults(spec, attr, program, options)
  if options.period then
    attr.sample_period = options.period
  elseif options.frequency then
    attr.sample_freq = options.frequency
  elseif attr.sample_period == 0 and not (spec.given.sample_period or spec.given.sample_freq) then
    if rules.is_continuous(spec) then
      attr.sample_freq = DEFAULT_FREQUENCY
    else
      attr.sample_period = 1
    end
  end
  -- A precise event fills in only the fields that are asked for, even for a program.
  local wanted = attr.sample_type == 0 and SAMPLE_IP | SAMPLE_TID | SAMPLE_ADDR or SAMPLE_ADDR
  if program.takes_stacks and precision.is_asked(spec, attr) then
    wanted = wanted | SAMPLE_CALLCHAIN
  end
  attr.sample_type = attr.sample_type | wanted
  precision.prevent_batches(spec, attr)
end

--- Checks one variant, and attaches to it now if it is a tracepoint or a probe.
---@param job perfbpf.bpf.AttachJob
---@param spec perfbpf.event.Spec
---@param variant table
---@param program perfbpf.Program
---@return true?, string?, integer?
local function prepare_variant(job, spec, variant, program)
  local reason = rules.wrong_type(program, spec)
  if reason then
    return rules.refuse(program, spec, reason)
  elseif rules.is_tracing(spec) then
    if job.options.period or job.options.frequency then
      return rules.refuse(program, spec, ("a program runs on every hit of a %s; give no period or "
        .. "frequency"):format(spec.kind))
    elseif spec.cpus then
      return rules.refuse(program, spec, ("the term 'cpu' cannot confine a program on a %s; put cpu in "
        .. "the target"):format(spec.kind))
    end
    return require("perfbpf.bpf.attach_traced").attach(job, spec, variant, program)
  end
  add_sampling_defaults(spec, variant.attr, program, job.options)
  reason = rules.never_fires(variant.attr)
  if reason then
    return rules.refuse(program, spec, reason)
  end
  return true
end

---@param job perfbpf.bpf.AttachJob
---@param specs perfbpf.event.Spec[]
---@param programs table<table, perfbpf.Program> by variant
---@param has_records boolean
---@return perfbpf.Set?, string?, integer?
local function open_events(job, specs, programs, has_records)
  local options = {
    strict = job.options.strict, rings = has_records or rules.can_be_throttled(specs),
    only_throttles = not has_records,
    pages = job.options.pages or rules.default_pages(programs[specs[1].variants[1]]),
  }
  if not rules.is_tracing(specs[1]) then
    ---@param descriptor table
    function options.prepare(descriptor)
      return rules.set_program(programs[descriptor.variant], descriptor.spec, descriptor.event)
    end
  end
  local open = require("perfbpf.perf.set").open_specs
  local set, message, code = job.guard:hold(open(specs, job.target, options))
  if options.rings and not has_records and NO_ROOM[code] then
    options.rings = false
    local reason = message
    set, message, code = job.guard:hold(open(specs, job.target, options))
    if set then
      notes.add(job.notes, "link:stats() cannot tell of throttling, which shows only in rings: " .. reason)
    end
  end
  return set, message, code
end

--- Opens the events, attaches and enables. With `options.filtered` the programs apply the target by
--- themselves.
---@param specs perfbpf.event.Spec|perfbpf.event.Spec[]
---@param target perfbpf.system.Target
---@param options table
---@param program_for fun(variant: table, spec: table): perfbpf.Program?, string?, integer?, string?
---@return perfbpf.Link?, string?, integer?, string? log
function attach.link(specs, target, options, program_for)
  specs = specs.variants and { specs } or specs
  if options.period and options.frequency then
    check.raise("give a period or a frequency, not both")
  end
  local guard <close> = handle.guard()
  local job = { target = target, options = options, notes = {}, guard = guard }
  local by_variant, programs, names = {}, {}, {}
  for index, spec in ipairs(specs) do
    if spec.kind == "tool" then
      return nil, spec.name .. " is no kernel event, so no program can run on it", errno.EINVAL
    end
    for _, variant in ipairs(spec.variants) do
      local program, message, code, log = program_for(variant, spec)
      if not program then
        return nil, message, code, log
      end
      local prepared, reason, failure = prepare_variant(job, spec, variant, program)
      if not prepared then
        return nil, reason, failure
      end
      programs[#programs + 1] = not by_variant[program] and program or nil
      by_variant[variant], by_variant[program] = program, program
    end
    for _, sentence in ipairs(spec.notes or {}) do
      notes.add(job.notes, sentence)
    end
    names[index] = spec.name
  end
  local is_sampled = not rules.is_tracing(specs[1])
  local has_records = rules.has_records(programs[1], specs[1])
  local set
  if is_sampled or options.count or options.count == nil and specs[1].kind == "tracepoint" then
    local message, code
    set, message, code = open_events(job, specs, by_variant, has_records)
    if not set then
      return nil, message, code
    end
  end
  return Link.new {
    name = ("%s, for %s"):format(table.concat(names, ","), targets.describe(target)),
    programs = programs, owned = guard:release(), set = set, has_records = has_records, notes = job.notes,
    uncounted = "attach it with count = true",
  }
end

--- Attaches to events that are already parsed.
---@param program perfbpf.Program
---@param specs perfbpf.event.Spec[]
---@param target perfbpf.system.Target
---@param options table
---@return perfbpf.Link?, string?, integer?, string? log
function attach.specs(program, specs, target, options)
  local own_way = program.attach_spec
  if not own_way then
    return attach.link(specs, target, options, function() return program end)
  end
  return Link.gather(specs, function(spec)
    return own_way(program, spec, target, options)
  end)
end

---@param program perfbpf.Program
---@param event any
---@param where any
---@param given any
---@return perfbpf.Link?, string?, integer?, string? log
function attach.event(program, event, where, given)
  local options = check.options(given, "attach_perf_event", attach.OPTIONS)
  local target, message, code = targets.resolve(where, "cpus")
  if not target then
    return nil, message, code
  end
  local pid = target.kind == "process" and target.pid or target.kind == "thread" and target.tid
  local specs
  specs, message, code = require("perfbpf.event").parse(event, { pid = pid or nil })
  if not specs then
    return nil, message, code
  end
  return attach.specs(program, specs, target, options)
end

return attach
