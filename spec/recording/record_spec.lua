local errno = require "perfbpf.util.errno"
local needs = require "spec.support.needs"
local nobody = require "spec.support.nobody"
local pb = require "perfbpf"
local profiles = require "spec.support.profiles"
local recordings = require "spec.support.recordings"
local support = require "spec.support"

local PRODUCER, MARK, CALL = support.workload("producer"), 0x40000000, "syscalls:sys_enter_getpgid"

local EFBIG = 27

local function record(scratch, events, command, options)
  needs.root()
  options = options or {}
  options.path, options.cache = scratch.data, false
  return assert(pb.record(events, { command = command }, options))
end

--- The samples are the first calls of one thread, none missing.
local function assert_first_calls(samples)
  for index, sample in ipairs(samples) do
    assert(sample.data.pid == MARK + index - 1)
  end
end

--- Source that records `calls` calls in a process of its own, and prints the result.
local function recording_calls(command, options)
  return ("print(pb.record(%q, { command = { 'sh', '-c', %q } }, { path = DATA, cache = false, %s }))")
    :format(CALL, command, options or "")
end

describe("pb.record", function()
  it("writes every hit, and says what it wrote", function()
    needs.tracepoints()
    local scratch <close> = recordings.scratch()
    scratch:save("") -- which anyone may read
    local recorded = record(scratch, CALL, { PRODUCER, "calls", "3000" })
    assert.same({ 3000, 0, #scratch:bytes(), 0 },
      { recorded.samples, recorded.lost, recorded.bytes, recorded.exit_code })
    support.contains(recorded, "3,000 samples of " .. CALL, scratch.data)
    local read = recordings.read(scratch.data, { strict = true })
    assert.same({ 3000, "", { CALL } }, { #read.samples, read.notes, read.recording.events })
    assert_first_calls(read.samples)
    assert.same({ PRODUCER, "calls", "3000" }, read.recording.command)
    assert.equal(support.shell("uname -rm"), read.recording.kernel .. " " .. read.recording.arch .. "\n")
    assert.equal("600\n", scratch:run("stat -c %a " .. scratch.data))
  end)

  it("gives the profile that a live run does, by frame pointers or by DWARF", function()
    local scratch <close> = recordings.scratch()
    record(scratch, "page-faults:u", { profiles.PROGRAM, "fork", "50" }, { stacks = true })
    local profile = assert(pb.profile { file = scratch.data })
    assert.equal(100, profiles.weight_in(profile, "^profiled;.*spread;touch_few$"))
    assert.equal(50, profiles.weight_in(profile, "^worker;.*worker;touch_few$"))
    needs.libdw()
    record(scratch, "page-faults:u", { support.workload("unwound"), "plain" }, { unwind = "dwarf" })
    assert.equal(40, profiles.weight_in(assert(pb.profile { file = scratch.data }), ";outer;middle;touch$"))
  end)

  it("records cycles", function()
    needs.hardware_counters()
    local scratch <close> = recordings.scratch()
    assert.same({ "cycles" },
      record(scratch, nil, { profiles.PROGRAM, "split", "200" }, { stacks = true }).events)
    local profile = assert(pb.profile { file = scratch.data })
    assert.near(0.75, profiles.find(profile, "heavy").total / profile.weight, 0.1)
  end)

  it("names a process that was running already", function()
    local server <close> = profiles.serve("pool", "100")
    local scratch <close> = recordings.scratch()
    local go <close> = assert(pb.spawn({ "sh", "-c", ("until [ -s %s ]; do sleep 0.05; done; sleep 0.2; %s")
      :format(scratch.data, server.go[3]) }, { stdout = "/dev/null" }))
    assert(go:start())
    assert(pb.record("page-faults:u", { pid = server.pids[1] },
      { path = scratch.data, stacks = true, cache = false }))
    local profile = assert(pb.profile { file = scratch.data })
    assert.equal(300, profiles.weight_in(profile, "^" .. server.name .. ";.*touch_many$"))
  end)

  it("records a Lua function, and a probe in a command's threads", function()
    needs.bpf()
    local scratch <close> = recordings.scratch()
    local recorded = assert(pb.record("page-faults:u", function() return ("x"):rep(40 << 20) end,
      { path = scratch.data, cache = false }))
    assert.same({ true, recorded.samples }, { recorded.samples > 0, #recordings.read(scratch.data).samples })
    assert.equal(3, record(scratch, "uprobe:" .. profiles.PROGRAM .. ":touch_few",
      { profiles.PROGRAM, "fork", "1" }).samples)
    assert.equal("touch_few", assert(pb.profile { file = scratch.data }).functions[1].name)
  end)

  it("records a probe that BPF cannot follow on the threads that exist, with a note", function()
    needs.pmu("uprobe")
    local scratch <close> = recordings.scratch()
    local probe, command = "uprobe:" .. profiles.PROGRAM .. ":touch_few", { profiles.PROGRAM, "faults", "1" }
    support.contains(record(scratch, "{" .. probe .. ",cs}", command), "only the threads that exist",
      "no group")
    assert.equal(1, assert(pb.profile { file = scratch.data }).samples)
    support.contains(record(scratch, probe, command, { frequency = 99 }), "give a period instead")
  end)

  it("says that older perfs miscount a group that is read in each thread", function()
    needs.kernel(6, 12)
    local scratch <close> = recordings.scratch()
    support.contains(record(scratch, "{cpu-clock,page-faults}:S", { "true" }), "perf 6.12 and earlier")
  end)

  it("keeps the recording that was there", function()
    local scratch <close> = recordings.scratch()
    scratch:save("earlier")
    record(scratch, "page-faults:u", { "true" })
    assert.equal("earlier", scratch:run("cat " .. scratch.data .. ".old"))
  end)

  it("leaves that alone, and does not run the command, when it is refused", function()
    needs.root()
    local scratch <close> = recordings.scratch()
    local target = { command = { "touch", scratch.path .. "/ran" } }
    scratch:save("earlier")
    support.refusal(pb.record("no-such-event", target, { path = scratch.data }))
    for path, cause in pairs {
      [scratch.path .. "/no/perf.data"] = "No such file", [scratch.path] = "directory",
      ["/dev/null"] = "no regular file", ["-"] = "no regular file",
    } do
      support.contains(support.refusal(pb.record("page-faults:u", target, { path = path })), path, cause)
    end
    assert.same({ "earlier", "errors\nperf.data\n" }, { scratch:bytes(), scratch:run("ls " .. scratch.path) })
  end)

  it("raises on options that contradict each other, and on a recording as its target", function()
    local target = { command = { "true" } }
    support.raises(function() pb.record(target, { frequency = 1, period = 1 }) end, "not both")
    support.raises(function() pb.record(target, { stacks = false, unwind = "dwarf" }) end, "stacks = false")
    support.raises(function() pb.record { file = "perf.data" } end, "pb.profile")
  end)

  it("works without privileges", function()
    assert.equal("300\n", nobody.with_workload("profiled", [[
      local path = os.tmpname()
      assert(pb.record("page-faults:u", { command = { PROGRAM, "faults", "100" } },
        { path = path, cache = false }))
      print(assert(pb.profile { file = path }).functions[1].self)
      os.remove(path)]]))
  end)

  it("counts every lost record in the file", function()
    needs.tracepoints()
    needs.kernel(6, 0)
    local scratch <close> = recordings.scratch()
    local output = scratch:lua(recording_calls(
      ("kill -STOP $PPID; %s calls 5000; kill -CONT $PPID; sleep 0.1; %s calls 5"):format(PRODUCER, PRODUCER),
      "pages = 4"))
    local read, lost = recordings.read(scratch.data), tonumber((output:match("([%d,]+) lost"):gsub(",", "")))
    assert.equal(lost, read.stats.lost)
    assert.near(5005, #read.samples + lost, 10) -- a few of the lost ones are no samples
    needs.program("perf")
    support.contains(scratch:run("perf report --stdio -i " .. scratch.data), "Total Lost Samples: " .. lost)
  end)
end)

for _, perf in ipairs(recordings.perfs()) do
  describe("a file from pb.record, in " .. perf.name, function()
    it("has the same samples, of several events with chains and addresses", function()
      local scratch <close> = recordings.scratch()
      local recorded = record(scratch, { "cpu-clock", { "page-faults", sample_type = "addr" } },
        { PRODUCER, "fork", "pages", "300", "spin", "10" }, { stacks = true })
      assert.equal(recorded.samples, #recordings.compare(scratch, perf.command(), scratch.data).samples)
      assert.is_true(recorded.samples > 600)
    end)

    it("has the same samples of a group that its leader reads", function()
      needs.that(not perf.name:find("bullseye"), "perf 6.1, which knows that counts come with their losses")
      local scratch <close> = recordings.scratch()
      record(scratch, "{cpu-clock,page-faults}:S", { PRODUCER, "pages", "3000", "spin", "10" },
        { inherit = false })
      support.contains(table.concat(support.column(
        recordings.compare(scratch, perf.command(), scratch.data).samples, "event")), "page-faults",
          "cpu-clock")
    end)

    it("has a tracepoint's fields", function()
      needs.tracepoints()
      local scratch <close> = recordings.scratch()
      record(scratch, CALL, { PRODUCER, "calls", "2" })
      assert.matches("producer[^\n]*getpgid: pid: 0x40000000\n[^\n]*pid: 0x40000001\n$",
        scratch:run(perf.command() .. " script -i " .. scratch.data))
    end)

    it("has the names and build ids of functions", function()
      local scratch <close> = recordings.scratch()
      record(scratch, "page-faults", { profiles.PROGRAM, "faults", "100" })
      local report =
        scratch:run(perf.command() .. " report --stdio -n --sort comm,dso,sym -i " .. scratch.data)
      assert.matches(" 300 +profiled +profiled +%[%.%] touch_many", report)
      assert.matches("%[k%] [%a_]", report)
      support.contains(scratch:run(perf.command() .. " buildid-list -i " .. scratch.data),
        scratch:run(perf.command() .. " buildid-list -i " .. profiles.PROGRAM):match("%x+"))
    end)

    it("has stacks that it can unwind", function()
      needs.libdw()
      local scratch <close> = recordings.scratch()
      record(scratch, "page-faults:u", { support.workload("unwound"), "plain" }, { unwind = "dwarf" })
      local script = scratch:run(perf.command() .. " script --no-inline -F ip,sym -i " .. scratch.data)
      assert.equal(40, select(2, script:gsub(" touch\n%s+%x+ middle\n%s+%x+ outer\n", "")))
    end)

    it("has the hits of a probe", function()
      needs.bpf()
      local scratch <close> = recordings.scratch()
      record(scratch, "uprobe:" .. profiles.PROGRAM .. ":touch_few", { profiles.PROGRAM, "fork", "1" })
      assert.equal(3, select(2, scratch:run(perf.command() .. " script -i " .. scratch.data):gsub("\n", "")))
    end)

    it("can be read after its recorder is killed", function()
      needs.tracepoints()
      local scratch <close> = recordings.scratch()
      local command =
        ("%s calls 2000; until [ $(stat -c %%s %s) -gt 150000 ]; do sleep 0.05; done; sleep 0.1; "
        .. "kill -KILL $PPID"):format(PRODUCER, scratch.data)
      local source = ("local pb, DATA = require 'perfbpf', %q "):format(scratch.data)
        .. recording_calls(command)
      assert.equal("137\n", scratch:run(("%s -e %s; echo $?"):format(support.LUA, support.quote(source))))
      local read = recordings.compare(scratch, perf.command(), scratch.data)
      assert.equal(2000, #read.samples)
      support.contains(read.notes, "its recorder was killed")
    end)
  end)
end

describe("a file from pb.record that is cut short", function()
  local function assert_holds_first_calls(scratch, output, code)
    local count =
      tonumber((output:match("holds the first ([%d,]+) samples, and can be read\t" .. code):gsub(",", "")))
    local read = recordings.read(scratch.data)
    assert.same({ true, count }, { count > 1000, #read.samples })
    assert_first_calls(read.samples)
    support.contains(read.notes, "ran out of room")
    support.contains(output, "ran on")
  end
  local LONG = recording_calls(PRODUCER .. " calls 20000; echo ran on")

  it("by a full disk keeps its whole records, and the command runs on", function()
    needs.tracepoints()
    local scratch <close> = recordings.scratch()
    local output =
      scratch:lua("DATA = HOME .. '/disk/perf.data' " .. LONG, ("unshare -m sh -c 'mkdir $HOME/disk "
      .. "&& mount -t tmpfs -o size=400k none $HOME/disk && \"$@\" && cp $HOME/disk/perf.data $HOME' sh"))
    assert_holds_first_calls(scratch, output, errno.ENOSPC)
    needs.program("perf")
    recordings.compare(scratch, "perf", scratch.data)
  end)

  it("by the limit on files' size does too, without a signal", function()
    needs.tracepoints()
    local scratch <close> = recordings.scratch()
    assert_holds_first_calls(scratch, scratch:lua(LONG, "prlimit --fsize=400000"), EFBIG)
  end)

  it("by a copy that broke off still has its formats and names", function()
    needs.tracepoints()
    local scratch <close> = recordings.scratch()
    record(scratch, CALL, { PRODUCER, "calls", "2000" }, { stacks = true })
    local whole = scratch:bytes()
    local read = recordings.read(scratch:save(whole:sub(1, #whole // 2)))
    assert.is_true(#read.samples > 500)
    assert_first_calls(read.samples)
    assert.equal("syscall", assert(pb.profile { file = scratch.data }).functions[1].name)
  end)
end)
