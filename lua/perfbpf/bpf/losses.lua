-- What a link's programs lost while they ran: failed runs and dropped writes.
local Causes = require "perfbpf.compiler.causes"
local notes = require "perfbpf.util.notes"

local losses = {}

--- Gives a compiled program its `statistics`.
---@param program perfbpf.Program
---@param causes perfbpf.compiler.Cause[]
---@param counters perfbpf.Map? nil if no run can fail
function losses.count_in(program, causes, counters)
  function program.statistics()
    local totals, bytes = { errors = 0, dropped = 0 }, counters and counters:get(0)
    for _, cause in ipairs(bytes and causes or {}) do
      totals[cause.kind] = totals[cause.kind] + Causes.COUNTER_FORMAT:unpack(bytes, cause.offset + 1)
    end
    return totals
  end
end

--- What `pb.probe` attached.
---@class perfbpf.bpf.Probed
---@field programs perfbpf.Program[]
---@field filter? perfbpf.bpf.Filter
---@field spec perfbpf.event.Spec
---@field quiet? boolean no notes on what `link:stats()` counts, as the caller words its own

--- Makes a probe's link account for its programs and its filter.
---@param link perfbpf.Link
---@param probed perfbpf.bpf.Probed
function losses.watch(link, probed)
  function link.statistics()
    local totals = { errors = 0, dropped = 0, untracked = probed.filter and probed.filter:untracked() or 0 }
    for _, program in ipairs(probed.programs) do
      for name, count in pairs(program.statistics()) do
        totals[name] = totals[name] + count
      end
    end
    if totals.untracked > 0 then
      notes.add(link.notes, "the target had too many threads at once, so some were not followed")
    end
    return totals
  end
end

return losses
