-- Decides which descriptors a set needs: what goes in a group, with which attr, on which CPUs.
local PROBE_KINDS = require "perfbpf.event.probe_kinds"
local abi = require "perfbpf.event.abi"
local companions = require "perfbpf.perf.companions"
local cpus = require "perfbpf.system.cpus"
local errno = require "perfbpf.util.errno"
local linux = require "perfbpf.system.linux"
local specs = require "perfbpf.event.spec"
local targets = require "perfbpf.system.target"

local plan = {}

---@class perfbpf.perf.Settings
---@field target perfbpf.system.Target
---@field inherit boolean the target's later threads and children are counted too
---@field at_exec boolean counting starts when the held child execs
---@field per_cpu boolean? even for a task
---@field user_reads boolean? the calling thread will read its own counters
---@field only_counts boolean? there are no rings and no programs
---@field prepare? fun(descriptor: perfbpf.perf.Descriptor): true?, string?, integer?
---@field strict boolean?
---@field failed table<perfbpf.event.Spec, perfbpf.perf.Failure>? takes the events that do not open
---@field notes string[] what has to be said, if the set opens

---@class perfbpf.perf.Member
---@field spec perfbpf.event.Spec
---@field variant perfbpf.event.Variant
---@field attr perfbpf.Attr

--- One kernel group on one PMU, to be opened on each of its CPUs for each of the target's threads.
---@class perfbpf.perf.Lane
---@field members perfbpf.perf.Member[] the leader first
---@field cpus integer[] { -1 } for any
---@field reach integer[]? where a task is counted, if the group takes counters and follows tasks

local TIMES = abi.FORMAT.total_time_enabled | abi.FORMAT.total_time_running
local ARM_USER_READS = 2 -- bit of config1
local ANY_CPU = { -1 }

--- Inheriting a probe would make the target's fork fail.
---@param spec perfbpf.event.Spec
---@param settings perfbpf.perf.Settings
---@return boolean
function plan.inherits(spec, settings)
  if PROBE_KINDS[spec.kind] or not targets.follows_tasks(settings.target) then
    return false
  elseif spec.given.inherit then
    return spec.attr.inherit
  end
  return settings.inherit
end

