-- A set of open events: what pb.open gives.
local assemble = require "perfbpf.perf.assemble"
local check = require "perfbpf.util.check"
local companions = require "perfbpf.perf.companions"
local count_shapes = require "perfbpf.perf.counts"
local errno = require "perfbpf.util.errno"
local handle = require "perfbpf.util.handle"
local hidden_hits = require "perfbpf.perf.hidden_hits"
local notes = require "perfbpf.util.notes"
local tally = require "perfbpf.perf.tally"
local targets = require "perfbpf.system.target"

--- Events that are open on a target. Counts are scaled for multiplexing, and an event that was enabled but
--- never ran has no count (nil). Events that were opened only because a metric needs them come after the
--- named ones.
---@class perfbpf.Set: perfbpf.Handle
---@field names string[] the events' names, in order, which are the keys of their counts
---@field target perfbpf.system.Target internal: the resolved target
---@field descriptors perfbpf.perf.Descriptor[] internal: the open perf events
---@field rings table? internal: the rings of the sampled events
---@field user_reads boolean? whether the hardware counters are read from user space, with no system call
---@field package notes_on_reading string[]? for its link to leave when it is read
---@field package formulas perfbpf.metrics.Formulas? if it has metrics
---@field package specs perfbpf.event.Spec[]
---@field package counter perfbpf.core.Counter
---@field package gauges table<perfbpf.event.Spec, perfbpf.perf.Gauge>
---@field package baselines table<perfbpf.event.Spec, integer> of the gauges
---@field package parts table<perfbpf.event.Spec, perfbpf.perf.Part[]>
---@field package scaled table<perfbpf.event.Spec, boolean>
---@field package settings perfbpf.perf.Settings
---@field package is_enabled boolean?
---@field package fork_history perfbpf.perf.ForkHistory?
---@field package is_frozen boolean?
---@field package is_explained table<perfbpf.event.Spec, boolean> the missing counts that have a note
---@field package owned table[]
local Set = {}
local check_open = handle.define(Set, "set")

--- The part of an event's count from one CPU or one thread. A thread's part includes the threads that
--- inherited the event from it.
---@class perfbpf.PartDetail
---@field cpu integer?
---@field tid integer?
---@field pmu string? the PMU that counted this part, if there was only one
---@field count integer? scaled for multiplexing; nil if the event never ran
---@field raw integer the count before scaling
---@field time_enabled integer nanoseconds for which the event was enabled
---@field time_running integer nanoseconds for which the event was on a counter

--- All that is known of one event's count.
---@class perfbpf.Detail
---@field name string
---@field count integer? scaled for multiplexing; nil if the event never ran
---@field raw integer the count before scaling
---@field time_enabled integer nanoseconds for which the event was enabled
---@field time_running integer nanoseconds for which the event was on a counter
---@field multiplexed boolean whether `count` is an estimate
---@field unit string? the unit of `count * scale`
---@field scale number the factor that converts `count` to `unit`
---@field parts perfbpf.PartDetail[] the count split by CPU or by thread

--- A set's readings at one moment.
---@class perfbpf.perf.Mark
---@field snapshot userdata
---@field gauges table<perfbpf.event.Spec, integer>

--- Leaves a note on the events that have no count.
---@param self perfbpf.Set
local function explain_missing_counts(self)
  local sums = not self.closed and self.counter:details()
  if not sums then
    return
  end
  local taken, starved, elsewhere = 0, {}, {}
  for _, spec in ipairs(self.specs) do
    if not self.gauges[spec] then
      taken = taken + 1
      if not sums[taken].count and not self.is_explained[spec] then
        local has_waited = self.scaled[spec] and (sums[taken].time_enabled > 0 or spec.attr.pinned)
        table.insert(has_waited and starved or elsewhere, spec)
        self.is_explained[spec] = true
      end
    end
  end
  notes.add_all(self.notes, count_shapes.notes_on_missing(starved, elsewhere))
end
Set.explain_missing_counts = explain_missing_counts

--- A gauge may have found something to say meanwhile.
---@param self perfbpf.Set
---@param gauge perfbpf.perf.Gauge
---@return integer
local function read_gauge(self, gauge)
  local count = gauge:read()
  if gauge.notes then
    notes.adopt_all(self.notes, gauge.notes)
  end
  return count
end

