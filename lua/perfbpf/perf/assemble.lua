-- Opens everything that a set is made of: descriptors, rings, and counts that come from elsewhere.
local PROBE_KINDS = require "perfbpf.event.probe_kinds"
local core = require "perfbpf.native"
local coverage = require "perfbpf.perf.coverage"
local errno = require "perfbpf.util.errno"
local notes = require "perfbpf.util.notes"
local opener = require "perfbpf.perf.opener"
local plan = require "perfbpf.perf.plan"
local privileged = require "perfbpf.perf.privileged"
local targets = require "perfbpf.system.target"
local traits = require "perfbpf.event.traits"

local assemble = {}

--- A count that is not a perf event's: a clock, or a BPF counter of probe hits. It starts disabled.
---@class perfbpf.perf.Gauge
---@field read fun(self): integer
---@field enable fun(self)
---@field disable fun(self)
---@field notes string[]? which pb.on_note has heard already

--- Counts probes with BPF. What it opens is a handle, whose `gauges` has one for each spec that it counts.
---@class perfbpf.perf.ProbeCounter
---@field open fun(specs: table, target: table, options: table): table?, string?, integer?

--- The options of `pb.open`, and those that only the library gives.
---@class perfbpf.perf.SetOptions: perfbpf.OpenOptions
---@field per_cpu? boolean one descriptor for each CPU, even for a task
---@field rings? boolean false maps none, even for events that write records
---@field serves_link? boolean it counts the hits of a link on tracepoints or probes
---@field only_throttles? boolean the rings will get no samples
---@field prepare? fun(descriptor: perfbpf.perf.Descriptor): true?, string?, integer? while it is disabled
---@field failed? table<perfbpf.event.Spec, perfbpf.perf.Failure> takes those that fail, while the rest open
---@field metrics? perfbpf.metrics.Metric[] those that are made of the events
---@field at_exec? boolean the target's later children are counted from their exec, and it is never enabled
---@field notes? string[] the list for its notes, if it shares one, so that none is heard twice
---@field probe_counter? perfbpf.perf.ProbeCounter for globs, and where a probe would have to be inherited

---@class perfbpf.perf.Assembly
---@field specs perfbpf.event.Spec[] those that opened
---@field descriptors perfbpf.perf.Descriptor[] those of the specs
---@field all_descriptors perfbpf.perf.Descriptor[] also the leaders and the clocks that were added for them
---@field clock_of table<perfbpf.event.Spec, perfbpf.event.Spec>
---@field gauges table<perfbpf.event.Spec, perfbpf.perf.Gauge>
---@field formulas perfbpf.metrics.Formulas?
---@field rings table?
---@field settings perfbpf.perf.Settings
---@field notes string[]

-- These tracepoints fire with the registers of user space.
local USER_TRACEPOINTS = { "^syscalls:", "^probe_", "^sdt_", "^uprobes:", "^user_events:" }

---@param descriptor perfbpf.perf.Descriptor
---@return boolean
local function fires_only_in_kernel(descriptor)
  local spec = descriptor.spec
  if PROBE_KINDS[spec.kind] then
    return PROBE_KINDS[spec.kind].in_kernel == true
  elseif spec.kind ~= "tracepoint" then
    return traits.happens_only_in_kernel(descriptor.attr)
  end
  for _, pattern in ipairs(USER_TRACEPOINTS) do
    if (spec.tracepoint or spec.name):find(pattern) then
      return false
    end
  end
  return true
end

---@param assembly perfbpf.perf.Assembly
local function note_silent_zeros(assembly)
  local seen = {}
  for _, descriptor in ipairs(assembly.descriptors) do
    local spec = descriptor.spec
    if not seen[spec] and descriptor.attr.exclude_kernel and fires_only_in_kernel(descriptor) then
      notes.add(assembly.notes, ("'%s' counts 0: it happens only in the kernel, which is excluded "
        .. "(:u, exclude_kernel)"):format(spec.name))
    end
    seen[spec] = true
  end
end

---@param specs perfbpf.event.Spec[]
---@param target perfbpf.system.Target
---@param options perfbpf.perf.SetOptions
---@param has_rings boolean
---@return perfbpf.perf.Settings
local function settle(specs, target, options, has_rings)
  local only_counts = not has_rings and not options.prepare
  local inherit = options.inherit
  if inherit == nil then
    inherit = target.kind == "process" or target.kind == "child"
  end
  local settings = {
    target = target, inherit = inherit, per_cpu = options.per_cpu, notes = {},
    strict = options.strict, failed = options.failed, only_counts = only_counts, prepare = options.prepare,
    -- A set that only counts waits for the exec even while disabled: it then ignores what it counts.
    at_exec = options.at_exec or targets.is_held(target) and (only_counts or options.enabled ~= false),
    user_reads = only_counts and target.tid == core.gettid() and options.user_reads ~= false,
  }
  if has_rings then
    -- The kernel cannot map an inherited event that is not bound to a CPU.
    for _, spec in ipairs(specs) do
      settings.per_cpu = settings.per_cpu or not target.tid or plan.inherits(spec, settings)
    end
  end
  return settings
