-- When a BPF program on a tracepoint returns 0, the kernel hides the hit from every perf event on that
-- tracepoint. Most programs in C do return 0, so a set that overlaps with one in time gets a note.
local notes = require "perfbpf.util.notes"
local registry = require "perfbpf.util.registry"

local hidden_hits = {}

--- A set or a link that is on tracepoints.
---@class perfbpf.perf.OnTracepoints
---@field specs perfbpf.event.Spec[]
---@field notes string[]
---@field notes_on_reading string[]? a link's set keeps them here, as most links are never read

local sets, links = registry.new(), registry.new()

---@param event string
---@param program string
---@return string
function hidden_hits.sentence(event, program)
  return ("'%s' may be counted and sampled too little: program '%s' runs on it and can return 0, which hides "
    .. "the hit from perf events; return 1 there, or count with pb.count"):format(event, program)
end

---@param set perfbpf.perf.OnTracepoints
---@param link perfbpf.perf.OnTracepoints
---@param program string the link's
local function compare(set, link, program)
  for _, hooked in ipairs(link.specs) do
    for _, spec in ipairs(set.specs) do
      if spec.tracepoint and spec.tracepoint == hooked.tracepoint then
        local record = set.notes_on_reading and notes.adopt or notes.add
        record(set.notes_on_reading or set.notes, hidden_hits.sentence(spec.name, program))
      end
    end
  end
end

---@param set table a Set
function hidden_hits.watch_set(set)
  sets.enrol(set, compare)
  links.run(set)
end

---@param link table a Link whose program can return 0
---@param program string
function hidden_hits.watch_link(link, program)
  links.enrol(link, function(enrolled, set) compare(set, enrolled, program) end)
  sets.run(link, program)
end

return hidden_hits
