-- Attaches programs to events: checks what holds for every kind of probe, and leaves the rest to the
-- kind's provider.
local Link = require "perfbpf.bpf.link"
local check = require "perfbpf.util.check"
local event = require "perfbpf.event"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local providers = require "perfbpf.bpf.providers"
local rules = require "perfbpf.bpf.attach_rules"
local specs = require "perfbpf.event.spec"
local targets = require "perfbpf.system.target"

local attach = {}

--- How to attach to an event.
---@class perfbpf.AttachOptions
---@field period? integer Runs the program on every nth event.
---@field frequency? integer Runs it about so many times a second.
---@field pages? integer The size of each CPU's ring, for `link:reader()`.
---@field count? boolean Counts for `link:read()`; off by default on probes, as it adds a probe.
---@field inherit? boolean false leaves out the target's children, and spares other processes a uprobe's cost.
---@field returns? perfbpf.Returns How a `uretprobe` sees its function return.
---@field strict? boolean Turns fallbacks into refusals.

attach.OPTIONS = {
  period = check.range(1), frequency = check.range(1), pages = check.range(1), count = "boolean",
  inherit = "boolean", returns = event.check_returns, strict = "boolean",
}

--- What is to be attached.
---@class perfbpf.bpf.AttachRequest
---@field specs perfbpf.event.Spec[]
---@field program_of table<perfbpf.event.Variant, perfbpf.Program>
---@field target perfbpf.system.Target
---@field options perfbpf.AttachOptions|perfbpf.bpf.ProbeOptions
---@field is_filtered? boolean the programs turn other tasks' hits away by themselves

--- What a provider's `attach` is given: all the sites of all its events at once.
---@class perfbpf.bpf.AttachJob: perfbpf.bpf.AttachRequest
---@field tasks_of table<perfbpf.event.Spec, integer[]> those to bind a probe to; -1 stands for none
---@field notes string[] the link's
---@field guard perfbpf.Guard what it holds closes with the link, or after a refusal

--- What a provider's `attach` gives.
---@class perfbpf.bpf.Attached
---@field set? perfbpf.Set what `link:read()` reads
---@field uncounted? string the remedy when there is no set
---@field checks? fun()[] each leaves a note if something has gone wrong so far
---@field has_records? boolean the set has something for `link:reader()`

--- Refuses what cannot work on one event, and finds the tasks that it is to be bound to.
---@param job perfbpf.bpf.AttachJob
---@param spec perfbpf.event.Spec
---@param provider perfbpf.bpf.Provider
---@return any fits
---@return string? message
---@return integer? errno
local function check_event(job, spec, provider)
  local program = job.program_of[spec.variants[1]]
  local reason = rules.mismatch(program, spec, provider)
  if reason then
    return rules.refuse(program, spec, reason)
  elseif not provider.sees_every_task then
    return true
  elseif job.options.period or job.options.frequency then
    return rules.refuse(program, spec, ("a program runs on every hit of a %s; give no period or "
      .. "frequency"):format(spec.kind))
  elseif spec.cpus then
    return rules.refuse(program, spec, ("the term 'cpu' cannot confine a program on a %s; put cpu in "
      .. "the target"):format(spec.kind))
  end
  local tasks, message, code = rules.tasks_to_bind(job, program, spec, provider)
  job.tasks_of[spec] = tasks
  return tasks, message, code
end

---@param request perfbpf.bpf.AttachRequest
---@param own_specs perfbpf.event.Spec[] those of the request that the job covers
---@param guard perfbpf.Guard
---@return perfbpf.bpf.AttachJob
local function new_job(request, own_specs, guard)
  return {
    specs = own_specs, program_of = request.program_of, target = request.target, options = request.options,
    is_filtered = request.is_filtered, tasks_of = {}, notes = request.options.notes or {}, guard = guard,
  }
end

