-- What the specs of probes share. The workload takes steps, such as "call 5 fork 10".
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local probing = { PATH = support.workload("probed") }
probing.WORK = "uprobe:" .. probing.PATH .. ":work"
probing.GETPPID = "syscalls:sys_enter_getppid"

function probing.needs_uprobes()
  needs.bpf()
  needs.pmu("uprobe")
end

function probing.command(steps, path)
  local command = { path or probing.PATH }
  for word in steps:gmatch("%S+") do
    command[#command + 1] = word
  end
  return command
end

function probing.spawn(steps, path)
  return assert(pb.spawn(probing.command(steps, path)))
end

function probing.await_stop(child)
  repeat
    local stat <close> = assert(io.open("/proc/" .. child.pid .. "/stat"))
    assert(not child:poll(), "the workload ended early")
  until stat:read("a"):match(".*%) (%a)") == "T"
  return child
end

--- Starts a workload, and waits until it has stopped itself.
function probing.stopped(steps, path)
  local child = probing.spawn(steps, path)
  assert(child:start())
  return probing.await_stop(child)
end

--- Lets a stopped workload run to its next stop.
function probing.resume(child)
  assert(child:kill("CONT"))
  probing.await_stop(child)
end

function probing.finish(child)
  assert(child:kill("CONT"))
  assert(child:wait())
end

--- A map with one number, and a kernel-side function that adds 1 to it.
function probing.tally()
  local hits = assert(pb.map { type = "array", key = "u32", value = "u64", max_entries = 1 })
  return hits, function() hits:add(0, 1) end
end

--- How often pb.probe sees an event while a workload runs.
function probing.hits(event, steps, path)
  local child <close> = probing.spawn(steps, path)
  local hits <close>, count = probing.tally()
  local _ <close> = assert(pb.probe(event, count, child))
  assert(child:wait())
  return hits:get(0)
end

return probing
