-- Streams a million records from a busy workload, beside libbpf's usual poll loop.
local calls = require "bench.calls"
local harness = require "bench.harness"
local pb = require "perfbpf"

local COUNT = 1000000
local USUAL_PAGES = 64

--- Reports what each reader adds to a call of the workload, through the map "array" or "buffer".
return function(map, name)
  local untraced = harness.sample({ function() return calls.untraced(COUNT) end })[1].median
  local peer = harness.module("libbpf_reader")
  local object <close>, spawn = calls.load()
  local most_missing = 0

  local function ours()
    local child <close>, seconds = spawn(map, COUNT)
    local reader <close> = assert(object.maps[map]:reader { data = "struct call" })
    local count, sum = 0, 0
    reader:on("sample", function(record)
      count, sum = count + 1, sum + record.data.argument
    end)
    assert(pb.run { reader, child } == "exit")
    most_missing = math.max(most_missing, COUNT - count)
    return seconds() - untraced
  end

  local function libbpf()
    local child <close>, seconds = spawn(map, COUNT)
    peer.open(object.maps[map]:fileno(), map == "array" and USUAL_PAGES or nil)
    assert(child:start())
    peer.stream(child:pollfd())
    peer.close()
    return seconds() - untraced
  end

  harness.compare { name = name .. ", added to a call", ours = ours, peer = libbpf,
    peer_name = "libbpf", at_most = 1 / 3 }
  harness.report { name = name .. ", missing of 1,000,000 (worst run)", ours = most_missing,
    unit = "records", at_most = 0 }
end
