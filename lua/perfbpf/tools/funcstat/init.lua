-- pb.funcstat: what each thread's counters advance between entry to a function and its return.
local Map = require "perfbpf.bpf.map"
local Set = require "perfbpf.perf.set"
local audit = require "perfbpf.tools.funcstat.audit"
local check = require "perfbpf.util.check"
local compile = require "perfbpf.bpf.compile"
local cpus = require "perfbpf.system.cpus"
local errno = require "perfbpf.util.errno"
local event = require "perfbpf.event"
local format = require "perfbpf.util.format"
local handle = require "perfbpf.util.handle"
local kernel_side = require "perfbpf.tools.funcstat.kernel_side"
local probe = require "perfbpf.bpf.probe"
local progress = require "perfbpf.report.progress"
local session = require "perfbpf.tools.session"
local sites = require "perfbpf.event.sites"
local targets = require "perfbpf.system.target"

local funcstat = {}

--- The options of `pb.funcstat`.
---@class perfbpf.FuncstatOptions
---@field max_threads? integer how many threads may call the functions in all (default 8,192)
---@field duration? number seconds, as beside a target
---@field progress? boolean whether a long run shows its progress; by default on a terminal
---@field strict? boolean turns fallbacks into refusals

local RULES = {
  max_threads = check.range(1, 1 << 22), duration = check.seconds, progress = "boolean",
  strict = "boolean",
}
local DEFAULT_THREADS, MOST_EVENTS = 8192, 32

---@class perfbpf.tools.FuncstatRun
---@field names string[]
---@field specs perfbpf.event.Spec[]
---@field options perfbpf.FuncstatOptions
---@field guard perfbpf.Guard
---@field target perfbpf.system.Target?
---@field set perfbpf.Set?
---@field maps perfbpf.tools.FuncstatMaps?
---@field links perfbpf.Link[]
---@field progress perfbpf.report.Progress?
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

--- The probes for "FILE:FUNCTION", "kprobe:FUNCTION", or a bare function of the target's program.
---@param name string
---@param target perfbpf.system.Target
---@return perfbpf.event.Spec[]? entry_and_return
---@return string? message
---@return integer? errno
local function probes_of(name, target)
  local pid = targets.running_pid(target)
  local space, place = name:match("^([ku])probe:(.*)$")
  space, place = space or "u", place or name
  if space == "u" and not place:gsub("::", ""):find(":") then
    local path = pid and ("/proc/%d/exe"):format(pid) or target.child and target.child.path
    if not path then
      return nil, ("'%s' names no file; write FILE:FUNCTION, as in './app:parse' or 'libc:malloc', "
        .. "or kprobe:FUNCTION for the kernel's"):format(name), errno.EINVAL
    end
    place = path .. ":" .. place
  end
  local specs = {}
  for index, kind in ipairs { "probe:", "retprobe:" } do
    local spec, message, code = sites.parse(space .. kind .. place, target)
    if not spec then
      return nil, message, code
    end
    specs[index] = spec
  end
  return specs
end

---@param specs perfbpf.event.Spec[]
---@return string? problem
local function find_unfit(specs)
  if #specs > MOST_EVENTS then
    return ("funcstat counts %d events at most, and was given %d"):format(MOST_EVENTS, #specs)
  end
  for _, spec in ipairs(specs) do
    if spec.kind == "tool" then
      return ("'%s' is not a counter; use task-clock, or the result's wall_time"):format(spec.name)
    elseif spec.variants[1].per_socket or spec.snapshot then
      return ("'%s' counts for a whole package, so it cannot be charged to a thread; use pb.stat")
        :format(spec.name)
    end
  end
  return nil
end

--- Opens the events on every CPU, and gives a map of counters for each.
---@param run perfbpf.tools.FuncstatRun
---@return perfbpf.Map[]?, string?, integer?
local function open_counters(run)
  local set, message, code = run.guard:hold(Set.open(run.specs, targets.everything(),
    { strict = run.options.strict, rings = false }))
  if not set then
    return nil, message, code
  end
  run.set = set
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
---@param probes perfbpf.event.Spec[][]
---@return true?, string?, integer?
local function attach_programs(run, probes)
  local needed, optional = kernel_side.hooks(run.maps, run.specs)
  for _, hooks in ipairs { needed, optional } do
    for tracepoint, fn in pairs(hooks) do
      local program, message, code = run.guard:hold(compile.hook(tracepoint, fn))
      if not program and (hooks == needed or code ~= errno.ENOENT) then
        return nil, message, code
      end
    end
  end
  for index, specs in ipairs(probes) do
    local bodies = { kernel_side.probes(run.maps, index - 1, specs[1].kind == "kprobe") }
    for side, spec in ipairs(specs) do
      -- A return counts only after its entry, which was filtered, and may be on another CPU.
      local link, message, code = run.guard:hold(probe.attach(spec, bodies[side], run.target,
        { strict = run.options.strict, unfiltered = side == 2 }))
      if not link then
        return nil, message, code
      end
      run.links[#run.links + 1] = link
    end
  end
  return true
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
  local probes = {}
  for index, name in ipairs(run.names) do
    local specs, message, code = probes_of(name, target)
    if not specs then
      return nil, message, code
    end
    probes[index] = specs
  end
  local counters, message, code = open_counters(run)
  if not counters then
    return nil, message, code
  end
  local most_threads = run.options.max_threads or DEFAULT_THREADS
  run.maps, message, code = kernel_side.maps(counters, #probes, most_threads, run.guard)
  if not run.maps then
    return nil, message, code
  end
  local attached
  attached, message, code = attach_programs(run, probes)
  return attached and {
    start = function() return run.maps.running:set(0, 1) end,
    stop = function()
      run.progress:close()
      return run.maps.running:set(0, 0)
    end,
    items = progress_items(run),
  }, message, code
end

--- Measures calls to functions: their number, their wall time, and what the events counted in the
--- calling thread meanwhile. A recursive function's counts are taken once, at the outermost call.
---@param functions string|string[] "FILE:NAME", "kprobe:NAME", or a name in the target's program
---@param events? perfbpf.Events may be left out, for "task-clock"
---@param target? any any target, `{ command = { ... } }`, or a function to call
---@param options? perfbpf.FuncstatOptions
---@return perfbpf.FuncstatResult? result
---@return string? message
---@return integer? errno
function funcstat.funcstat(functions, events, target, options)
  local names = check_names(functions)
  events, target, options = session.arguments(events, target, options)
  options = check.options(options, "funcstat", RULES)
  local plan, reason, target_code = session.plan(target, options.duration)
  local specs, message, code = event.parse(events or "task-clock", { target = plan and plan.target })
  if not specs then
    return nil, message, code
  end
  local problem = find_unfit(specs)
  if problem then
    return nil, problem, errno.EINVAL
  elseif not plan then
    return nil, reason, target_code
  end
  local guard <close> = handle.guard()
  local run = {
    names = names, specs = specs, options = options, guard = guard, links = {},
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
