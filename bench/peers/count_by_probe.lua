-- count_by_probe.lua EVENTS COMMAND: counts how often the command causes each of the events.
local pb = require "perfbpf"

print(assert(pb.count(arg[1], pb.kernel.probe, { command = { arg[2] } })))
