local pb = require "perfbpf"

local attr = assert(pb.attr { "page-faults:u", sample_period = 3, sample_type = { "tid", "addr" } })
expect(attr:clone().sample_period, 3)
expect(assert(pb.attr "mem:0x1000/8:w").bp_addr, 0x1000)
expect(pb.attr "page-fualts", nil)
KEPT = { tostring(attr), assert(pb.perf_event_open(assert(pb.attr "task-clock"), 0, -1)) }
