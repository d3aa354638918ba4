-- pb.profile: samples stacks over one run.
local binaries = require "perfbpf.symbols.binaries"
local caveats = require "perfbpf.tools.profile.caveats"
local check = require "perfbpf.util.check"
local collector = require "perfbpf.tools.profile.collector"
local core = require "perfbpf.native"
local event_source = require "perfbpf.tools.profile.event_source"
local format = require "perfbpf.util.format"
local gaps = require "perfbpf.tools.gaps"
local generic = require "perfbpf.event.generic"
local handle = require "perfbpf.util.handle"
local linux = require "perfbpf.system.linux"
local namer = require "perfbpf.symbols.namer"
local notes = require "perfbpf.util.notes"
local progress = require "perfbpf.report.progress"
local rate = require "perfbpf.event.rate"
local result = require "perfbpf.tools.profile.result"
local ring_size = require "perfbpf.records.ring_size"
local session = require "perfbpf.tools.session"
local specs = require "perfbpf.event.spec"
local targets = require "perfbpf.system.target"
local traits = require "perfbpf.event.traits"
local unwinding = require "perfbpf.tools.unwinding"

local profile = {}

local USUAL_DEPTH, HIGHEST_PRIORITY = 127, -20

--- How `pb.profile` samples. Without `frequency` or `period`, clocks and hardware events are
--- sampled at 999 Hz, and other events every time.
---@class perfbpf.ProfileOptions
---@field frequency integer? samples per second
---@field period integer? events between samples; nanoseconds for a clock
---@field duration number? how many seconds to run for; it may also be given in the target
---@field inherit boolean? false leaves out the threads and children that the target starts
---@field lua boolean? with a Lua function as the target, false gives native stacks alone, with no Lua frames
---@field unwind "auto"|"dwarf"|"fp"|nil how user stacks are found: "dwarf" unwinds a copy of the stack, and
--- "fp" follows frame pointers. "auto", the default, unwinds where it can, except for events such as
--- `page-faults` that are sampled every time and are not probes.
---@field stack_size integer? the bytes of stack that a sample copies for unwinding; 32768 by default
---@field inline boolean? false leaves inlined calls out, which saves reading a huge debug file
---@field pages integer? the size of each ring, in pages
---@field progress boolean? whether to show progress on standard error; by default it is shown on a terminal
---@field debug_directories string[]? directories with a `.build-id/` tree, searched for debug files before
--- /usr/lib/debug
---@field strict boolean? refuse instead of falling back

local RULES = check.join_rules(unwinding.RULES, {
  frequency = check.range(1), period = check.range(1), duration = check.seconds,
  inherit = "boolean", lua = "boolean", pages = ring_size.check_pages,
  progress = "boolean", debug_directories = binaries.check_directories,
  strict = "boolean", inline = "boolean",
})

--- What a source is opened for.
---@class perfbpf.tools.SourceRequest
---@field target perfbpf.system.Target
---@field options perfbpf.ProfileOptions
---@field is_function boolean
---@field guard perfbpf.Guard holds what is opened
---@field notes string[]

--- Where a profile's stacks come from, and what they weigh.
---@class perfbpf.tools.Source
---@field spec perfbpf.event.Spec the event that takes the samples
---@field unwinding perfbpf.tools.Unwinding
---@field set perfbpf.Set whose rings get them
---@field events perfbpf.Set|perfbpf.perf.SampledPair all that is read
---@field follow fun(self, collector: perfbpf.tools.Collector, reader: perfbpf.Reader, splice?: function)
---@field start fun(self): true?, string?, integer?
---@field stop fun(self): true?, string?, integer?
---@field catch_up fun(self) reads the rings from within a profiled function
---@field conclude fun(self, fields: table): perfbpf.tools.Counted gives the result its own fields, and notes

