-- pb.features: what this machine and this user may do, found by trying each thing.
local Program = require "perfbpf.bpf.program"
local Set = require "perfbpf.perf.set"
local check = require "perfbpf.util.check"
local clang = require "perfbpf.bpf.clang"
local core = require "perfbpf.native"
local cpus = require "perfbpf.system.cpus"
local csv = require "perfbpf.util.csv"
local events = require "perfbpf.event"
local format = require "perfbpf.util.format"
local handle = require "perfbpf.util.handle"
local json = require "perfbpf.util.json"
local linux = require "perfbpf.system.linux"
local machine = require "perfbpf.system.machine"
local notes = require "perfbpf.util.notes"
local precision = require "perfbpf.perf.precision"
local processors = require "perfbpf.event.processor"
local suggest = require "perfbpf.util.suggest"
local targets = require "perfbpf.system.target"

local features = {}

--- What this machine and this user may do. Each boolean tells whether one feature is usable. It prints as a
--- table, with the cause and the remedy beside each feature that is missing.
---@class perfbpf.Features
---@field kernel string the kernel's release
---@field machine string the architecture, such as "x86_64"
---@field cpus integer[] the CPUs that are online
---@field paranoid integer? the sysctl `kernel.perf_event_paranoid`
---@field privileged boolean whether this process is root or has CAP_PERFMON
---@field pmus string[] the names of the kernel's PMUs
---@field precise_level integer the highest `precise_ip` at which cycles can be sampled
---@field software_events boolean
---@field kernel_counts boolean counting what happens in the kernel
---@field cpu_wide boolean watching whole CPUs
---@field cgroups boolean counting in a control group
---@field hardware_counters boolean
---@field precise_sampling boolean sampling with `:p`
---@field user_reads boolean reading hardware counters with no system call
---@field breakpoints boolean
---@field tracepoints boolean
---@field uprobes boolean
---@field kprobes boolean
---@field bpf boolean loading programs that attach to events
---@field btf boolean the kernel's types, for CO-RE
---@field clang boolean compiling C, for `pb.load`
---@field libpfm4 boolean libpfm4, for vendors' event names
---@field libdw boolean libdw, for source lines
---@field libcapstone boolean libcapstone, for `returns = "in_place"` and for probing Go, on x86-64
---@field reasons table<string, string> for each feature that is false, the reason
local Features = { __name = "perfbpf.features" }

---@param event any
---@param target any
---@return perfbpf.Set?, string?
local function open_strictly(event, target)
  local specs, message = events.parse(event)
  if not specs then
    return nil, message
  end
  local resolved, reason = targets.resolve(target)
  if not resolved then
    return nil, reason
  end
  return Set.open(specs, resolved, { strict = true, enabled = false, rings = false })
end

--- Opens an event as it is, and gives the cause if that is refused.
---@param event any
---@param target any
---@param inspect? fun(set: perfbpf.Set): string?
---@return string? reason
local function try(event, target, inspect)
  local set <close>, message = open_strictly(event, target)
  if not set then
    return (tostring(message):gsub("^cannot open '.-': ", ""))
  end
  return inspect and inspect(set)
end

---@param name string
---@return string? reason
local function probe_pmu(name)
  if not processors.of().pmus[name] then
    return ("this kernel has no %s PMU; it takes CONFIG_%s_EVENTS"):format(name, name:upper())
  elseif not machine.is_capable(name == "uprobe" and "sys_admin" or "perfmon") then
    return "probes need root or CAP_SYS_ADMIN (for kprobes CAP_PERFMON will do)"
  end
end

---@return string? reason
local function load_program()
  local return_zero = string.pack("<i8i8", 0xb7, 0x95)
  local loaded, message = Program.from_instructions {
    type = "perf_event", name = "pb_features", instructions = return_zero,
  }
  local _ <close> = loaded
  return not loaded and message or nil
end

--- AMD's IBS may refuse to leave the kernel out, or to follow a task, so each way is tried.
---@param found perfbpf.Features
---@return string? reason
local function sample_precisely(found)
  local processor = processors.of()
  if not found.hardware_counters then
    return "it needs hardware counters"
  elseif processor.is_arm then
    return precision.NONE_ON_ARM
  end
  for _, way in ipairs { { "cycles:uP" }, { "cycles:P" }, { "cycles:P", { cpu = found.cpus[1] } } } do
    try({ way[1], sample_period = 1 << 24 }, way[2], function(set)
      found.precise_level = set.descriptors[1].attr.precise_ip
    end)
    if found.precise_level > 0 then
      return nil
    end
  end
  if processor.ibs then
    return try({ "cycles:p", sample_period = 1 << 24 })
  end
  return "this CPU has no precise level, as in most virtual machines; leave :p out"
