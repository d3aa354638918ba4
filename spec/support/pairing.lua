-- What the specs that run the workload `paired` share.
local pb = require "perfbpf"
local support = require "spec.support"

local pairing = { PAIRED = support.workload("paired"), NAP = 20000000, NO_FD = 1000 }

--- Runs a command, and lists what a kernel-side function gives at each hit: up to three integers, or nil to
--- skip it. Also gives the link's statistics and notes.
function pairing.collect(events, fn, command, options, cpu)
  local rows <close> = assert(pb.map { type = "queue", value = "s64[3]", max_entries = 4096 })
  local child <close> = assert(pb.spawn(command, { stdout = "/dev/null", stderr = "/dev/null" }))
  local link <close> = assert(pb.probe(events, function(ctx)
    local a, b, c = fn(ctx)
    if a then
      rows:push { a, b or 0, c or 0 }
    end
  end, cpu and { pid = child.pid, cpu = cpu } or child, options))
  child:wait()
  assert(child.exit_code == 7, "the workload did not run to its end")
  local list = {}
  for row in function() return (rows:pop()) end do
    list[#list + 1] = row
  end
  return list, link:stats(), table.concat(link.notes, "\n")
end

function pairing.command(mode, count)
  return { pairing.PAIRED, mode, tostring(count or 0) }
end

pairing.column = support.column

--- Asserts that pb.probe refuses a function, with all these texts in its message.
function pairing.refuses(event, fn, ...)
  support.contains(support.refusal(pb.probe(event, fn)), ...)
end

return pairing
