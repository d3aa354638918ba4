-- Puts the events of each metric in one group, so that they count over the same time, and fills the groups.
-- Only the driver knows what fits, so the groups are tried on this thread.
local companions = require "perfbpf.perf.companions"
local core = require "perfbpf.native"
local event = require "perfbpf.event"
local formula = require "perfbpf.event.metrics.formula"
local handle = require "perfbpf.util.handle"
local linux = require "perfbpf.system.linux"
local plan = require "perfbpf.perf.plan"
local targets = require "perfbpf.system.target"

local groups = {}

---@class perfbpf.perf.Packing
---@field settings perfbpf.perf.Settings of the trials
---@field watchdog perfbpf.event.Spec? stands for the counter that the NMI watchdog holds
---@field group_of table<perfbpf.event.Spec, perfbpf.event.Spec[]>
---@field latest table<string, perfbpf.event.Spec[]> the group that was begun last, by `home_of`
---@field groups perfbpf.event.Spec[][]

--- A key that is the same for events that may share a group; nil for one that is left as it is. Events
--- that take none of a core's counters would only be made to take turns.
---@param spec perfbpf.event.Spec
---@return string?
local function home_of(spec)
  local attr = spec.attr
  if spec.kind ~= "hardware" or spec.group or spec.cpus or spec.stays_apart or attr.sample_period ~= 0 then
    return nil
  end
  local pmus = { tostring(spec.given.inherit and attr.inherit) }
  for _, variant in ipairs(spec.processor.cores[2] and spec.variants or {}) do
    pmus[#pmus + 1] = variant.pmu
  end
  return table.concat(pmus, " ")
end

--- Whether they open as one group. The modes make no difference to that, and user space needs no privilege.
---@param packing perfbpf.perf.Packing
---@param specs perfbpf.event.Spec[]
---@param guard perfbpf.Guard takes the events
---@return boolean
local function try(packing, specs, guard)
  local lanes = plan.lanes(specs, packing.settings)
  for _, lane in ipairs(lanes or {}) do
    local leader
    for _, member in ipairs(lane.members) do
      local attr = member.attr
      attr.exclude_user, attr.exclude_kernel, attr.precise_ip = false, true, 0
      local opened = guard:hold(core.perf_event_open(attr, 0, -1, leader))
      if not opened then
        return false
      end
      leader = leader or opened
    end
  end
  return lanes ~= nil
end

--- Adds all of them to the group, or none.
---@param packing perfbpf.perf.Packing
---@param group perfbpf.event.Spec[]?
---@param more perfbpf.event.Spec[]
---@return boolean added
local function add(packing, group, more)
  if not group then
    return false
  end
  local all = table.move(more, 1, #more, #group + 1, { table.unpack(group) })
  local guard <close> = handle.guard()
  local is_alone = #all == 1
  all[#all + 1] = packing.watchdog
  if not (is_alone or try(packing, all, guard)) then
    return false
  end
  for _, spec in ipairs(more) do
    group[#group + 1], packing.group_of[spec] = spec, group
  end
  return true
end

---@param packing perfbpf.perf.Packing
---@param home string
---@param specs perfbpf.event.Spec[]
---@return boolean added
local function add_to_new(packing, home, specs)
  local group = {}
  if not add(packing, group, specs) then
    return false
  end
  packing.groups[#packing.groups + 1], packing.latest[home] = group, group
  return true
end

--- The events that have no group yet go beside the others if they fit there, and stay together if they can.
---@param packing perfbpf.perf.Packing
---@param home string
---@param specs perfbpf.event.Spec[] of one metric
local function place(packing, home, specs)
  local new, beside = {}, nil
  for _, spec in ipairs(specs) do
    beside = beside or packing.group_of[spec]
    new[#new + 1] = not packing.group_of[spec] and spec or nil
  end
  if not new[1] then
    return
  end
  local is_placed = add(packing, beside, new)
  if not is_placed and packing.latest[home] ~= beside then
    is_placed = add(packing, packing.latest[home], new)
  end
  if is_placed or add_to_new(packing, home, new) then
    return
  end
  for _, spec in ipairs(new) do
    if not add(packing, packing.latest[home], { spec }) then
      add_to_new(packing, home, { spec })
    end
  end
end

---@param packing perfbpf.perf.Packing
---@param specs perfbpf.event.Spec[] that should count together
local function place_by_home(packing, specs)
  local homes, members, is_seen = {}, {}, {}
  for _, spec in ipairs(specs) do
    local home = not is_seen[spec] and home_of(spec)
    if home then
      if not members[home] then
        homes[#homes + 1], members[home] = home, {}
      end
      is_seen[spec] = true
      table.insert(members[home], spec)
    end
  end
  for _, home in ipairs(homes) do
    place(packing, home, members[home])
  end
end

--- What should count together, the most important first. A core has one counter of slots, so all the events
--- that are shares of it come first, as one.
---@param metrics perfbpf.metrics.Metric[]
---@param specs perfbpf.event.Spec[]
---@return perfbpf.event.Spec[][]
local function bundles_of(metrics, specs)
  local bundles, pools, seen = {}, {}, {}
  for _, spec in ipairs(specs) do
    local pool = home_of(spec) and companions.pool_of(spec, seen)
    if pool then
      if not pools[pool] then
        pools[pool] = {}
        bundles[#bundles + 1] = pools[pool]
      end
      table.insert(pools[pool], spec)
    end
  end
  for _, field in ipairs { "tree", "threshold" } do
    for _, metric in ipairs(metrics) do
      local bundle = {}
      for index, leaf in ipairs(formula.events(metric[field])) do
        bundle[index] = leaf.spec
      end
      bundles[#bundles + 1] = bundle
    end
  end
  return bundles
end

--- Gives a group to each of the metrics' events that can have one, and has none.
---@param metrics perfbpf.metrics.Metric[]
---@param specs perfbpf.event.Spec[]
---@param guard perfbpf.Guard takes an event that spares the kernel setting its PMU up for each trial
function groups.assign(metrics, specs, guard)
  local has_any, last_number = false, 0
  for _, spec in ipairs(specs) do
    has_any, last_number = has_any or home_of(spec) ~= nil, math.max(last_number, spec.group or 0)
  end
  local cycles = has_any and event.parse_one("cycles")
  if not cycles then
    return
  end
  local packing = {
    -- Arm's driver counts a disabled leader only if that waits for an exec.
    settings = { target = assert(targets.resolve("self")), inherit = false, at_exec = true, notes = {} },
    watchdog = linux.sysctl("nmi_watchdog") == 1 and cycles or nil, group_of = {}, latest = {}, groups = {},
  }
  try(packing, { cycles }, guard)
  for _, bundle in ipairs(bundles_of(metrics, specs)) do
    place_by_home(packing, bundle)
  end
  for index, group in ipairs(packing.groups) do
    for _, spec in ipairs(group) do
      spec.group, spec.weak = last_number + index, true
    end
  end
end

return groups
