local counted = require "spec.support.counted"
local harness = require "bench.harness"
local pb = require "perfbpf"

local READS = 20000
local EVENTS = "task-clock,page-faults,context-switches"

harness.compare {
  name = "set:values(), group of three", peer_name = "read(2) from C", at_most = 1.2, runs = 101,
  ours = function()
    local set <close> = assert(pb.open("{" .. EVENTS .. "}"))
    return harness.time(function()
      for _ = 1, READS do
        set:values()
      end
    end) / READS
  end,
  peer = function() return tonumber(harness.command { harness.peer("group_read"), READS }.output) end,
}

if harness.has_program("pb.stat script", "perf") then
  local script = ('print(assert(require("perfbpf").stat(%q, { command = { "/bin/true" } })))')
    :format(EVENTS)
  local runs = harness.sample({
    ours = { harness.LUA, "-e", script },
    peer = { "perf", "stat", "-e", EVENTS, "/bin/true" },
  }, 41)
  for _, line in ipairs { { "wall time", "seconds", "s" }, { "peak memory", "peak", "B" } } do
    harness.report {
      name = "pb.stat script, " .. line[1], peer_name = "perf stat", at_most = 0.5, unit = line[3],
      ours = runs.ours[line[2]], peer = runs.peer[line[2]],
    }
  end
end

local function open_and_read(server, threads)
  server:run("threads", threads - 1)
  return function()
    local set
    local seconds = harness.time(function()
      set = assert(pb.open(EVENTS, { pid = server.pid }))
      assert(set:read())
    end)
    assert(#set.descriptors == 3 * threads)
    set:close()
    return seconds
  end
end

local many <close> = counted.serve()
local few <close> = counted.serve()
harness.compare {
  name = "open and read 1,000 threads", peer_name = "100 threads", at_most = 12, runs = 21,
  ours = open_and_read(many, 1000), peer = open_and_read(few, 100),
}
