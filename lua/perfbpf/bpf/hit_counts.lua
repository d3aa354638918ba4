-- Counts a link's events in its own programs. A perf event for each would be slow to open and to close.
local Map = require "perfbpf.bpf.map"
local fired = require "perfbpf.bpf.fired"

local hit_counts = {}

---@class perfbpf.bpf.HitCounts
---@field count fun() runs in the kernel, for each hit
---@field read fun(specs: perfbpf.event.Spec[]): table<string, integer> of those that it counts, by name

---@param counted perfbpf.event.Spec[]
---@param index_of table<perfbpf.event.Spec, integer>
---@param guard perfbpf.Guard
---@return perfbpf.bpf.HitCounts?, string?, integer?
function hit_counts.open(counted, index_of, guard)
  local highest, is_counted = 0, {}
  for _, spec in ipairs(counted) do
    highest, is_counted[spec] = math.max(highest, index_of[spec]), true
  end
  ---@type table?, string?, integer?
  local hits, message, code =
    guard:hold(Map.open { type = "percpu_array", name = "pb_hits", value = "u64", max_entries = highest })
  if not hits then
    return nil, message, code
  end
  local index = fired.index
  return {
    count = function() hits:add(index() - 1, 1) end,
    read = function(specs)
      local counts = {}
      for _, spec in ipairs(specs) do
        counts[spec.name] = is_counted[spec] and hits:sum(index_of[spec] - 1) or nil
      end
      return counts
    end,
  }
end

return hit_counts
