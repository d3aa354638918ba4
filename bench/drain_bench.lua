-- The time for each record when a full ring is drained, beside libbpf's C callbacks.
local calls = require "bench.calls"
local harness = require "bench.harness"

local peer = harness.module("libbpf_reader")
local object <close>, spawn = calls.load()

local COUNT, RUNS = 100000, 15
local PAGES = (8 << 20) // require("perfbpf.native").page_size()

local function fill(map)
  local child <close>, seconds = spawn(map, COUNT)
  return child and seconds()
end

local sum = 0
local function use(record)
  sum = sum + record.data.pid
end

local DRAINS = {
  fields = function(reader)
    local total = 0
    for pid, argument in reader:fields("data.pid", "data.argument") do
      total = total + pid + argument
    end
    return total
  end,
  records = function(reader)
    local total = 0
    for record in reader:records() do
      total = total + record.data.pid
    end
    return total
  end,
  poll = function(reader) return reader:on("sample", use):poll() end,
}

local function ours(map, drain)
  return function()
    local options = { data = "struct call", pages = map == "array" and PAGES or nil }
    local reader <close> = assert(object.maps[map]:reader(options))
    fill(map)
    local seconds = harness.time(DRAINS[drain], reader)
    assert(reader:stats().records == COUNT)
    return seconds / COUNT
  end
end

local function libbpf(map, builds_tables)
  return function()
    peer.open(object.maps[map]:fileno(), map == "array" and PAGES or nil, builds_tables)
    fill(map)
    local seconds = harness.time(peer.drain, use)
    assert(peer.drain(use) == COUNT)
    peer.close()
    return seconds / COUNT
  end
end

for _, ring in ipairs { { "buffer", "ring buffer" }, { "array", "perf ring" } } do
  local map, name = ring[1], "drain " .. ring[2]
  local got = harness.sample({
    fields = ours(map, "fields"), records = ours(map, "records"), poll = ours(map, "poll"),
    callback = libbpf(map, false), tables = libbpf(map, true),
  }, RUNS)
  harness.report { name = name .. ", fields", ours = got.fields, peer = got.callback,
    peer_name = "libbpf callback", at_most = 10 }
  for _, way in ipairs { "records", "poll" } do
    harness.report { name = name .. ", " .. way, ours = got[way], peer = got.tables,
      peer_name = "tables in C", at_most = 1.2 }
  end
end
