-- The counters that go in a perf event array, one in each CPU's slot, for BPF programs to read.
local Set = require "perfbpf.perf.set"
local check = require "perfbpf.util.check"
local cpus = require "perfbpf.system.cpus"
local errno = require "perfbpf.util.errno"
local event = require "perfbpf.event"
local notes = require "perfbpf.util.notes"
local scope_of = require("perfbpf.event.sysfs").scope_of
local targets = require "perfbpf.system.target"

local map_counters = {}

---@class perfbpf.bpf.Counters
---@field set perfbpf.Set
---@field slots table<integer, perfbpf.perf.Descriptor> by CPU

---@param spec perfbpf.event.Spec
---@param target perfbpf.system.Target
---@return string? cause
local function find_obstacle(spec, target)
  local first = spec.variants[1]
  if not first then
    return "it is not a kernel event"
  elseif #spec.variants > 1 and (first.per_socket or not first.cpus) then
    return ("it is %d counters, and a slot holds one; name one of them%s, or add them up with "
      .. "pb.open"):format(#spec.variants, first.pmu and ", such as " .. first.pmu or "")
  elseif target.kind ~= "cpus" and not target.tid then
    return ("a program cannot read the inherited counters that %s needs; give CPUs or one "
      .. "{ tid = }"):format(target)
  elseif spec.attr.inherit then
    return "a program cannot read an inherited counter; leave inherit out"
  end
end

--- One thread's counter follows it from CPU to CPU, so the same one goes in every slot.
---@param set perfbpf.Set
---@return table<integer, perfbpf.perf.Descriptor>
local function slots_of(set)
  local slots = {}
  for _, descriptor in ipairs(set.descriptors) do
    local reach = { descriptor.cpu }
    if descriptor.cpu == -1 then
      reach = descriptor.variant.cpus or cpus.possible()
    end
    for _, cpu in ipairs(reach) do
      slots[cpu] = descriptor
    end
  end
  return slots
end

--- Opens one event for `map:open_perf_event`.
---@param given perfbpf.OneEvent
---@param target any CPUs (all unless given) or one thread
---@param options? { strict: boolean?, enabled: boolean? }
---@return perfbpf.bpf.Counters?, string?, integer?
function map_counters.open(given, target, options)
  options = check.options(options, "open_perf_event", { strict = "boolean", enabled = "boolean" })
  local place, reason, target_code = targets.resolve(target, "cpus")
  local spec, message, code = event.parse_one(given, { target = place })
  if not spec then
    return nil, message, code
  elseif not place then
    return nil, reason, target_code
  end
  local obstacle = find_obstacle(spec, place)
  if obstacle then
    return nil, ("cannot put '%s' in a map: %s"):format(spec.name, obstacle), errno.EINVAL
  end
  options.rings, options.inherit, options.user_reads = false, false, false
  local set
  set, message, code = targets.bind(place, Set.open({ spec }, place, options))
  if not set then
    return nil, message, code
  end
  if spec.variants[1].per_socket then
    local owners = {}
    for index, descriptor in ipairs(set.descriptors) do
      owners[index] = descriptor.cpu
    end
    notes.add(set.notes, ("'%s' counts for a whole %s, and a program can read it only while it "
      .. "runs on the CPU that owns it: %s"):format(spec.name, scope_of(spec.variants[1]).noun,
      cpus.format(owners)))
  end
  return { set = set, slots = slots_of(set) }
end

--- Opens one event for `map:set(cpu, event)`.
---@param given perfbpf.OneEvent
---@param cpu integer
---@return perfbpf.bpf.Counters?, string?, integer?
function map_counters.open_on_cpu(given, cpu)
  local counters, message, code = map_counters.open(given, { cpu = cpu })
  if not counters or counters.slots[cpu] then
    return counters, message, code
  end
  local set <close> = counters.set
  local owner = set.descriptors[1]
  return nil, ("cannot put '%s' in slot %d: it counts for a whole %s, and only CPU %d can read "
    .. "it; use that slot"):format(set.names[1], cpu, scope_of(owner.variant).noun, owner.cpu), errno.EINVAL
end

return map_counters
