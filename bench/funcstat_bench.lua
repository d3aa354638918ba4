-- What pb.funcstat adds to each call of an empty function, against what empty probes add.
local harness = require "bench.harness"
local pb = require "perfbpf"

local CALLS = 200000
local PATH = harness.workload("probed")
local PLACE, COMMAND = PATH .. ":empty", { PATH, "empty", CALLS }

local function per_call(...)
  local child <close> = assert(pb.spawn(COMMAND))
  local links = {}
  for index, kind in ipairs { ... } do
    -- With no target, so that not even a filter runs.
    links[index] = assert(pb.probe(kind .. ":" .. PLACE, function() end))
  end
  local seconds = harness.time(function() assert(child:wait()) end)
  for _, link in ipairs(links) do
    link:close()
  end
  return seconds / CALLS
end

local function under_funcstat(place, command, returns)
  local result =
    assert(pb.funcstat(place, "task-clock,page-faults", { command = command }, { returns = returns }))
  assert(result.calls == CALLS)
  return { whole = result.elapsed / CALLS, seen = result.counts["task-clock"] / CALLS / 1e9 }
end

local figures = harness.sample({
  bare = per_call,
  probes = function() return per_call("uprobe", "uretprobe") end,
  funcstat = function() return under_funcstat(PLACE, COMMAND) end,
}, 9)

-- An empty function's entry and return are one instruction, which would flatter probes in place.
local WORK, WORK_COMMAND = PATH .. ":work", { PATH, "call", CALLS }
local returns = harness.sample({
  kernel = function() return under_funcstat(WORK, WORK_COMMAND, "kernel").whole end,
  in_place = function() return under_funcstat(WORK, WORK_COMMAND, "in_place").whole end,
}, 5)

local function added(figure)
  return { median = figure.median - figures.bare.median, spread = figure.spread }
end

harness.report {
  name = "funcstat, two events: added per call", peer_name = "empty probes",
  ours = added(figures.funcstat.whole), peer = added(figures.probes), at_most = 1.5,
}
harness.report { name = "funcstat: task-clock of an empty call", ours = figures.funcstat.seen }
harness.report {
  name = "funcstat, a call: in place", peer_name = "kernel's probe",
  ours = returns.in_place, peer = returns.kernel,
}
