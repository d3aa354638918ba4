local pb = require "perfbpf"
local k = pb.kernel

local counts = assert(pb.map { type = "hash", key = "u64", value = "u64", max_entries = 8 })
local ring = assert(pb.map { type = "ringbuf", size = 1 << 16, data = { { "pid", "u32" } } })
local child = assert(pb.spawn { "true" })
local link = assert(pb.probe({ "page-faults:u", sample_period = 8 }, function()
  counts:add(1, 1)
  ring:output { pid = k.pid() }
end, child))
local reader, records = assert(ring:reader()), 0
assert(child:wait())
for _ in reader:fields("data.pid") do
  records = records + 1
end
expect(records, counts:get(1))
KEPT = { link, reader }