--- Every event's count, from the C counter's values and the gauges.
---@param self perfbpf.Set
---@param baselines table<perfbpf.event.Spec, integer>
---@param ... any the counter's values, or its refusal
---@return (integer?)[]? counts
---@return string? message
---@return integer? errno
local function merge(self, baselines, ...)
  local values, counts, taken, needs_note = { ... }, {}, 0, false
  if type(values[2]) == "string" then
    return ...
  end
  for index, spec in ipairs(self.specs) do
    local gauge = self.gauges[spec]
    if gauge then
      counts[index] = read_gauge(self, gauge) - (baselines[spec] or 0)
    else
      taken = taken + 1
      counts[index] = values[taken]
    end
    needs_note = needs_note or not (counts[index] or self.is_explained[spec])
  end
  if needs_note then
    explain_missing_counts(self)
  end
  return counts
end

---@param self perfbpf.Set
---@param counts (integer?)[]?
---@param ... any
---@return perfbpf.Counts?, string?, integer?
local function by_name(self, counts, ...)
  if not counts then
    return nil, ...
  end
  local named = {}
  for index, name in ipairs(self.names) do
    named[name] = counts[index]
  end
  return (count_shapes.named(named, self.names))
end

---@param self perfbpf.Set
---@return table<perfbpf.event.Spec, integer>
local function read_gauges(self)
  local readings = {}
  for spec, gauge in pairs(self.gauges) do
    readings[spec] = gauge:read()
  end
  return readings
end

--- For the tools, as is `details_between`; scripts have `measure`.
---@package
---@return perfbpf.perf.Mark?, string?, integer?
function Set:mark()
  -- Its room is made first, as that may fault a page in.
  local mark = { gauges = read_gauges(check_open(self)), snapshot = false }
  local snapshot, message, code = self.counter:snapshot()
  mark.snapshot = snapshot
  return snapshot and mark, message, code
end

--- As `details`, for the time between two marks. It leaves no note on missing counts.
---@package
---@param from perfbpf.perf.Mark? the open or the last reset, unless given
---@param to perfbpf.perf.Mark? now, unless given
---@return perfbpf.Details?, string?, integer?
function Set:details_between(from, to)
  local sums, message, code = check_open(self).counter:details(from and from.snapshot, to and to.snapshot)
  if not sums then
    return nil, message, code
  end
  local details, taken, baselines = {}, 0, from and from.gauges or self.baselines
  for index, spec in ipairs(self.specs) do
    local gauge = self.gauges[spec]
    local sum
    if gauge then
      sum = count_shapes.plain((to and to.gauges[spec] or read_gauge(self, gauge)) - (baselines[spec] or 0))
    else
      taken = taken + 1
      sum = sums[taken]
    end
    details[index] = count_shapes.detail(spec, sum, self.parts[spec], self.scaled[spec])
  end
  return (count_shapes.listing(details, self.descriptors))
end

---@param self perfbpf.Set
---@param from perfbpf.perf.Mark?
---@return perfbpf.Details?, string?, integer?
local function details_since(self, from)
  local details, message, code = Set.details_between(self, from)
  for index, detail in ipairs(details or {}) do
    if not (detail.count or self.is_explained[self.specs[index]]) then
      explain_missing_counts(self)
      break
    end
  end
  return details, message, code
end

---@param self perfbpf.Set
---@param formulas perfbpf.metrics.Formulas
---@param details perfbpf.Details
---@return perfbpf.MetricValues
local function evaluate(self, formulas, details)
  local values = formulas:evaluate(details)
  notes.add_all(self.notes, formulas:explain(values))
  return values
end

--- The counts and the metrics by name, all from one reading.
---@param self perfbpf.Set
---@param from perfbpf.perf.Mark?
---@return perfbpf.Counts?, string?, integer?
local function read_since(self, from)
  if not self.formulas then
    local baselines = from and from.gauges or self.baselines
    return by_name(self, merge(self, baselines, self.counter:values(from and from.snapshot)))
  end
  local details, message, code = details_since(self, from)
  if not details then
    return nil, message, code
  end
  return (count_shapes.with_metrics(details, evaluate(self, self.formulas, details)))
end

--- The counts since the set was opened or last reset, and the values of the named metrics, each under its
--- name.
---@return perfbpf.Counts? counts
---@return string? message
---@return integer? errno
function Set:read()
  return read_since(check_open(self))
end

