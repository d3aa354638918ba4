-- Events that count on only some CPUs. Such an event's enabled time also runs while its task is on
-- the others, and that must not be taken for multiplexing.
local abi = require "perfbpf.event.abi"
local cpus = require "perfbpf.system.cpus"
local specs = require "perfbpf.event.spec"
local targets = require "perfbpf.system.target"

local coverage = {}

---@param reach integer[]
---@param inherit boolean
---@return perfbpf.event.Spec
local function new_clock(reach, inherit)
  local attr = specs.attr(abi.TYPE.software, abi.SOFTWARE.dummy)
  attr.exclude_kernel, attr.inherit = true, inherit
  local clock = specs.new("software", { { attr = attr } })
  clock.name, clock.cpus, clock.given = "dummy", reach, { inherit = true, exclude_kernel = true }
  return clock
end

--- A clock is an event that is never multiplexed, on the same CPUs as those that it serves. It tells
--- how long their task was really there.
---@param descriptors perfbpf.perf.Descriptor[]
---@return perfbpf.event.Spec[] clocks
---@return table<perfbpf.event.Spec, perfbpf.event.Spec> clock_of
function coverage.clocks(descriptors)
  local reaches, inherits, last_lanes = {}, {}, {}
  for _, descriptor in ipairs(descriptors) do
    local spec, lane = descriptor.spec, descriptor.lane
    if lane and lane.reach and last_lanes[spec] ~= lane then
      reaches[spec] = cpus.union(reaches[spec] or {}, lane.reach)
      inherits[spec], last_lanes[spec] = descriptor.attr.inherit, lane
    end
  end
  local clocks, clock_of, by_key = {}, {}, {}
  local online = next(reaches) and #cpus.online()
  for spec, reach in pairs(reaches) do
    if #reach > 0 and #reach < online then
      local key = cpus.format(reach) .. tostring(inherits[spec])
      if not by_key[key] then
        by_key[key] = new_clock(reach, inherits[spec])
        clocks[#clocks + 1] = by_key[key]
      end
      clock_of[spec] = by_key[key]
    end
  end
  return clocks, clock_of
end

---@param spec perfbpf.event.Spec
---@param target perfbpf.system.Target
---@return string? note
function coverage.note_on_core_types(spec, target)
  if spec.kind ~= "hardware" or not spec.processor or spec.on_one_core_type or spec.cpus
    or spec.is_confined then
    return nil
  end
  local is_covered, missing = {}, {}
  for _, variant in ipairs(spec.variants) do
    is_covered[variant.pmu or "all"] = true
  end
  for _, pmu in ipairs(spec.processor.cores) do
    local wanted = cpus.common(cpus.parse(pmu.cpus or "") or {}, target.cpus)
    if not (is_covered.all or is_covered[pmu.name]) and wanted[1] then
      missing[#missing + 1] = ("%s (CPUs %s)"):format(pmu.name, cpus.format(wanted))
    end
  end
  if not missing[1] then
    return nil
  end
  return ("'%s' does not cover the cores of type %s: what %s there is left out%s"):format(
    spec.name, table.concat(missing, " and "),
    targets.follows_tasks(target) and "the target does" or "happens",
    spec.group and " of its whole group" or "")
end

return coverage