end

---@param found perfbpf.Features
---@return string? reason
local function read_in_user_space(found)
  local processor = processors.of()
  if not found.hardware_counters then
    return "it needs hardware counters"
  elseif processor.is_arm and processor.cores[2] then
    return "on Arm it needs all cores to be of one type"
  end
  local switch = processor.is_arm and "/proc/sys/kernel/perf_user_access (Linux 5.17)"
    or "/sys/bus/event_source/devices/cpu*/rdpmc"
  return try("cycles:u", nil, function(set)
    return not set.user_reads and "the kernel does not allow it; write 1 to " .. switch or nil
  end)
end

local BREAKPOINT_ADDRESS = 0x10000

--- Each gives the reason why its feature is missing, or nothing.
---@type { [1]: string, [2]: fun(found: perfbpf.Features): string? }[]
local CHECKS = {
  { "software_events", function() return try("page-faults:u") end },
  { "kernel_counts", function() return try("page-faults:k") end },
  { "cpu_wide", function(found) return try("page-faults:u", { cpu = found.cpus[1] }) end },
  { "cgroups", function() return try("page-faults:u", { cgroup = "/" }) end },
  { "hardware_counters", function() return try("cycles:u") end },
  { "precise_sampling", sample_precisely },
  { "user_reads", read_in_user_space },
  { "breakpoints", function() return try(("mem:0x%x/8:w:u"):format(BREAKPOINT_ADDRESS)) end },
  { "tracepoints", function() return try("sched:sched_process_fork:u") end },
  { "uprobes", function() return probe_pmu("uprobe") end },
  { "kprobes", function() return probe_pmu("kprobe") end },
  { "bpf", load_program },
  { "btf", function()
    if not core.stat("/sys/kernel/btf/vmlinux") then
      return "this kernel does not describe its types; it takes CONFIG_DEBUG_INFO_BTF"
    end
    return nil
  end },
  { "clang", function()
    local object, message = clang.compile("int nothing;", {})
    return not object and message or nil
  end },
  { "libpfm4", function() return (select(2, core.has_libpfm())) end },
  { "libdw", function() return (select(2, core.has_libdw())) end },
  { "libcapstone", function()
    return not core.instruction_lengths("") and "install it (Debian: libcapstone4)" or nil
  end },
}

Features.__index = Features

local check_self = check.instance_of(Features, "features")

--- The fields, as JSON.
---@return string
function Features:json()
  return json.encode(json.object(check_self(self), nil, { reasons = json.object(self.reasons) }))
end

--- A row for each feature that was tried, as CSV.
---@return string
function Features:csv()
  check_self(self)
  local rows = {}
  for index, entry in ipairs(CHECKS) do
    rows[index] = { name = entry[1], works = self[entry[1]], reason = self.reasons[entry[1]] }
  end
  return csv.encode("name works reason", rows)
end

---@param found perfbpf.Features
---@return string
function Features.__tostring(found)
  local rows = {}
  for index, entry in ipairs(CHECKS) do
    rows[index] = { entry[1], found[entry[1]] and "yes" or "no", found.reasons[entry[1]] }
  end
  return ("Linux %s on %s, CPUs %s\nuser %d (%s), kernel.perf_event_paranoid = %s\nPMUs: %s\n\n%s")
    :format(found.kernel, found.machine, cpus.format(found.cpus), core.geteuid(),
      found.privileged and "privileged" or "unprivileged", found.paranoid or "missing",
      table.concat(found.pmus, " "), format.table(rows))
end

--- Finds out what this machine and this user may do.
---@return perfbpf.Features
function features.features()
  local found = {
    kernel = linux.release(), machine = linux.architecture(), cpus = cpus.online(),
    paranoid = machine.paranoid(), privileged = machine.is_capable("perfmon"), precise_level = 0,
    reasons = {},
    pmus = suggest.keys(processors.of().pmus),
  }
  -- What is said of these trials is not about anything that the script asked for.
  local audience = notes.audience
  local _ <close> = handle.finally(function() notes.audience = audience end)
  notes.audience = {}
  for _, entry in ipairs(CHECKS) do
    local reason = entry[2](found)
    found[entry[1]], found.reasons[entry[1]] = reason == nil, reason
  end
  return setmetatable(found, Features)
end

return features
