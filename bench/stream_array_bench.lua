-- Streaming through a perf event array.
require("bench.streaming")("array", "stream perf ring")
