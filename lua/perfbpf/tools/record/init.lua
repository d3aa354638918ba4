-- pb.record: samples events over one run, into a perf.data file.
local STOP = require "perfbpf.records.stop"
local accounts = require "perfbpf.records.accounts"
local build_id_cache = require "perfbpf.symbols.build_id_cache"
local build_ids = require "perfbpf.tools.record.build_ids"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local format = require "perfbpf.util.format"
local gaps = require "perfbpf.tools.gaps"
local handle = require "perfbpf.util.handle"
local machine = require "perfbpf.tools.record.machine"
local notes = require "perfbpf.util.notes"
local perf_data = require "perfbpf.recording.perf_data"
local pretty = require "perfbpf.util.pretty"
local proc = require "perfbpf.system.proc"
local progress = require "perfbpf.report.progress"
local rate = require "perfbpf.event.rate"
local readers = require "perfbpf.records.reader"
local recorded_events = require "perfbpf.tools.record.events"
local result = require "perfbpf.tools.record.result"
local ring_size = require "perfbpf.records.ring_size"
local sampler = require "perfbpf.tools.sampler"
local session = require "perfbpf.tools.session"
local side_band = require "perfbpf.recording.side_band"
local targets = require "perfbpf.system.target"
local timer = require "perfbpf.records.timer"
local traits = require "perfbpf.event.traits"
local unwinding = require "perfbpf.tools.unwinding"
local vdso = require "perfbpf.symbols.vdso"
local writers = require "perfbpf.recording.writer"

local record = {}

--- How `pb.record` samples. Without `frequency` or `period`, clocks and hardware events are sampled at
--- 999 Hz, and other events every time.
---@class perfbpf.RecordOptions
---@field path string? the file to write, "perf.data" by default. An existing file is kept, with ".old" added
--- to its name.
---@field stacks boolean? true gives each sample its call chain, by frame pointers
---@field unwind "dwarf"|"fp"|nil "dwarf" copies the user stack into each sample instead of following frame
--- pointers, for code that has none
---@field stack_size integer? the most bytes of stack that "dwarf" copies; 32768 by default
---@field frequency integer? samples per second
---@field period integer? events between samples; nanoseconds for a clock
---@field duration number? how many seconds to run for; it may also be given in the target
---@field inherit boolean? false leaves out the threads and children that the target starts
---@field pages integer? the size of each ring, in pages
---@field cache boolean? false keeps the kernel's symbols and the vdso out of perf's build-id cache
---@field progress boolean? whether to show progress on standard error; by default it is shown on a terminal
---@field strict boolean? refuse instead of falling back

local RULES = {
  path = check.text, stacks = "boolean", stack_size = unwinding.RULES.stack_size,
  unwind = function(value) return check.choice(value, "way to unwind", { dwarf = "dwarf", fp = "fp" }) end,
  frequency = check.range(1), period = check.range(1), duration = check.seconds, inherit = "boolean",
  pages = ring_size.check_pages, cache = "boolean", progress = "boolean", strict = "boolean",
}

-- The records that pass through Lua, as some of each kind are made up. The others go straight to the file.
local REWRITTEN = { "mmap2", "comm", "fork", "ksymbol", "lost" }
local CHECK_SECONDS = 0.05

---@class perfbpf.record.Run: perfbpf.record.Request
---@field given perfbpf.Events?
---@field plan perfbpf.tools.Session
---@field sampling perfbpf.record.Sampling
---@field listed table[] the events, as the file has them
---@field reader perfbpf.Reader
---@field writer perfbpf.recording.Writer
---@field build_ids perfbpf.record.BuildIds
---@field kernel_symbols perfbpf.symbols.Kallsyms?
---@field failure integer? the errno with which writing ended

---@param run perfbpf.record.Run
---@param made table a record
---@param listed table? its event; by default the first
---@param id integer? and which of that one's ids
local function add(run, made, listed, id)
  listed = listed or run.listed[1]
  made.id = made.id or listed.ids[1]
  run.writer.native:add(side_band.encode(made, listed.attr, id or listed.ids[1]))
