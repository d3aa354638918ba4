-- Streaming through a BPF ring buffer.
require("bench.streaming")("buffer", "stream ring buffer")
