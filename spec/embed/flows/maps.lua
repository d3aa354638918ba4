local pb = require "perfbpf"

local map = assert(pb.map {
  type = "hash", key = { { "pid", "u32" }, { "comm", "char[16]" } }, value = "u64", max_entries = 8,
})
for pid = 1, 4 do
  assert(map:set({ pid = pid, comm = "name" }, pid * 10))
end
expect(map:get { pid = 2, comm = "name" }, 20)
local total = 0
for _, value in pairs(map) do
  total = total + value
end
for _, value in map:drain() do
  total = total + value
end
expect(total, 200)

local counters = assert(pb.map { type = "perf_event_array" })
assert(counters:open_perf_event("task-clock"))
KEPT = { map, counters, assert(pb.map { id = map:info().id }) }