end

--- A command runs on, unrecorded, when there is no more room.
---@param run perfbpf.record.Run
---@param ends_round boolean
local function flush(run, ends_round)
  local _, _, code = run.writer.native:flush(ends_round)
  if code and not run.failure then
    run.failure = code
    run.sampling.events:disable()
    if run.plan.child then
      notes.add(run.notes, ("recording has stopped, and the command runs on: %s"):format(core.strerror(code)))
    end
  end
end

---@param run perfbpf.record.Run
---@return table[] kernel_mappings
local function describe_kernel(run)
  for _, listed in ipairs(run.listed) do
    if not listed.attr.exclude_kernel then
      local mappings, symbols = machine.kernel_mappings()
      if symbols then
        run.kernel_symbols, run.build_ids.by_path[build_id_cache.KERNEL] = symbols, mappings[1].build_id
      else
        notes.add(run.notes, "kernel functions will have no names, as /proc/kallsyms hides their addresses "
          .. "from this user; run as root, with kernel.kptr_restrict at 1 or less")
      end
      return mappings
    end
  end
  return {}
end

---@param run perfbpf.record.Run
local function note_inherited_counts(run)
  for _, listed in ipairs(run.listed) do
    if listed.attr.inherit and traits.samples(listed.attr, "read") then
      notes.add(run.notes,
        "perf 6.12 and earlier give wrong periods for the counts in these samples, which are "
        .. "each thread's own; read the file with a later perf or pb.read, or give inherit = false")
    end
  end
end

--- Makes the file, and writes what was there before the events.
---@param run perfbpf.record.Run
---@return true?, string?, integer?
local function begin_file(run)
  local facts, kernel_mappings = machine.facts(run.listed), describe_kernel(run)
  local child = run.plan.child
  facts.build_ids = run.build_ids.by_path
  facts.command = child and child.command or proc.arguments(core.getpid())
  local cursor = readers.read_in_bulk(run.reader, function(has_caught_up) flush(run, has_caught_up) end)
  local writer, message, code = run.guard:hold(writers.open(run.options.path, run.listed, facts, cursor))
  if not writer then
    return nil, message, code
  end
  run.writer = writer
  for _, mapping in ipairs(kernel_mappings) do
    add(run, mapping)
  end
  for _, kind in ipairs(REWRITTEN) do
    run.reader:on(kind, function(made)
      if kind == "mmap2" then
        run.build_ids:add_to(made)
      end
      add(run, made)
    end)
  end
  run.reader:poll() -- a file that only its process can reach must be read before that may exit
  flush(run, false)
  return true
end

