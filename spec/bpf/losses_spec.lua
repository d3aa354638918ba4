local core = require "perfbpf.native"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local producing = require "spec.support.producing"
local support = require "spec.support"

local k = pb.kernel

local heard, usual_listener

local function line_of(fn, below)
  return ("losses_spec.lua:%d"):format(debug.getinfo(fn, "S").linedefined + (below or 0))
end

--- Has `fn` called in the kernel for each page that a child touches. Closing the result closes both.
local function on_faults(count, fn)
  local child = producing.spawn("pages " .. count)
  local link = assert(pb.probe("page-faults", function(ctx)
    if ctx.addr >> 32 == producing.REGION >> 32 then fn() end
  end, child))
  return setmetatable({ child = child, link = link }, { __close = function()
    link:close()
    child:close()
  end })
end

--- Unlike child:wait(), this reviews no link.
local function finish_unheard(child)
  assert(child:start())
  while not child:poll() do
    core.wait_readable(child:pollfd(), 100)
  end
  assert.same({}, heard)
end

local function small_hash()
  return assert(pb.map { type = "hash", name = "small", key = "u64", value = "u32", max_entries = 4 })
end

local function assert_one_note(...)
  assert.equal(1, #heard, table.concat(heard, "\n"))
  support.contains(heard[1], ...)
end

describe("unasked, a note", function()
  needs.in_each_test(needs.bpf)
  before_each(function()
    heard, usual_listener = {}, pb.on_note
    pb.on_note = function(sentence) heard[#heard + 1] = sentence end
  end)
  after_each(function() pb.on_note = usual_listener end)

  it("names a full map and the line by the end of pb.run, once", function()
    local small <close> = small_hash()
    local function fill() small:add(k.time(), 1) end
    local run <close> = on_faults(10, fill)
    pb.run { run.child }
    assert_one_note(line_of(fill), "called from", "hash map 'small'", "full", "max_entries, which is 4")
    assert.equal(6, run.link:stats().dropped)
    run.link:close()
    assert.same({ heard, heard, 1 }, { run.link.notes, small.notes, #heard })
  end)

  it("names each line that failed and its cause at close, and no other", function()
    local small <close> = small_hash()
    local calls <close> = probing.tally()
    local function careless()
      local number = calls:get(0)
      calls:add(0, 1)
      small:set(0, 6 // number)
      small:set(1, 6 // (number + 1))
      small:set(2, k.time() | 1 << 32)
    end
    local run <close> = on_faults(3, careless)
    finish_unheard(run.child)
    run.link:close()
    assert.equal(2, #heard)
    support.contains(heard[1], line_of(careless, 3), "division by zero")
    support.contains(heard[2], line_of(careless, 5), "does not fit in its 32 bits")
  end)

  it("comes before a map is walked", function()
    local small <close> = small_hash()
    local run <close> = on_faults(10, function() small:add(k.time(), 1) end)
    finish_unheard(run.child)
    assert.equal(4, small:count())
    assert_one_note("full")
  end)

  it("comes after program:run", function()
    local program <close> = assert(pb.program("raw_tracepoint", function() error("no luck") end))
    assert(program:run())
    assert_one_note("it called error: no luck")
  end)

  it("comes when a program is closed with its links", function()
    local program <close> = assert(pb.program("raw_tracepoint", function() error("no luck") end))
    local link = assert(program:attach_raw_tracepoint("sys_enter"))
    core.gettid()
    program:close()
    assert_one_note("it called error: no luck")
    assert.same(heard, link.notes)
  end)

  it("comes while a long run goes on", function()
    local run <close> = on_faults(1, function() error() end)
    assert(run.child:start())
    local watch <close> = pb.timer(0.01, function() return heard[1] and pb.STOP end)
    assert.equal("stop", pb.run { watch, timeout = 60 })
  end)

  it("comes when the script ends, for a link and for a reader", function()
    local output = support.lua(([[local pb = require "perfbpf"
      local child = pb.spawn { %q, "pages", "1000" }
      pb.probe("page-faults", function() error("no luck") end, child)
      local reader = pb.open({ "page-faults", sample_period = 1, sample_type = { "stack_user" },
        sample_stack_user = 1024 }, child, { pages = 1 }):reader()
      child:start()
      while not child:poll() do end]]):format(producing.PATH))
    support.contains(output, "perfbpf: (command line):3: runs of the function ended here")
    if needs.has_kernel(6, 0) then -- before it, only a reading finds the loss
      support.contains(output, "page-faults lost records")
    end
  end)

  it("tells once of a full ring, for the link and its reader together", function()
    for _, options in ipairs { { type = "ringbuf", size = 1 }, { type = "perf_event_array" } } do
      heard, options.data = {}, "u64[64]"
      local ring <close> = assert(pb.map(options))
      local reader <close> = assert(ring:reader { pages = not options.size and 1 or nil })
      local function write() ring:output {} end
      local run <close> = on_faults(1000, write)
      assert(run.child:wait())
      repeat until reader:on("sample", function() end):poll() == 0
      assert.equal(1000, reader:stats().records + run.link:stats().dropped)
      if options.size or needs.has_kernel(6, 0) then
        assert_one_note(line_of(write), "a ring was full")
        assert.same(heard, reader.notes)
      end
    end
  end)

  it("tells of output that had no reader", function()
    local ring <close> = assert(pb.map { type = "perf_event_array", data = "u64" })
    local run <close> = on_faults(1, function() ring:output(1) end)
    pb.run { run.child }
    assert_one_note("it had no reader")
  end)

  it("tells of a reader's losses when its set is closed", function()
    needs.kernel(6, 0)
    local run <close> = producing.calls("calls 10000", { pages = 1 })
    assert(run.child:wait())
    run.set:close()
    assert_one_note("lost records because a ring was full")
  end)

  it("tells of hits that the kernel skipped", function()
    needs.tracepoints()
    needs.kernel(6, 7)
    -- The kernel runs no such program while a map is being written, and this one allocates as it is.
    local link <close> = assert(pb.probe("kmem:kmalloc", function() end))
    local growing <close> = assert(pb.map { type = "hash", key = "u32", value = "u64", flags = 1 })
    for key = 1, 2000 do
      growing:set(key, 1)
    end
    pb.run { timeout = 0 }
    assert_one_note("skipped hits of kmem:kmalloc")
    assert.is_true(link:stats().missed > 0)
  end)

  it("expects no hits outside the target from a raw tracepoint that fires in its own task", function()
    local _ <close>, count = probing.tally()
    local idle <close> = probing.stopped("stop 1")
    local busy <close> = producing.spawn("calls 1")
    local exec <close> = assert(pb.probe("rawtracepoint:sched_process_exec", count, idle))
    local call <close> = assert(pb.probe("rawtracepoint:sys_enter", count, idle))
    local switch <close> = assert(pb.probe("rawtracepoint:sched_switch", count, idle))
    pb.run { busy }
    assert.same({ 0, 0, 1 }, { #exec.notes, #call.notes, #switch.notes })
  end)

  it("tells when every hit came outside the target", function()
    needs.tracepoints()
    local hits <close>, count = probing.tally()
    local idle <close> = probing.stopped("stop 1")
    local held <close> = producing.spawn("calls 1")
    local busy <close> = producing.spawn("calls 1")
    local outside <close> = assert(pb.probe("sched:sched_switch", count, idle))
    local inside <close> = assert(pb.probe("sched:sched_switch", count, busy))
    local _ <close> = assert(pb.probe("sched:sched_switch", count, held)) -- its turn has not come
    local _ <close> = assert(pb.probe("cpu-clock", count, held))
    local _ <close> = assert(pb.probe(producing.CALL, count, idle)) -- here, no hits is the right answer
    local _ <close> = assert(pb.probe("sched:sched_process_exec", count, idle))
    pb.run { busy }
    assert.is_true(hits:get(0) > 0)
    assert_one_note("sched_switch", "outside that target", "filter = false")
    assert.same({ heard, {} }, { outside.notes, inside.notes })
  end)

  it("says that drain may lose an update, if a program that updates in place can run", function()
    local added <close> = small_hash()
    local replaced <close> = small_hash()
    local run <close> = on_faults(1, function()
      added:add(1, 1)
      replaced:set(1, (replaced:get(1) or 0) + 1)
    end)
    added:drain() -- the child is held
    assert(run.child:wait())
    assert.same({ 1, 1 }, { added:drain()() })
    assert.same({}, heard)
    local _ <close> = assert(pb.probe("page-faults", function()
      added:add(1, 1)
      replaced:set(1, (replaced:get(1) or 0) + 1)
    end, "self"))
    replaced:drain()
    assert.same({}, heard)
    added:drain()
    added:drain()
    assert_one_note("drain() can lose", "hash map 'small'", "pairs")
  end)

  it("does not come for runs that succeed, nor from the library's own programs", function()
    local small <close> = small_hash()
    local hook <close> = assert(require("perfbpf.bpf.compile").hook("sys_enter", function() error() end))
    local run <close> = on_faults(100, function() small:add(1, 100 // k.pid()) end)
    pb.run { run.child }
    assert.is_true(hook.statistics().errors > 0)
    hook:close()
    run.link:close()
    assert.same({}, heard)
  end)
end)
