local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local profiles = require "spec.support.profiles"
local support = require "spec.support"

local find, faults, PROGRAM = profiles.find, profiles.faults, profiles.PROGRAM

local function notes_of(profile)
  return table.concat(profile.notes, "\n")
end

local function profile_unread(script, options)
  return profiles.read_late(("print(profile(%q, %s))"):format(script, options))
end

describe("pb.profile", function()
  it("finds 3 parts of the time in one function and 1 in another", function()
    needs.root()
    needs.real_speed()
    needs.no_sanitizers() -- exec would take long to free its copy of their memory
    local profile = assert(pb.profile("cpu-clock", { command = { PROGRAM, "split", "1000" } }))
    assert.near(0.75, find(profile, "heavy").total / profile.weight, 0.05)
    assert.near(0.25, find(profile, "light").total / profile.weight, 0.05)
    assert.same({ "heavy", 0 }, { profile.functions[1].name, profile.exit_code })
    assert.matches("samples of cpu%-clock at 999 Hz.*\n *7%d%.%d%d%% +%S+ +%d+ +profiled +heavy\n",
      tostring(profile))
  end)

  it("does so on cycles", function()
    needs.root()
    needs.hardware_counters()
    local milliseconds = os.getenv("PERFBPF_EMULATED") and "200" or "600"
    local profile = assert(pb.profile("cycles", { command = { PROGRAM, "split", milliseconds } }))
    assert.near(0.75, find(profile, "heavy").total / profile.weight, 0.05)
    assert.near(0.25, find(profile, "light").total / profile.weight, 0.05)
  end)

  for _, name in ipairs { "profiled", "profiled-fixed" } do
    it("gives exact stacks, with names, for a process that has exited: " .. name, function()
      local profile = faults { support.workload(name), "faults", "100" }
      assert.matches("\n" .. name:gsub("%-", "%%-") .. ";[^\n]*main;faults;touch_many 300\n",
        "\n" .. profile:folded())
      assert.same({ 100, 100 }, { find(profile, "touch_few").self, find(profile, "touch_few").total })
      assert.equal(core.real_path(support.workload(name)), find(profile, "touch_few").module)
      assert.same({ "samples", profile.samples }, { profile.unit, profile.weight })
    end)
  end

  it("follows children and threads, under their own names", function()
    local folded = "\n" .. faults { PROGRAM, "fork", "50" }:folded()
    assert.matches("\nprofiled;[^\n]*spread;touch_few 100\n", folded)
    assert.matches("\nworker;[^\n]*worker;touch_few 50\n", folded)
  end)

  it("keeps programs apart when one execs another at the same addresses", function()
    local fixed = support.workload("profiled-fixed")
    local profile = faults { "sh", "-c", ("%s faults 10; exec %s faults 20"):format(fixed, PROGRAM) }
    assert.matches("profiled%-fixed;[^\n]*touch_many 30\n", profile:folded())
    assert.matches("profiled;[^\n]*touch_many 60\n", profile:folded())
  end)

  it("takes no later name from /proc for a sample from within an exec", function()
    needs.root()
    local second = "printf later >/proc/$$/comm; kill -CONT $PPID; sleep 0.1"
    local folded = support.lua(([[
      local command = { "sh", "-c", 'kill -STOP $PPID; exec sh -c "$0"', %q }
      print(require "perfbpf".profile("page-faults", { command = command }):folded())]]):format(second))
    assert.matches("\nsh;[^\n]*_dl_start", folded)
    assert.is_nil(folded:match("\nlater;[^\n]*_dl_start"))
  end)

  it("names a library that is loaded later", function()
    local profile = faults { PROGRAM, "load", "40", support.workload("profiled-plugin") }
    assert.matches("main;load;plugin_touch 40\n", profile:folded())
  end)

  it("counts a recursive function once in its total", function()
    local profile = faults { PROGRAM, "deep", "20" }
    assert.matches("main" .. (";deep"):rep(21) .. ";touch_few 10\n", profile:folded())
    assert.is_true(find(profile, "deep").total < 20)
  end)

  it("names JIT code from its perf map, or asks for one", function()
    needs.root()
    local child <close> = assert(pb.spawn { PROGRAM, "jit", "300", "JS:*hot a.js:7", stdout = "/dev/null" })
    finally(function() os.remove(("/tmp/perf-%d.map"):format(child.pid)) end)
    local hot = find(assert(pb.profile("page-faults:u", child)), "JS:*hot a.js:7")
    assert.same({ 300, "jit" }, { hot.self, hot.kind })
    local nameless = faults { PROGRAM, "jit", "300" }
    assert.equal(300, find(nameless, "[jit]").self)
    support.contains(notes_of(nameless), "/tmp/perf-PID.map")
  end)

  it("names a program that exists only in another mount namespace", function()
    needs.root()
    local dir <close> = support.directory()
    local script = ("mount -t tmpfs none DIR && cp %s DIR/app && DIR/app faults 100 && sleep 0.5")
      :format(PROGRAM):gsub("DIR", dir.path)
    assert.equal(300, find(faults { "unshare", "-m", "sh", "-c", script }, "touch_many").self)
  end)

  it("never takes names from another file at the program's path", function()
    needs.root()
    local dir <close> = support.directory()
    local app = dir.path .. "/app"
    support.shell(("cp %s %s; cp %s %s.new"):format(PROGRAM, app, support.workload("profiled-noframes"), app))
    local printed = profile_unread(("%s faults 100; mv %s.new %s"):format(app, app, app), "nil")
    assert.matches(" 4%d%d  app +%[app%]\n", printed)
    support.contains(printed, app, "deleted or replaced")
  end)

  it("names the kernel's functions", function()
    needs.tracepoints()
    local profile = assert(pb.profile("sched:sched_process_fork", { command = { PROGRAM, "fork", "1" } }))
    assert.equal(2, profile.samples)
    local clone = find(profile, "kernel_clone")
    assert.same({ 2, "kernel", "[kernel]" }, { clone.total, clone.kind, clone.module })
  end)

  it("samples a kprobe", function()
    needs.root()
    needs.pmu("kprobe")
    local profile = assert(pb.profile("kprobe:kernel_clone", function()
      os.execute("true")
    end))
    assert.same({ 1, "kernel_clone" }, { profile.samples, profile.functions[1].name })
    assert.matches("os.execute %[C%];", profile:folded())
  end)

  it("finds time in the vdso", function()
    needs.root()
    needs.real_speed()
    local profile = assert(pb.profile("cpu-clock:u", { command = { PROGRAM, "clock", "100" } }))
    assert.equal("[vdso]", profile.functions[1].module)
  end)

  it("profiles a running process for a while, and leaves it running", function()
    needs.root()
    local child <close> = assert(pb.spawn { PROGRAM, "split", "60000" })
    assert(child:start())
    for _, target in ipairs { { pid = child.pid }, { tid = child.pid } } do
      target.duration = 0.3
      local profile = assert(pb.profile("cpu-clock", target))
      assert.same({ "heavy", "timeout" }, { profile.functions[1].name, profile.ended })
      assert.matches("profiled;[^\n]*main;split;heavy %d+\n", profile:folded())
    end
    assert.is_false(child:poll())
  end)

  it("profiles CPUs while a command runs", function()
    needs.root()
    local profile = assert(pb.profile("page-faults:u",
      { cpu = "all", command = { support.workload("profiled-fixed"), "fork", "37" } }))
    -- A forked child's stack is cut where it enters a page that the child has yet to touch.
    local touched = 0
    for count in profile:folded():gmatch("profiled%-fixed;[^\n]*spread;touch_few (%d+)\n") do
      touched = touched + tonumber(count)
    end
    assert.equal(74, touched)
  end)

  it("names a process whose start happened on a CPU that it does not watch", function()
    needs.root()
    needs.real_speed()
    needs.cpus(2)
    local first, second = table.unpack(pb.cpus())
    local script = ("taskset -c %d %s split 600 & sleep 0.2; taskset -p -c %d $!; wait")
      :format(first, PROGRAM, second)
    local profile = assert(pb.profile("cpu-clock", {
      cpu = second, command = { "sh", "-c", script }, stdout = "/dev/null",
    }))
    assert.matches("\nprofiled;[^\n]*split;light %d+\n", "\n" .. profile:folded())
  end)

  it("takes a period or a frequency, and weighs samples whose periods differ", function()
    local every_tenth = faults({ PROGRAM, "faults", "1000" }, { period = 10 })
    assert.near(300, find(every_tenth, "touch_many").self, #pb.cpus())
    local adaptive = faults({ PROGRAM, "faults", "5000" }, { frequency = 2000 })
    assert.equal("events", adaptive.unit)
    assert.is_true(adaptive.weight > 2 * adaptive.samples)
  end)

  it("counts and reports what it lost", function()
    needs.root()
    needs.kernel(6, 0)
    local printed = profile_unread(PROGRAM .. " faults 1000", "{ pages = 1 }"):gsub(",", "")
    local samples, lost = printed:match(": (%d+) samples.*note: (%d+) records were lost")
    assert.is_true(tonumber(lost) > 3000 and tonumber(lost) + tonumber(samples) > 4000)
    support.contains(printed, "pages above 1")
    assert.is_nil(printed:find("reader:"))
  end)

  it("does not ask for more pages when no ring was full", function()
    needs.root()
    needs.kernel(6, 0)
    local Rings = require "perfbpf.records.rings"
    local open = Rings.open
    finally(function() Rings.open = open end)
    Rings.open = function(members, ...)
      local rings = open(members, ...)
      for _, member in ipairs(members) do
        assert(member.event:pause_output(true))
      end
      return rings
    end
    local profile = faults { PROGRAM, "faults", "10" }
    support.contains(profile, "records were lost", "no ring was full, so only sampling less often")
    assert.is_nil(notes_of(profile):find("pages"))
  end)

  it("says how much it missed of processes that end within a period, and only then", function()
    needs.root()
    local brief = { command = { PROGRAM, "brief", "200" } }
    needs.real_speed()
    local timed = notes_of(assert(pb.profile("cpu-clock", brief, { period = 2000000 })))
    assert.matches("%% of the CPU time %(.-%) has no samples: 200 processes and threads began", timed)
    local all, sparse = faults(brief.command), faults(brief.command, { period = 50 })
    local missed, total = notes_of(sparse):gsub(",", ""):match("of the count %((%d+) of (%d+)%)")
    assert.equal(sparse.samples * 50, total - missed)
    assert.is_nil(notes_of(all):find("no samples"))
    support.contains(assert(pb.memory("page-faults:u", brief, { period = 50 })), "has no samples: 200")
    assert.is_nil(notes_of(faults({ PROGRAM, "fork", "1000" }, { period = 50 })):find("no samples"))
  end)

  it("says that its command failed", function()
    support.contains(faults { "sh", "-c", "exit 3" }, "\nThe command exited with 3.")
    support.contains(faults { "sh", "-c", "kill -KILL $$" }, "\nThe command was killed by signal 9.")
    assert.is_nil(tostring(faults { "true" }):find("The command"))
  end)

  it("says when stacks are cut short, and only then", function()
    needs.that(select(2, core.uname()) == "x86_64", "x86-64, where such code breaks the chain")
    local cut = faults { support.workload("profiled-noframes"), "faults", "1000" }
    support.contains(cut, "cut short", "profiled-noframes", "-fno-omit-frame-pointer")
    assert.same({}, faults { PROGRAM, "faults", "1000" }.notes)
    support.contains(faults { PROGRAM, "deep", "300" }, "perf_event_max_stack")
  end)

  it("says when a program is stripped", function()
    local profile = faults { support.workload("profiled-stripped"), "faults", "1000" }
    assert.equal(1, #profile.notes)
    assert.is_true(profile.functions[1].unnamed and profile.functions[1].self >= 3000)
    support.contains(profile, "stripped symbols in profiled-stripped")
  end)

  it("shows progress on a terminal, and nowhere else", function()
    needs.root()
    needs.program("script")
    needs.real_speed()
    local dir <close> = support.directory()
    assert(file.write(dir.path .. "/run.lua",
      [[print(require "perfbpf".profile("cpu-clock", { command = { "sleep", "1.3" } }))]]))
    local command = ("TERM=xterm %s %s/run.lua"):format(support.LUA, dir.path)
    local output = support.shell(("%s 2>%s/err & script -qec %s /dev/null </dev/null; wait")
      :format(command, dir.path, support.quote(command)))
    assert.matches("\r\27%[Kperfbpf: profiling, 1 s, %d+ samples[^\r]*\r\27%[K", output)
    assert.is_nil(file.read(dir.path .. "/err"):find("profiling"))
  end)

  it("refuses what it cannot sample", function()
    local command = { command = { "true" } }
    support.contains(support.refusal(pb.profile("cpu-clok", command)), "cpu-clock")
    support.contains(support.refusal(pb.profile("duration_time", command)), "cannot be sampled")
    local _, code = support.refusal(pb.profile("cpu-clock", { command = { "no-such-program" } }))
    assert.equal(errno.ENOENT, code)
  end)

  it("raises for mistakes", function()
    local command = { command = { "true" } }
    support.raises(function() pb.profile("cpu-clock", command, { freq = 9 }) end, "'frequency'")
    support.raises(function() pb.profile("cpu-clock", command, { frequency = 0 }) end, "range")
    support.raises(function() pb.profile("cpu-clock", command, { frequency = 9, period = 9 }) end,
      "not both")
    support.raises(function() pb.profile("cpu-clock") end, "nothing would end")
  end)
end)
