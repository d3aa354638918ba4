-- Counts a probe across threads and children. An inherited probe event would make the target's fork
-- fail, so a filtered program counts instead.
local Map = require "perfbpf.bpf.map"
local handle = require "perfbpf.util.handle"

local counter = {}

---@class perfbpf.bpf.Counter: perfbpf.Handle
---@field package enabled perfbpf.Map one flag
---@field package hits perfbpf.Map
---@field package link perfbpf.Link
---@field package handles table[]
local Counter = {}
local check_open = handle.define(Counter, "probe counter")
-- A link outlives the script's interest in it, and a set's counter must not.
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

--- It counts at once, or from a held child's exec, unless `options.enabled` is false.
---@param spec perfbpf.event.Spec
---@param target perfbpf.system.Target
---@param options? { enabled: boolean?, strict: boolean? }
---@return perfbpf.bpf.Counter?, string?, integer?
function counter.open(spec, target, options)
  options = options or {}
  local guard <close> = handle.guard()
  local hits, link
  local enabled, message, code = guard:hold(Map.open {
    type = "array", name = "pb_enabled", key = "u32", value = "u32", max_entries = 1,
  })
  if enabled then
    hits, message, code = guard:hold(Map.open {
      type = "percpu_array", name = "pb_hits", key = "u32", value = "u64", max_entries = 1,
    })
  end
  if enabled and hits then
    link, message, code = guard:hold(require("perfbpf.bpf.probe").attach(spec, function()
      hits:add(0, enabled:get(0))
    end, target, { strict = options.strict }))
  end
  if not link then
    return nil, ("cannot count %s across threads and children, which takes BPF: %s")
      :format(spec.name, message), code
  end
  local self = setmetatable({
    enabled = enabled, hits = hits, link = link, notes = link.notes, handles = guard:release(),
  }, Counter)
  if options.enabled ~= false then
    self:enable()
  end
  return self
end

return counter
