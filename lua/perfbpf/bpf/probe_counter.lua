-- Counts a probe across threads and children. An inherited probe event would make the target's fork
-- fail, so a filtered program counts instead.
local handle = require "perfbpf.util.handle"

local probe_counter = {}

---@class perfbpf.bpf.Counter: perfbpf.Handle
---@field package enabled perfbpf.Map one flag
---@field package hits perfbpf.Map
---@field package link perfbpf.Link
---@field package handles table[]
local Counter = {}
local check_open = handle.define(Counter, "probe counter")
-- A link stays attached when it is dropped, but this one must go when its set is collected.
Counter.__gc = Counter.close

---@return integer hits
function Counter:read()
  check_open(self).link:stats() -- which notes any threads that were not followed
  return self.hits:sum(0)
end

---@return true
function Counter:enable()
  return assert(check_open(self).enabled:set(0, 1))
end

---@return true
function Counter:disable()
  return assert(check_open(self).enabled:set(0, 0))
end

---@package
function Counter:release()
  handle.close_all(self.handles)
end

---@package
---@return string
function Counter:describe()
  return ("counter of %s: %d"):format(self.link.name, self:read())
end

local MAPS = {
  enabled = { type = "array", name = "pb_enabled", value = "u32", max_entries = 1 },
  hits = { type = "percpu_array", name = "pb_hits", value = "u64", max_entries = 1 },
}

---@param spec perfbpf.event.Spec
---@param message string?
---@param code integer?
---@return nil, string, integer?
local function refuse(spec, message, code)
  return nil, ("cannot count %s across threads and children, which takes BPF: %s"):format(spec.name,
    message), code
end

--- It starts disabled. For a held child, hits count only from its exec.
---@param spec perfbpf.event.Spec
---@param target perfbpf.system.Target
---@param strict boolean?
---@return perfbpf.bpf.Counter?, string?, integer?
function probe_counter.open(spec, target, strict)
  local guard <close> = handle.guard()
  local maps, message, code = require("perfbpf.bpf.map").open_all(MAPS, guard)
  if not maps then
    return refuse(spec, message, code)
  end
  ---@type table, table as the kernel side sees them
  local enabled, hits = maps.enabled, maps.hits
  -- This require must stay lazy: attaching a program can ask for a counter, which attaches a program.
  local link, reason, attach_code = guard:hold(require("perfbpf.bpf.probe").attach({ spec }, function()
    hits:add(0, enabled:get(0))
  end, target, { strict = strict }))
  if not link then
    return refuse(spec, reason, attach_code)
  end
  return setmetatable({
    enabled = enabled, hits = hits, link = link, notes = link.notes, handles = guard:release(),
  }, Counter)
end

return probe_counter