end

--- Whether it is a probe that should cover later threads, which its own descriptors cannot.
---@param spec perfbpf.event.Spec
---@param settings perfbpf.perf.Settings
---@return boolean
local function is_inherited_probe(spec, settings)
  return PROBE_KINDS[spec.kind] ~= nil and settings.inherit and targets.follows_tasks(settings.target)
end

--- The probes that BPF is to count, in batches that share a program. A glob's descriptors would take a tenth
--- of a second each to close.
---@param assembly perfbpf.perf.Assembly
---@param options perfbpf.perf.SetOptions
---@return table<perfbpf.event.Spec, perfbpf.event.Spec[]> batch_of
local function find_batches(assembly, options)
  local settings, batch_of, by_glob = assembly.settings, {}, {}
  if not (settings.only_counts and options.probe_counter) then
    return batch_of
  end
  for _, spec in ipairs(assembly.specs) do
    if spec.glob and PROBE_KINDS[spec.kind] and not next(spec.given) then
      by_glob[spec.glob] = by_glob[spec.glob] or {}
      batch_of[spec] = by_glob[spec.glob]
      table.insert(batch_of[spec], spec)
    elseif is_inherited_probe(spec, settings) then
      batch_of[spec] = { spec }
    end
  end
  return batch_of
end

--- Opens the gauges of a tool event, or of a batch of probes.
---@param specs perfbpf.event.Spec[]
---@param settings perfbpf.perf.Settings
---@param options perfbpf.perf.SetOptions
---@param guard perfbpf.Guard
---@return table<perfbpf.event.Spec, perfbpf.perf.Gauge>?, string?, integer?
local function gauges_for(specs, settings, options, guard)
  if specs[1].kind == "tool" then
    local tool_event = require "perfbpf.perf.tool_event"
    local gauge, message, code = guard:hold(tool_event.open(specs[1], settings.target))
    return gauge and { [specs[1]] = gauge }, message, code
  end
  local counter, message, code = guard:hold(options.probe_counter.open(specs, settings.target, options))
  return counter and counter.gauges, message, code
end

