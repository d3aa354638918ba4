local core = require "perfbpf.native"
local needs = require "spec.support.needs"
local nobody = require "spec.support.nobody"
local pb = require "perfbpf"
local proc = require "perfbpf.system.proc"
local profiles = require "spec.support.profiles"
local support = require "spec.support"

local PROGRAM = support.workload("blocking")
local MS = 1000000

-- On arm64, /proc lacks the register that holds a leaf function's caller.
local IDLER = needs.is_x86() and "^idler;[^;]+;[^;]+;wait_for_ever;wait_above_litter;.*futex"
  or "^idler;.*futex"

local time_in = profiles.weight_in

local function assert_between(least, most, value, profile)
  assert(value >= least and value <= most,
    ("%s is not from %s to %s in:\n%s%s"):format(value, least, most, profile:folded(), profile))
end

local function run(kind, mode, amount, options)
  needs.root()
  return assert(pb.profile(kind, { command = { PROGRAM, mode, amount }, stdout = "/dev/null" }, options))
end

--- A wall profile of so many switches, made by a new process that is stopped meanwhile. It has only `time`,
--- `weight`, `folded` and `printed`.
local function read_late(switches, pages)
  needs.root()
  local output = support.lua(([[
    local pb = require "perfbpf"
    function pb.on_note() end
    local profile = assert(pb.profile("wall", { command = { %q, "flood", "%d" } }, { pages = %d }))
    local time = profile.time
    print(("return { lost = %%d, known = %%d }, %%d, %%q, %%q"):format(time.lost,
      time.running + time.blocked + time.preempted, profile.weight, profile:folded(), tostring(profile)))
  ]]):format(PROGRAM, switches // 2, pages))
  local time, weight, folded, printed = assert(load(output), output)()
  return { time = time, weight = weight, folded = function() return folded end, printed = printed }
end

local function is_asleep(pid, threads)
  local tids = proc.threads(pid)
  for _, tid in ipairs(tids) do
    if proc.status(tid).state ~= "S" then
      return false
    end
  end
  return #tids == threads and proc.comm(proc.newest_thread(pid)) == "idler"
end

--- Starts the workload's server, and waits until both of its threads block. It has `child`, and `wake`, a
--- command that makes it nap once.
local function serve(prefix, program)
  needs.root()
  local directory = support.directory()
  local gate = directory.path .. "/gate"
  support.shell("mkfifo " .. gate)
  local script = ("%s exec %s serve 30 <>%s"):format(prefix or "", program or PROGRAM, gate)
  local child = assert(pb.spawn { "sh", "-c", script })
  assert(child:start())
  while not is_asleep(child.pid, 2) do
    core.wait({}, MS)
  end
  return setmetatable({ child = child, wake = { "sh", "-c", ("echo >%s; sleep 0.1"):format(gate) } }, {
    __close = function()
      child:close()
      getmetatable(directory).__close()
    end,
  })
end

--- The run's own clock starts after that of the threads, and stops before it.
local function assert_whole_run(profile, pattern)
  local elapsed = profile.elapsed * 1e9
  assert_between(elapsed, elapsed + (os.getenv("PERFBPF_EMULATED") and 20000 or 500) * MS,
    time_in(profile, pattern), profile)
end

describe('pb.profile("off-cpu")', function()
  needs.in_each_test(needs.libdw)

  it("finds 3 parts of the time on a mutex and 1 in a read, without frame pointers", function()
    needs.real_speed()
    local profile = run("off-cpu", "split", "800")
    local mutex = time_in(profile, "^blocking;.*;main;split;wait_for_mutex;.*futex")
    local read = time_in(profile, "^blocking;.*;main;split;wait_for_byte;.*pipe_read")
    assert_between(0.70, 0.80, mutex / (mutex + read), profile)
    assert_between(0.85, 1, (mutex + read) / time_in(profile, "^blocking;"), profile)
    assert.same({ "nanoseconds", profile.time.blocked, 0 }, { profile.unit, profile.weight, profile.lost })
    assert.equal(0, time_in(profile, ";_*schedule$"))
  end)

  it("does not pass off waiting for a CPU as blocked", function()
    local profile = run("off-cpu", "rivals", "60")
    assert_between(30 * MS, math.huge, profile.time.preempted, profile)
    assert.equal(0, time_in(profile, ";spin"))
  end)

  it("counts a command that is still blocked when the time is up, or that is killed", function()
    needs.root()
    needs.real_speed()
    local timed = assert(pb.profile("off-cpu", { command = { PROGRAM, "nap", "9000" }, duration = 0.25 }))
    assert_between(100 * MS, (timed.elapsed + 0.1) * 1e9, time_in(timed, ";main;only_nap;nap;"), timed)
    local script = ("%s nap 9000 & sleep 0.2; kill -KILL $!; wait; sleep 0.2"):format(PROGRAM)
    local killed = assert(pb.profile("off-cpu", { command = { "sh", "-c", script }, stderr = "/dev/null" }))
    assert_between(50 * MS, (killed.elapsed - 0.2) * 1e9, time_in(killed, ";main;only_nap;nap;"), killed)
  end)

  for _, name in ipairs { "blocking", "blocking-plain" } do
    it("gives whole stacks for threads that blocked before the run, and may never wake: " .. name, function()
      local server <close> = serve(nil, support.workload(name))
      local profile = assert(pb.profile("off-cpu", { pid = server.child.pid, command = server.wake }))
      assert_whole_run(profile, IDLER)
      assert_between(1, math.huge, time_in(profile, ";main;serve;nap;"), profile)
      if needs.is_x86() then
        assert.equal(profile.weight, time_in(profile, "^idler;") + time_in(profile, ";main;serve;"))
        assert.same({}, profile.notes)
      end
    end)
  end

  it("marks such a stack where it cannot be unwound", function()
    local server <close> = serve()
    local profile = assert(pb.profile("off-cpu", server.child, { duration = 0.03, unwind = "fp" }))
    assert_whole_run(profile, "^idler;%[callers unknown%];.*futex")
  end)

  it("takes one thread, or several processes", function()
    local server <close> = serve()
    local idler = proc.newest_thread(server.child.pid)
    for _, target in ipairs { { tid = idler }, { pid = { server.child.pid }, children = true } } do
      local profile = assert(pb.profile("off-cpu", target, { duration = 0.03 }))
      assert_whole_run(profile, IDLER)
      assert.equal(target.tid and 1 or 2, #profile.threads)
    end
  end)

  it("takes all CPUs, without the idle task, and counts nothing for a process after its exit", function()
    needs.root()
    needs.real_speed()
    needs.program("unshare")
    -- In a pid namespace, every other task of the machine has the idle task's id.
    local output = support.lua(([[
      local pb = require "perfbpf"
      local script = "%s nap 30; sleep 0.2"
      local profile = assert(pb.profile("off-cpu", { cpu = "all", command = { "sh", "-c", script } }))
      local napped = 0
      for _, thread in ipairs(profile.threads) do
        assert(thread.tid > 0, thread.name)
        napped = napped + (thread.name == "blocking" and thread.events / 1e9 or 0)
      end
      assert(napped > 0.025 and napped < profile.elapsed - 0.2, napped)
      print(profile:folded())
    ]]):format(PROGRAM), "unshare --pid --fork --mount-proc")
    support.contains(output, ";main;only_nap;nap;")
  end)

  it("leaves out a thread that blocked on another CPU", function()
    needs.cpus(2)
    local server <close> = serve("taskset -pc 0 $$ >/dev/null;")
    local profile = assert(pb.profile("wall", { pid = server.child.pid, cpu = 1, command = server.wake }))
    assert.equal(0, profile.weight)
  end)

  it("takes a cgroup, and counts nothing for a process after its exit", function()
    needs.root()
    local group = needs.new_cgroup("perfbpf-blocked")
    finally(function() os.remove(group) end)
    local enter = ("echo $$ >%s/cgroup.procs;"):format(group)
    local server <close> = serve(enter)
    local script = ("sh -c '%s exec sleep 0.05'; sleep 0.2"):format(enter)
    local profile = assert(pb.profile("off-cpu", { cgroup = group, command = { "sh", "-c", script } }))
    assert_whole_run(profile, IDLER)
    assert_between(40 * MS, (profile.elapsed - 0.2) * 1e9, time_in(profile, "^sleep;"), profile)
    assert.is_nil(server.child.exit_code)
  end)

  it("shows the Lua function that blocked", function()
    needs.root()
    local function doze()
      core.wait({}, 50 * MS)
    end
    local profile = assert(pb.profile("off-cpu", function()
      doze()
    end))
    assert_between(45 * MS, profile.elapsed * 1e9, time_in(profile, ";doze [^;]*;"), profile)
  end)

  it("refuses a rate", function()
    for _, name in ipairs { "frequency", "period" } do
      support.raises(function() pb.profile("off-cpu", { command = { "true" } }, { [name] = 99 }) end,
        "every switch", name)
    end
  end)
end)

describe('pb.profile("wall")', function()
  needs.in_each_test(needs.libdw)

  it("tells running from blocked", function()
    needs.real_speed()
    local profile = run("wall", "alternate", "100")
    local napping = time_in(profile, ";alternate;nap;.*;%[blocked%]$")
    assert_between(90 * MS, profile.elapsed * 1e9, napping, profile)
    local spinning = time_in(profile, ";alternate;spin") - time_in(profile, ";spin.*;%[preempted%]$")
    assert_between(80 * MS, profile.time.running, spinning, profile)
    local time = profile.time
    assert.same({ time.running + time.blocked + time.preempted, 0 }, { profile.weight, time.lost })
  end)

  it("gives pprof its states as labels, and not as frames", function()
    local profile = run("wall", "alternate", "30")
    local blocked = profiles.pprof(profile, "-traces -tagfocus state=blocked")
    assert.matches("%snap\n", blocked)
    assert.is_nil(blocked:find("%[blocked%]") or blocked:find("state:%s+running"))
    assert.matches("%sspin\n", profiles.pprof(profile, "-traces -tagfocus state=running"))
  end)

  it("adds up to the life of each thread", function()
    needs.root()
    needs.real_speed()
    local directory <close> = support.directory()
    local path = directory.path .. "/lives"
    local profile = assert(pb.profile("wall", { command = { PROGRAM, "rivals", "60" }, stdout = path }))
    local lives <close> = assert(io.open(path))
    local lived = lives:read("n") + lives:read("n")
    assert_between(lived - MS, 2 * profile.elapsed * 1e9, time_in(profile, "^rival;"), profile)
    assert_between(30 * MS, lived, time_in(profile, "^rival;.*;spin.*;%[preempted%]$"), profile)
    local server <close> = serve()
    local served = assert(pb.profile("wall", { pid = server.child.pid, command = server.wake }))
    assert.equal(time_in(served, "^idler;"), time_in(served, "^blocking;"))
  end)

  it("follows a thread that execs, and ends the ids that it leaves behind", function()
    needs.root()
    local profile = assert(pb.profile("wall", { command = { "sh", "-c", PROGRAM .. " exec 0; sleep 0.2" } }))
    local lived = time_in(profile, "^blocking;") + time_in(profile, "^exe;")
    assert_between(45 * MS, 2 * (profile.elapsed - 0.2) * 1e9, lived, profile)
    assert_between(45 * MS, lived, time_in(profile, ";only_nap;nap;"), profile)
  end)

  it("gives the time before a thread's exec to the name that it had then", function()
    needs.root()
    local script = "i=0; while [ $i -lt 20000 ]; do i=$((i + 1)); done; exec sleep 0.02"
    local profile = assert(pb.profile("wall", { command = { "sh", "-c", script } }))
    assert.equal(2, #profile.threads)
    for _, thread in ipairs(profile.threads) do
      assert.equal(time_in(profile, "^" .. thread.name .. ";"), thread.events)
    end
    assert.equal(0, time_in(profile, "^sh;.*nanosleep"))
    assert_between(19 * MS, profile.weight - 5 * MS, time_in(profile, "^sleep;"), profile)
  end)

  it("leaves out later threads with inherit = false", function()
    local profile = run("wall", "split", "40", { inherit = false })
    assert.equal(1, #profile.threads)
    assert_between(30 * MS, profile.elapsed * 1e9, profile.weight, profile)
  end)

  it("keeps the times exact when stacks are lost", function()
    local profile = read_late(600, 128)
    assert_between(1, profile.weight, time_in(profile, ";%[stack lost%];%[blocked%]$"), profile)
    assert.same({ lost = 0, known = profile.weight }, profile.time)
    support.contains(profile.printed, "under [stack lost]", "stack_size", "pages")
  end)

  it("counts the time of lost switches as lost, and as nothing else", function()
    local profile = read_late(6000, 16)
    assert_between(1, profile.weight, profile.time.lost, profile)
    assert.equal(profile.time.lost, time_in(profile, ";%[lost%]$"))
    assert.equal(0, time_in(profile, "pipe_read.*;%[blocked%]$"))
    support.contains(profile.printed, "switches were lost")
  end)

  it("gives an unprivileged user each thread's times, and says how to get the stacks", function()
    local output = nobody.with_workload("blocking", [[
      local function run(...) return pb.profile("wall", { command = { PROGRAM, "alternate", "50" } }, ...) end
      local profile = assert(run())
      print(profile:folded(), table.concat(profile.notes, "\n"), profile.time.blocked > 49e6)
      print(run { strict = true })
    ]])
    support.contains(output, "blocking;[no stack];[blocked] ", ";main;alternate;spin",
      "kernel.perf_event_paranoid is 2", "\ttrue\nnil\tstrict = true")
  end)
end)

describe("the names off-cpu and wall", function()
  it("are listed, and are suggested for what resembles them", function()
    assert.same({ "off-cpu", "wall" }, { pb.list("profile")[1].name, pb.list("profile")[2].name })
    for wrong, meant in pairs { offcpu = "off-cpu", ["offcpu-time"] = "off-cpu", ["wall-clock"] = "wall" } do
      support.contains(support.refusal(pb.profile(wrong, { command = { "true" } })), "mean '" .. meant)
    end
  end)

  it("are refused with advice where an event is needed", function()
    local advice = 'pb.profile("off-cpu", target)'
    support.contains(support.refusal(pb.stat("off-cpu", { command = { "true" } })), advice)
    support.contains(support.refusal(pb.profile("off-cpu:u", { command = { "true" } })), advice)
  end)
end)
