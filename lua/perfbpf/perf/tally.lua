-- Tells the C counter how a set's descriptors add up to one count for each event.
local abi = require "perfbpf.event.abi"
local core = require "perfbpf.native"
local needs_counter = require("perfbpf.event.spec").needs_counter

local tally = {}

-- As in src/perf/counter_sum.h.
local ENDS_PART, ENDS_EVENT, SCALED, CLOCK, LEVEL, SHIFT = 1, 2, 4, 8, 16, 5

--- The descriptors that count one event for one thread, or on one CPU.
---@class perfbpf.perf.Part
---@field indexes integer[] from 0
---@field tid integer?
---@field cpu integer?
---@field pmu string?

--- Where the value of a descriptor that was opened elsewhere is, when it reads as a whole group.
---@param descriptor perfbpf.perf.Descriptor
---@return integer position from 0
function tally.position_in_group(descriptor)
  if descriptor.attr.read_format & abi.FORMAT.group == 0 then
    return 0
  end
  local count, members = descriptor.event:read()
  if not count then
    return 0
  end
  local id = descriptor.event:id()
  for index, member in ipairs(members --[[@as table]]) do
    if member.id == id then
      return index - 1
    end
  end
  -- Without ids, it is the one that joined last.
  return #members - 1
end

---@param descriptors perfbpf.perf.Descriptor[]
---@return table<perfbpf.event.Spec, perfbpf.perf.Part[]> parts
---@return table<perfbpf.event.Spec, boolean> scaled
local function gather_parts(descriptors)
  local parts, by_thread, scaled = {}, {}, {}
  for index, descriptor in ipairs(descriptors) do
    local spec, pmu = descriptor.spec, descriptor.variant.pmu
    local tid = descriptor.tid ~= -1 and descriptor.tid or nil
    local cpu = descriptor.cpu ~= -1 and descriptor.cpu or nil
    if not parts[spec] then
      parts[spec], by_thread[spec] = {}, {}
    end
    -- A thread's descriptors make one part. A descriptor for a whole CPU is a part by itself.
    local part = by_thread[spec][tid]
    if not part then
      part = { indexes = {}, tid = tid, cpu = cpu, pmu = pmu }
      table.insert(parts[spec], part)
      if tid then
        by_thread[spec][tid] = part
      end
    end
    table.insert(part.indexes, index - 1)
    -- A part names a CPU, or a PMU, only if all its descriptors share it.
    if part.cpu ~= cpu then
      part.cpu = nil
    end
    if part.pmu ~= pmu then
      part.pmu = nil
    end
    -- Where the core type is unknown, time on another one cannot be told from multiplexing.
    local is_time_unknown = spec.on_one_core_type and not pmu
    -- A group runs as one, so its software events are multiplexed with its hardware ones.
    if needs_counter(spec) and not is_time_unknown then
      scaled[descriptor.leader or descriptor] = true
    end
  end
  for _, descriptor in ipairs(descriptors) do
    scaled[descriptor.spec] = scaled[descriptor.spec] or scaled[descriptor.leader or descriptor]
  end
  return parts, scaled
end

---@param terms integer[]
---@param parts perfbpf.perf.Part[]
---@param flags integer
---@param clock_parts perfbpf.perf.Part[]?
local function add_terms(terms, parts, flags, clock_parts)
  local clocks = {}
  for _, part in ipairs(clock_parts or {}) do
    clocks[part.tid] = part
  end
  for _, part in ipairs(parts) do
    local clock = clocks[part.tid]
    if clock and flags & SCALED ~= 0 then
      for _, index in ipairs(clock.indexes) do
        terms[#terms + 1] = index << SHIFT | CLOCK
      end
    end
    for _, index in ipairs(part.indexes) do
      terms[#terms + 1] = index << SHIFT | flags
    end
    terms[#terms] = terms[#terms] | ENDS_PART
  end
  terms[#terms] = terms[#terms] | ENDS_EVENT
end

--- A group's members follow their leader. Leaders and positions count from 0, as C does.
---@param descriptors perfbpf.perf.Descriptor[]
---@param terms integer[]
---@return perfbpf.core.Counter
local function new_counter(descriptors, terms)
  local events, leaders, positions = {}, {}, {}
  for index, descriptor in ipairs(descriptors) do
    events[index] = descriptor.event
    leaders[index] = descriptor.leader and leaders[index - 1] or index - 1
    positions[index] = descriptor.position or index - 1 - leaders[index]
  end
  return core.counter(events, leaders, positions, terms)
end

---@class perfbpf.perf.Tally
---@field counter perfbpf.core.Counter gives one value for each of the specs that has descriptors
---@field parts table<perfbpf.event.Spec, perfbpf.perf.Part[]>
---@field scaled table<perfbpf.event.Spec, boolean> whether its count is scaled up for multiplexing

---@param specs perfbpf.event.Spec[]
---@param descriptors perfbpf.perf.Descriptor[]
---@param clock_of table<perfbpf.event.Spec, perfbpf.event.Spec> times each thread's stay on an event's CPUs
---@return perfbpf.perf.Tally
function tally.build(specs, descriptors, clock_of)
  local parts, scaled = gather_parts(descriptors)
  local terms = {}
  for _, spec in ipairs(specs) do
    if parts[spec] then
      local flags = 0
      if spec.snapshot then
        flags = LEVEL
      elseif scaled[spec] then
        flags = SCALED
      end
      add_terms(terms, parts[spec], flags, parts[clock_of[spec]])
    end
  end
  return { counter = new_counter(descriptors, terms), parts = parts, scaled = scaled }
end

return tally
