local core = require "perfbpf.native"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local support = require "spec.support"

local GETPPID, PATH = probing.GETPPID, probing.PATH

local function measure(functions, events, steps, options)
  return assert(pb.funcstat(functions, events, { command = probing.command(steps) }, options))
end

local function list(threads)
  local rows = {}
  for _, thread in pairs(threads) do
    rows[#rows + 1] = thread
  end
  return rows
end

describe("pb.funcstat", function()
  needs.in_each_test(probing.needs_uprobes)

  it("charges each thread its own faults, while it sleeps and another process faults", function()
    needs.program("taskset")
    local pin = { "taskset", "-c", pb.cpus()[1], PATH }
    local noise <close> = assert(pb.spawn { pin[1], pin[2], pin[3], pin[4], "faults", "30" })
    assert(noise:start())
    local result = assert(pb.funcstat(PATH .. ":touch", "task-clock,page-faults",
      { command = { pin[1], pin[2], pin[3], pin[4], "touchers", "25" } }))
    assert.is_false(noise:poll())
    assert.equal(100, result.calls)
    assert.equal(4, #list(result.threads))
    local total = 0
    for tid, thread in pairs(result.threads) do
      assert.same({ tid, 25, "probed" }, { thread.tid, thread.calls, thread.comm })
      assert.near(251, thread.counts["page-faults"], 1)
      assert.is_true(thread.wall_time > 25 * 200000)
      local on_cpu = thread.counts["task-clock"]
      assert.is_true(on_cpu > 0 and on_cpu < thread.wall_time)
      total = total + thread.counts["page-faults"]
    end
    assert.equal(total, result.counts["page-faults"])
    assert.same({ [3] = 100 }, result.histograms["page-faults"].series[1].buckets)
    assert.equal(100, result.histograms.wall_time.series[1].total)
    assert.same({}, result.notes)
    assert.equal(0, result.exit_code)
  end)

  it("stays exact while a thread migrates inside the function", function()
    needs.cpus(2)
    local events = { GETPPID, "cpu-migrations", "context-switches" }
    local result = measure("migrate", events, "migrate 50")
    assert.same({ 1, 50 }, { result.calls, result.counts[GETPPID] })
    assert.is_true(result.counts["cpu-migrations"] >= 49)
    assert.is_true(result.counts["context-switches"] >= result.counts["cpu-migrations"])
  end)

  it("stays exact under preemption", function()
    needs.program("taskset")
    local calls = os.getenv("PERFBPF_EMULATED") and 500 or 20000
    local result = assert(pb.funcstat(PATH .. ":work", GETPPID,
      { command = { "taskset", "-c", pb.cpus()[1], PATH, "threads", calls } }))
    assert.same({ 4 * calls, 4 * calls }, { result.calls, result.counts[GETPPID] })
    assert.same({ [0] = 4 * calls }, result.histograms[GETPPID].series[1].buckets)
  end)

  describe("when the kernel does not report a thread's arrival", function()
    -- Runs the switch hook as if sched_switch had never named the arriving task.
    local function go_blind(drop_optional)
      local kernel_side = require "perfbpf.tools.funcstat.kernel_side"
      local hooks = kernel_side.hooks
      finally(function() kernel_side.hooks = hooks end)
      function kernel_side.hooks(...)
        local needed, optional = hooks(...)
        local on_switch, arg = needed.sched_switch, pb.kernel.arg
        for index = 1, debug.getinfo(on_switch, "u").nups do
          if debug.getupvalue(on_switch, index) == "k" then
            local blind = { arg = function(n) return n == 3 and 0 or arg(n) end }
            debug.upvaluejoin(on_switch, index, function() return blind end, 1)
          end
        end
        return needed, drop_optional and {} or optional
      end
    end

    it("stays exact", function()
      needs.kernel(6, 16)
      go_blind(false)
      local result = measure("touch", "page-faults", "touchers 5")
      assert.same({}, result.notes)
      assert.near(200, result.counts["page-faults"], 8)
    end)

    it("counts the switch and the migration that brought it", function()
      needs.kernel(6, 16)
      needs.cpus(2)
      go_blind(false)
      local result = measure("migrate", "cpu-migrations,context-switches,cs:u", "migrate 50")
      assert.near(50, result.counts["cpu-migrations"], 1)
      assert.is_true(result.counts["context-switches"] >= result.counts["cpu-migrations"])
      assert.equal(0, result.counts["cs:u"])
    end)

    it("counts no migration for a thread that comes back to its CPU", function()
      needs.kernel(6, 16)
      needs.program("taskset")
      go_blind(false)
      local result = assert(pb.funcstat(PATH .. ":touch", "cpu-migrations,context-switches",
        { command = { "taskset", "-c", pb.cpus()[1], PATH, "touchers", "5" } }))
      assert.equal(0, result.counts["cpu-migrations"])
      assert.is_true(result.counts["context-switches"] >= result.calls // 2) -- nearly every sleep switches
    end)

    it("says that it cannot tell cgroup switches", function()
      needs.kernel(6, 16)
      go_blind(false)
      local result = measure("touch", "cgroup-switches", "touchers 5")
      support.contains(table.concat(result.notes), "did not report")
    end)

    it("says so on a kernel that gives no second chance", function()
      go_blind(true)
      support.contains(table.concat(measure("touch", "page-faults", "touchers 5").notes), "did not report")
    end)
  end)

  it("counts recursion 200 deep once, at the outermost call", function()
    local result = measure("recurse", GETPPID, "recurse 200 recurse 3")
    assert.same({ 2, 201, 0 }, { result.calls, result.recursive_calls, result.unfinished })
    assert.equal(203, result.counts[GETPPID])
    support.contains(result, "2 calls, and 201 recursive ones")
  end)

  it("counts a chain of tail calls once", function()
    local result = measure("ping", GETPPID, "tail 5 tail 2")
    assert.same({ 2, 7, 0 }, { result.calls, result.counts[GETPPID], result.unfinished })
  end)

  it("notes calls that never return, and goes on counting", function()
    local deeper = select(2, core.uname()) == "x86_64" and " jump 1 deeper 4" or " jump 1 return 4"
    local result = measure("leave", GETPPID, "jump 3 return 2" .. deeper .. " jump 1")
    assert.same({ 6, 6, 5 }, { result.calls, result.counts[GETPPID], result.unfinished })
    support.contains(result.notes[1], "5 call(s) to leave never returned")
  end)

  it("measures several functions, in children too", function()
    local result = measure({ "work", "uprobe:" .. PATH .. ":recurse", "spin" }, GETPPID,
      "call 3 fork 4 recurse 10")
    assert.same({ 8, 17 }, { result.calls, result.counts[GETPPID] })
    assert.same({ 7, 1, 0 },
      { result.functions.work.calls, result.functions[2].calls, result.functions.spin.calls })
    assert.equal(2, #list(result.functions.work.threads))
    support.contains(result, "work: 7 calls", "spin: 0 calls", "wall time per call", GETPPID)
  end)

  it("attaches to a running process, and to threads that it starts later", function()
    local child <close> = probing.stopped("call 9 pool 10 threads 5")
    -- A second child resumes the first, once everything is attached.
    local script = "kill -CONT $0; until grep -q ') Z' /proc/$0/stat; do :; done"
    local result = assert(pb.funcstat("work", GETPPID,
      { pid = child.pid, command = { "sh", "-c", script, child.pid } }))
    assert.same({ 60, 60, 8 }, { result.calls, result.counts[GETPPID], #list(result.threads) })
  end)

  it("measures this thread during a Lua function", function()
    local result = assert(pb.funcstat("libc:getpid", "syscalls:sys_enter_getpid", function()
      for _ = 1, 12 do
        core.getpid()
      end
    end))
    assert.same({ 12, 12 }, { result.calls, result.counts["syscalls:sys_enter_getpid"] })
    assert.equal(12, result.threads[core.gettid()].calls)
  end)

  it("ends after a duration, and notes the call in progress", function()
    local result = measure("idle", nil, "idle 1", { duration = 0.5 })
    assert.same({ "timeout", 0, 1 }, { result.ended, result.calls, result.unfinished })
  end)

  it("says when there were too many threads", function()
    local result = measure("work", "task-clock", "threads 5", { max_threads = 3 })
    assert.equal(15, result.calls)
    support.contains(result.notes[1], "5 call(s) are not counted", "max_threads")
  end)

  it("refuses what it cannot measure, before the command runs", function()
    local target = { command = probing.command("call 1") }
    support.contains(support.refusal(pb.funcstat("wrok", nil, target)), "did you mean 'work'")
    local stripped = PATH .. "-stripped:work"
    support.contains(support.refusal(pb.funcstat(stripped, nil, target)), "it is stripped")
    support.contains(support.refusal(pb.funcstat("work+4", nil, target)), "without an offset")
    support.contains(support.refusal(pb.funcstat("work", "page-fualts", target)), "page-faults")
    support.contains(support.refusal(pb.funcstat("work", "duration_time", target)), "wall_time")
    support.contains(support.refusal(pb.funcstat("work", nil, { cpu = 0 })), "FILE:FUNCTION")
    support.raises(function() pb.funcstat({}, nil, target) end, "empty")
    support.raises(function() pb.funcstat(7, nil, target) end, "string")
    support.raises(function() pb.funcstat("work", nil, target, { stirct = true }) end, "'strict'")
  end)

  it("measures a kernel function", function()
    needs.pmu("kprobe")
    local prefix = select(2, core.uname()) == "x86_64" and "__x64" or "__arm64"
    local result = measure("kprobe:" .. prefix .. "_sys_getppid", "task-clock", "threads 5 fork 2")
    assert.same({ 22, 0 }, { result.calls, result.unfinished })
    assert.is_true(result.counts["task-clock"] > 0)
  end)

  it("counts a loop's instructions", function()
    needs.hardware_counters()
    local result = measure("spin", "instructions:u,cycles:u", "spin 100000 spin 400000")
    assert.equal(2, result.calls)
    assert.near(1000000, result.counts["instructions:u"], 200)
    assert.is_true(result.counts["cycles:u"] > 100000)
  end)

  it("gives a function's IPC, for each thread", function()
    needs.hardware_counters()
    local result = measure("spin", "IPC:u", "spin 100000 spin 400000")
    local _, thread = next(result.threads)
    assert.near(1000000, result.counts["instructions:u"] or result.counts["INST_RETIRED.ANY:u"], 200)
    assert.equal(result.metrics["IPC:u"], thread.metrics["IPC:u"])
    if os.getenv("PERFBPF_EMULATED") then -- where each instruction takes one cycle
      assert.near(1, thread.metrics["IPC:u"], 0.001)
    else
      assert.near(2, thread.metrics["IPC:u"], 1.9)
    end
    assert.matches("IPC:u\n.*total .* %d%.%d%d\n", tostring(result))
  end)

  it("scales multiplexed counters, and says so", function()
    needs.hardware_counters()
    local events = {}
    for index = 1, 20 do
      events[index] = "instructions:u"
    end
    local result = measure("spin", events, "spin 400000000")
    support.contains(table.concat(result.notes), "multiplexed")
    assert.near(8e8, result.counts["instructions:u#7"], 2e8)
  end)
end)
