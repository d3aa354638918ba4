-- What a formula may ask of the machine and the target, as in `#smt_on` and `source_count(EVENT)`.
local cpus = require "perfbpf.system.cpus"
local file = require "perfbpf.system.file"
local linux = require "perfbpf.system.linux"
local machine = require "perfbpf.system.machine"
local numbers = require "perfbpf.util.numbers"
local sysfs = require "perfbpf.event.sysfs"
local targets = require "perfbpf.system.target"

local constants = {}

--- How many such parts hold some CPUs.
---@param scopes perfbpf.event.Scope[] which together tell one part from another
---@param chosen integer[]? all that are online unless given
---@return integer
local function count_parts(scopes, chosen)
  local is_seen, count = {}, 0
  for _, cpu in ipairs(chosen or cpus.online()) do
    local key = ""
    for _, scope in ipairs(scopes) do
      key = key .. sysfs.part_of(scope, cpu) .. " "
    end
    count, is_seen[key] = count + (is_seen[key] and 0 or 1), true
  end
  return count
end

--- What is counted as a whole; nil if the metrics are for each thread.
---@param context perfbpf.event.Context
---@return perfbpf.system.Target?
local function target_of(context)
  return context.options.metrics == "target" and context.options.target or nil
end

--- Whether all that the target's cores do is counted, on each of their threads.
---@param context perfbpf.event.Context
---@return boolean
local function is_core_wide(context)
  local target = target_of(context)
  if not target or target.kind ~= "cpus" then
    return false
  end
  for _, cpu in ipairs(target.cpus or {}) do
    if cpus.without(cpus.parse(sysfs.part_of(sysfs.CORE, cpu)) or {}, target.cpus)[1] then
      return false
    end
  end
  return true
end

--- By name, in lower case. Each gives nil if this machine does not tell.
---@type table<string, fun(context: perfbpf.event.Context): number|boolean|nil>
local CONSTANTS = {
  smt_on = function()
    local active = sysfs.line("/devices/system/cpu/smt/active")
    if active then
      return active == "1"
    end
    return count_parts { sysfs.CORE } < #cpus.online()
  end,
  core_wide = is_core_wide,
  target_cpu = function(context)
    local target = target_of(context)
    return target ~= nil and not targets.follows_tasks(target)
  end,
  num_cpus = function() return #(cpus.parse(sysfs.line("/devices/system/cpu/present") or "") or {}) end,
  num_cpus_online = function() return #cpus.online() end,
  num_cores = function() return count_parts { sysfs.CORE } end,
  num_dies = function() return count_parts { sysfs.SOCKET, sysfs.DIE } end,
  num_packages = function() return count_parts { sysfs.SOCKET } end,
  has_pmem = function() return sysfs.has("/firmware/acpi/tables/NFIT") end,
  slots = function(context)
    local pmu = sysfs.core_types(context)[1]
    local slots = pmu and file.integer(pmu.path .. "/caps/slots")
    return slots ~= 0 and slots or nil
  end,
  -- On x86 the kernel's BogoMIPS are twice the TSC's MHz.
  system_tsc_freq = function()
    local bogomips = linux.architecture() == "x86_64" and tonumber(machine.first_cpu().bogomips or "")
    return bogomips and bogomips * 1e6 / 2 or nil
  end,
}

---@param name string without its "#"
---@param context perfbpf.event.Context
---@return number? value
---@return string? problem
function constants.value(name, context)
  local find = CONSTANTS[name:lower()]
  if not find then
    return nil, ("it needs the constant #%s, which perfbpf does not know"):format(name)
  end
  local value = context:once("#" .. name, find, context)
  if value == nil then
    return nil, ("it needs the constant #%s, which this machine does not tell"):format(name)
  elseif type(value) == "boolean" then
    return value and 1 or 0
  end
  return value
end

-- The fields of an Arm core's MIDR that make up its revision, as in r1p2.
local REVISION_BITS = 0x00f0000f

--- `strcmp_cpuid_str`: whether the processor is that Arm core, in that revision or a later one.
---@param written string its MIDR
---@return boolean
function constants.is_processor(written)
  local own = os.getenv("PERF_CPUID")
    or sysfs.line(("/devices/system/cpu/cpu%d/regs/identification/midr_el1"):format(cpus.online()[1]))
  local midr, wanted = numbers.unsigned(own or ""), numbers.unsigned(written)
  return midr ~= nil and wanted ~= nil and midr & ~REVISION_BITS == wanted & ~REVISION_BITS and midr >= wanted
end

--- `aggr_nr`: how many counters are added up in an event's count.
---@param spec perfbpf.event.Spec
---@param context perfbpf.event.Context
---@return integer
function constants.count_counters(spec, context)
  local target, count = target_of(context), 0
  for _, variant in ipairs(spec.variants) do
    if variant.per_socket then
      count = count + count_parts({ sysfs.scope_of(variant) }, target and target.cpus)
    elseif target and not targets.follows_tasks(target) then
      count = count + #cpus.common(target.cpus or cpus.online(), variant.cpus)
    else
      count = count + 1
    end
  end
  return count
end

return constants
