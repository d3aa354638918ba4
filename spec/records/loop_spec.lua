local core = require "perfbpf.native"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local producing = require "spec.support.producing"
local support = require "spec.support"

local calls = producing.calls

local function seconds_since(start)
  return (core.now() - start) / 1e9
end

local function slow_callback()
  local start = core.now()
  repeat until seconds_since(start) > 0.0002
end

--- A child that sends signals to this process, as `script` says; `$0` is our id.
local function signaller(script)
  local child = assert(pb.spawn { "sh", "-c", script, core.getpid() })
  assert(child:start())
  return child
end

describe("pb.run", function()
  it("starts children, and delivers everything before it says that they exited", function()
    local run <close> = calls("calls 300")
    local seen = 0
    run.reader:on("sample", function() seen = seen + 1 end)
    assert.equal("exit", pb.run { run.reader, run.child })
    assert.equal(300, seen)
  end)

  it("stops for pb.STOP, and keeps the rest", function()
    local run <close> = calls("cpu 0 calls 10")
    run.reader:on("sample", function() return pb.STOP end)
    assert.equal("stop", pb.run { run.reader, run.child })
    assert(run.child:wait())
    assert.same(producing.range(1, 9), producing.numbers(producing.take(run.reader)))
  end)

  it("calls timers", function()
    local start, ticks = core.now(), 0
    local timer <close> = pb.timer(0.02, function()
      ticks = ticks + 1
      return ticks == 3 and pb.STOP
    end)
    assert.equal("stop", pb.run { timer, timeout = 50 })
    assert.is_true(seconds_since(start) >= 0.06)
    support.contains(timer, "called 3 times")
  end)

  it("returns at its timeout when the producer outruns the callback", function()
    local run <close> = calls("calls 2000000000")
    local start, ticks = core.now(), 0
    run.reader:on("sample", slow_callback)
    local timer = pb.timer(0.05, function() ticks = ticks + 1 end)
    assert.equal("timeout", pb.run { run.reader, run.child, timer, timeout = 0.2 })
    -- To empty a full ring would take this callback 20 seconds.
    assert.is_true(seconds_since(start) < 5)
    assert.is_true(ticks > 0)
    start = core.now()
    assert.is_true(run.reader:poll(0.2) > 0)
    assert.is_true(seconds_since(start) < 5)
  end)

  it("keeps to a poll's timeout when the producer has moved to another CPU, and filled that ring", function()
    needs.cpus(2)
    needs.kernel(6, 0)
    needs.real_speed()
    local run <close> = calls("calls 2000000000", { pages = 128 })
    local function move_and_fill(cpu)
      assert.equal(0, select(2, support.shell(("taskset -pc %d %d"):format(cpu, run.child.pid))))
      run.child:start()
      local lost = run.reader:stats().lost
      repeat until run.reader:stats().lost > lost
    end
    move_and_fill(pb.cpus()[1])
    move_and_fill(pb.cpus()[2])
    run.reader:on("sample", slow_callback)
    -- One ring holds over 10,000 of them.
    assert.is_true(run.reader:poll(0.02) < 5000)
  end)

  it("leaves a flood's backlog in the reader at its timeout, and says so", function()
    needs.real_speed()
    local run <close> = calls("calls 2000000000")
    local deadline, spent_late = math.huge, 0
    run.reader:on("sample", function()
      local start = core.now()
      repeat until seconds_since(start) > 0.00002
      spent_late = spent_late + (start > deadline and 0.00002 or 0)
    end)
    -- The timer's first call shows when the run began. Counting calls leaves out any wait for the CPU.
    local timer <close> = pb.timer(1e-6, function() deadline = math.min(deadline, core.now() + 3e8) end)
    assert.equal("timeout", pb.run { run.reader, run.child, timer, timeout = 0.3 })
    assert.is_true(spent_late < 0.02)
    support.contains(run.reader, "the rest is still in the reader")
  end)

  it("returns on Ctrl-C when the producer outruns the callback", function()
    local run <close> = calls("calls 2000000000")
    local sender
    finally(function() sender:close() end)
    run.reader:on("sample", function()
      sender = sender or signaller("kill -INT $0")
      slow_callback()
    end)
    assert.equal("interrupt", pb.run { run.reader, run.child, timeout = 60 })
  end)

  it("lets a callback close its reader", function()
    local run <close> = calls("calls 10")
    local seen = 0
    run.reader:on("sample", function()
      seen = seen + 1
      run.set:close()
    end)
    assert.equal("exit", pb.run { run.reader, run.child })
    assert.equal(1, seen)
  end)

  it("explains mistakes", function()
    local set <close> = assert(pb.open("page-faults"))
    support.raises(function() pb.run { set } end, "call its reader method")
    support.raises(function() pb.run { timout = 1 } end, "'timeout'")
    support.raises(function() pb.timer(0, print) end, "interval")
  end)
end)

