-- Events that Intel's driver opens only behind another, which must lead their group.
local core = require "perfbpf.native"
local specs = require "perfbpf.event.spec"
local traits = require "perfbpf.event.traits"

local companions = {}

---@class perfbpf.perf.Companion
---@field name string the alias by which a PMU shows that it has this rule
---@field config integer
---@field serves fun(attr: perfbpf.Attr): boolean

companions.LOAD_LATENCY = 0x01cd

--- The topdown-* events are fractions of `slots`, and are all read from one register.
---@type perfbpf.perf.Companion
local SLOTS = {
  name = "slots", config = 0x0400, serves = function(attr) return attr.config & 0xf8ff == 0x8000 end,
}

---@type perfbpf.perf.Companion
local LOADS_AUX = {
  name = "mem-loads-aux", config = 0x8203,
  serves = function(attr)
    return attr.config & 0xffff == companions.LOAD_LATENCY and traits.samples(attr, "data_src")
  end,
}

-- Where a group needs both, the later one leads.
local RULES = { LOADS_AUX, SLOTS }

local MODES = {
  "exclude_user", "exclude_kernel", "exclude_hv", "exclude_idle", "exclude_host", "exclude_guest",
}
local SHARED_WITH_LEADER = { "inherit", "inherit_thread", "enable_on_exec", "use_clockid", "clockid" }

---@param rule perfbpf.perf.Companion
---@param spec perfbpf.event.Spec
---@param attr perfbpf.Attr
---@return boolean
local function is_in_force(rule, spec, attr)
  if not spec.processor then
    return false
  end
  for _, pmu in ipairs(spec.processor.cores) do
    if pmu.type == attr.type then
      return require("perfbpf.event.sysfs").listing(pmu, "events")[rule.name] ~= nil
    end
  end
  return false
end

--- What must lead the event, if anything.
---@param spec perfbpf.event.Spec
---@param attr perfbpf.Attr
---@return perfbpf.perf.Companion?
function companions.needed_by(spec, attr)
  for _, rule in ipairs(RULES) do
    if rule.serves(attr) and is_in_force(rule, spec, attr) then
      return rule
    end
  end
  return nil
end

---@param spec perfbpf.event.Spec
---@param attr perfbpf.Attr
---@return boolean
function companions.is_share_of_slots(spec, attr)
  return companions.needed_by(spec, attr) == SLOTS
end

---@param rule perfbpf.perf.Companion
---@param served perfbpf.Attr
---@return perfbpf.Attr
function companions.attr_for(rule, served)
  local attr = core.attr()
  attr.type, attr.config = served.type, rule.config
  for _, fields in ipairs { MODES, SHARED_WITH_LEADER } do
    for _, field in ipairs(fields) do
      attr[field] = served[field]
    end
  end
  return attr
end

---@param rule perfbpf.perf.Companion
---@param members perfbpf.perf.Member[]
---@param served perfbpf.perf.Member
---@return perfbpf.perf.Member
local function take_or_make(rule, members, served)
  for index, member in ipairs(members) do
    if member.attr.type == served.attr.type and member.attr.config == rule.config then
      return table.remove(members, index)
    end
  end
  local attr = companions.attr_for(rule, served.attr)
  local variant = { attr = attr, pmu = served.variant.pmu, cpus = served.variant.cpus, is_core = true }
  local spec = specs.new("hardware", { variant })
  spec.name = ("%s (for %s)"):format(rule.name, served.spec.name)
  spec.serves = served.spec
  spec.given, spec.processor = served.spec.given, served.spec.processor
  return { spec = spec, variant = variant, attr = attr:clone() }
end

--- Puts at the head of a group whatever its members need there, adding it if it is missing.
---@param members perfbpf.perf.Member[]
function companions.arrange(members)
  for _, rule in ipairs(RULES) do
    for _, member in ipairs(members) do
      if companions.needed_by(member.spec, member.attr) == rule then
        table.insert(members, 1, take_or_make(rule, members, member))
        break
      end
    end
  end
end

--- A core has one counter of slots, so groups that each had their own would take turns. This gives
--- a key that is the same for the ungrouped events which can share it.
---@param spec perfbpf.event.Spec
---@param seen table<string, integer> kept between the calls for one set
---@return string?
function companions.pool_of(spec, seen)
  for _, variant in ipairs(spec.variants) do
    local attr = variant.attr
    local is_top_down = attr.config == SLOTS.config or SLOTS.serves(attr)
    if is_top_down and attr.sample_period == 0 and not spec.stays_apart
      and is_in_force(SLOTS, spec, attr) then
      local key = tostring(attr.inherit) .. table.concat(spec.cpus or {}, ",")
      for _, mode in ipairs(MODES) do
        key = key .. tostring(attr[mode])
      end
      -- A group can hold each of these events only once, so a repeat goes into the next group.
      seen[key .. attr.config] = (seen[key .. attr.config] or 0) + 1
      return key .. seen[key .. attr.config]
    end
  end
  return nil
end

return companions
