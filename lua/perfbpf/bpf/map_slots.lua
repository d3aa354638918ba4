-- The events in the slots of a perf event array. The kernel cannot tell what a slot holds, so the
-- map remembers it.
local check = require "perfbpf.util.check"
local errno = require "perfbpf.util.errno"
local handle = require "perfbpf.util.handle"
local map_counters = require "perfbpf.bpf.map_counters"
local notes = require "perfbpf.util.notes"
local raw_event = require "perfbpf.perf.raw_event"
local refusal = require "perfbpf.bpf.refusal"

local map_slots = {}

local REMEDIES = {
  [errno.E2BIG] = "give the map one slot for each CPU, or no max_entries",
  [errno.EOPNOTSUPP] = "a program cannot read an event that has inherit set, or that counts on a "
    .. "PMU with its own way of reading",
  [errno.EINVAL] = "a program can only use an event on that event's own CPU, or in its own task",
}

---@param map perfbpf.Map
---@param cpu integer
---@param event perfbpf.core.Fd|table anything with fileno
---@return true?, string?, integer?
function map_slots.put(map, cpu, event)
  local stored, _, code = map.native:update(("I4"):pack(cpu), ("i4"):pack(event:fileno()))
  if not stored then
    return refusal.of(("cannot put an event in slot %d of the %s"):format(cpu, map:label()), code,
      REMEDIES)
  end
  return true
end

--- Stores a Set's events, and keeps the Set until the map closes.
---@param map perfbpf.Map
---@param counters perfbpf.bpf.Counters
---@return perfbpf.Set?, string?, integer?
local function store(map, counters)
  local set = counters.set
  local guard <close> = handle.guard()
  guard:hold(set)
  for cpu, descriptor in pairs(counters.slots) do
    local stored, reason, put_code = map_slots.put(map, cpu, descriptor.event)
    if not stored then
      return nil, reason, put_code
    end
    map.slots[cpu] = descriptor
  end
  notes.adopt_all(map.notes, set.notes)
  guard:release()
  map:own(set)
  return set
end

---@param map perfbpf.Map
---@param event any
---@param target any
---@param options any
---@return perfbpf.Set?, string?, integer?
function map_slots.open(map, event, target, options)
  local counters, message, code = map_counters.open(event, target, options)
  if not counters then
    return nil, message, code
  end
  return store(map, counters)
end

---@param map perfbpf.Map
---@param cpu integer
---@param event any
---@return true?, string?, integer?
local function open_in_slot(map, cpu, event)
  local counters, message, code = map_counters.open_on_cpu(event, cpu)
  if not counters then
    return nil, message, code
  end
  local set, reason, store_code = store(map, counters)
  return set and true, reason, store_code
end

---@param map perfbpf.Map
---@param cpu any
---@param value any an open event, or anything that names one
---@return true?, string?, integer?
function map_slots.set(map, cpu, value)
  cpu = check.integer(cpu, "slot", 0, map.max_entries - 1)
  local descriptor = raw_event.descriptor_of(value)
  if not descriptor then
    return open_in_slot(map, cpu, value)
  end
  local stored, message, code = map_slots.put(map, cpu, descriptor.event)
  if stored then
    descriptor.owner = value
    map.slots[cpu] = descriptor
  end
  return stored, message, code
end

return map_slots
