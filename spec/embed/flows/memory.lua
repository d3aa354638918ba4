local pb = require "perfbpf"

local memory = assert(pb.memory("page-faults:u", { command = { "true" } }, { pages = 8 }))
expect(memory:rows("thread")[1].name, "true")
KEPT = { tostring(memory) }
