local core = require "perfbpf.native"
local counted = require "spec.support.counted"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local CALLS = counted.CALLS
local RETURNS = "syscalls:sys_exit_getppid"
local GETPID = "syscalls:sys_enter_getpid"
local READS = "syscalls:sys_enter_read"

local function hit(times)
  for _ = 1, times do
    core.getpid()
  end
  return "done", nil, times
end

describe("a set", function()
  counted.keep_open(setup, teardown, CALLS, RETURNS, GETPID)
  needs.in_each_test(needs.tracepoints)

  it("counts at once, under the names as written", function()
    local set <close> = assert(pb.open { " " .. GETPID, GETPID, { GETPID, name = "own" }, CALLS })
    hit(3)
    assert.same({ [GETPID] = 3, [GETPID .. "#2"] = 3, own = 3, [CALLS] = 0 }, set:read())
    assert.same({ 3, 3, 3, 0 }, { set:values() })
    support.contains(set, "4 events on this thread", "3      own")
    support.contains(set:read(), "3  own")
  end)

  it("is enabled, disabled and reset", function()
    local set <close> = assert(pb.open("{" .. GETPID .. ",dummy}", "self", { enabled = false }))
    hit(1)
    assert.equal(0, (set:values()))
    assert(set:enable())
    hit(2)
    assert(set:disable())
    hit(4)
    assert.equal(2, (set:values()))
    assert(set:reset())
    local detail = set:details()[1]
    assert.same({ 0, 0, 0 }, { detail.count, detail.time_enabled, detail.time_running })
  end)

  it("measures calls, nested or failing, without disturbing its totals", function()
    local set <close> = assert(pb.open(GETPID))
    hit(1)
    local outer, inner, word, hole, number = set:measure(function()
      hit(10)
      return set:measure(hit, 100)
    end)
    assert.same({ 110, 100, "done", nil, 100 }, { outer[GETPID], inner[GETPID], word, hole, number })
    assert.equal(111, (set:values()))
    assert(set:disable())
    assert.equal(5, set:measure(hit, 5)[GETPID])
    assert.has_error(function() set:measure(error, "failed") end)
    hit(1)
    assert.equal(116, (set:values()))
  end)

  it("gives details: times, unit and parts", function()
    local set <close> = assert(pb.open { "task-clock", GETPID })
    hit(2)
    local details = set:details()
    assert.same({ "task-clock", "msec", 1e-6 }, { details[1].name, details[1].unit, details[1].scale })
    local time = details[2].time_enabled
    assert.is_true(time > 0)
    assert.same({
      name = GETPID, count = 2, raw = 2, time_enabled = time, time_running = time, scale = 1,
      multiplexed = false,
      parts = { { tid = core.gettid(), count = 2, raw = 2, time_enabled = time, time_running = time } },
    }, details[GETPID])
  end)

  it("gives values with no allocation, and one read for a group", function()
    local set <close> = assert(pb.open("{task-clock,page-faults,cs}"))
    local reads <close> = assert(pb.open(READS))
    local function read_often()
      local before = collectgarbage("count")
      for _ = 1, 1000 do
        set:values()
      end
      return collectgarbage("count") - before
    end
    read_often()
    local counts, allocated = reads:measure(read_often)
    assert.equal(0, allocated)
    assert.equal(1000 + 1, counts[READS])
  end)

  it("counts a group of tracepoints only", function()
    local child <close> = assert(pb.spawn(counted.command("calls", 10)))
    local set <close> = assert(pb.open({ CALLS, RETURNS, group = true }, child))
    assert(child:wait())
    assert.same({ 10, 10 }, { set:values() })
    assert.equal(set.descriptors[1], set.descriptors[2].leader)
  end)

  it("counts a group through inheritance", function()
    local child <close> = assert(pb.spawn(counted.command("calls", 100, "worker", 100)))
    local set <close> = assert(pb.open(("{%s,%s}"):format(CALLS, RETURNS), child))
    local own <close> = assert(pb.open(CALLS, child, { inherit = false }))
    assert(child:wait())
    assert.same({ 200, 200 }, { set:values() })
    assert.equal(100, own:values())
  end)

  it("forgets on reset what exited workers counted", function()
    local server <close> = counted.serve()
    local set <close> = assert(pb.open(CALLS, server.child))
    for _ = 1, 2 do
      server:run("worker", 100)
      assert.equal(100, set:values())
      assert(set:reset())
    end
  end)

  it("starts at a held child's exec, however it was enabled before", function()
    local child <close> = assert(pb.spawn(counted.command("calls", 7)))
    local events = { CALLS, "syscalls:sys_enter_execve" }
    local late <close> = assert(pb.open(events, child, { enabled = false }))
    local never <close> = assert(pb.open(events, child, { enabled = false }))
    local stopped <close> = assert(pb.open(events, child))
    assert(late:enable() and stopped:disable() and child:wait())
    assert.same({ 7, 0 }, { late:values() })
    assert.same({ 0, 0 }, { never:values() })
    assert.same({ 0, 0 }, { stopped:values() })
  end)

  it("notes a count that is 0 because it leaves the kernel out", function()
    local set <close> = assert(pb.open { "context-switches:u", "context-switches", CALLS .. ":u" })
    core.wait_readable(-1, 2)
    local user, all = set:values()
    assert.is_true(user == 0 and all > 0)
    assert.equal(1, #set.notes)
    support.contains(set, "note: 'context-switches:u' counts 0", "only in the kernel")
  end)

  it("counts an execute breakpoint", function()
    needs.that(select(2, core.uname()) == "x86_64", "x86, which steps over breakpoints exactly")
    local address = support.shell(table.concat(counted.command("address", 0), " "))
    local child <close> = assert(pb.spawn(counted.command("marks", 7)))
    local set <close> = assert(pb.open("mem:" .. address .. ":x", child))
    assert(child:wait())
    assert.equal(7, set:values())
  end)

  it("counts a probe in a child that forks, beside other events", function()
    needs.bpf()
    needs.pmu("uprobe")
    local probe = "uprobe:" .. support.workload("counted") .. ":marked"
    local child <close> = assert(pb.spawn(counted.command("marks", 3, "marking_worker", 4, "calls", 2)))
    local set <close> = assert(pb.open({ probe, CALLS }, child))
    assert.is_true((child:wait()))
    assert.same({ 7, 2 }, { set:values() })
    assert(set:reset())
    assert.same({ [probe] = 0, [CALLS] = 0 }, set:read())
  end)

  it("counts a kprobe in the calling thread", function()
    needs.pmu("kprobe")
    local name = select(2, core.uname()) == "x86_64" and "__x64_sys_getpid" or "__arm64_sys_getpid"
    local set <close> = assert(pb.open("kprobe:" .. name))
    assert.equal(9, set:measure(hit, 9)["kprobe:" .. name])
  end)

  it("raises for a mistake in the call, and after close", function()
    support.raises(function() pb.open("cs", nil, { enable = false }) end, "'enabled'")
    support.raises(function() pb.open(42) end, "event")
    local set = assert(pb.open("cs"))
    support.raises(function() set:measure() end, "function")
    support.raises(function() set.read() end, "':'")
    support.raises(function() set:measure(set.close, set) end, "closed set")
    for _, method in ipairs { "read", "values", "details", "enable", "disable", "reset", "reader" } do
      support.raises(function() set[method](set) end, "closed set")
    end
    assert.equal("set (closed)", tostring(set))
  end)
end)