--- A match of a glob that the kernel refuses leaves the set, and its counter has a note on that.
---@param assembly perfbpf.perf.Assembly
---@param options perfbpf.perf.SetOptions
---@param guard perfbpf.Guard
---@return perfbpf.event.Spec[]? rest the specs that take descriptors
---@return string? message
---@return integer? errno
local function open_gauges(assembly, options, guard)
  local settings, batch_of, rest, kept = assembly.settings, find_batches(assembly, options), {}, {}
  for _, spec in ipairs(assembly.specs) do
    local batch = batch_of[spec] or spec.kind == "tool" and { spec }
    if not batch then
      rest[#rest + 1] = spec
    elseif spec == batch[1] then
      local gauges, message, code = gauges_for(batch, settings, options, guard)
      if not (gauges or settings.failed) then
        return nil, message, code
      end
      for _, member in ipairs(batch) do
        assembly.gauges[member] = gauges and gauges[member]
        if settings.failed and not assembly.gauges[member] then
          local refused = ("cannot open '%s': the kernel cannot probe there"):format(member.name)
          settings.failed[member] = { message = message or refused, errno = code or errno.EOPNOTSUPP }
        end
      end
    end
    kept[#kept + 1] = (not batch or assembly.gauges[spec]) and spec or nil
  end
  assembly.specs = kept
  return rest
end

--- It comes before the descriptors open, as a child that starts after that is not left out.
---@param settings perfbpf.perf.Settings
local function note_target(settings)
  local target = settings.target
  if targets.is_held(target) then
    notes.adopt_all(settings.notes, { privileged.note_on_command(target.child.options) })
  elseif settings.inherit then
    notes.adopt_all(settings.notes, targets.notes(target))
  end
end

--- The kernel accepts any uprobe on a file that the target has yet to map.
---@param specs perfbpf.event.Spec[]
---@param settings perfbpf.perf.Settings
---@return string[] notes on those that can never fire
local function find_dead_probes(specs, settings)
  local opened = {}
  for _, spec in ipairs(specs) do
    if PROBE_KINDS[spec.kind] and not (settings.failed and settings.failed[spec]) then
      opened[#opened + 1] = spec
    end
  end
  return opened[1] and require("perfbpf.perf.probe_trials").notes_on(opened) or {}
end

---@param assembly perfbpf.perf.Assembly
---@param specs perfbpf.event.Spec[]
---@param guard perfbpf.Guard
---@return true?, string?, integer?
local function open_descriptors(assembly, specs, guard)
  local settings, fallbacks = assembly.settings, {}
  if specs[1] then
    note_target(settings)
  end
  for _, spec in ipairs(specs) do
    local allowed, message, code = notes.fallbacks(assembly.notes, settings.strict, spec.fallbacks or {})
    if not allowed then
      return nil, message, code
    elseif is_inherited_probe(spec, settings) then
      fallbacks[#fallbacks + 1] = ("'%s' covers only the threads that exist now, as a probe cannot be "
        .. "inherited; pb.probe follows the rest"):format(spec.name)
    end
  end
  local all, message, code = opener.open(specs, settings, guard, fallbacks)
  if not all then
    return nil, message, code
  end
  notes.adopt_all(fallbacks, find_dead_probes(specs, settings))
  for _, descriptor in ipairs(all) do
    if not descriptor.spec.serves then
      table.insert(assembly.descriptors, descriptor)
    end
  end
  local clocks, clock_of = coverage.clocks(assembly.descriptors)
  if clocks[1] then
    settings.prepare = nil -- which is for the script's own events
    local timing, reason, clock_code = opener.open(clocks, settings, guard, fallbacks)
    if not timing then
      return nil, reason, clock_code
    end
    table.move(timing, 1, #timing, #all + 1, all)
  end
  assembly.all_descriptors, assembly.clock_of = all, clock_of
  return notes.fallbacks(assembly.notes, settings.strict, fallbacks)
end

--- As `open_descriptors`, for events of which some write records.
---@param assembly perfbpf.perf.Assembly
---@param specs perfbpf.event.Spec[]
---@param options perfbpf.perf.SetOptions
---@param guard perfbpf.Guard
---@return any done
---@return string? message
---@return integer? errno
local function open_with_rings(assembly, specs, options, guard)
  local sampling = require "perfbpf.perf.sampling"
  sampling.prepare(specs, options)
  local opened, message, code = open_descriptors(assembly, specs, guard)
  if not opened then
    return nil, message, code
  end
  assembly.rings, message, code = guard:hold(sampling.map(assembly.descriptors, options, assembly.notes))
  return assembly.rings, message, code
end

---@param specs perfbpf.event.Spec[]
---@return boolean
local function any_writes_records(specs)
  for _, spec in ipairs(specs) do
    for _, variant in ipairs(spec.variants) do
      if traits.writes_records(variant.attr) then
        return true
      end
    end
  end
  return false
end

--- Forgets the specs that failed, and tells what has to be said of the rest.
---@param assembly perfbpf.perf.Assembly
local function conclude(assembly)
  local settings, opened = assembly.settings, {}
  for _, gauge in pairs(assembly.gauges) do
    notes.adopt_all(assembly.notes, gauge.notes or {})
  end
  notes.add_all(assembly.notes, settings.notes)
  for _, spec in ipairs(assembly.specs) do
    if not (settings.failed and settings.failed[spec]) then
      opened[#opened + 1] = spec
      notes.add_all(assembly.notes, spec.notes or {})
      notes.add_all(assembly.notes, { coverage.note_on_core_types(spec, settings.target) })
    end
  end
  assembly.specs = opened
  note_silent_zeros(assembly)
end

--- Everything is left disabled, and held by the guard.
---@param specs perfbpf.event.Spec[]
---@param target perfbpf.system.Target
---@param options perfbpf.perf.SetOptions
---@param guard perfbpf.Guard
---@return perfbpf.perf.Assembly? assembly
---@return string? message
---@return integer? errno
function assemble.open(specs, target, options, guard)
  local has_rings = options.rings ~= false and any_writes_records(specs)
  local assembly = {
    specs = specs, descriptors = {}, all_descriptors = {}, clock_of = {}, gauges = {},
    notes = options.notes or {}, settings = settle(specs, target, options, has_rings),
  }
  local rest, message, code = open_gauges(assembly, options, guard)
  if not rest then
    return nil, message, code
  end
  local done
  if has_rings then
    done, message, code = open_with_rings(assembly, rest, options, guard)
  else
    done, message, code = open_descriptors(assembly, rest, guard)
  end
  if not done then
    return nil, message, code
  end
  conclude(assembly)
  return assembly
end

return assemble
