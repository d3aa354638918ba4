-- What ordering costs, how soon a lone record arrives, and what an idle reader costs.
local calls = require "bench.calls"
local harness = require "bench.harness"
local pb = require "perfbpf"

local EVENT = { calls.TRACEPOINT, sample_period = 1 }
local PRODUCER = harness.workload("producer")
local EACH = 80000

-- Holds the tracepoint, whose last close takes a tenth of a second.
local _ <close> = assert(pb.open(calls.TRACEPOINT))

local DRAINS = {
  fields = function(reader)
    local total = 0
    for tid, time in reader:fields("tid", "time") do
      total = total + tid + time
    end
    return total
  end,
  records = function(reader)
    local total = 0
    for record in reader:records() do
      total = total + record.tid + record.time
    end
    return total
  end,
}

-- Two threads fill two rings at once, so the merge has to alternate between them.
local function drain(way, ordered)
  return function()
    local child <close> = assert(pb.spawn { PRODUCER, "threads", 2, "calls", EACH })
    local set <close> = assert(pb.open(EVENT, child))
    local reader = assert(set:reader { ordered = ordered })
    assert(child:wait())
    local seconds = harness.time(DRAINS[way], reader)
    return seconds / reader:stats().records
  end
end

for _, way in ipairs { "fields", "records" } do
  harness.compare { name = "ordered, " .. way, ours = drain(way, true), peer = drain(way, false),
    peer_name = "unordered", at_most = 2, runs = 15 }
end

for _, ordered in ipairs { false, true } do
  local command, slowest = { PRODUCER }, 0
  for index = 1, 30 do
    table.move({ "sleep", 25 + index % 13, "calls", 1 }, 1, 4, #command + 1, command)
  end
  local child <close> = assert(pb.spawn(command))
  local set <close> = assert(pb.open(EVENT, child))
  local reader = assert(set:reader { ordered = ordered }):on("sample", function(record)
    slowest = math.max(slowest, harness.now() - record.time / 1e9)
  end)
  pb.run { reader, child }
  harness.report { name = "slowest of 30 lone records" .. (ordered and ", ordered" or ""),
    ours = slowest, at_most = 0.02 }
end

local IDLE_SECONDS = 0.5
local LOOPS = {
  { "pb.run", function(reader) pb.run { reader, timeout = IDLE_SECONDS } end },
  { "poll", function(reader) reader:poll(IDLE_SECONDS) end },
  { "cqueues", function(reader, cqueues)
    local finish = harness.now() + IDLE_SECONDS
    assert(cqueues.new():wrap(function()
      while harness.now() < finish do
        cqueues.poll(reader)
        reader:poll()
      end
    end):loop())
  end, module = "cqueues" },
  { "luv", function(reader, uv)
    local watcher, timer = uv.new_poll(reader:pollfd()), uv.new_timer()
    watcher:start(reader:events(), function() reader:poll() end)
    uv.update_time()
    timer:start(IDLE_SECONDS * 1000, 0, function()
      watcher:close()
      timer:close()
    end)
    uv.run()
  end, module = "luv" },
}

for _, loop in ipairs(LOOPS) do
  local name = "idle reader in " .. loop[1]
  local found, module = pcall(require, loop.module or "perfbpf")
  if found then
    local set <close> = assert(pb.open(EVENT))
    local reader = assert(set:reader()):on("sample", error)
    harness.compare { name = name, unit = "% CPU", at_most = 1, ours = function()
      local cpu, start = os.clock(), harness.now()
      loop[2](reader, module)
      return 100 * (os.clock() - cpu) / (harness.now() - start)
    end }
  else
    harness.skip(name, "needs the Lua module " .. loop.module)
  end
end
