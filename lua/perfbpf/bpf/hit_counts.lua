-- Counts a link's events in its own programs. A perf event for each would be slow to open and to close.
local Map = require "perfbpf.bpf.map"
local fired = require "perfbpf.bpf.fired"

local hit_counts = {}

---@class perfbpf.bpf.HitCounts
---@field covers table<perfbpf.event.Spec, boolean> the others are left to perf events
---@field count fun() runs in the kernel, for each hit
---@field read fun(specs: perfbpf.event.Spec[]): table<string, integer> of those that it covers, by name

--- A perf event's count is not always that of its hits in the target. Modifiers such as `:u` narrow it, a
--- wake-up counts for the woken task too, and the scheduler's statistics add up times.
---@param spec perfbpf.event.Spec
---@return boolean
local function is_count_of_hits(spec)
  local name = spec.tracepoint or ""
  return not (next(spec.given) or name:find("^sched:sched_wak[ei][un]") or name:find("^sched:sched_stat_"))
end

---@param counted perfbpf.event.Spec[]
---@param index_of table<perfbpf.event.Spec, integer>
---@param guard perfbpf.Guard
---@return perfbpf.bpf.HitCounts?, string?, integer?
function hit_counts.open(counted, index_of, guard)
  local highest, covers = 0, {}
  for _, spec in ipairs(counted) do
    highest, covers[spec] = math.max(highest, index_of[spec]), is_count_of_hits(spec)
  end
  ---@type table?, string?, integer?
  local hits, message, code =
    guard:hold(Map.open { type = "percpu_array", name = "pb_hits", value = "u64", max_entries = highest })
  if not hits then
    return nil, message, code
  end
  local index = fired.index
  return {
    covers = covers,
    count = function() hits:add(index() - 1, 1) end,
    read = function(specs)
      local counts = {}
      for _, spec in ipairs(specs) do
        counts[spec.name] = covers[spec] and hits:sum(index_of[spec] - 1) or nil
      end
      return counts
    end,
  }
end

return hit_counts