---@param run perfbpf.record.Run
---@return perfbpf.tools.Hooks
local function hooks_of(run)
  local line = run.guard:hold(progress.new(run.options.progress))
  local checking = run.guard:hold(timer.timer(CHECK_SECONDS, function()
    line:update(function(seconds)
      return ("perfbpf: recording, %d s, %s samples (Ctrl-C ends it)")
        :format(seconds // 1, format.number((select(2, run.writer.native:tally()))))
    end)
    return run.failure and not run.plan.child and STOP or nil
  end))
  return {
    items = { run.reader, checking },
    start = function() return run.sampling.events:enable() end,
    stop = function()
      line:close()
      return run.sampling.events:disable()
    end,
  }
end

---@param run perfbpf.record.Run
---@param target perfbpf.system.Target
---@return perfbpf.tools.Hooks?, string?, integer?
local function open(run, target)
  run.target = target
  local sampling, message, code = sampler.open_or_default(run.given, run, recorded_events.open)
  if not sampling then
    return nil, message, code
  end
  local reader, reason, reader_code = gaps.open_reader(sampling.events, { existing = true })
  if not reader then
    return nil, reason, reader_code
  end
  run.sampling, run.reader = sampling, reader
  run.listed, run.build_ids = recorded_events.list(sampling), build_ids.new()
  note_inherited_counts(run)
  local has_begun, refusal, refusal_code = begin_file(run)
  return has_begun and hooks_of(run), refusal, refusal_code
end

--- Adds each event's total of losses, which is the figure that perf report shows.
---@param run perfbpf.record.Run
local function add_losses(run)
  for _, listed in ipairs(run.listed) do
    for index, descriptor in ipairs(listed.descriptors) do
      local lost = accounts.lost_by(descriptor) or 0
      if lost > 0 then
        add(run, { kind = "lost_samples", lost = lost }, listed, listed.ids[index])
      end
    end
  end
end

--- The kernel's symbols and the vdso are in no file, so their names can later be had only from the cache.
---@param run perfbpf.record.Run
local function fill_cache(run)
  local ids, symbols = run.build_ids.by_path, run.kernel_symbols
  local kernel_id, problem = ids[build_id_cache.KERNEL], nil
  if symbols and kernel_id then
    problem = build_id_cache.add(build_id_cache.KERNEL, kernel_id, "kallsyms",
      function() return symbols:text() end)
  end
  if ids["[vdso]"] then
    problem = build_id_cache.add("[vdso]", ids["[vdso]"], "vdso", vdso.image) or problem
  end
  if problem then
    notes.add(run.notes, "pb.profile will have no names for the kernel or the vdso, as they cannot be put in "
      .. "perf's build-id cache: " .. problem)
  end
end

---@param run perfbpf.record.Run
---@param fields table how the run went
---@return perfbpf.Recorded?, string?, integer?
local function conclude(run, fields)
  add_losses(run)
  local size, _, code = run.writer:finish(run.build_ids.by_path)
  local samples = select(2, run.writer.native:tally())
  if run.options.cache ~= false then
    fill_cache(run)
  end
  if not size then
    return nil, ("cannot write all of %s: %s. It holds the first %s samples, and can be read"):format(
      run.options.path, core.strerror(code --[[@as integer]]), format.number(samples)), code
  end
  fields.path, fields.bytes, fields.samples, fields.events = run.options.path, size, samples, pretty {}
  for index, spec in ipairs(run.sampling.specs) do
    fields.events[index] = spec.name
  end
  fields.target = run.is_function and "a Lua function" or targets.describe(run.target)
  fields.lost, fields.notes = run.reader:stats().lost or 0, run.notes
  gaps.note_missed_hits(run.notes, run.sampling.links, format.some_of(fields.events, 1))
  gaps.note_losses(run.notes, run.sampling.sets[1], run.reader)
  return (result.new(fields))
end

--- Samples events into a perf.data file, which perf's tools and `pb.read` open. It runs until the command
--- exits, the function returns, the duration passes or Ctrl-C is pressed. See docs/recordings.md.
---@param events? perfbpf.Events if left out, cycles, or the clock on a machine that cannot count cycles
---@param target perfbpf.RunTarget|perfbpf.Child|function what to sample; a Lua function is called, and
--- sampled during the call
---@param options? perfbpf.RecordOptions
---@return perfbpf.Recorded? recorded
---@return string? message
---@return integer? errno
function record.record(events, target, options)
  events, target, options = session.arguments(events, target, options)
  options = check.options(options, "record", RULES)
  options.path = options.path or perf_data.USUAL_PATH
  rate.check(options, "record")
  if options.stacks == false and (options.unwind or options.stack_size) then
    check.raise("record: unwind and stack_size are about stacks, and stacks = false leaves those out")
  end
  local chosen, message, code = unwinding.choose(options, false)
  local plan
  if chosen then
    plan, message, code = session.plan(target, options.duration)
  end
  if not plan then
    return nil, message, code
  end
  local guard <close> = handle.guard()
  local run = {
    given = events, options = options, is_function = type(target) == "function", guard = guard, notes = {},
    plan = plan, unwinding = chosen,
  }
  local outcome, refusal, refusal_code = session.run(plan, function(resolved) return open(run, resolved) end)
  if not outcome then
    return nil, refusal, refusal_code
  end
  return conclude(run, outcome)
end

return record
