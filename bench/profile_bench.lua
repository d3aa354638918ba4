-- From a workload's exit to its printed profile, against `perf report --stdio`. perf is charged
-- only for the report, and not for what `perf record` still does after the exit.
local h = require "bench.harness"
local support = require "spec.support"

local WORKLOAD = h.workload("profiled")
local MILLISECONDS = "400"

-- The workload prints the time as it ends.
local SCRIPT = [[
  local pb, core = require "perfbpf", require "perfbpf.native"
  local profile = assert(pb.profile("cpu-clock", { command = { %q, %q, %q, "stamp" } }, { frequency = %d }))
  print(profile)
  io.flush()
  print("printed", core.now(), profile.samples, profile.lost)
]]

local function ours(mode, frequency)
  return function()
    local output = h.command { h.LUA, "-e", SCRIPT:format(WORKLOAD, mode, MILLISECONDS, frequency) }.output
    local printed, samples, lost = output:match("printed\t(%d+)\t(%d+)\t(%d+)")
    assert(lost * 100 < tonumber(samples) and output:find(mode == "split" and "heavy" or "branch"), output)
    return { seconds = (printed - output:match("ended (%d+)")) / 1e9, samples = tonumber(samples) }
  end
end

local dir <close> = support.directory()

local function peer(mode, frequency)
  local data = ("%s/%s.data"):format(dir.path, mode)
  h.command { "perf", "record", "--no-buildid-cache", "-g", "-e", "cpu-clock", "-F", frequency,
    "-o", data, WORKLOAD, mode, MILLISECONDS }
  return { "perf", "report", "--stdio", "-i", data }
end

if h.has_program("profile: exit to report", "perf") then
  for _, case in ipairs { { "split", 999, "2 stacks" }, { "varied", 9990, "3,000 stacks" } } do
    local mode, frequency, label = table.unpack(case)
    h.compare {
      name = "profile: exit to report, " .. label, peer_name = "perf report",
      ours = ours(mode, frequency), peer = peer(mode, frequency), at_most = 0.5,
    }
  end
end

local scaling = h.sample { few = ours("varied", 999), many = ours("varied", 9990) }
h.report {
  name = ("profile: %d samples"):format(scaling.many.samples.median // 1),
  peer_name = ("%d samples"):format(scaling.few.samples.median // 1),
  ours = scaling.many.seconds, peer = scaling.few.seconds, at_most = 10,
}

-- What the hook costs a Lua function.
local pb = require "perfbpf"
pb.on_note = function() end

local function fibonacci(n)
  return n < 2 and n or fibonacci(n - 1) + fibonacci(n - 2)
end

for _, case in ipairs {
  { "a loop", function() for _ = 1, 20000000 do end end }, -- luacheck: ignore 542
  { "only calls", function() fibonacci(28) end },
} do
  h.compare {
    name = "profile: Lua function, " .. case[1], peer_name = "unprofiled",
    ours = function() return assert(pb.profile("cpu-clock", case[2])).elapsed end,
    peer = function() return h.time(case[2]) end,
  }
end