--- The metrics without the counts: those that were named, and the built-in ratios of the events, such as
--- `IPC`.
---@return perfbpf.MetricValues? metrics
---@return string? message
---@return integer? errno
function Set:metrics()
  local details, message, code = details_since(self)
  if not details then
    return nil, message, code
  end
  local formulas = require("perfbpf.perf.metrics.formulas").with_implied(self.formulas, self.descriptors)
  return evaluate(self, formulas, details)
end

--- The counts as separate results, in the order of `names`. It makes one system call for each group, or none
--- with `user_reads`. It allocates nothing, unless the set has a time such as `duration_time`, or a probe
--- that BPF counts.
---@return integer? ...
function Set:values()
  local counts, message, code = merge(self, check_open(self).baselines, self.counter:values())
  if not counts then
    return nil, message, code
  end
  return table.unpack(counts, 1, #self.specs)
end

--- For each event, by position and also by name: its raw count, times, unit and parts.
---@return perfbpf.Details? details
---@return string? message
---@return integer? errno
function Set:details()
  return details_since(self)
end

---@param self perfbpf.Set
---@param mark perfbpf.perf.Mark
---@param ... any the function's results
---@return perfbpf.Counts? counts
---@return any ...
local function finish_measuring(self, mark, ...)
  local counts, message, code = read_since(self, mark)
  if not counts then
    return nil, message, code
  end
  return counts, ...
end

--- Calls `fn`, and returns how much each count grew during the call, followed by the results of `fn`. The
--- set's own totals are not reset. A disabled set is enabled for the call.
---@param fn function
---@param ... any the arguments for `fn`
---@return perfbpf.Counts? counts
---@return any ...
function Set:measure(fn, ...)
  check.type(fn, "measure: the function", "function")
  local is_enabled_for_the_call = not check_open(self).is_enabled and self:enable()
  local _ <close> = is_enabled_for_the_call and handle.finally(function()
    if not self.closed then
      self:disable()
    end
  end)
  local mark, message, code = self:mark()
  if not mark then
    return nil, message, code
  end
  return finish_measuring(self, mark, fn(...))
end

---@param self perfbpf.Set
---@return boolean
local function awaits_exec(self)
  local child = self.settings.at_exec and self.target.child
  return child and not child.closed and child:is_held() or false
end

---@param self perfbpf.Set
---@param on boolean
---@return true?, string?, integer?
local function switch(self, on)
  local child = self.target.child
  local is_idle = child and (child.closed or not child.started_at or child.ended_at)
  -- Nothing has to reach the tasks that inherit while the events are as they were opened.
  if is_idle or not (self.settings.inherit and self.target.pids and (on or self.is_enabled)) then
    return self.counter:switch(on)
  end
  self.fork_history = self.fork_history or {}
  return require("perfbpf.perf.forks").switch(self.counter, on, targets.processes(self.target),
    self.fork_history)
end

--- Starts counting. On a child that is still held, counting starts at exec.
---@return true?, string?, integer?
function Set:enable()
  if check_open(self).is_frozen then
    self.is_frozen = false
    self.counter:freeze(false)
    self.counter:reset()
  end
  for _, gauge in pairs(self.gauges) do
    gauge:enable()
  end
  self.is_enabled = true
  return awaits_exec(self) or switch(self, true)
end

--- Stops counting, and keeps the counts.
---@return true?, string?, integer?
function Set:disable()
  local done, message, code = switch(check_open(self), false)
  if awaits_exec(self) then
    -- The kernel will enable the events at exec, and nothing can take that back.
    if not self.settings.only_counts then
      return nil, "cannot disable the events of a held child: open them with enabled = false", errno.EBUSY
    end
    self.is_frozen = true
    self.counter:freeze(true)
  end
  for _, gauge in pairs(self.gauges) do
    gauge:disable()
  end
  self.is_enabled = false
  return done, message, code
end

--- Resets the counts, and their times enabled and running, to zero.
---@return true?, string?, integer?
function Set:reset()
  self.baselines = read_gauges(check_open(self))
  return self.counter:reset()
end

--- Gives a reader for the set's records, starting with the first since the set was opened.
---@param options? perfbpf.ReaderOptions
---@return perfbpf.Reader?, string?, integer?
function Set:reader(options)
  -- A descriptor has one mapping, and a ring needs a larger one.
  check_open(self).counter:unmap()
  self.user_reads = false
  return require("perfbpf.perf.sampling").reader(self, options)
end

---@package
function Set:release()
  handle.close_all { self.counter, self.rings }
  handle.close_all(self.owned)
end

---@package
---@return string
function Set:describe()
  local details, message = self:details()
  local metrics = details and self.formulas and "\n\n" .. tostring(evaluate(self, self.formulas, details))
  return ("set of %d event%s on %s%s\n%s%s"):format(#self.specs, #self.specs == 1 and "" or "s",
    self.target, self.is_enabled and "" or " (disabled)", details or message, metrics or "")
end

---@param counter perfbpf.core.Counter
---@param descriptors perfbpf.perf.Descriptor[]
---@return boolean any whether any can now be read with no system call
local function map_for_user_reads(counter, descriptors)
  local any = false
  for _, descriptor in ipairs(descriptors) do
    -- Their register holds fractions, which only the kernel turns into counts.
    if companions.is_share_of_slots(descriptor.spec, descriptor.attr) then
      return false
    end
  end
  for index, descriptor in ipairs(descriptors) do
    if descriptor.spec.kind == "hardware" and not descriptor.attr.inherit then
      any = counter:map(index) or any
    end
  end
  return any
end

---@param assembly perfbpf.perf.Assembly
---@param guard perfbpf.Guard
---@return perfbpf.Set
local function new(assembly, guard)
  local built = tally.build(assembly.specs, assembly.all_descriptors, assembly.clock_of)
  local counter = built.counter
  local self = setmetatable({
    names = {}, specs = assembly.specs, target = assembly.settings.target, notes = assembly.notes,
    descriptors = assembly.descriptors, rings = assembly.rings, settings = assembly.settings,
    counter = guard:hold(counter), parts = built.parts, scaled = built.scaled, gauges = assembly.gauges,
    baselines = {}, user_reads = false, is_explained = {}, formulas = assembly.formulas,
  }, Set)
  if next(assembly.gauges) == nil then
    self.values = counter:bind_values(function() explain_missing_counts(self) end)
  end
  for index, spec in ipairs(self.specs) do
    self.names[index] = spec.name
  end
  if self.settings.user_reads then
    self.user_reads = map_for_user_reads(counter, assembly.all_descriptors)
  end
  return self
end

--- Opens specs on a target, and starts them unless the options say otherwise.
---@package
---@param specs perfbpf.event.Spec[]
---@param target perfbpf.system.Target
---@param options perfbpf.perf.SetOptions
---@return perfbpf.Set?, string?, integer?
function Set.open(specs, target, options)
  local guard <close> = handle.guard()
  local open = options.metrics and require("perfbpf.perf.metrics.opening").open or assemble.open
  local assembly, message, code = open(specs, target, options, guard)
  if not assembly then
    return nil, message, code
  end
  local self = new(assembly, guard)
  self.owned = guard.held
  local start = options.enabled == false and self.disable or self.enable
  local done
  done, message, code = start(self)
  if not done then
    return nil, message, code
  end
  self.notes_on_reading = options.serves_link and {} or nil
  hidden_hits.watch_set(self)
  guard:release()
  return self
end

--- A Set that takes over descriptors which were opened elsewhere, and leaves their state alone.
---@package
---@param descriptors perfbpf.perf.Descriptor[]
---@return perfbpf.Set
function Set.adopt(descriptors)
  local guard <close> = handle.guard()
  local specs, seen, cpus = {}, {}, {}
  for _, descriptor in ipairs(descriptors) do
    guard:hold(descriptor.event)
    descriptor.position = tally.position_in_group(descriptor)
    if not seen[descriptor.spec] then
      seen[descriptor.spec] = true
      specs[#specs + 1] = descriptor.spec
    end
    if descriptor.cpu ~= -1 then
      cpus[#cpus + 1] = descriptor.cpu
    end
  end
  local tid = descriptors[1].tid
  local target = targets.of(tid ~= -1 and tid or nil, cpus[1] and cpus)
  local self = new({
    specs = specs, descriptors = descriptors, all_descriptors = descriptors, clock_of = {}, gauges = {},
    notes = {}, settings = { target = target, inherit = false, at_exec = false, notes = {} },
  }, guard)
  self.is_enabled, self.owned = true, guard:release()
  return self
end

handle.enclose(Set, "reader")

return Set
