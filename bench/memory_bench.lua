-- pb.memory on 10,000 pages that are faulted 100 times each, beside perf record and perf report.
local harness = require "bench.harness"
local support = require "spec.support"

local PAGES, ROUNDS = 10000, 100

if not harness.has_program("memory", "perf") then
  return
end
local directory <close> = support.directory()
local touched, data = harness.workload("touched"), support.quote(directory.path .. "/perf.data")

local SCRIPT = 'print(assert(require("perfbpf").memory("page-faults", { command = { %q, "rounds", %d } })))'
local WITH_PERF = "perf record -q --no-bpf-event -e page-faults -d -c 1 -o %s -- %s rounds %d && "
  .. "perf report -i %s --mem-mode --sort symbol_daddr --stdio >/dev/null"

local function ours(rounds)
  local run = harness.command { harness.LUA, "-e", SCRIPT:format(touched, rounds) }
  local counted = run.output:gsub(",", ""):match("region\n *(%d+)")
  assert(tonumber(counted) == PAGES * rounds, run.output)
  return run
end

local got = harness.sample({
  bare = { touched, "rounds", ROUNDS },
  ours = function() return ours(ROUNDS) end,
  perf = { "sh", "-c", WITH_PERF:format(data, support.quote(touched), ROUNDS, data) },
}, 9)

for _, field in ipairs { "seconds", "cpu" } do
  harness.report {
    name = field == "cpu" and "memory, CPU time added" or "memory, time added",
    ours = harness.difference(got.ours[field], got.bare[field]),
    peer = harness.difference(got.perf[field], got.bare[field]),
    peer_name = "perf record + report", at_most = field == "seconds" and 0.5 or nil,
  }
end

-- The workload's own pages would hide the script's, so the script asks for its own peak.
local function peak(rounds)
  local source = SCRIPT:format(touched, rounds) .. ' print(io.open("/proc/self/status"):read("a"))'
  return tonumber(harness.command { harness.LUA, "-e", source }.output:match("VmHWM:%s*(%d+)")) * 1024
end

harness.compare {
  name = "memory, peak for 1,000,000 samples", peer_name = "100,000", unit = "B", at_most = 1.2,
  ours = function() return peak(ROUNDS) end, peer = function() return peak(ROUNDS // 10) end,
}