---@class perfbpf.tools.Run: perfbpf.tools.SourceRequest
---@field event perfbpf.OneEvent? nil for the default
---@field namer perfbpf.symbols.Namer
---@field source perfbpf.tools.Source
---@field reader perfbpf.Reader
---@field collector perfbpf.tools.Collector
---@field lua perfbpf.tools.LuaStacks?
---@field priority { close: function }? gives the thread its own priority back

--- An event that comes at the workload's own rate can fill the largest ring with stacks while a busy machine
--- keeps its reader waiting. So this thread goes first until the rings are drained, if it may.
---@param run perfbpf.tools.Run
local function read_first(run)
  local is_urgent = run.source.unwinding.stack_size and traits.is_unbounded(run.source.spec.attr)
  local before = is_urgent and run.target.kind ~= "self" and core.set_nice(HIGHEST_PRIORITY)
  if before then
    run.priority = run.guard:hold { close = function() core.set_nice(before) end }
  end
end

---@param run perfbpf.tools.Run
local function collect_samples(run)
  local attr = run.source.spec.attr
  local deepest = attr.sample_max_stack > 0 and attr.sample_max_stack
    or linux.sysctl("perf_event_max_stack") or USUAL_DEPTH
  run.collector = run.guard:hold(collector.new(run.namer, run.source.unwinding, deepest, attr.sample_period))
  run.source:follow(run.collector, run.reader, run.is_function and function(node, time)
    return run.lua and run.lua:splice(node, time) or node
  end or nil)
end

