local pb = require "perfbpf"

local child = assert(pb.spawn { "true" })
local set = assert(pb.open({ "page-faults:u", sample_period = 8, sample_type = { "tid", "addr" },
  comm = true }, child, { pages = 8 }))
local reader, samples = assert(set:reader { ordered = true }), 0
reader:on("sample", function(record)
  expect(record.pid, child.pid)
  samples = samples + 1
end)
local timer = pb.timer(100, print)
expect(assert(pb.run { reader, child, timer, timeout = 100 }), "exit")
expect(samples > 0 and samples, reader:stats().records > 0 and samples)
KEPT = { set, reader, timer }
