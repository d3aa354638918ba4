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

local function under_funcstat(returns)
  local result =
    assert(pb.funcstat(PLACE, "task-clock,page-faults", { command = COMMAND }, { returns = returns }))
  assert(result.calls == CALLS)
  return { whole = result.elapsed / CALLS, seen = result.counts["task-clock"] / CALLS / 1e9 }
end

local figures = harness.sample({
  bare = per_call,
  probes = function() return per_call("uprobe", "uretprobe") end,
  funcstat = function() return under_funcstat("auto") end,
  in_place = function() return under_funcstat("in_place") end,
}, 9)

local function added(figure)
  return { median = figure.median - figures.bare.median, spread = figure.spread }
end

harness.report {
  name = "funcstat, two events: added per call", peer_name = "empty probes",
  ours = added(figures.funcstat.whole), peer = added(figures.probes), at_most = 1.5,
}
harness.report { name = "funcstat: task-clock of an empty call", ours = figures.funcstat.seen }
harness.report {
  name = "funcstat, returns in place: added per call", peer_name = "the kernel's return probe",
  ours = added(figures.in_place.whole), peer = added(figures.funcstat.whole),
}
