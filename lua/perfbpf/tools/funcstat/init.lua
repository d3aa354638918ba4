-- pb.funcstat: what each thread's counters advance between entry to a function and its return.
local Map = require "perfbpf.bpf.map"
local Set = require "perfbpf.perf.set"
local audit = require "perfbpf.tools.funcstat.audit"
local by_thread = require "perfbpf.tools.funcstat.by_thread"
local check = require "perfbpf.util.check"
local compile = require "perfbpf.bpf.compile"
local cpus = require "perfbpf.system.cpus"
local errno = require "perfbpf.util.errno"
local event = require "perfbpf.event"
local format = require "perfbpf.util.format"
local handle = require "perfbpf.util.handle"
local kernel_side = require "perfbpf.tools.funcstat.kernel_side"
local metrics = require "perfbpf.tools.funcstat.metrics"
local pairings = require "perfbpf.tools.funcstat.pairings"
local probe = require "perfbpf.bpf.probe"
local progress = require "perfbpf.report.progress"
local session = require "perfbpf.tools.session"
local targets = require "perfbpf.system.target"

local funcstat = {}

--- The options of `pb.funcstat`.
---@class perfbpf.FuncstatOptions
---@field max_threads? integer how many different threads may call the functions during the run; 8,192 by
--- default
---@field duration? number how many seconds to run for; it may also be given in the target
---@field progress? boolean whether a long run shows its progress; by default it does on a terminal
---@field returns? perfbpf.Returns how the functions' returns are detected
---@field inherit? boolean false leaves out the processes that the target starts, and spares other processes
--- the cost of the probes
---@field strict? boolean refuse instead of falling back

local RULES = {
  max_threads = check.range(1, 1 << 22), duration = check.seconds, progress = "boolean",
  returns = event.check_returns, inherit = "boolean", strict = "boolean",
}
local DEFAULT_THREADS, MOST_EVENTS = 8192, 32

---@class perfbpf.tools.FuncstatRun
---@field names string[] as they were given
---@field functions perfbpf.tools.Measured[]?
---@field notes string[] of all the links
---@field specs perfbpf.event.Specs
---@field options perfbpf.FuncstatOptions
---@field guard perfbpf.Guard
---@field target perfbpf.system.Target?
---@field set perfbpf.Set?
---@field maps perfbpf.tools.FuncstatMaps?
---@field links perfbpf.Link[]
---@field progress perfbpf.report.Progress?
---@field has_go boolean? some of the functions are Go's
---@field cpus integer[] those online at the start

