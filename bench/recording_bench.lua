-- Reading a million samples that perf has recorded, beside perf script and perf report; and recording them.
local calls = require "bench.calls"
local h = require "bench.harness"
local support = require "spec.support"

local COUNT, CLOCK_PERIOD = 1000000, 20000

if not h.has_program("recordings", "perf") then
  return
end
local directory <close> = support.directory()

--- With the directory as its home, for perf's cache. perf mounts tracefs if it has to, so it gets a mount
--- namespace of its own.
local function at_home(...)
  return { "env", "HOME=" .. directory.path, "unshare", "-m", ... }
end

local function perf_record(name, ...)
  local path = directory.path .. "/" .. name
  return path, h.command(at_home("perf", "record", "-q", "-o", path, ...))
end

local function record_calls(count)
  return (perf_record("calls" .. count, "-g", "-m", "64M", "-e", calls.TRACEPOINT,
    h.workload("producer"), "threads", 2, "calls", count // 2))
end

local BY_THREAD = [[
  local counts, samples = {}, 0
  for tid in assert(require "perfbpf".read(%q)):fields("tid") do counts[tid] = (counts[tid] or 0) + 1 end
  for tid, count in pairs(counts) do print(tid, count) samples = samples + count end
  print("samples", samples)
]]
local PROFILE = [[
  local profile = assert(require "perfbpf".profile { file = %q })
  print(profile)
  print("samples", profile.samples)
]]

local function ours(script, path, count)
  return function()
    local run = h.command(at_home(h.LUA, "-e", script:format(path)))
    assert(math.abs(run.output:match("samples\t(%d+)") / count - 1) < 0.1, run.output)
    return run
  end
end

local function compare(name, script, path, peer_name, peer)
  local got = h.sample {
    ours = ours(script, path, COUNT),
    peer = at_home("sh", "-c", ("exec %s -i %s >/dev/null"):format(peer, path)),
  }
  h.report {
    name = name, ours = got.ours.seconds, peer = got.peer.seconds, peer_name = peer_name, at_most = 1 / 3,
  }
  h.report {
    name = name .. ", memory", ours = got.ours.peak, peer = got.peer.peak, unit = "B", at_most = 1 / 4,
  }
end

local hits = record_calls(COUNT)
compare("file: count by thread", BY_THREAD, hits, "perf script", "perf script -F tid")
local stacks = perf_record("stacks", "-g", "-m", "64M", "-e", "cpu-clock", "-c", CLOCK_PERIOD,
  h.workload("profiled"), "varied", COUNT * CLOCK_PERIOD // 1000000)
compare("file: profile", PROFILE, stacks, "perf report", "perf report --stdio")

local many_hits = record_calls(10 * COUNT)
for name, script in pairs { ["count by thread"] = BY_THREAD, profile = PROFILE } do
  local got = h.sample { few = ours(script, hits, COUNT), many = ours(script, many_hits, 10 * COUNT) }
  h.report {
    name = ("file: %s, memory, 10M"):format(name), peer_name = "1M", ours = got.many.peak,
    peer = got.few.peak, unit = "B", at_most = 1.1,
  }
end
os.remove(many_hits)

local RECORD = [[
  local recorded = assert(require "perfbpf".record(%q, { command = { %q, "calls", %d, "time" } },
    { path = %q, stacks = %s }))
  assert(recorded.samples == %d)
]]
local untraced = h.sample({ function() return calls.untraced(COUNT) end })[1].median

--- The seconds added to each call. The file is removed first, so that neither side frees the other's.
local function added_by(record)
  return function()
    os.remove(directory.path .. "/new")
    return record().output:match("%d+%.%d+") / COUNT - untraced
  end
end

for _, has_stacks in ipairs { false, true } do
  h.compare {
    name = "record, added to a hit" .. (has_stacks and ", stacks" or ""), peer_name = "perf record",
    at_most = 1,
    ours = added_by(function()
      return h.command(at_home(h.LUA, "-e",
        RECORD:format(calls.TRACEPOINT, h.workload("producer"), COUNT, directory.path .. "/new", has_stacks,
          COUNT)))
    end),
    peer = added_by(function()
      return select(2, perf_record("new", has_stacks and "-ge" or "-e", calls.TRACEPOINT,
        table.unpack(calls.command(COUNT))))
    end),
    runs = 9,
  }
end
