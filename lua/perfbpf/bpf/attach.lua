-- Attaches programs to events: checks what holds for every kind of probe, and leaves the rest to the
-- kind's provider.
local Link = require "perfbpf.bpf.link"
local check = require "perfbpf.util.check"
local event = require "perfbpf.event"
local handle = require "perfbpf.util.handle"
local hidden_hits = require "perfbpf.perf.hidden_hits"
local notes = require "perfbpf.util.notes"
local providers = require "perfbpf.bpf.providers"
local rules = require "perfbpf.bpf.attach_rules"
local specs = require "perfbpf.event.spec"
local targets = require "perfbpf.system.target"

local attach = {}

--- How a BPF program is attached to an event.
---@class perfbpf.AttachOptions
---@field period? integer Runs the program on every nth event.
---@field frequency? integer Runs the program about this many times a second.
---@field pages? integer The size of each CPU's ring in pages, for `link:reader()`.
---@field count? boolean Whether the events are also counted, for `link:read()`. They are by default, except
--- where all of them are probes.
---@field inherit? boolean False leaves out the processes that the target starts, and spares other processes
--- the cost of a uprobe.
---@field returns? perfbpf.Returns How a `uretprobe` detects its function's return.
---@field strict? boolean Refuse instead of falling back.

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
---@field provider_of? table<perfbpf.event.Spec, perfbpf.bpf.Provider> in place of each kind's own
---@field cookie_of? table<perfbpf.event.Spec, integer> for the programs to tell which event fired
---@field is_counted? boolean `link:read()` is to give the counts of tracepoints and probes
---@field hits? perfbpf.bpf.HitCounts the programs count those of tracepoints and probes themselves

--- What a provider's `attach` is given: all the sites of all its events at once.
---@class perfbpf.bpf.AttachJob: perfbpf.bpf.AttachRequest
---@field tasks_of table<perfbpf.event.Spec, integer[]> those to bind a probe to; -1 stands for none
---@field bound_tasks? integer[] those of a filtered uprobe, once they are known
---@field is_refused table<perfbpf.event.Variant, true> the sites that are not to be tried again
---@field notes string[] the link's
---@field guard perfbpf.Guard what it holds closes with the link, or after a refusal

--- What a provider's `attach` gives.
---@class perfbpf.bpf.Attached
---@field set? perfbpf.Set what `link:read()` reads
---@field left_out? table<perfbpf.event.Spec, true> the events of globs that the kernel refused
---@field checks? fun()[] each leaves a note if something has gone wrong so far
---@field has_records? boolean the set has something for `link:reader()`

--- Whether a link on these events counts their hits. By default it does, unless all are probes.
---@param list perfbpf.event.Spec[]
---@param options perfbpf.AttachOptions
---@return boolean
function attach.is_counted(list, options)
  if options.count ~= nil then
    return options.count
  end
  for _, spec in ipairs(list) do
    local provider = providers.of(spec)
    if spec.kind == "tracepoint" or provider and not provider.sees_every_task then
      return true
    end
  end
  return false
end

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
---@param list string[] the link's notes
---@param guard perfbpf.Guard
---@return perfbpf.bpf.AttachJob
local function new_job(request, own_specs, list, guard)
  local job = { specs = own_specs, tasks_of = {}, is_refused = {}, notes = list, guard = guard }
  return setmetatable(job, { __index = request }) --[[@as perfbpf.bpf.AttachJob]]
end