---@param job perfbpf.bpf.AttachJob
---@param provider perfbpf.bpf.Provider
---@param name string
---@return perfbpf.Link?, string?, integer?
local function make_link(job, provider, name)
  local attached, message, code = provider.attach(job)
  if not attached then
    return nil, message, code
  end
  local programs, is_listed = {}, {}
  for _, spec in ipairs(job.specs) do
    for _, variant in ipairs(spec.variants) do
      local program = job.program_of[variant]
      if not is_listed[program] then
        is_listed[program] = true
        programs[#programs + 1] = program
      end
    end
  end
  return Link.new {
    name = name, programs = programs, owned = job.guard:release(), notes = job.notes,
    set = attached.set, uncounted = attached.uncounted, has_records = attached.has_records,
    checks = attached.checks,
  }
end

--- Events whose providers attach in the same way, such as uprobes and kprobes, share a link.
---@alias perfbpf.bpf.Batch { specs: perfbpf.event.Spec[], providers: perfbpf.bpf.Provider[] }

---@param list perfbpf.event.Spec[]
---@return perfbpf.bpf.Batch[]?, string?, integer?
local function batches_of(list)
  local batches, by_way = {}, {}
  for _, spec in ipairs(list) do
    local provider, message, code = providers.of(spec)
    if not provider then
      return nil, message, code
    elseif not by_way[provider.attach] then
      by_way[provider.attach] = { specs = {}, providers = {} }
      batches[#batches + 1] = by_way[provider.attach]
    end
    table.insert(by_way[provider.attach].specs, spec)
    table.insert(by_way[provider.attach].providers, provider)
  end
  return batches
end

---@param request perfbpf.bpf.AttachRequest
---@param batch perfbpf.bpf.Batch
---@return perfbpf.Link?, string?, integer?
local function attach_batch(request, batch)
  local guard <close> = handle.guard()
  local job, names = new_job(request, batch.specs, guard), {}
  for index, spec in ipairs(batch.specs) do
    local fits, message, code = check_event(job, spec, batch.providers[index])
    if fits then
      fits, message, code = notes.fallbacks(job.notes, job.options.strict, spec.fallbacks or {})
    end
    if not fits then
      return nil, message, code
    end
    notes.add_all(job.notes, spec.notes or {})
    names[index] = spec.name
  end
  local name = ("%s, for %s"):format(table.concat(names, ","), targets.describe(job.target))
  return make_link(job, batch.providers[1], name)
end

--- Attaches the programs, which then run at once.
---@param request perfbpf.bpf.AttachRequest
---@return perfbpf.Link?, string?, integer?
function attach.link(request)
  if request.options.period and request.options.frequency then
    check.raise("give a period or a frequency, not both")
  end
  local batches, message, code = batches_of(request.specs)
  if not batches then
    return nil, message, code
  end
  return Link.gather(batches, function(batch) return attach_batch(request, batch) end)
end

--- Attaches one loaded program to every site of the events.
---@param program perfbpf.Program
---@param list perfbpf.event.Spec[]
---@param target perfbpf.system.Target
---@param options perfbpf.AttachOptions
---@return perfbpf.Link?, string?, integer?
function attach.program(program, list, target, options)
  local program_of = {}
  for _, spec in ipairs(list) do
    for _, variant in ipairs(spec.variants) do
      program_of[variant] = program
    end
  end
  return attach.link { specs = list, program_of = program_of, target = target, options = options }
end

--- `program:attach_perf_event`.
---@param program perfbpf.Program
---@param events any
---@param where any
---@param given any
---@return perfbpf.Link?, string?, integer?, string? log
function attach.to_events(program, events, where, given)
  local options = check.options(given, "attach_perf_event", attach.OPTIONS)
  local target, message, code = targets.resolve(where, "cpus")
  if not target then
    return nil, message, code
  end
  local list
  list, message, code =
    event.parse(events, { target = target, parsers = providers.PARSERS, returns = options.returns })
  if not list then
    return nil, message, code
  elseif not program.attach_spec then
    return attach.program(program, list, target, options)
  end
  return Link.gather(list, function(spec) return program:attach_spec(spec, target, options) end)
end

--- `program:attach_raw_tracepoint`. It takes no target, and the kernel checks the program's type.
---@param program perfbpf.Program
---@param name string
---@return perfbpf.Link?, string?, integer?
function attach.to_raw_tracepoint(program, name)
  local guard <close> = handle.guard()
  local spec = specs.without_attr("raw_tracepoint", name)
  local request = {
    specs = { spec }, program_of = { [spec.variants[1]] = program }, options = {},
    target = targets.everything(),
  }
  return make_link(new_job(request, request.specs, guard), providers.named(spec.kind), name)
end

return attach
