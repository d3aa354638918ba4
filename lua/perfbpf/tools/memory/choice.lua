-- Chooses the event that best tells which memory misses the cache, on this processor.
local LOAD_LATENCY = require("perfbpf.perf.companions").LOAD_LATENCY
local abi = require "perfbpf.event.abi"
local errno = require "perfbpf.util.errno"
local event = require "perfbpf.event"
local handle = require "perfbpf.util.handle"
local linux = require "perfbpf.system.linux"
local machine = require "perfbpf.system.machine"
local opener = require "perfbpf.perf.opener"
local perf_tool = require "perfbpf.event.perf_tool"
local precision = require "perfbpf.perf.precision"
local processors = require "perfbpf.event.processor"
local specs = require "perfbpf.event.spec"
local sysfs = require "perfbpf.event.sysfs"
local targets = require "perfbpf.system.target"
local traits = require "perfbpf.event.traits"

local choice = {}

---@class perfbpf.memory.Choice
---@field spec perfbpf.event.Spec ready to open; it has a variant for each core type that it covers
---@field subject string what its samples are; empty where its name says that
---@field precise boolean
---@field has_levels boolean its samples say where the data was found
---@field lacks_latency boolean? they do not say how long that took
---@field only_misses boolean? those that were found in a cache are to be left out
---@field is_ibs boolean
---@field shortfalls string[] why it is not something better

---@alias perfbpf.memory.Asked { levels: boolean?, period: integer? }

-- A prime keeps samples out of step with loops. IBS counts cycles, in multiples of 16.
local COUNTER_PERIOD, IBS_PERIOD = 1009, 65536

-- Loads that missed the last level, on large cores since Skylake, on those before, and on Atoms.
local MISS_EVENTS = {
  "mem_load_retired.l3_miss", "mem_load_uops_retired.l3_miss", "mem_load_uops_retired.dram_hit",
}
local SLOW_LOADS = "mem-loads,ldlat=30"
-- The codes of mem-loads and mem-stores that have a data source, on large cores and on Atoms.
local LATENCY_CODES = { [LOAD_LATENCY] = true, [0x02cd] = true, [0x05d0] = true, [0x06d0] = true }
local FAULTS = {
  [abi.SOFTWARE.page_faults] = true, [abi.SOFTWARE.page_faults_min] = true,
  [abi.SOFTWARE.page_faults_maj] = true, [abi.SOFTWARE.alignment_faults] = true,
}

local MISSES = "loads that missed the last-level cache"
local IBS_TOO_OLD = "AMD's IBS gives data addresses only from Linux 6.1"

--- Sets the event's period and fields.
---@param spec perfbpf.event.Spec
---@param subject string
---@param has_levels boolean
---@param asked perfbpf.memory.Asked
---@return perfbpf.memory.Choice
local function prepare(spec, subject, has_levels, asked)
  local is_ibs = precision.goes_to_ibs(spec, spec.attr)
  local usual_period = 1
  if is_ibs then
    usual_period = IBS_PERIOD
  elseif spec.processor then
    usual_period = COUNTER_PERIOD
  end
  for _, variant in ipairs(spec.variants) do
    local attr = variant.attr
    local own_period = attr.sample_period > 0 and attr.sample_period or nil
    attr.sample_period = asked.period or own_period or usual_period
    attr.sample_type = "ip|tid|addr" .. (has_levels and "|weight|data_src" or "") --[[@as integer]]
    precision.prevent_batches(spec, attr)
  end
  spec.given.sample_type = true
  return {
    spec = spec, subject = subject, precise = spec.processor ~= nil, has_levels = has_levels,
    is_ibs = is_ibs, shortfalls = {},
  }
end

--- Whether the event must be opened on whole CPUs, as IBS followed no task before Linux 6.2.
---@param chosen perfbpf.memory.Choice
---@return boolean
function choice.needs_whole_cpus(chosen)
  return chosen.is_ibs and linux.is_older_than("6.2")
end

