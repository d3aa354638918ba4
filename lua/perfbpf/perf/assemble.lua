-- Opens everything that a set is made of: descriptors, rings, and counts that come from elsewhere.
local core = require "perfbpf.native"
local coverage = require "perfbpf.perf.coverage"
local notes = require "perfbpf.util.notes"
local opener = require "perfbpf.perf.opener"
local plan = require "perfbpf.perf.plan"

local assemble = {}

--- A count that is not a perf event's: a clock, or a BPF counter of probe hits.
---@class perfbpf.perf.Gauge
---@field read fun(self): integer
---@field enable fun(self)
---@field disable fun(self)
---@field close fun(self)
---@field notes string[]?

---@class perfbpf.perf.Assembly
---@field specs perfbpf.event.Spec[] those that opened
---@field descriptors perfbpf.perf.Descriptor[] those of the specs
---@field sources perfbpf.perf.Descriptor[] also the leaders and the clocks that were added for them
---@field clock_of table<perfbpf.event.Spec, perfbpf.event.Spec>
---@field gauges table<perfbpf.event.Spec, perfbpf.perf.Gauge>
---@field rings table?
---@field settings perfbpf.perf.Settings
---@field notes string[]

-- context-switches, cpu-migrations and cgroup-switches.
local KERNEL_SOFTWARE = { [3] = true, [4] = true, [11] = true }
-- These tracepoints fire with the registers of user space.
local USER_TRACEPOINTS = { "^syscalls:", "^probe_", "^sdt_", "^uprobes:", "^user_events:" }

---@param descriptor perfbpf.perf.Descriptor
---@return boolean
local function fires_only_in_kernel(descriptor)
  local spec = descriptor.spec
  if spec.kind ~= "tracepoint" then
    return spec.kind == "software" and KERNEL_SOFTWARE[descriptor.attr.config]
      or spec.kind == "kprobe" or spec.kind == "kretprobe"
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
---@param options table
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
    strict = options.strict, failed = options.failed, only_counts = only_counts,
    -- What only counts can be armed for exec even while disabled, and ignore what it counts.
    at_exec = target.child ~= nil and target.child:is_held()
      and (only_counts or options.enabled ~= false),
    user_reads = only_counts and target.tid == core.gettid() and options.user_reads ~= false,
  }
  for _, spec in ipairs(has_rings and specs or {}) do
    -- The kernel cannot map an inherited event that is not bound to a CPU.
    settings.per_cpu = settings.per_cpu or not target.tid or plan.inherits(spec, settings)
  end
  return settings
end

---@param spec perfbpf.event.Spec
---@param assembly perfbpf.perf.Assembly
---@return string? module that opens the event's gauge; nil if it takes descriptors
local function gauge_module(spec, assembly)
  local settings = assembly.settings
  if spec.kind == "tool" then
    return "perfbpf.perf.tool_event"
  end
  local is_inherited = settings.inherit and plan.follows_tasks(settings.target)
  return plan.PROBES[spec.kind] and is_inherited and settings.only_counts
    and "perfbpf.bpf.probe_counter" or nil
end

---@param assembly perfbpf.perf.Assembly
---@param guard perfbpf.Guard
---@return perfbpf.event.Spec[]? rest the specs that take descriptors
---@return string? message
---@return integer? errno
local function open_gauges(assembly, guard)
  local settings, rest = assembly.settings, {}
  for _, spec in ipairs(assembly.specs) do
    local module = gauge_module(spec, assembly)
    if module then
      local gauge, message, code =
        guard:hold(require(module).open(spec, settings.target, {
          strict = settings.strict, enabled = false,
        }))
      if not gauge and not settings.failed then
        return nil, message, code
      elseif not gauge then
        settings.failed[spec] = { message = message, errno = code }
      end
      assembly.gauges[spec] = gauge
    else
      rest[#rest + 1] = spec
    end
  end
  return rest
end

---@param assembly perfbpf.perf.Assembly
---@param specs perfbpf.event.Spec[]
---@param guard perfbpf.Guard
---@return true?, string?, integer?
local function open_descriptors(assembly, specs, guard)
  local settings, taken = assembly.settings, {}
  for _, spec in ipairs(settings.inherit and plan.follows_tasks(settings.target) and specs or {}) do
    taken[#taken + 1] = plan.PROBES[spec.kind] and ("'%s' covers only the threads that exist now, "
      .. "as a probe cannot be inherited; pb.probe follows the rest"):format(spec.name) or nil
  end
  local sources, message, code = opener.open(specs, settings, guard, taken)
  if not sources then
    return nil, message, code
  end
  for _, descriptor in ipairs(sources) do
    assembly.descriptors[#assembly.descriptors + 1] = not descriptor.spec.serves and descriptor or nil
  end
  local clocks, clock_of = coverage.clocks(assembly.descriptors)
  if clocks[1] then
    local timing, reason, number = opener.open(clocks, settings, guard, taken)
    if not timing then
      return nil, reason, number
    end
    table.move(timing, 1, #timing, #sources + 1, sources)
  end
  assembly.sources, assembly.clock_of = sources, clock_of
  for _, sentence in ipairs(taken) do
    if settings.strict then
      return notes.fallback(assembly.notes, true, sentence)
    end
    notes.add(assembly.notes, sentence)
  end
  return true
end

---@param assembly perfbpf.perf.Assembly
local function gather_notes(assembly)
  local lists, opened, is_told = { assembly.settings.notes }, {}, {}
  for _, spec in ipairs(assembly.specs) do
    if not (assembly.settings.failed or {})[spec] then
      opened[#opened + 1] = spec
      lists[#lists + 1] = spec.notes
      lists[#lists + 1] = { coverage.note_on_core_types(spec, assembly.settings.target) }
      local told = assembly.gauges[spec] and assembly.gauges[spec].notes or {}
      lists[#lists + 1], is_told[told] = told, true
    end
  end
  assembly.specs = opened
  for _, list in ipairs(lists) do
    for _, sentence in ipairs(list) do
      (is_told[list] and notes.adopt or notes.add)(assembly.notes, sentence)
    end
  end
  note_silent_zeros(assembly)
end

--- Everything is left disabled, and held by the guard.
---@param specs perfbpf.event.Spec[]
---@param target perfbpf.system.Target
---@param options table as for Set.open_specs
---@param guard perfbpf.Guard
---@return perfbpf.perf.Assembly? assembly
---@return string? message
---@return integer? errno
function assemble.open(specs, target, options, guard)
  local has_rings = options.rings ~= false and require("perfbpf.perf.sampling").wanted(specs)
  local assembly = {
    specs = specs, descriptors = {}, sources = {}, clock_of = {}, gauges = {}, notes = {},
    settings = settle(specs, target, options, has_rings),
  }
  local done
  local rest, message, code = open_gauges(assembly, guard)
  if rest and has_rings then
    require("perfbpf.perf.sampling").prepare(rest, options)
  end
  if rest then
    done, message, code = open_descriptors(assembly, rest, guard)
  end
  if done and has_rings then
    local sampling = require "perfbpf.perf.sampling"
    done, message, code = guard:hold(sampling.map(assembly.descriptors, options, assembly.notes))
    assembly.rings = done
  end
  for _, descriptor in ipairs(done and options.prepare and assembly.descriptors or {}) do
    done, message, code = options.prepare(descriptor)
    if not done then
      break
    end
  end
  if not done then
    return nil, message, code
  end
  gather_notes(assembly)
  return assembly
end

return assemble
