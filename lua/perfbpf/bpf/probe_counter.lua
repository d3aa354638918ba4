-- Counts probes across threads and children. An inherited probe event would make the target's fork
-- fail, so a filtered program counts instead. One program and one link serve all the matches of a glob.
local handle = require "perfbpf.util.handle"

local probe_counter = {}

---@class perfbpf.bpf.Counter: perfbpf.Handle
---@field gauges table<perfbpf.event.Spec, perfbpf.perf.Gauge> none for a match that the kernel has refused
---@field package enabled perfbpf.Map one flag
---@field package hits perfbpf.Map
---@field package link perfbpf.Link
---@field package handles table[]
local Counter = {}
local check_open = handle.define(Counter, "probe counter")
-- A link stays attached when it is dropped, but this one must go when its set is collected.
Counter.__gc = Counter.close

---@package
function Counter:release()
  handle.close_all(self.handles)
end

---@package
---@return string
function Counter:describe()
  return "counter of " .. self.link.name
end

--- A set does the same to all its gauges, so the first stands for the counter.
---@class perfbpf.bpf.CounterGauge: perfbpf.perf.Gauge
---@field counter perfbpf.bpf.Counter
---@field slot integer
---@field is_first boolean
local Gauge = {}
Gauge.__index = Gauge

---@return integer hits
function Gauge:read()
  local counter = check_open(self.counter)
  if self.is_first then
    counter.link:stats() -- which notes any threads that were not followed
  end
  return counter.hits:sum(self.slot)
end

function Gauge:enable()
  assert(not self.is_first or check_open(self.counter).enabled:set(0, 1))
end

function Gauge:disable()
  assert(not self.is_first or check_open(self.counter).enabled:set(0, 0))
end

---@param specs perfbpf.event.Spec[]
---@param message string?
---@param code integer?
---@return nil, string, integer?
local function refuse(specs, message, code)
  local what = specs[1].glob or specs[1].name .. " across threads and children"
  return nil, ("cannot count %s, which takes BPF: %s"):format(what, message), code
end

--- It starts disabled. For a held child, hits count only from its exec.
---@param specs perfbpf.event.Spec[] one probe, or the matches of a glob
---@param target perfbpf.system.Target
---@param options { strict: boolean?, inherit: boolean? }
---@return perfbpf.bpf.Counter?, string?, integer?
function probe_counter.open(specs, target, options)
  local guard <close> = handle.guard()
  local maps, message, code = require("perfbpf.bpf.map").open_all({
    enabled = { type = "array", name = "pb_enabled", value = "u32", max_entries = 1 },
    hits = { type = "percpu_array", name = "pb_hits", value = "u64", max_entries = #specs },
  }, guard)
  if not maps then
    return refuse(specs, message, code)
  end
  ---@type table, table as the kernel side sees them
  local enabled, hits = maps.enabled, maps.hits
  -- These requires must stay lazy: attaching a program can ask for a counter, which attaches a program.
  local index = require("perfbpf.bpf.fired").index
  local link, reason, attach_code = guard:hold(require("perfbpf.bpf.probe").attach(specs, function()
    hits:add(index() - 1, enabled:get(0))
  end, target, { strict = options.strict, inherit = options.inherit }))
  if not link then
    return refuse(specs, reason, attach_code)
  end
  local counter, slots = { enabled = enabled, hits = hits, link = link, gauges = {} }, {}
  for place, spec in ipairs(specs) do
    slots[spec] = place - 1
  end
  for place, spec in ipairs(link.specs) do
    local gauge = { counter = counter, slot = slots[spec], is_first = place == 1, notes = link.notes }
    counter.gauges[spec] = setmetatable(gauge, Gauge)
  end
  counter.handles = guard:release()
  return setmetatable(counter, Counter)
end

return probe_counter
