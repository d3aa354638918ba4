-- When a BPF program on a tracepoint returns 0, the kernel hides the hit from every perf event on that
-- tracepoint. Most programs in C do return 0, so a set that overlaps with one in time gets a note.
local notes = require "perfbpf.util.notes"

local hidden_hits = {}

--- A set or a link that is on tracepoints.
---@class perfbpf.perf.OnTracepoints
---@field specs perfbpf.event.Spec[]
---@field notes string[]
---@field closed boolean?
---@field notes_on_reading string[]? a link's set keeps them here, as most links are never read

---@type table<perfbpf.perf.OnTracepoints, true>
local sets = setmetatable({}, { __mode = "k" })
---@type table<perfbpf.perf.OnTracepoints, string> each link's program
local links = setmetatable({}, { __mode = "k" })

---@param event string
---@param program string
---@return string
function hidden_hits.sentence(event, program)
  return ("'%s' may be counted and sampled too little: program '%s' runs on it and can return 0, which hides "
    .. "the hit from perf events; return 1 there, or count with pb.count"):format(event, program)
end

---@param set perfbpf.perf.OnTracepoints
---@param link perfbpf.perf.OnTracepoints
local function compare(set, link)
  if set.closed or link.closed then
    return
  end
  for _, hooked in ipairs(link.specs) do
    for _, spec in ipairs(set.specs) do
      if spec.tracepoint and spec.tracepoint == hooked.tracepoint then
        local record = set.notes_on_reading and notes.adopt or notes.add
        record(set.notes_on_reading or set.notes, hidden_hits.sentence(spec.name, links[link]))
      end
    end
  end
end

--- A copy of the keys, as pb.on_note may open more.
---@param weak table
---@return perfbpf.perf.OnTracepoints[]
local function listed(weak)
  local list = {}
  for key in pairs(weak) do
    list[#list + 1] = key
  end
  return list
end

---@param set table a Set
function hidden_hits.watch_set(set)
  sets[set] = true
  for _, link in ipairs(listed(links)) do
    compare(set, link)
  end
end

---@param link table a Link whose program can return 0
---@param program string
function hidden_hits.watch_link(link, program)
  links[link] = program
  for _, set in ipairs(listed(sets)) do
    compare(set, link)
  end
end

return hidden_hits