--- Opens the event on this thread for a moment, and leaves no notes.
---@param chosen perfbpf.memory.Choice
---@return string? refusal
local function try(chosen)
  local where = choice.needs_whole_cpus(chosen) and { cpu = "all" } or "self"
  local guard <close> = handle.guard()
  local settings = { target = assert(targets.resolve(where)), inherit = false, at_exec = false, notes = {} }
  return (select(2, opener.open({ chosen.spec }, settings, guard, {})))
end

---@param ibs perfbpf.event.Pmu
---@param asked perfbpf.memory.Asked
---@return perfbpf.memory.Choice?
---@return string? why_not
local function on_amd(ibs, asked)
  if linux.is_older_than("6.1") then
    return nil, IBS_TOO_OLD
  end
  local chosen
  if asked.levels then
    chosen = prepare(assert(event.parse_one("ibs_op//")), "loads and stores", true, asked)
  elseif sysfs.listing(ibs, "format").l3missonly then
    local spec = assert(event.parse_one("ibs_op/l3missonly=1/"))
    chosen = prepare(spec, "accesses that missed the last-level cache", false, asked)
  else
    chosen = prepare(assert(event.parse_one("ibs_op//")), "accesses that missed the cache. Before Zen 4 "
      .. "IBS cannot choose misses, so it sampled everything, and the hits are left out", true, asked)
    chosen.only_misses = true
  end
  local refusal = try(chosen)
  return not refusal and chosen or nil, refusal
end

--- One kind of event on Intel: it gives the event of a core type, or why that has none.
---@alias perfbpf.memory.Kind fun(pmu: perfbpf.event.Pmu, is_hybrid: boolean,
---  asked: perfbpf.memory.Asked): perfbpf.memory.Choice?, string?

---@type perfbpf.memory.Kind
local function misses(pmu, is_hybrid, asked)
  for _, name in ipairs(MISS_EVENTS) do
    local written = is_hybrid and ("%s/%s/pp"):format(pmu.name, name) or name .. ":pp"
    local spec = event.parse_one(written, { quiet = true })
    if spec then
      return prepare(spec, MISSES, false, asked)
    end
  end
  local problem = perf_tool.list("pmu").problem
  if problem then
    return nil, "the code of this CPU's cache-miss event comes from perf's tables, and " .. problem
  end
  return nil, ("perf's tables have no cache-miss event with an address for the PMU %s (a newer perf may)")
    :format(pmu.name)
end

---@type perfbpf.memory.Kind
local function slow_loads(pmu, _, asked)
  local spec = event.parse_one(("%s/%s/pp"):format(pmu.name, SLOW_LOADS), { quiet = true })
  if not spec then
    return nil, ("the PMU %s has no mem-loads, so no precise sampling of loads"):format(pmu.name)
  end
  local chosen = prepare(spec, asked.levels and "loads that took over 30 cycles" or MISSES, true, asked)
  chosen.only_misses = not asked.levels
  return chosen
end

