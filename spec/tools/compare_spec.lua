local counted = require "spec.support.counted"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local nobody = require "spec.support.nobody"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local support = require "spec.support"

local CALLS, PROGRAM = counted.CALLS, counted.command()[1]

local function calls(count)
  return counted.command("calls", count)
end

local function times(count, value)
  local values = {}
  for index = 1, count do
    values[index] = value
  end
  return values
end

describe("pb.compare", function()
  counted.keep_open(setup, teardown, CALLS)

  it("counts each run of each command exactly, with its children", function()
    needs.tracepoints()
    local result =
      assert(pb.compare(CALLS, { calls(100), { command = counted.command("worker", 110) }, calls(100) },
      { runs = 40 }))
    assert.same({ "duration_time", CALLS }, result.events)
    assert.same({ times(40, 100), times(40, 110) }, { result[1][CALLS].values, result[2][CALLS].values })
    local more, same = result[2][CALLS], result[3][CALLS]
    assert.same({ 110, 110, 0, 0.1, 0.1, 0.1, true },
      { more.mean, more.median, more.stddev, more.change, more.low, more.high, more.significant })
    assert.same({ 0, false }, { same.change, same.significant })
    assert.is_nil(result[1][CALLS].change)
    support.contains(result, "+10.0% (+10.0% to +10.0%): more", "exactly the same", "calls 100", "(40 runs)")
  end)

  it("stays exact on one CPU, where the kernel would swap the script's events with a child's", function()
    needs.tracepoints()
    needs.program("taskset")
    local output = support.lua(([[local result = assert(require("perfbpf").compare(%q, { { %q, "calls", 7 } },
      { runs = 30 }))
      print(result[1][%q].min, result[1][%q].max)]]):format(CALLS, PROGRAM, CALLS, CALLS), "taskset -c "
        .. pb.cpus()[1])
    assert.equal("7\t7\n", output)
  end)

  it("charges no run with what an earlier one left running", function()
    needs.tracepoints()
    local leaver = { "sh", "-c", ("(sleep 0.03; exec %s calls 1000) &"):format(PROGRAM) }
    local result = assert(pb.compare(CALLS, { leaver, { "sleep", "0.1" } }, { runs = 2, warmup = 0 }))
    assert.same({ 0, 0 }, result[2][CALLS].values)
  end)

  it("takes turns, after a warm-up that it does not measure", function()
    local order = ""
    local function touching(letter, first_size)
      return function()
        local size = order:find(letter) and 0 or first_size
        order = order .. letter
        return ("x"):rep(size)
      end
    end
    local result =
      assert(pb.compare("page-faults", { touching("a", 40 << 20), touching("b", 0) }, { runs = 3 }))
    assert.equal("abababab", order)
    assert.same({ 3, 3 }, result.runs)
    assert.is_true(result[1]["page-faults"].max < 10)
    support.contains(result.names[1], "compare_spec.lua:")
  end)

  it("measures functions, and says when a difference is within the noise", function()
    needs.tracepoints()
    local sink <close> = assert(io.open("/dev/null", "w"))
    local function writing(counts)
      return function()
        for _ = 1, table.remove(counts) do
          sink:write("x"):flush()
        end
      end
    end
    local result = assert(pb.compare("syscalls:sys_enter_write",
      { writing { 10, 14, 12, 11, 13 }, writing { 11, 15, 12, 12, 60 } },
      { runs = 5, warmup = 0, names = { "old", "new" } }))
    local spread = result[2]["syscalls:sys_enter_write"]
    assert.same({ false, { 60 }, { "old", "new" } }, { spread.significant, spread.outliers, result.names })
    assert.is_true(spread.low < 0 and spread.high > spread.change)
    assert.matches("1  %+83.3%% %(%-[%d.]+%% to %+[%d.]+%%%): within the noise", tostring(result))
  end)

  it("reports the runs that fail, and leaves them out", function()
    needs.tracepoints()
    local directory <close> = support.directory()
    local every_other = {
      "sh", "-c", "if rm flag 2>/dev/null; then exit 3; fi; touch flag; exec $0 calls 50",
      assert(require("perfbpf.native").real_path(PROGRAM)), cwd = directory.path,
    }
    local result = assert(pb.compare(CALLS,
      { every_other, { "sh", "-c", "kill -9 $$" }, function() error("no good", 0) end },
        { runs = 4, warmup = 0 }))
    assert.same({ 2, 0, 0 }, result.runs)
    assert.is_true(result[1][CALLS].min >= 50 and #result[1][CALLS].values == 2)
    assert.is_nil(result[2][CALLS])
    assert.same({ { target = 2, run = 1, signal = 9 }, { target = 3, run = 1, error = "no good" },
      { target = 1, run = 2, exit_code = 3 } }, { table.unpack(result.failures, 1, 3) })
    support.contains(result, "failed in 2 of 4 runs, which are left out; the first exited with 3",
      "killed by signal 9", "error: no good")
  end)

  it("takes any exit status if told to, and measures nothing that is done before a run", function()
    local before = {}
    local function prepare(target)
      before[#before + 1] = target
      os.execute(("%s pages 2000"):format(PROGRAM))
    end
    local result = assert(pb.compare("page-faults", { { "false" }, { "true" } },
      { runs = 2, warmup = 0, any_status = true, before = prepare }))
    assert.same({ { 2, 2 }, { 1, 2, 1, 2 } }, { result.runs, before })
    assert.is_true(result[1]["page-faults"].max < 1000)
  end)

  it("refuses a command that cannot be run, and raises for what is no target", function()
    support.contains(support.refusal(pb.compare("cs", { { "true" }, { "no-such-program" } })),
      "not found on PATH")
    support.contains(support.refusal(pb.compare("cs", { { "true", cwd = "/no/such" } })), "cwd /no/such")
    support.contains(support.refusal(pb.compare("cz", { { "true" } })),
      "unknown event 'cz'")
    support.raises(function() pb.compare("cs", { "ls", "-l" }) end, 'such as { "ls", "-l" }')
    support.raises(function() pb.compare("cs", { old = { "ls" } }) end, "must be a list", "names")
    support.raises(function() pb.compare("cs", { "ls" }, { "ls" }) end, "in one list")
    support.raises(function() pb.compare("cs", { { cpu = 0 } }) end, "needs a command or a duration")
    support.raises(function() pb.compare("cs", { print }, { runs = 1 }) end, "runs is out of range")
    support.raises(function() pb.compare("cs", { print }, { names = { "a", "b" } }) end, "2 names for 1")
    local child <close> = assert(pb.spawn { "true" })
    support.raises(function() pb.compare("cs", { child }) end, "runs only once")
  end)

  it("gives one target's spread, with perf stat's events and the command's own times", function()
    local result = assert(pb.compare({ command = { "sleep", "0.02" } }, { runs = 2, warmup = 0 }))
    assert.is_true(result[1].duration_time.min >= 2e7
      and result[1]["task-clock"].max < result[1].duration_time.max)
    assert.is_nil(result[2])
    result = assert(pb.compare("user_time,system_time", { counted.command("loop", 100000000) },
      { runs = 2, warmup = 0 }))
    assert.is_true(result[1].user_time.min + result[1].system_time.min > 1e7)
  end)

  it("ends a command after its duration, which is no failure, and keeps its output only if asked", function()
    local directory <close> = support.directory()
    local path = directory.path .. "/out"
    local result = assert(pb.compare("cs", { { command = { "sleep", "30" }, duration = 0.01 },
      { command = { "echo", "kept" }, stdout = path } }, { runs = 2, warmup = 0 }))
    assert.same({ { 2, 2 }, {}, "kept\n" }, { result.runs, result.failures, file.read(path) })
    local lingering = { "sh", "-c", "trap 'kill $!; exec sleep 0.5' TERM; sleep 30 & wait" }
    result = assert(pb.compare("cs", { command = lingering, duration = 0.05 }, { runs = 2, warmup = 0 }))
    assert.is_true(result[1].duration_time.min < 0.5e9)
    support.contains(result.notes[1], "still running when its duration was up")
    assert.equal("", (support.lua 'require("perfbpf").compare("cs", { { "echo", "dropped" } })'))
  end)

  it("takes probes, and any target that a command or a duration ends", function()
    probing.needs_uprobes()
    local probe = ("uprobe:%s:marked"):format(PROGRAM)
    local result = assert(pb.compare(probe, { counted.command("marks", 4), counted.command("marks", 5) },
      { runs = 2, warmup = 0 }))
    assert.same({ { 4, 4 }, 0.25 }, { result[1][probe].values, result[2][probe].change })
    result = assert(pb.compare(CALLS, { { cpu = "all", command = calls(900) } }, { runs = 3 }))
    assert.is_true(result[1][CALLS].min >= 900 and result[1][CALLS].min < 1800)
  end)

  it("stops at Ctrl-C with the runs so far", function()
    local directory <close> = support.directory()
    local output = support.lua(([[
      local command =
        { "sh", "-c", "echo >> n; [ $(wc -l < n) -lt 4 ] || { kill -INT $PPID; exec sleep 30; }", cwd = %q }
      local result = assert(require("perfbpf").compare("cs", { command }, { runs = 100 }))
      print(result.ended, result.runs[1], #result.failures)]]):format(directory.path))
    support.contains(output, "interrupted", "interrupt\t2\t0\n")
  end)

  it("shows its progress when it is long, and clears it", function()
    local output = support.lua [[local command = { "sh", "-c", "sleep 1.5; kill -INT $PPID" }
      require("perfbpf").compare("cs", { command }, { progress = true })]]
    assert.matches("^\r\27%[Kcompare: 0 of 11 runs; Ctrl%-C.*\r\27%[Kperfbpf: ", output)
  end)

  it("works without privileges", function()
    support.contains(nobody.with_workload("counted", [[
      local result =
        assert(pb.compare("page-faults", { { PROGRAM, "pages", 100 }, { PROGRAM, "pages", 1100 } }))
      print(math.abs(result[2]["page-faults"].median - result[1]["page-faults"].median - 1000) < 5,
        result.notes[1])
    ]]), "true\tcounting user space only")
  end)

  it("counts a command's instructions on hardware", function()
    needs.root()
    needs.hardware_counters()
    local result = assert(pb.compare("instructions:u,IPC:u",
      { counted.command("loop", 1000000), counted.command("loop", 2000000) }, { runs = 3 }))
    assert.near(2000000, result[2]["instructions:u"].median - result[1]["instructions:u"].median, 5000)
    assert.is_true(result[2]["instructions:u"].significant and result[2]["IPC:u"].min > 0)
  end)
end)
