-- The workload of the reader benchmarks, and the BPF program that traces it.
local harness = require "bench.harness"
local pb = require "perfbpf"

local calls = { TRACEPOINT = "syscalls:sys_enter_getpgid" }

function calls.command(count)
  return { harness.workload("producer"), "calls", count, "time" }
end

--- Gives a held child, and a function that gives the seconds for each call once it has run.
function calls.spawn(count)
  local path = os.tmpname()
  local child = assert(pb.spawn(calls.command(count), { stdout = path }))
  return child, function()
    assert(child:wait())
    local output <close> = assert(io.open(path))
    os.remove(path)
    return output:read("n") / count
  end
end

function calls.untraced(count)
  local child <close>, seconds = calls.spawn(count)
  return child and seconds()
end

--- Gives the attached object, and a `spawn` whose child it traces into the map "array" or "buffer".
function calls.load()
  local object = assert(pb.load { path = harness.peer("calls.bpf.o") })
  assert(object:attach())
  return object, function(map, count)
    local child, seconds = calls.spawn(count)
    object.globals.traced_pid, object.globals.uses_buffer = child.pid, map == "buffer" and 1 or 0
    return child, seconds
  end
end

return calls
