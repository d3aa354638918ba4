-- Where the CPU time goes, as a flame graph: perfbpf examples/flamegraph.lua [OUTPUT.svg] -- make
local profile = assert(pb.profile("cpu-clock", target))
print(profile:top(10))
assert(profile:save(arg[1] or "flamegraph.svg"))
