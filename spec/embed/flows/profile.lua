local pb = require "perfbpf"

local profile = assert(pb.profile({ "page-faults:u", sample_period = 16 }, { command = { "true" } }))
expect(profile:folded():find("^true;"), 1)
KEPT = { tostring(profile) }
