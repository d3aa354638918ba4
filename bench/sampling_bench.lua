-- Sampling a million tracepoint hits, beside perf record and perf script.
local calls = require "bench.calls"
local harness = require "bench.harness"
local pb = require "perfbpf"
local support = require "spec.support"

local COUNT = 1000000

if not harness.has_program("sampling", "perf") then
  return
end
local directory <close> = support.directory()
local untraced = harness.sample({ function() return calls.untraced(COUNT) end })[1].median

-- A whole script, so that starting and closing count as they do for perf.
local BY_THREAD = [[
  local pb = require "perfbpf"
  local child <close> = assert(pb.spawn { %q, "calls", %d, "time" })
  local set <close> = assert(pb.open({ %q, sample_period = 1 }, child))
  local reader <close> = assert(set:reader())
  local counts = {}
  child:start()
  while reader:wait() do
    for tid in reader:fields("tid") do
      counts[tid] = (counts[tid] or 0) + 1
    end
  end
  for tid, count in pairs(counts) do print(count, tid) end
]]

-- perf mounts tracefs if it has to, so it gets a mount namespace of its own.
local WITH_PERF = [[
  cd %s && perf record -q -e %s -c 1 -o perf.data -- %s calls %d time &&
  perf script -i perf.data -F tid | awk '{ n[$1]++ } END { for (tid in n) print n[tid], tid }'
]]

local producer = assert(require("perfbpf.native").real_path(harness.workload("producer")))
local most_missing = 0

local function whole_job(arguments)
  local run = harness.command(arguments)
  local seconds, count = run.output:match("^(%d+%.%d+)\n.-(%d+)%s+%d+\n$")
  return { seconds = run.seconds, added = seconds / COUNT - untraced }, COUNT - tonumber(count)
end

local got = harness.sample {
  fields = function()
    local run, missing = whole_job { harness.LUA, "-e", BY_THREAD:format(producer, COUNT, calls.TRACEPOINT) }
    most_missing = math.max(most_missing, missing)
    return run
  end,
  perf = function()
    local script = WITH_PERF:format(support.quote(directory.path), calls.TRACEPOINT,
      support.quote(producer), COUNT)
    return (whole_job { "unshare", "-m", "sh", "-c", script })
  end,
  callbacks = function()
    local child <close>, seconds = calls.spawn(COUNT)
    local set <close> = assert(pb.open({ calls.TRACEPOINT, sample_period = 1 }, child))
    local counts = { [child.pid] = 0 }
    local reader = assert(set:reader()):on("sample", function(record)
      counts[record.tid] = counts[record.tid] + 1
    end)
    assert(pb.run { reader, child } == "exit")
    most_missing = math.max(most_missing, COUNT - counts[child.pid])
    return seconds() - untraced
  end,
}

harness.report { name = "sample, added to a hit, callbacks", ours = got.callbacks,
  peer = got.perf.added, peer_name = "perf record", at_most = 1 }
harness.report { name = "sample, added to a hit, fields", ours = got.fields.added,
  peer = got.perf.added, peer_name = "perf record", at_most = 1 }
harness.report { name = "sample, missing of 1,000,000 (worst run)", ours = most_missing,
  unit = "records", at_most = 0 }
harness.report { name = "count by thread", ours = got.fields.seconds, peer = got.perf.seconds,
  peer_name = "perf record + script", at_most = 0.5 }
