local core = require "perfbpf.native"
local counted = require "spec.support.counted"
local errno = require "perfbpf.util.errno"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local CALLS = counted.CALLS

describe("pb.stat", function()
  counted.keep_open(setup, teardown, CALLS)
  needs.in_each_test(needs.tracepoints)

  it("gives the same counts as perf stat, for ten software and tracepoint events", function()
    needs.program("perf")
    local events = table.concat({
      "page-faults:u", "minor-faults:u", "major-faults", "alignment-faults", CALLS,
      "raw_syscalls:sys_enter", "syscalls:sys_enter_mmap", "sched:sched_process_fork",
      "sched:sched_process_exec", "sched:sched_process_exit",
    }, ",")
    local command = table.concat(counted.command("pages", 500, "calls", 70, "worker", 30), " ")
    -- Page faults depend on where things lie, and perf adds to the environment: so both runs go
    -- through env, without address randomisation. perf may mount tracefs, hence the namespace.
    command = "/usr/bin/env -i " .. command
    local prefix = "unshare -m setarch -R env -i PATH=/usr/bin LUA_PATH=\"$LUA_PATH\" "
      .. "LUA_CPATH=\"$LUA_CPATH\""
    local function by_perf()
      local output = support.shell(("%s perf stat -x, -e %s %s"):format(prefix, events, command))
      return (output:gsub("(%d+),[^,]*,([^,]+),[^\n]*", "%2=%1"))
    end
    by_perf()
    local ours = support.lua(([[
      local command = {}
      for word in (%q):gmatch("%%S+") do command[#command + 1] = word end
      for _, detail in ipairs(assert(require("perfbpf").stat(%q, { command = command })).details) do
        print(detail.name .. "=" .. detail.count)
      end]]):format(command, events), prefix)
    support.contains(ours, CALLS .. "=100\n")
    assert.equal(by_perf(), ours)
  end)

  it("runs a command, and prints as perf stat does", function()
    local result = assert(pb.stat({ "task-clock", CALLS }, {
      command = counted.command("calls", 1234, "exit", 3),
    }))
    assert.same({ 1234, 3, "exit", {} },
      { result.counts[CALLS], result.exit_code, result.ended, result.unsupported })
    assert.is_true(result.elapsed > 0)
    local text = tostring(result)
    support.contains(text, "Performance counter stats for '", "seconds time elapsed", "exited with 3")
    assert.matches("%.%d%d msec task%-clock +# +%d%.%d%d%d CPUs utilized\n", text)
    assert.matches(" 1,234 +" .. CALLS .. " # +[%d.]+ [KM]?/sec\n", text)
  end)

  it("goes on without the events that fail, even a group's leader", function()
    local events = { { type = "software", config = 999, name = "absent" }, "page-fualts", CALLS }
    local result = assert(pb.stat(events, { command = counted.command("calls", 5) }, { group = true }))
    assert.same({ [CALLS] = 5 }, result.counts)
    support.contains(result.unsupported.absent, "no software event")
    support.contains(result.unsupported["page-fualts"], "page-faults")
    support.contains(result, "<not supported>      absent", result.unsupported.absent)
    support.refusal(pb.stat(events, { command = { "true" } }, { strict = true }))
  end)

  it("refuses, and does not run the command, when nothing can be counted", function()
    local directory <close> = support.directory()
    local path = directory.path .. "/ran"
    support.contains(support.refusal(pb.stat("page-fualts", { command = { "touch", path } })), "page-faults")
    assert.is_nil(core.stat(path))
    assert.equal(errno.ENOENT, select(3, pb.stat("cs", { command = { "no-such-program" } })))
  end)

  it("counts this thread during a function, and lets its error through", function()
    local event = "syscalls:sys_enter_getpid"
    local result = assert(pb.stat(event, function() return core.getpid(), core.getpid() end))
    assert.same({ 2, "return", 2 }, { result.counts[event], result.ended, result.returned.n })
    assert.same({ false, "failed" }, { pcall(pb.stat, "cs", function() error("failed", 0) end) })
  end)

  it("stops after a duration, and ends only a command of its own", function()
    local child <close> = assert(pb.spawn { "sleep", "30" })
    for _, target in ipairs { child, { pid = child.pid }, { cpu = "all" }, "self" } do
      local result = assert(pb.stat("cs", target, { duration = 0.02 }))
      assert.is_true(result.ended == "timeout" and result.elapsed >= 0.02 and not child:poll())
    end
    local result = assert(pb.stat("cs", { command = { "sleep", "30" }, duration = 0.02 }))
    assert.same({ "timeout", 15 }, { result.ended, result.signal })
  end)

  it("stops when a process or a thread exits", function()
    for _, key in ipairs { "pid", "tid" } do
      local child <close> = assert(pb.spawn { "sleep", os.getenv("PERFBPF_EMULATED") and 1 or 0.2 })
      assert(child:start())
      assert.equal("exit", assert(pb.stat("cs", { [key] = child.pid })).ended)
    end
  end)

  it("measures another target while a command runs", function()
    local result = assert(pb.stat("cpu-clock", { cpu = "all", command = { "sleep", "0.05" } }))
    assert.is_true(result.counts["cpu-clock"] >= #pb.cpus() * 0.05e9)
    support.contains(result, "stats for all CPUs")
  end)

  it("stops at Ctrl-C with what it has counted", function()
    local output = support.lua [[
      local command = { "sh", "-c", "kill -INT $PPID; exec sleep 30" }
      local result = assert(require("perfbpf").stat("page-faults", { command = command }))
      print(result.ended, result.counts["page-faults"] > 0, result.signal)]]
    assert.equal("interrupt\ttrue\t15\n", output)
  end)

  it("cuts a run into intervals, which add up to it exactly", function()
    local heard, has_faulted = {}, false
    local script = ("%s pages 800; exec sleep 30"):format(counted.command()[1])
    local function until_idle(interval)
      heard[#heard + 1] = interval
      has_faulted = has_faulted or interval.counts["page-faults"] > 0
      return has_faulted and interval.counts["task-clock"] == 0 and pb.STOP or nil
    end
    local result = assert(pb.stat("page-faults,duration_time,CPUs_utilized",
      { command = { "sh", "-c", script } }, { interval = 0.02, on_interval = until_idle }))
    local faults, nanoseconds, seconds = 0, 0, 0
    for index, interval in ipairs(result.intervals) do
      faults, nanoseconds = faults + interval.counts["page-faults"],
        nanoseconds + interval.counts.duration_time
      seconds = seconds + interval.elapsed
      assert.near(seconds, interval.time, 1e-9)
      assert.is_true(interval == heard[index] or index == #heard)
    end
    assert.same({ result.counts["page-faults"], result.counts.duration_time }, { faults, nanoseconds })
    assert.is_true(faults > 0 and #result.intervals == #heard)
    local idle = heard[#heard]
    assert.same({ 0, 0 }, { idle.counts["page-faults"], idle.metrics.CPUs_utilized })
    assert.matches("^[%d.]+ s: 0 page%-faults; [%d,]+ duration_time %(ns%); 0.00 CPUs_utilized$",
      tostring(idle))
    assert.matches("time +page%-faults +duration_time %(ns%) +CPUs_utilized\n +[%d.]+ +", tostring(result))
  end)

  it("ends when an interval's callback says so, and refuses intervals that cannot be had", function()
    local result = assert(pb.stat("cs", { command = { "sleep", "30" } },
      { interval = 0.01, on_interval = function() return pb.STOP end }))
    assert.same({ "stop", 1 }, { result.ended, #result.intervals })
    local child <close> = assert(pb.spawn { "sleep", "30" })
    local function outlast_child()
      child:kill()
      core.wait_readable(-1, 100)
    end
    result = assert(pb.stat("cs", child, { interval = 0.01, on_interval = outlast_child }))
    support.contains(result.notes[1], "ended while on_interval ran")
    assert.equal(1, #assert(pb.stat("cs", { duration = 0.0201 }, { interval = 0.02 })).intervals)
    support.raises(function() pb.stat("cs", print, { interval = 1 }) end, "takes no interval")
    support.raises(function() pb.stat("cs", { duration = 1 }, { interval = 0 }) end, "0.001 seconds or more")
    support.raises(function() pb.stat("cs", { duration = 1 }, { on_interval = print }) end,
      "needs the option")
  end)

  it("counts perf's tool events", function()
    local events = "duration_time,user_time,system_time,task-clock"
    local result = assert(pb.stat(events, { command = counted.command("loop", 50000000) }))
    local counts = result.counts
    assert.near(result.elapsed * 1e9, counts.duration_time, result.elapsed * 0.5e9)
    assert.near((result.user_time + result.system_time) * 1e9, counts.user_time + counts.system_time, 2e7)
    assert.is_true(counts.user_time > 0)
    assert.matches("%d ns +duration_time", tostring(result))
    counts = assert(pb.stat(events, function() core.wait_readable(-1, 50) end)).counts
    assert.is_true(counts.duration_time >= 50e6 and counts.user_time < 25e6)
  end)

  it("raises for a mistake in the call", function()
    support.raises(function() pb.stat("cs") end, "nothing would end this run")
    support.raises(function() pb.stat("cs", { comand = { "ls" } }) end, "'command'")
    support.raises(function() pb.stat("cs", { command = "ls" }) end, "list of arguments")
    support.raises(function() pb.stat("cs", { "ls" }) end, "{ command = { ... } }")
    support.raises(function() pb.stat("cs", { pid = 1, cwd = "/" }) end, "needs a command")
    support.raises(function() pb.stat("cs", { duration = -1 }) end, "seconds")
    support.raises(function() pb.stat("cs", print, { duration = 1 }) end, "no duration")
  end)
end)
