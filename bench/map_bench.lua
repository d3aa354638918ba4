-- Adds up the values of a hash map of 1,000,000 entries.
local harness = require "bench.harness"
local pb = require "perfbpf"

local ENTRIES = 1000000
local TOTAL = ENTRIES * (ENTRIES + 1) // 2

local peer = harness.module("map_batch")
local map <close> =
  assert(pb.map { type = "hash", key = "u64", value = "u64", max_entries = ENTRIES })
peer.fill(map:fileno(), ENTRIES)

local function total_in_lua()
  local total = 0
  for _, value in pairs(map) do
    total = total + value
  end
  assert(total == TOTAL)
end

harness.compare {
  name = "map: iterate 1M entries", peer_name = "C batches", at_most = 1.2, runs = 11,
  ours = function() return harness.time(total_in_lua) end,
  peer = function()
    return harness.time(function() assert(peer.total(map:fileno()) == TOTAL) end)
  end,
}

collectgarbage()
collectgarbage("stop")
local before = collectgarbage("count")
total_in_lua()
harness.report {
  name = "map: memory allocated meanwhile", unit = "B", at_most = 1 << 20,
  ours = (collectgarbage("count") - before) * 1024,
}
collectgarbage("restart")
