-- From an attr back to a Spec: its kind, its PMU, and a name that a person can read.
local PROBE_KINDS = require "perfbpf.event.probe_kinds"
local abi = require "perfbpf.event.abi"
local cache = require "perfbpf.event.cache"
local generic = require "perfbpf.event.generic"
local specs = require "perfbpf.event.spec"
local sysfs = require "perfbpf.event.sysfs"

local describe = {}

local TYPE = abi.TYPE
local ACCESS = { [abi.ACCESS.r] = "r", [abi.ACCESS.w] = "w", [abi.ACCESS.rw] = "rw", [abi.ACCESS.x] = "x" }
local KINDS = {
  [TYPE.hardware] = "hardware", [TYPE.hw_cache] = "hardware", [TYPE.raw] = "hardware",
  [TYPE.software] = "software", [TYPE.tracepoint] = "tracepoint", [TYPE.breakpoint] = "breakpoint",
}

---@param attr perfbpf.Attr
---@return string?
local function generic_name(attr)
  local config = attr.type == TYPE.software and attr.config or attr.config & abi.EVENT_MASK
  if attr.type ~= TYPE.hw_cache then
    return (generic.EVENTS[attr.type][config] or {})[1]
  end
  for _, known in ipairs(cache.all()) do
    if known.config == config then
      return known.name
    end
  end
  return nil
end

---@type table<integer, fun(attr: perfbpf.Attr): string?>
local NAMERS = {
  [TYPE.hardware] = generic_name,
  [TYPE.software] = generic_name,
  [TYPE.hw_cache] = generic_name,
  [TYPE.raw] = function(attr) return ("r%x"):format(attr.config) end,
  [TYPE.breakpoint] = function(attr)
    return ("mem:0x%x/%d:%s"):format(attr.bp_addr, attr.bp_len, ACCESS[attr.bp_type] or "?")
  end,
}

--- The name that an attr has on every machine, if it has one.
---@param attr perfbpf.Attr
---@return string?
function describe.portable_name(attr)
  return NAMERS[attr.type] and NAMERS[attr.type](attr)
end

--- What stands for the name of an attr that has none.
---@param attr perfbpf.Attr
---@param pmu_name string?
---@return string
function describe.by_numbers(attr, pmu_name)
  return pmu_name and ("%s/config=0x%x/"):format(pmu_name, attr.config)
    or ("type=%d,config=0x%x"):format(attr.type, attr.config)
end

--- The PMU in sysfs that takes this attr, where that says more than its type does.
---@param attr perfbpf.Attr
---@param context perfbpf.event.Context
---@return perfbpf.event.Pmu?
local function pmu_of(attr, context)
  local type, is_generic = attr.type, attr.type == TYPE.hardware or attr.type == TYPE.hw_cache
  if KINDS[type] and type ~= TYPE.raw and not is_generic then
    return nil
  end
  if is_generic then
    -- One that names no core type goes to the PMU which takes raw codes.
    type = attr.config >> abi.PMU_SHIFT
    if type == 0 and sysfs.core_types(context)[2] then
      type = TYPE.raw
    end
  end
  return sysfs.select(context, function(pmu) return pmu.type == type end)[1]
end

---@param attr perfbpf.Attr
---@param kind string
---@return string?
local function probe_name(attr, kind)
  local place = attr.uprobe_path
  if not PROBE_KINDS[kind] or type(place) ~= "string" then
    return nil
  end
  local offset = attr.probe_offset == 0 and "" or ("+0x%x"):format(attr.probe_offset)
  return ("%s:%s%s"):format(kind, place, offset)
end

---@param attr perfbpf.Attr
---@return table<string, boolean>
local function given_fields(attr)
  local given = {}
  for field in pairs(attr:fields()) do
    given[field] = true
  end
  if attr.freq then
    given.sample_period, given.sample_freq = nil, given.sample_period
  end
  -- An attr says for itself whether its clock is in use.
  given.size, given.clockid = nil, given.use_clockid
  return given
end

---@param attr perfbpf.Attr
---@param context perfbpf.event.Context
---@return perfbpf.event.Spec
function describe.spec_of(attr, context)
  local pmu = pmu_of(attr, context)
  local kind = KINDS[attr.type] or pmu and require("perfbpf.event.pmu").kind(pmu) or "pmu"
  if PROBE_KINDS[kind] and attr.config & abi.RETURN_PROBE ~= 0 then
    kind = assert(PROBE_KINDS[kind].on_return)
  end
  local variant = pmu and sysfs.variant(pmu, attr) or { attr = attr }
  local spec, name = specs.new(kind, { variant }), describe.portable_name(attr) or probe_name(attr, kind)
  if attr.type == TYPE.tracepoint then
    name = require("perfbpf.event.tracepoint").name_of(attr.config, context)
  end
  spec.name = name or describe.by_numbers(attr, pmu and pmu.name)
  spec.given, spec.tracepoint = given_fields(attr), kind == "tracepoint" and name or nil
  local names_no_core = KINDS[attr.type] == "hardware"
    and (attr.type == TYPE.raw or attr.config >> abi.PMU_SHIFT == 0)
  if names_no_core and sysfs.core_types(context)[2] then
    spec.on_one_core_type = true
    specs.note(spec, "an attr counts on only one of this CPU's core types; a name in perf's "
      .. "syntax, such as 'cycles' or 'r1a8', covers them all")
  end
  return spec
end

return describe
