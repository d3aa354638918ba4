-- The names that mean the same on every machine: hardware, software and tool events, cache events
-- and raw codes.
local abi = require "perfbpf.event.abi"
local cache = require "perfbpf.event.cache"
local numbers = require "perfbpf.util.numbers"
local specs = require "perfbpf.event.spec"

local generic = {}

local HARDWARE, SOFTWARE, TYPE = abi.HARDWARE, abi.SOFTWARE, abi.TYPE

--- By type, and then by config: the name, what it counts, and perf's other name for it.
---@type table<integer, table<integer, { [1]: string, [2]: string, alias: string? }>>
generic.EVENTS = {
  [TYPE.hardware] = {
    [HARDWARE.cpu_cycles] = { "cycles", "CPU cycles, at the current clock speed", alias = "cpu-cycles" },
    [HARDWARE.instructions] = { "instructions", "Instructions retired" },
    [HARDWARE.cache_references] =
      { "cache-references", "Cache accesses: of the last level on Intel, L2 on AMD, L1D on Arm" },
    [HARDWARE.cache_misses] = { "cache-misses", "Misses among the cache-references" },
    [HARDWARE.branch_instructions] =
      { "branches", "Branch instructions retired", alias = "branch-instructions" },
    [HARDWARE.branch_misses] = { "branch-misses", "Branches mispredicted" },
    [HARDWARE.bus_cycles] = { "bus-cycles", "Bus cycles" },
    [HARDWARE.stalled_cycles_frontend] =
      { "stalled-cycles-frontend", "Cycles stalled in issue", alias = "idle-cycles-frontend" },
    [HARDWARE.stalled_cycles_backend] =
      { "stalled-cycles-backend", "Cycles stalled in retirement", alias = "idle-cycles-backend" },
    [HARDWARE.ref_cpu_cycles] = { "ref-cycles", "CPU cycles, at a fixed reference speed" },
  },
  [TYPE.software] = {
    [SOFTWARE.cpu_clock] = { "cpu-clock", "Nanoseconds on a per-CPU timer" },
    [SOFTWARE.task_clock] = { "task-clock", "Nanoseconds that the task ran" },
    [SOFTWARE.page_faults] = { "page-faults", "Page faults", alias = "faults" },
    [SOFTWARE.context_switches] = { "context-switches", "Context switches", alias = "cs" },
    [SOFTWARE.cpu_migrations] = { "cpu-migrations", "Moves of a task to another CPU", alias = "migrations" },
    [SOFTWARE.page_faults_min] = { "minor-faults", "Page faults that needed no I/O" },
    [SOFTWARE.page_faults_maj] = { "major-faults", "Page faults that needed I/O" },
    [SOFTWARE.alignment_faults] = { "alignment-faults", "Unaligned accesses that the kernel fixed up" },
    [SOFTWARE.emulation_faults] = { "emulation-faults", "Instructions that the kernel emulated" },
    [SOFTWARE.dummy] = { "dummy", "Counts nothing; carries side-band records" },
    [SOFTWARE.bpf_output] = { "bpf-output", "Carries the output of BPF programs" },
    [SOFTWARE.cgroup_switches] = { "cgroup-switches", "Context switches to a task of another cgroup" },
  },
}

--- Times that pb.stat takes itself, as perf stat does.
generic.TOOLS = {
  duration_time = "Nanoseconds of wall-clock time",
  user_time = "Nanoseconds of CPU time in user space",
  system_time = "Nanoseconds of CPU time in the kernel",
}

--- What pb.profile takes in the place of an event.
generic.PROFILES = {
  ["off-cpu"] = "Nanoseconds that each stack was blocked; only for pb.profile",
  wall = "Nanoseconds that each stack was running, blocked or waiting for a CPU; only for pb.profile",
}

local BY_NAME = {}
for type, events in pairs(generic.EVENTS) do
  for config, names in pairs(events) do
    BY_NAME[names[1]] = { type, config }
    BY_NAME[names.alias or names[1]] = BY_NAME[names[1]]
  end
end

--- The code of "r1a8" or "r0x1a8".
---@param folded string
---@return integer?
function generic.raw_code(folded)
  local digits = folded:match("^r0x(%x+)$") or folded:match("^r(%x+)$")
  return digits and numbers.unsigned("0x" .. digits)
end

---@param name string
---@return integer? type
---@return integer? config
function generic.encode(name)
  local folded = specs.fold(name)
  if BY_NAME[folded] then
    return BY_NAME[folded][1], BY_NAME[folded][2]
  end
  local config = generic.raw_code(folded)
  if config then
    return TYPE.raw, config
  end
  config = cache.encode(folded)
  return config and TYPE.hw_cache, config
end

--- The same event on one core type of a hybrid CPU.
---@param type integer
---@param config integer
---@param pmu perfbpf.event.Pmu
---@return perfbpf.Attr
function generic.attr_on(type, config, pmu)
  if type == TYPE.raw then
    return specs.attr(pmu.type, config)
  end
  return specs.attr(type, pmu.type << abi.PMU_SHIFT | config)
end

--- An event of the CPU's own counters, on each core type if there are several.
---@param type integer
---@param config integer
---@param context perfbpf.event.Context
---@return perfbpf.event.Spec
function generic.hardware(type, config, context)
  local sysfs = require "perfbpf.event.sysfs"
  local cores, variants = sysfs.core_types(context), {}
  if #cores > 1 and (type == TYPE.raw or sysfs.takes_generic_events(cores[1])) then
    for index, pmu in ipairs(cores) do
      variants[index] = sysfs.variant(pmu, generic.attr_on(type, config, pmu))
    end
  end
  variants[1] = variants[1] or { attr = specs.attr(type, config) }
  local spec = specs.new("hardware", variants)
  if #cores > #variants then
    spec.on_one_core_type = true
    specs.note(spec, "before Linux 6.6 a generic event counts on only one of this CPU's core "
      .. "types, unscaled; name each PMU's own event to cover them all")
  end
  return spec
end

---@param name string
---@param context perfbpf.event.Context
---@return perfbpf.event.Spec?
function generic.find(name, context)
  local tool = name:lower():gsub("%-", "_")
  if generic.TOOLS[tool] then
    local spec = specs.new("tool", {})
    spec.tool, spec.unit = tool, "ns"
    return spec
  end
  local type, config = generic.encode(name)
  if not type or not config then
    return nil
  elseif type == TYPE.software then
    return specs.new("software", { { attr = specs.attr(type, config) } })
  end
  return generic.hardware(type, config, context)
end

return generic