---@param list perfbpf.event.Spec[]
---@return perfbpf.event.Spec[][]
function plan.groups(list)
  local groups, by_number, pooled = {}, {}, {}
  for _, spec in ipairs(list) do
    local key = spec.group or companions.pool_of(spec, pooled) or spec
    if not by_number[key] then
      by_number[key] = {}
      groups[#groups + 1] = by_number[key]
    end
    table.insert(by_number[key], spec)
  end
  return groups
end

---@param spec perfbpf.event.Spec
---@param widest perfbpf.event.Spec the member with the most variants, one for each lane
---@param lane integer
---@return perfbpf.event.Variant?
local function variant_in_lane(spec, widest, lane)
  local own, shares_a_pmu = widest.variants[lane], false
  if spec == widest or not (own.pmu and specs.needs_counter(widest)) then
    return spec.variants[lane]
  end
  for _, variant in ipairs(spec.variants) do
    if variant.pmu == own.pmu then
      return variant
    end
    for _, other in ipairs(widest.variants) do
      shares_a_pmu = shares_a_pmu or variant.pmu == other.pmu
    end
  end
  if shares_a_pmu then
    return nil
  end
  -- Only one core type's lane runs at a time, so a software event belongs in each of them.
  local is_everywhere = not specs.needs_counter(spec) and #spec.variants == 1 and not own.per_socket
  return spec.variants[is_everywhere and 1 or lane]
end

--- Where core types differ, a thread that moves in the midst of a read would use the wrong PMU.
---@param spec perfbpf.event.Spec
---@return boolean
local function arm_allows_user_reads(spec)
  local processor = spec.processor
  return processor ~= nil and processor.is_arm and #processor.cores == 1
    and linux.sysctl("perf_user_access") == 1
end

---@param members perfbpf.perf.Member[]
---@param settings perfbpf.perf.Settings
local function complete_attrs(members, settings)
  local leader = members[1].attr
  for index, member in ipairs(members) do
    local attr = member.attr
    -- A group that the script did not ask for must not change what its samples hold.
    local reads_group = #members > 1 and (index == 1 or member.spec.group ~= nil)
    attr.read_format = attr.read_format | TIMES | (reads_group and abi.FORMAT.group or 0)
    attr.inherit = plan.inherits(member.spec, settings)
    attr.disabled = index == 1
    attr.enable_on_exec = index == 1 and (settings.at_exec or attr.enable_on_exec)
    if index > 1 then
      leader.pinned, attr.pinned = leader.pinned or attr.pinned, false
      leader.exclusive, attr.exclusive = leader.exclusive or attr.exclusive, false
    end
    if settings.user_reads and member.spec.kind == "hardware" and attr.config1 == 0
      and not attr.inherit and arm_allows_user_reads(member.spec) then
      attr.config1 = ARM_USER_READS
    end
  end
end

--- The CPUs that read a PMU for the sockets, or other parts, which hold the chosen CPUs.
---@param member perfbpf.perf.Member
---@param chosen integer[]?
---@param settings perfbpf.perf.Settings
---@return integer[]
local function owners_of(member, chosen, settings)
  local mask, sysfs = member.variant.cpus or {}, require "perfbpf.event.sysfs"
  if not chosen then
    return mask
  end
  local scope, is_wanted = sysfs.scope_of(member.variant), {}
  for _, cpu in ipairs(chosen) do
    is_wanted[sysfs.part_of(scope, cpu)] = true
  end
  local function in_wanted_parts(list)
    local found = {}
    for _, cpu in ipairs(list) do
      if is_wanted[sysfs.part_of(scope, cpu)] then
        found[#found + 1] = cpu
      end
    end
    return found
  end
  if #in_wanted_parts(cpus.online()) > #chosen then
    table.insert(settings.notes, ("'%s' counts for whole %ss, not only for CPU%s %s"):format(
      member.spec.name, scope.noun, #chosen == 1 and "" or "s", cpus.format(chosen)))
  end
  return in_wanted_parts(mask)
end

--- The CPUs that the target and the events' `cpu=` terms leave; nil if neither names any.
---@param members perfbpf.perf.Member[]
---@param settings perfbpf.perf.Settings
---@return integer[]?
local function chosen_cpus(members, settings)
  local chosen = settings.target.cpus
  for _, member in ipairs(members) do
    if member.spec.cpus then
      chosen = cpus.common(chosen or cpus.online(), member.spec.cpus)
    end
  end
  if not chosen then
    return nil
  end
  for _, member in ipairs(members) do
    local alone = cpus.common(settings.target.cpus or cpus.online(), member.spec.cpus)
    if #alone > #chosen and not member.spec.serves then
      table.insert(settings.notes, ("'%s' counts only on CPUs %s, as a term 'cpu' confines its whole group")
        :format(member.spec.name, cpus.format(chosen)))
    end
  end
  return chosen
end

---@param members perfbpf.perf.Member[]
---@param settings perfbpf.perf.Settings
---@return perfbpf.perf.Lane? lane
---@return perfbpf.perf.Member? misfit a per-socket event, if the target cannot have one
local function place_lane(members, settings)
  local target, chosen = settings.target, chosen_cpus(members, settings)
  local bound, takes_counters = nil, false
  for _, member in ipairs(members) do
    if member.variant.per_socket and target.kind ~= "cpus" then
      return nil, member
    elseif member.variant.per_socket then
      return { members = members, cpus = owners_of(member, chosen, settings) }
    end
    bound = bound or member.variant.cpus and member.variant
    takes_counters = takes_counters or specs.needs_counter(member.spec)
  end
  local lane = { members = members, cpus = ANY_CPU }
  if chosen or settings.per_cpu or not targets.follows_tasks(target) then
    lane.cpus = cpus.common(chosen or cpus.online(), bound and bound.cpus)
  end
  if takes_counters and targets.follows_tasks(target) then
    lane.reach = cpus.common(chosen or cpus.online(), bound and bound.is_core and bound.cpus or nil)
  end
  return lane
end

---@class perfbpf.perf.Failure
---@field spec perfbpf.event.Spec? the event at fault; nil if dropping one would not help
---@field message string
---@field errno integer
---@field needs_split boolean? the event opens, but not in its group

---@param spec perfbpf.event.Spec
---@param cause string
---@param code integer
---@return perfbpf.perf.Failure
function plan.failure(spec, cause, code)
  return { spec = spec, message = ("cannot open '%s': %s"):format(spec.name, cause), errno = code }
end

--- Why a per-socket event refuses a task.
---@param variant perfbpf.event.Variant
---@return string
function plan.cannot_follow(variant)
  return ('its PMU counts for a whole %s, and cannot follow a task or a cgroup; give the target '
    .. '{ cpu = "all" }'):format(require("perfbpf.event.sysfs").scope_of(variant).noun)
end

---@param group perfbpf.event.Spec[]
---@param lanes perfbpf.perf.Lane[]
---@param target perfbpf.system.Target
---@return perfbpf.perf.Failure?
local function find_homeless(group, lanes, target)
  local placed = {}
  for _, lane in ipairs(lanes) do
    for _, member in ipairs(lane.members) do
      placed[member.spec] = true
    end
  end
  for _, spec in ipairs(group) do
    if not placed[spec] then
      local cause = ("it exists only on CPUs %s, and the target is %s; choose among those"):format(
        cpus.format(spec.cpus or spec.variants[1].cpus or {}), targets.describe(target))
      return plan.failure(spec, cause, errno.ENODEV)
    end
  end
end

---@param group perfbpf.event.Spec[]
---@param settings perfbpf.perf.Settings
---@return perfbpf.perf.Lane[]? lanes
---@return perfbpf.perf.Failure? failure
function plan.lanes(group, settings)
  local widest, lanes = group[1], {}
  for _, spec in ipairs(group) do
    widest = #spec.variants > #widest.variants and spec or widest
  end
  for index = 1, #widest.variants do
    local members = {}
    for _, spec in ipairs(group) do
      local variant = variant_in_lane(spec, widest, index)
      if variant then
        members[#members + 1] = { spec = spec, variant = variant, attr = variant.attr:clone() }
      end
    end
    companions.arrange(members)
    local lane, misfit = place_lane(members, settings)
    if not lane then
      ---@cast misfit -nil
      return nil, plan.failure(misfit.spec, plan.cannot_follow(misfit.variant), errno.EINVAL)
    end
    complete_attrs(members, settings)
    if lane.cpus[1] then
      lanes[#lanes + 1] = lane
    end
  end
  local failure = find_homeless(group, lanes, settings.target)
  if failure then
    return nil, failure
  end
  return lanes
end

return plan
