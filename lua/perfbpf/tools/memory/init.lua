-- pb.memory: finds which memory misses the cache, over one run.
local binaries = require "perfbpf.symbols.binaries"
local check = require "perfbpf.util.check"
local choice = require "perfbpf.tools.memory.choice"
local collector = require "perfbpf.tools.memory.collector"
local core = require "perfbpf.native"
local format = require "perfbpf.util.format"
local gaps = require "perfbpf.tools.gaps"
local handle = require "perfbpf.util.handle"
local namers = require "perfbpf.symbols.namer"
local notes = require "perfbpf.util.notes"
local progress = require "perfbpf.report.progress"
local rate = require "perfbpf.event.rate"
local regions = require "perfbpf.tools.memory.regions"
local result = require "perfbpf.tools.memory.result"
local ring_size = require "perfbpf.records.ring_size"
local rows = require "perfbpf.tools.memory.rows"
local sampler = require "perfbpf.tools.memory.sampler"
local session = require "perfbpf.tools.session"
local tally = require "perfbpf.tools.memory.tally"
local timer = require "perfbpf.records.timer"

local memory = {}

--- How `pb.memory` samples.
---@class perfbpf.MemoryOptions
---@field granularity integer? the smallest block size that `memory:rows` can be asked for, in bytes; 4096 by
--- default
---@field levels boolean? true samples cache hits as well as misses, for rows by "level"
---@field period integer? events between samples; by default 1009 on Intel, 65,536 cycles on AMD, and 1 for
--- page faults
---@field duration number? how many seconds to run for; it may also be given in the target
---@field inherit boolean? false leaves out the threads and children that the target starts
---@field pages integer? the size of each ring, in pages
---@field progress boolean? whether to show progress on standard error; by default it is shown on a terminal
---@field debug_directories string[]? directories with a `.build-id/` tree, searched for debug files before
--- /usr/lib/debug
---@field strict boolean? refuse instead of falling back

local RULES = {
  granularity = check.range(1), levels = "boolean", period = check.range(1), duration = check.seconds,
  inherit = "boolean", pages = ring_size.check_pages, progress = "boolean",
  debug_directories = binaries.check_directories, strict = "boolean",
}

local DEFAULT_GRANULARITY = 4096
-- How often samples are collected: seldom where the kernel counts them, and often where a ring does.
local COUNTING_SECONDS, STREAMING_SECONDS = 0.025, 0.004
-- A few samples always fall outside every mapping, as when a program tests an address.
local NOTABLE_SHARE = 0.01

---@class perfbpf.memory.Run
---@field event perfbpf.OneEvent? as the script named it
---@field chosen perfbpf.memory.Choice
---@field options perfbpf.MemoryOptions
---@field guard perfbpf.Guard
---@field notes string[]
---@field namer perfbpf.symbols.Namer
---@field tally perfbpf.memory.Tally
---@field target perfbpf.system.Target
---@field sampler perfbpf.memory.Sampler
---@field collector perfbpf.memory.Collector
---@field duration integer nanoseconds

---@param run perfbpf.memory.Run
local function collect(run)
  run.namer:refresh(true)
  run.collector:collect()
end