---@param given any
---@return string[]
local function check_names(given)
  local names, seen = {}, {}
  check.type(given, "funcstat: the functions", "string|table")
  given = type(given) == "string" and { given } or given
  for _, name in ipairs(check.list(given, "funcstat: the functions")) do
    check.text(name, "funcstat: a function")
    if not seen[name] then
      seen[name] = true
      names[#names + 1] = name
    end
  end
  if #names == 0 then
    check.raise("funcstat: the list of functions is empty")
  end
  return names
end

---@param spec perfbpf.event.Spec
---@return string? problem
local function why_unfit(spec)
  if spec.kind == "tool" then
    return ("'%s' is not a counter; use task-clock, or the result's wall_time"):format(spec.name)
  elseif spec.variants[1].per_socket or spec.snapshot then
    return ("'%s' counts for a whole package, so it cannot be charged to a thread; use pb.stat")
      :format(spec.name)
  end
  return nil
end

---@param events perfbpf.Events
---@param target perfbpf.system.Target?
---@return perfbpf.event.Specs?, string?, integer?
local function parse_events(events, target)
  local parsed, message, code = event.parse(events, { target = target, metrics = "thread" })
  if not parsed then
    return nil, message, code
  end
  local specs = metrics.without_unfit(parsed, why_unfit)
  if not specs[1] then -- the programs need a counter
    specs[1] = assert(event.parse_one("task-clock"))
    specs[1].is_operand = true
  end
  if #specs > MOST_EVENTS then
    return nil, ("funcstat counts %d events at most, and was given %d%s"):format(MOST_EVENTS, #specs,
      specs.metrics and ", with those of the metrics; measure fewer at once" or ""), errno.EINVAL
  end
  for _, spec in ipairs(specs) do
    if why_unfit(spec) then
      return nil, why_unfit(spec), errno.EINVAL
    end
  end
  return specs
end

--- Opens the events on every CPU, and gives a map of counters for each that opens.
---@param run perfbpf.tools.FuncstatRun
---@return perfbpf.Map[]?, string?, integer?
local function open_counters(run)
  local set, message, code = run.guard:hold(Set.open(run.specs, targets.everything(),
    { strict = run.options.strict, rings = false, metrics = run.specs.metrics }))
  if not set then
    return nil, message, code
  end
  run.set, run.specs = set, set.specs
  local counters, map_of = {}, {}
  for index, spec in ipairs(run.specs) do
    counters[index], message, code = run.guard:hold(Map.open { type = "perf_event_array" })
    if message then
      return nil, message, code
    end
    map_of[spec] = { map = counters[index], filled = {} }
  end
  for _, descriptor in ipairs(set.descriptors) do
    local slots, cpu = map_of[descriptor.spec], descriptor.cpu
    if slots.filled[cpu] then
      return nil, ("'%s' takes several counters on one CPU; name one of them")
        :format(descriptor.spec.name), errno.EINVAL
    end
    slots.filled[cpu], message, code = slots.map:put_event(cpu, descriptor.event)
    if message then
      return nil, ("%s: %s"):format(descriptor.spec.name, message), code
    end
  end
  return counters
end

---@param run perfbpf.tools.FuncstatRun
---@return true?, string?, integer?
local function attach_hooks(run)
  local needed, optional = kernel_side.hooks(run.maps, run.specs)
  for _, hooks in ipairs { needed, optional } do
    for tracepoint, fn in pairs(hooks) do
      local program, message, code = run.guard:hold(compile.hook(tracepoint, fn))
      if not program and (hooks == needed or code ~= errno.ENOENT) then
        return nil, message, code
      end
    end
  end
  return true
end

---@param run perfbpf.tools.FuncstatRun
---@param batch perfbpf.tools.Batch
---@return function[]? on_entry_and_return
---@return string? message
---@return integer? errno
local function bodies_for(run, batch)
  if not batch.stacks then
    return { by_thread.probes(run.maps, batch) }
  end
  local by_place = require "perfbpf.tools.funcstat.by_place"
  if not run.maps.calls then
    local added, message, code = by_place.add_maps(run.maps, run.guard)
    if not added then
      return nil, message, code
    end
  end
  for _, spec in ipairs(batch.entries) do
    run.has_go = run.has_go or spec.variants[1].site.go ~= nil
  end
  return { by_place.probes(run.maps, batch) }
end

---@param run perfbpf.tools.FuncstatRun
---@param batch perfbpf.tools.Batch
---@return true?, string?, integer?
local function attach_batch(run, batch)
  local bodies, message, code = bodies_for(run, batch)
  if not bodies then
    return nil, message, code
  end
  local specs = batch.returns
  -- Of two probes on one instruction, as in an empty function, the kernel runs the later one first.
  for _, side in ipairs { "returns", "entries" } do
    -- A return counts only after its entry, which was filtered, and may be on another CPU.
    local link
    link, message, code = run.guard:hold(probe.attach(specs, bodies[side == "entries" and 1 or 2],
      run.target, {
        strict = run.options.strict, inherit = run.options.inherit, unfiltered = side == "returns",
        quiet = true, index_of = batch.index_of, notes = run.notes,
      }))
    if not link then
      return nil, message, code
    end
    run.links[#run.links + 1] = link
    specs = pairings.entries_among(batch, link.specs)
  end
  for _, spec in ipairs(specs) do
    run.functions[batch.index_of[spec]].is_probed = true
  end
  return true
end

---@param run perfbpf.tools.FuncstatRun
---@return true?, string?, integer?
local function attach_programs(run)
  local attached, message, code = attach_hooks(run)
  for _, batch in ipairs(pairings.batches(run.functions)) do
    if attached then
      attached, message, code = attach_batch(run, batch)
    end
  end
  return attached, message, code
end

--- The timer that shows a long run's progress, if anyone is watching.
---@param run perfbpf.tools.FuncstatRun
---@return table[] items
local function progress_items(run)
  local line = run.guard:hold(progress.new(run.options.progress))
  run.progress = line
  local function describe(seconds)
    local calls = 0
    for _, row in pairs(run.maps.rows) do
      calls = calls + row.calls
    end
    return ("funcstat: %.0f s, %s calls; Ctrl-C ends the run")
      :format(seconds, format.number(calls))
  end
  return { (run.guard:hold(line:timer(describe))) }
end

---@param run perfbpf.tools.FuncstatRun
---@param target perfbpf.system.Target
---@return table? session
---@return string? message
---@return integer? errno
local function open(run, target)
  run.target = target
  local message, code
  run.functions, message, code = pairings.of(run.names, target, run.options.returns)
  if not run.functions then
    return nil, message, code
  end
  local counters, attached
  counters, message, code = open_counters(run)
  if not counters then
    return nil, message, code
  end
  local most_threads = run.options.max_threads or DEFAULT_THREADS
  run.maps, message, code = kernel_side.maps(#counters, run.functions, most_threads, run.guard)
  if not run.maps then
    return nil, message, code
  end
  run.maps.counters = counters
  attached, message, code = attach_programs(run)
  return attached and {
    start = function() return run.maps.running:set(0, 1) end,
    stop = function()
      run.progress:close()
      return run.maps.running:set(0, 0)
    end,
    items = progress_items(run),
  }, message, code
end

--- Measures calls to functions: their number, their wall time, and the events that the calling thread caused
--- during them. A recursive function's counts are taken once, at the outermost call.
---@param functions string|string[] "FILE:NAME", "kprobe:NAME", or a name in the target's program; NAME
--- may be a glob
---@param events? perfbpf.Events events and metrics; if left out, "task-clock"
---@param target? any a `RunTarget`, a `Child`, or a Lua function to call
---@param options? perfbpf.FuncstatOptions
---@return perfbpf.FuncstatResult? result
---@return string? message
---@return integer? errno
function funcstat.funcstat(functions, events, target, options)
  local names = check_names(functions)
  events, target, options = session.arguments(events, target, options)
  options = check.options(options, "funcstat", RULES)
  local plan, reason, target_code = session.plan(target, options.duration)
  local specs, message, code = parse_events(events or "task-clock", plan and plan.subject)
  if not specs then
    return nil, message, code
  elseif not plan then
    return nil, reason, target_code
  end
  local guard <close> = handle.guard()
  local run = {
    names = names, specs = specs, options = options, guard = guard, links = {}, notes = {},
    cpus = cpus.online(),
  }
  local outcome
  outcome, message, code = session.run(plan, function(resolved)
    return open(run, resolved)
  end)
  if not outcome then
    return nil, message, code
  end
  return audit.conclude(run, outcome)
end

return funcstat