--- Joins what a kind of event gives on each core type.
---@param kind perfbpf.memory.Kind
---@param cores perfbpf.event.Pmu[]
---@param asked perfbpf.memory.Asked
---@return perfbpf.memory.Choice?
---@return string? why_not of the first core type that is not covered
local function on_core_types(kind, cores, asked)
  local whole, first_reason
  for _, pmu in ipairs(cores) do
    local part, reason = kind(pmu, #cores > 1, asked)
    reason = reason or part and try(part)
    if reason then
      first_reason = first_reason or reason
    elseif whole and part then
      whole.spec.name = whole.spec.name .. "," .. part.spec.name
      table.insert(whole.spec.variants, part.spec.variants[1])
    else
      whole = part
    end
  end
  if whole and first_reason then
    whole.shortfalls[1] = "not every core type is sampled: " .. first_reason
  end
  return whole, first_reason
end

--- All core types get the same kind of event, or their samples could not be compared.
---@param cores perfbpf.event.Pmu[]
---@param asked perfbpf.memory.Asked
---@return perfbpf.memory.Choice?
---@return string? why_not
local function on_intel(cores, asked)
  local exact, why_not_exact
  if not asked.levels then
    exact, why_not_exact = on_core_types(misses, cores, asked)
    if not why_not_exact then
      return exact
    end
  end
  local loads, why_not_loads = on_core_types(slow_loads, cores, asked)
  if loads and (not exact or #loads.spec.variants > #exact.spec.variants) then
    if why_not_exact then
      table.insert(loads.shortfalls, 1,
        "mem-loads is used, whose samples are mostly hits that must be left out: " .. why_not_exact)
    end
    return loads
  elseif exact or sysfs.listing(cores[1], "events")["mem-loads"] then
    return exact, why_not_loads
  end
  return nil, "this CPU offers neither Intel's PEBS nor AMD's IBS, as in most virtual machines"
end

---@param asked perfbpf.memory.Asked
---@return perfbpf.memory.Choice?
---@return string? why_not
local function precise_event(asked)
  local processor = processors.of()
  if not processor.cores[1] then
    return nil, machine.is_virtual() and "this virtual machine has no hardware PMU"
      or "the kernel found no hardware PMU"
  elseif processor.is_arm then
    return nil, "Arm's counters record no data addresses. Its SPE does, where there is one, but "
      .. "through the AUX area, which perfbpf does not read (perf mem does)"
  elseif processor.ibs then
    return on_amd(processor.ibs, asked)
  end
  return on_intel(processor.cores, asked)
end

--- The best that this processor has, or else page faults.
---@param asked perfbpf.memory.Asked
---@return perfbpf.memory.Choice?, string?, integer?
function choice.best(asked)
  local chosen, why_not = precise_event(asked)
  if not chosen and asked.period and precise_event { levels = asked.levels } then
    return nil, why_not, errno.EINVAL
  elseif not chosen then
    chosen = prepare(assert(event.parse_one("page-faults")), "", false, asked)
    chosen.shortfalls[1] = "page faults stand in for cache misses, and show only where memory is first "
      .. "touched: " .. why_not
  end
  return chosen
end

---@param spec perfbpf.event.Spec
---@return string? reason
local function why_unfit(spec)
  local has_addresses = spec.kind == "hardware" or spec.kind == "breakpoint"
    or spec.kind == "software" and FAULTS[spec.attr.config]
    or spec.kind == "pmu" and precision.goes_to_ibs(spec, spec.attr)
  if not has_addresses then
    return "its samples have no data address; give a precise event or page-faults, or leave the event out"
  elseif spec.attr.freq then
    return "samples at a frequency do not weigh the same; give it a period"
  elseif spec.processor and spec.processor.is_arm then
    return precision.NONE_ON_ARM .. ", and so no data addresses; leave the event out"
  elseif precision.goes_to_ibs(spec, spec.attr) and linux.is_older_than("6.1") then
    return IBS_TOO_OLD
  end
  return nil
end

--- The event that the script named.
---@param given perfbpf.OneEvent
---@param asked perfbpf.memory.Asked
---@return perfbpf.memory.Choice?, string?, integer?
function choice.named(given, asked)
  local spec, message, code = event.parse_one(given)
  if not spec then
    return nil, message, code
  end
  if spec.kind == "hardware" and spec.attr.precise_ip == 0 then
    spec.max_precise = nil -- which might settle for a level that has no addresses
    specs.set(spec, "precise_ip", 2)
  end
  local reason = why_unfit(spec)
  if reason then
    return nil, ("cannot find memory by '%s': %s"):format(spec.name, reason), errno.EINVAL
  end
  local attr, has_levels = spec.attr, asked.levels
  if has_levels == nil then
    has_levels = precision.goes_to_ibs(spec, attr) or LATENCY_CODES[attr.config & 0xffff] == true
      or traits.samples(attr, "data_src")
  end
  return prepare(spec, "", has_levels and spec.processor ~= nil, asked)
end

return choice