--- One job for each way of attaching. Uprobes and tracepoints, for one, have the same.
---@param request perfbpf.bpf.AttachRequest
---@param list string[] the link's notes
---@param guard perfbpf.Guard
---@return { job: perfbpf.bpf.AttachJob, attach: function }[]?, string?, integer?
local function jobs_of(request, list, guard)
  local jobs, by_way = {}, {}
  for _, spec in ipairs(request.specs) do
    local provider, message, code = providers.of(spec)
    provider = request.provider_of and request.provider_of[spec] or provider
    if not provider then
      return nil, message, code
    elseif not by_way[provider.attach] then
      by_way[provider.attach] = new_job(request, {}, list, guard)
      jobs[#jobs + 1] = { job = by_way[provider.attach], attach = provider.attach }
    end
    local job = by_way[provider.attach]
    table.insert(job.specs, spec)
    local fits
    fits, message, code = check_event(job, spec, provider)
    if fits then
      fits, message, code = notes.fallbacks(list, request.options.strict, spec.fallbacks or {})
    end
    if not fits then
      return nil, message, code
    end
    notes.add_all(list, spec.notes or {})
  end
  return jobs
end

---@param request perfbpf.bpf.AttachRequest
---@return perfbpf.Program[]
local function programs_of(request)
  local programs, is_listed = {}, {}
  for _, spec in ipairs(request.specs) do
    for _, variant in ipairs(spec.variants) do
      local program = request.program_of[variant]
      if not is_listed[program] then
        is_listed[program] = true
        programs[#programs + 1] = program
      end
    end
  end
  return programs
end

--- Adds what one job has attached to the fields of a link.
---@param fields table
---@param attached perfbpf.bpf.Attached
local function take_in(fields, attached)
  fields.sets[#fields.sets + 1] = attached.set
  if attached.set and (attached.has_records or attached.set.rings or not fields.set) then
    fields.set, fields.has_records = attached.set, attached.has_records
  end
  for _, review in ipairs(attached.checks or {}) do
    table.insert(fields.checks, review)
  end
  for spec in pairs(attached.left_out or {}) do
    fields.left_out[spec] = true
  end
end

--- Attaches the programs, which then run at once.
---@param request perfbpf.bpf.AttachRequest
---@return perfbpf.Link?, string?, integer?
function attach.link(request)
  if request.options.period and request.options.frequency then
    check.raise("give a period or a frequency, not both")
  end
  local guard <close> = handle.guard()
  local fields = { notes = request.options.notes or {}, sets = {}, checks = {}, left_out = {}, specs = {} }
  local jobs, message, code = jobs_of(request, fields.notes, guard)
  if not jobs then
    return nil, message, code
  end
  for _, each in ipairs(jobs) do
    local attached, refusal, attach_code = each.attach(each.job)
    if not attached then
      return nil, refusal, attach_code
    end
    take_in(fields, attached)
  end
  for _, spec in ipairs(request.specs) do
    if not fields.left_out[spec] then
      table.insert(fields.specs, spec)
    end
  end
  if not request.is_counted then
    fields.uncounted = "attach it with count = true"
  end
  fields.name = ("%s, for %s"):format(rules.brief_names(request.specs), targets.describe(request.target))
  fields.programs, fields.hits, fields.owned = programs_of(request), request.hits, guard:release()
  local link = Link.new(fields)
  if link.programs[1].can_return_zero then
    hidden_hits.watch_link(link, link.programs[1].name)
  end
  return link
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
  return attach.link {
    specs = list, program_of = program_of, target = target, options = options,
    is_counted = attach.is_counted(list, options),
  }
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
    return targets.bind(target, attach.program(program, list, target, options))
  end
  local function attach_one(spec) return program:attach_spec(spec, target, options) end
  return targets.bind(target, Link.gather(list, attach_one))
end

--- `program:attach_raw_tracepoint`. It takes no target, and the kernel checks the program's type.
---@param program perfbpf.Program
---@param name string
---@return perfbpf.Link?, string?, integer?
function attach.to_raw_tracepoint(program, name)
  local spec = specs.without_attr("rawtracepoint", "rawtracepoint:" .. name)
  if not program.fd then
    return program:attach_spec(spec, targets.everything(), {})
  end
  local guard <close> = handle.guard()
  local request = {
    specs = { spec }, program_of = { [spec.variants[1]] = program }, options = {},
    target = targets.everything(),
  }
  local job = new_job(request, request.specs, {}, guard)
  local attached, message, code = providers.named(spec.kind).attach(job)
  if not attached then
    return nil, message, code
  end
  return Link.new { name = name, programs = { program }, owned = guard:release() }
end

return attach
