-- The term cpu= is honoured or refused, and an event that its task never met says so.
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

describe("the term cpu=", function()
  local here, away, command
  needs.in_each_test(function()
    needs.cpus(2)
    here, away = table.unpack(pb.cpus())
    command = { support.workload("touched"), "pin", here, "anonymous", 1000, "pin", away, "heap", 3000 }
  end)

  it("confines an event, and its group with a note", function()
    local event = ("page-faults/cpu=%d/"):format(here)
    local result = assert(pb.stat(("{%s,minor-faults},faults"):format(event), { command = command }))
    assert.near(1050, result.counts[event], 50)
    assert.near(1050, result.counts["minor-faults"], 50)
    assert.is_true(result.counts.faults > 4000)
    assert.equal(1, #result.notes)
    support.contains(result.notes[1], "'minor-faults' counts only on CPUs " .. here)
  end)

  it("is refused where nothing can apply it", function()
    needs.bpf()
    needs.tracepoints()
    local term, program = ("/cpu=%d,period=1/"):format(away), assert(pb.program("perf_event", function() end))
    local _ <close> = program
    support.contains(support.refusal(pb.attr("cs" .. term)), "cannot hold the term 'cpu'")
    support.contains(support.refusal(pb.perf_event_open("cs" .. term)), "cannot hold the term 'cpu'")
    support.contains(support.refusal(program:attach_perf_event_raw("cs" .. term)), "the term 'cpu'")
    support.contains(support.refusal(pb.probe("sched:sched_process_exec" .. term, function() end, "self")),
      "put cpu in the target")
  end)

  it("is named as the cause when the task never came there", function()
    needs.program("taskset")
    local output = support.lua(([[
      print(require("perfbpf").stat("page-faults/cpu=%d/", { command = { "true" } }).notes[1])
    ]]):format(away), "taskset -c " .. here)
    support.contains(output, "the target ran only on other CPUs")
    assert.is_nil(output:find("free counters"))
  end)
end)
