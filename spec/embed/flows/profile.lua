local pb = require "perfbpf"

local event = { "page-faults:u", sample_period = 16 }
local profile = assert(pb.profile(event, { command = { "true" } }))
expect(profile:folded():find("^true;"), 1)
KEPT = { tostring(profile) }
