local pb = require "perfbpf"

local result = assert(pb.stat("task-clock,page-faults", { command = { "false" } }))
expect(result.exit_code, 1)
expect(result.counts["page-faults"] > 0, true)

local running, held = assert(pb.spawn { "sleep", "100" }), assert(pb.spawn { "true" })
local set = assert(pb.open("{task-clock,page-faults}", running))
assert(running:start())
KEPT = { tostring(result), running, held, set, set:read(), set:details() }