---@param run perfbpf.tools.Run
---@return perfbpf.core.Handle?
local function watch_lua(run)
  local rings, list = {}, run.source.set.rings.list
  for index, ring in ipairs(list) do
    rings[index] = ring.native
  end
  local lua = require("perfbpf.tools.profile.lua_stacks").new(run.collector)
  local watch = run.guard:hold(lua:watch(rings, list[1].size // 4, function() run.source:catch_up() end))
  run.lua = watch and lua
  return watch
end

---@param run perfbpf.tools.Run
---@return perfbpf.tools.Hooks
local function function_hooks(run)
  local watch
  run.namer.processes:discover(core.getpid(), core.gettid())
  return {
    start = function()
      if run.options.lua ~= false then
        watch = watch_lua(run)
        if not watch then
          local allowed, message, code = notes.fallback(run.notes, run.options.strict, "Lua "
            .. "functions are not shown, because another hook (a debugger's, or a profile's) is set")
          if not allowed then
            return nil, message, code
          end
        end
      end
      run.collector:leave_rings()
      return run.source:start()
    end,
    stop = function()
      run.source:stop()
      return watch and watch:close()
    end,
  }
end

---@param run perfbpf.tools.Run
---@return perfbpf.tools.Hooks
local function loop_hooks(run)
  local line = run.guard:hold(progress.new(run.options.progress))
  local items = { run.reader, run.guard:hold(line:timer(function(seconds)
    return ("perfbpf: profiling, %d s, %s samples (Ctrl-C ends it)")
      :format(seconds // 1, format.number(run.collector:seen()))
  end)) }
  return {
    items = items,
    start = function() return run.source:start() end,
    stop = function()
      line:close()
      return run.source:stop()
    end,
  }
end

---@param run perfbpf.tools.Run
---@param target perfbpf.system.Target
---@return perfbpf.tools.Hooks?, string?, integer?
local function open(run, target)
  run.target = target
  local opener = generic.PROFILES[run.event] and require "perfbpf.tools.profile.time" or event_source
  local source, message, code = opener.open(run.event --[[@as any]], run)
  if not source then
    return nil, message, code
  end
  local is_new = run.is_function or targets.is_held(target)
  local reader, reason, reader_code =
    gaps.open_reader(source.events, { ordered = true, existing = not is_new })
  if not reader then
    return nil, reason, reader_code
  end
  run.source, run.reader = source, reader
  read_first(run)
  collect_samples(run)
  if not is_new then
    run.collector:drain(reader) -- a file that only its process can reach must be opened before that may exit
  end
  if target.kind == "cpus" and not source.set.descriptors[1].attr.exclude_kernel then
    -- Later, reading the symbols would itself be the top of an idle machine's profile.
    run.namer.resolver:load_kernel()
  end
  return (run.is_function and function_hooks or loop_hooks)(run)
end

---@param run perfbpf.tools.Run
---@param fields table how the run went, with `lost`, `target` and `started`
---@return perfbpf.Profile
local function conclude(run, fields)
  local counted = run.source:conclude(fields)
  run.namer:finish()
  if run.lua then
    run.lua:finish()
    fields.method = run.lua.METHOD
  end
  fields.tree, fields.threads, fields.samples = counted.tree, counted.threads, counted.samples
  fields.processes, fields.inline, fields.notes = run.namer.processes, run.options.inline, run.notes
  notes.add_all(run.notes, caveats.find(counted, run.collector))
  return result.new(fields)
end

---@param run perfbpf.tools.Run
---@param target any
---@return table? outcome
---@return string? message
---@return integer? errno
local function run_live(run, target)
  local kind = type(run.event) == "string" and specs.fold(run.event --[[@as string]])
  run.event = generic.PROFILES[kind] and kind or run.event
  if run.event == "off-cpu" and (run.options.frequency or run.options.period) then
    check.raise('profile: "off-cpu" takes every switch, and so no frequency or period; "wall" takes one')
  end
  run.namer = run.guard:hold(namer.new(run.options.debug_directories))
  if run.is_function then
    target = require("perfbpf.tools.profile.lua_stacks").enclose(target)
  end
  local plan, message, code = session.plan(target, run.options.duration)
  if not plan then
    return nil, message, code
  end
  local outcome, refusal, refusal_code = session.run(plan, function(resolved) return open(run, resolved) end)
  if not outcome then
    return nil, refusal, refusal_code
  end
  run.collector:drain(run.reader)
  if run.priority then
    run.priority:close()
  end
  local fields = outcome --[[@as table]]
  fields.lost, fields.started = run.reader:stats().lost or 0, os.time() - math.floor(outcome.elapsed)
  fields.target = run.is_function and "a Lua function" or tostring(run.target)
  return fields
end

---@param run perfbpf.tools.Run
---@param target table with `file`
---@return table? outcome
---@return string? message
---@return integer? errno
local function run_recorded(run, target)
  local source, message, code = require("perfbpf.tools.profile.recorded_source").open(run.event, target, run)
  if not source then
    return nil, message, code
  end
  run.source = source --[[@as any]]
  run.namer = run.guard:hold(namer.new(run.options.debug_directories, nil, source.playback.symbols))
  run.collector = run.guard:hold(collector.new(run.namer, source.unwinding, source.deepest, 0))
  return source:run(run.collector)
end

--- Samples the stacks of a target, for a flame graph or a table of functions. It runs until the command
--- exits, the function returns, the duration passes or Ctrl-C is pressed. With the target `{ file = path }`
--- it takes the samples of a recording. See docs/profiling.md.
---@param event? perfbpf.OneEvent the event to sample, or "off-cpu" to weigh stacks by the time that they were
--- blocked, or "wall" to weigh them by all their time. If left out, it is cycles, or the clock on a machine
--- that cannot count cycles; in a recording, it is the first event that has samples.
---@param target perfbpf.RunTarget|perfbpf.Child|function what to sample; a Lua function is called, and its
--- profile shows Lua functions too
---@param options? perfbpf.ProfileOptions
---@return perfbpf.Profile? profile
---@return string? message
---@return integer? errno
function profile.profile(event, target, options)
  event, target, options = session.arguments(event, target, options)
  options = check.options(options, "profile", RULES)
  rate.check(options, "profile")
  local guard <close> = handle.guard()
  local run = {
    event = event, options = options, is_function = type(target) == "function", guard = guard, notes = {},
  }
  local outcome, message, code = (session.is_recording(target) and run_recorded or run_live)(run, target)
  if not outcome then
    return nil, message, code
  end
  return (conclude(run, outcome))
end

return profile