describe("a poll", function()
  local IDLE = [[local pb = require "perfbpf"
    local core = require "perfbpf.native"
    local reader = assert(assert(pb.open { "dummy", comm = true }):reader())
    local signals, start = assert(pb.spawn { "sh", "-c", %q, core.getpid() }), core.now()
    signals:start()
    print(reader:poll(%d), core.now() - start >= 1e9)]]

  it("goes on to its deadline after SIGSTOP and SIGCONT", function()
    needs.root()
    local output = support.lua(IDLE:format("sleep 0.2; kill -STOP $0; sleep 0.1; kill -CONT $0", 1))
    assert.equal("0\ttrue\n", output)
  end)

  it("gives way to Ctrl-C", function()
    needs.root()
    support.contains(support.lua(IDLE:format("sleep 0.2; kill -INT $0", 60)), "interrupted!")
  end)
end)

describe("a reader", function()
  local STEPS = "calls 20 sleep 50 calls 20 sleep 50"

  it("lets callbacks yield", function()
    local run <close> = calls("cpu 0 calls 5")
    run.reader:on("sample", coroutine.yield)
    local samples = {}
    for sample in coroutine.wrap(function() pb.run { run.reader, run.child } end) do
      samples[#samples + 1] = sample
    end
    assert.same(producing.range(0, 4), producing.numbers(samples))
  end)

  it("works in a cqueues loop", function()
    local cqueues = needs.module("cqueues")
    local run <close> = calls(STEPS)
    local loop, seen, naps = cqueues.new(), 0, 0
    finally(function() loop:close() end)
    run.reader:on("sample", function() seen = seen + 1 end)
    loop:wrap(function()
      while not run.reader:done() do
        cqueues.poll(run.reader)
        run.reader:poll()
      end
    end)
    loop:wrap(function()
      assert(run.child:start())
      while not run.reader:done() do
        naps = naps + 1
        cqueues.sleep(0.005)
      end
    end)
    assert(loop:loop(50))
    assert.equal(40, seen)
    assert.is_true(naps > 1)
  end)

  -- luv's loop keeps descriptors for as long as the process lives.
  it("works in a luv loop", function()
    needs.tracepoints()
    needs.that(package.searchpath("luv", package.cpath), "the Lua module luv")
    local output = support.lua(([[local uv = require "luv"
      local run = require("spec.support.producing").calls(%q)
      local poll, seen = uv.new_poll(run.reader:pollfd()), 0
      poll:start(run.reader:events(), function()
        for _ in run.reader:records() do seen = seen + 1 end
        if run.reader:done() then poll:close() end
      end)
      run.child:start()
      uv.run()
      print(seen)]]):format(STEPS))
    assert.equal("40\n", output)
  end)

  it("streams with flat memory", function()
    needs.real_speed()
    needs.no_sanitizers()
    local seconds = tonumber(os.getenv("PERFBPF_SOAK_SECONDS")) or 2
    local run <close> = calls("calls 2000000000", { pages = 32 }, { ordered = true })
    run.reader:on("sample", function() end)
    local function resident_after(timeout)
      assert.equal("timeout", pb.run { run.reader, run.child, timeout = timeout })
      collectgarbage()
      local status <close> = assert(io.open("/proc/self/status"))
      return tonumber(status:read("a"):match("RssAnon:%s*(%d+)")), collectgarbage("count")
    end
    local resident, heap = resident_after(1)
    local final_resident, final_heap = resident_after(seconds)
    assert.is_true(run.reader:stats().records > 100000)
    assert.is_true(final_heap < heap + 64)
    assert.is_true(final_resident < resident + 16384)
  end)
end)