---@param run perfbpf.memory.Run
---@return perfbpf.tools.Hooks
local function hooks_of(run)
  local counter, set = run.sampler.counter, run.sampler.set
  local line = run.guard:hold(progress.new(run.options.progress))
  local collecting = run.guard:hold(timer.timer(
    counter and COUNTING_SECONDS or STREAMING_SECONDS, function() collect(run) end))
  local updating = run.guard:hold(line:timer(function(seconds)
    return ("perfbpf: sampling memory, %d s (Ctrl-C ends it)"):format(seconds // 1)
  end))
  return {
    items = { collecting, updating },
    start = function()
      run.tally.began = core.now()
      if counter then
        counter:start(run.tally.began)
      end
      return set:enable()
    end,
    stop = function()
      run.duration = core.now() - run.tally.began
      line:close()
      return set:disable()
    end,
  }
end

---@param run perfbpf.memory.Run
---@param target perfbpf.system.Target
---@return perfbpf.tools.Hooks?, string?, integer?
local function open(run, target)
  local chosen, message, code
  if run.event == nil then
    chosen, message, code = choice.best(run.options)
  else
    chosen, message, code = choice.named(run.event, run.options)
  end
  if not chosen then
    return nil, message, code
  end
  local opened, reason, open_code = sampler.open(chosen, target, run.options, run.guard)
  if not opened then
    return nil, reason, open_code
  end
  for _, shortfalls in ipairs { chosen.shortfalls, opened.shortfalls } do
    local allowed, refusal, refusal_code = notes.fallbacks(run.notes, run.options.strict, shortfalls)
    if not allowed then
      return nil, refusal, refusal_code
    end
  end
  notes.add_all(run.notes, opened.notes)
  run.chosen, run.target, run.sampler = chosen, target, opened
  run.collector =
    collector.new(opened, chosen, run.tally, run.namer.processes)
  return hooks_of(run)
end

---@param run perfbpf.memory.Run
---@return integer
local function count_unknown(run)
  local unknown = 0
  for _, totals in pairs(run.tally.totals) do
    local sums = totals.regions[regions.UNKNOWN.key]
    unknown = unknown + (sums and sums.unnamed.samples or 0)
  end
  return unknown
end

---@param run perfbpf.memory.Run
---@param sentence string
---@param count integer
local function add_note(run, sentence, count)
  notes.add(run.notes, sentence:format(format.number(count)))
end

---@param run perfbpf.memory.Run
local function note_live_gaps(run)
  local opened = run.sampler
  local unfollowed = opened.changes and opened.changes.dropped() or 0
  gaps.note_losses(run.notes, opened.set, opened.reader)
  -- An event with levels counts more than the samples that are kept.
  if not run.chosen.has_levels then
    local samples = run.tally.samples + run.collector.unaddressed
    local sampled = { samples = samples, events = samples * run.chosen.spec.attr.sample_period }
    gaps.note_short_tasks(run.notes, opened.set, sampled, run.namer.processes.tasks_started)
  end
  if unfollowed > 0 then
    add_note(run, "%s calls to mmap or mremap came too fast to be followed, so some regions may be wrong",
      unfollowed)
  end
end

---@param run perfbpf.memory.Run
---@param fields table how the run went, with `lost`, `target` and `in_kernel`
---@return perfbpf.Memory
local function conclude(run, fields)
  run.namer:finish()
  local chosen, unknown, attr = run.chosen, count_unknown(run), run.chosen.spec.attr
  fields.event, fields.rate = chosen.spec.name, rate.phrase(attr)
  fields.period = rate.fixed_period(attr)
  fields.precise, fields.subject, fields.notes = chosen.precise, chosen.subject, run.notes
  -- IBS samples every kind of instruction.
  if run.collector.unaddressed > 0 and not chosen.is_ibs then
    add_note(run, "%s samples had no data address, and are left out", run.collector.unaddressed)
  end
  if unknown > run.tally.samples * NOTABLE_SHARE then
    add_note(run, "%s samples are in no known mapping: it was not mapped, or another thread or CPU than the "
      .. "target's mapped it, or mremap moved it unseen", unknown)
  end
  return result.new(fields, rows.new(run.tally, run.namer, run.duration, chosen.has_levels))
end

---@param run perfbpf.memory.Run
---@param recorded perfbpf.symbols.Recorded?
local function begin_tally(run, recorded)
  run.namer = run.guard:hold(namers.new(run.options.debug_directories, regions.assign, recorded))
  run.tally = tally.new(run.namer, run.options.granularity or DEFAULT_GRANULARITY)
end

---@param run perfbpf.memory.Run
---@param target any
---@return table? outcome
---@return string? message
---@return integer? errno
local function run_live(run, target)
  local plan, message, code = session.plan(target, run.options.duration)
  if not plan then
    return nil, message, code
  end
  begin_tally(run)
  local outcome, refusal, refusal_code = session.run(plan, function(resolved) return open(run, resolved) end)
  if not outcome then
    return nil, refusal, refusal_code
  end
  collect(run)
  note_live_gaps(run)
  local fields = outcome --[[@as table]]
  fields.target = outcome.ended == "return" and "a Lua function" or tostring(run.target)
  fields.lost, fields.in_kernel = run.sampler.reader:stats().lost or 0, run.sampler.counter ~= nil
  return fields
end

---@param run perfbpf.memory.Run
---@param target table with `file`
---@return table? outcome
---@return string? message
---@return integer? errno
local function run_recorded(run, target)
  local played, chosen, code = require("perfbpf.tools.memory.recorded").open(target, run)
  if not played then
    return nil, chosen --[[@as string]], code
  end
  begin_tally(run, played.symbols)
  run.chosen = chosen --[[@as perfbpf.memory.Choice]]
  run.collector = collector.new({ reader = played.reader }, run.chosen, run.tally, run.namer.processes)
  local fields, refusal, refusal_code = played:run(function() collect(run) end)
  if fields then
    fields.target, fields.in_kernel = played.name, false
    run.duration = math.floor(fields.elapsed * 1e9)
  end
  return fields, refusal, refusal_code
end

--- Finds which memory misses the cache, by sampling data addresses. It runs until the command exits, the
--- function returns, the duration passes or Ctrl-C is pressed. With the target `{ file = path }` it takes the
--- samples of a recording. See docs/memory.md.
---@param event? perfbpf.OneEvent if left out, the best event that the processor has, or in a recording the
--- first event whose samples have data addresses
---@param target perfbpf.RunTarget|perfbpf.Child|function what to sample; a Lua function is called, and
--- sampled during the call
---@param options? perfbpf.MemoryOptions
---@return perfbpf.Memory? memory
---@return string? message
---@return integer? errno
function memory.memory(event, target, options)
  event, target, options = session.arguments(event, target, options)
  options = check.options(options, "memory", RULES)
  local guard <close> = handle.guard()
  local run = { event = event, options = options, guard = guard, notes = {} }
  local outcome, message, code = (session.is_recording(target) and run_recorded or run_live)(run, target)
  if not outcome then
    return nil, message, code
  end
  return (conclude(run, outcome))
end

return memory
