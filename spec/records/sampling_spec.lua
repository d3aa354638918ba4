local core = require "perfbpf.native"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local producing = require "spec.support.producing"
local support = require "spec.support"

local CALL, calls, take = producing.CALL, producing.calls, producing.take
local numbers, range = producing.numbers, producing.range

local function finished(run)
  assert(run.child:wait())
  return take(run.reader, "sample")
end

describe("sampling", function()
  it("keeps the samples of a child that exited before the first poll", function()
    local run <close> = calls("calls 5")
    assert.is_false(run.reader:done())
    local samples = finished(run)
    assert.same(range(0, 4), numbers(samples))
    assert.same({ CALL, run.child.pid }, { samples[1].event, samples[1].pid })
    assert.is_true(run.reader:done())
    assert.same({ records = 5, lost = 0, throttled = 0 }, run.reader:stats())
    support.contains(run.reader, CALL, "5 records, 0 lost")
  end)

  it("covers a process that forks, and its threads", function()
    local run <close> = calls("fork threads 2 calls 10")
    local by_thread, pids = {}, {}
    for _, sample in ipairs(finished(run)) do
      by_thread[sample.tid], pids[sample.pid] = (by_thread[sample.tid] or 0) + 1, true
    end
    local counts = {}
    for _, count in pairs(by_thread) do
      counts[#counts + 1] = count
    end
    assert.same({ 10, 10, 10, 10 }, counts)
    assert.is_number(next(pids, next(pids)))
  end)

  it("delivers fewer records than the wake-up threshold within the poll", function()
    local event = { CALL, sample_period = 1, wakeup_events = 1000 }
    local run <close> = calls("sleep 30 calls 1 sleep 60000", nil, nil, event)
    assert(run.child:start())
    assert.equal(1, run.reader:on("sample", function() end):poll(50))
    assert.is_false(run.child:poll())
  end)

  it("keeps records intact across the ring's end", function()
    needs.tracepoints()
    local set <close> = assert(pb.open({
      "syscalls:sys_enter_getpid", sample_period = 1, sample_type = { "tid", "raw", "id" },
    }, "self", { pages = 1 }))
    local reader, tid, last = assert(set:reader()), core.gettid(), 0
    for _ = 1, 500 do
      core.getpid()
      local samples = take(reader)
      assert.same({ 1, tid, tid }, { #samples, samples[1].tid, samples[1].data.common_pid })
      assert.is_true(samples[1].time > last)
      last = samples[1].time
    end
  end)

  it("counts what did not fit: records + lost is what was produced", function()
    local run <close> = calls("cpu 0 calls 1000", { pages = 4 })
    assert(run.child:wait())
    local records, stats = take(run.reader), run.reader:stats()
    local loss = table.remove(records)
    assert.same(range(0, #records - 1), numbers(records))
    assert.same({ "lost", 1000 - #records }, { loss.kind, loss.lost })
    assert.same({ #records, 1000 - #records }, { stats.records, stats.lost })
    support.contains(table.concat(run.reader.notes), "lost records", "more pages")
  end)

  it("accounts for 1,000,000 events into a small ring", function()
    needs.real_speed()
    local run <close> = calls("threads 2 calls 500000", { pages = 2 })
    local seen, lost = 0, 0
    run.reader:on("sample", function() seen = seen + 1 end)
    run.reader:on("lost", function(record) lost = lost + record.lost end)
    assert.equal("exit", pb.run { run.reader, run.child })
    local stats = run.reader:stats()
    assert.same({ 1000000, seen, lost }, { seen + lost, stats.records, stats.lost })
    assert.is_true(lost > 0 and seen > 200)
  end)

  for _, ordered in ipairs { false, true } do
    it("makes room for a burst that outruns the script" .. (ordered and ", ordered" or ""), function()
      needs.tracepoints()
      local event = { "syscalls:sys_enter_getpid", sample_period = 1, sample_type = { "tid" } }
      local set <close> = assert(pb.open(event, "self", { pages = 4 }))
      local reader, times = assert(set:reader { ordered = ordered }), {}
      assert.equal(4000, producing.outrun(reader, core.getpid, 4000, times))
      assert.same({ records = 4000, lost = 0, throttled = 0 }, reader:stats())
      for index = 2, #times do
        assert.is_true(times[index] > times[index - 1])
      end
    end)
  end

  it("gives the same samples as perf record and perf script", function()
    needs.program("perf")
    local scratch <close> = support.directory()
    local steps = "name first calls 300 name second calls 200"
    local theirs = {}
    local output = support.shell(("unshare -m sh -c 'perf record -q -N -B -c 1 -e %s -o %s/data "
      .. "%s %s && perf script -i %s/data -F comm,event,trace'")
      :format(CALL, scratch.path, producing.PATH, steps, scratch.path))
    for comm, argument in output:gmatch("(%a+) +" .. CALL .. ": pid: 0x(%x+)") do
      theirs[#theirs + 1] = comm .. " " .. tonumber(argument, 16)
    end
    local event = { CALL, sample_period = 1, comm = true }
    local run <close> = calls(steps, nil, { ordered = true }, event)
    local ours, comm = {}, nil
    run.reader:on("comm", function(record) comm = record.comm end)
    run.reader:on("sample", function(record) ours[#ours + 1] = comm .. " " .. record.data.pid end)
    pb.run { run.reader, run.child }
    assert.equal(500, #theirs)
    assert.same(theirs, ours)
  end)

  it("shares one ring for each CPU among events, and names each record's", function()
    local events = { CALL, { "page-faults", sample_type = { "addr" } }, sample_period = 1 }
    local run <close> = calls("calls 7 pages 9", nil, nil, events)
    assert(run.child:wait())
    local counts = { [CALL] = 0, ["page-faults"] = 0 }
    for event, addr, argument in run.reader:fields("event", "addr", "data.pid") do
      local is_ours = event == CALL and argument and not addr or addr >> 30 == producing.REGION >> 30
      counts[event] = counts[event] + (is_ours and 1 or 0)
    end
    assert.same({ [CALL] = 7, ["page-faults"] = 9 }, counts)
    support.contains(run.reader, ("(%d ring"):format(#pb.cpus()))
  end)

  it("merges the CPUs' rings by time", function()
    needs.cpus(2)
    local each = os.getenv("PERFBPF_EMULATED") and 2000 or 20000
    local run <close> = calls("threads 2 calls " .. each, nil, { ordered = true })
    local count, backwards, last, cpus = 0, 0, 0, {}
    run.reader:on("sample", function(record)
      count, backwards = count + 1, backwards + (record.time < last and 1 or 0)
      last, cpus[record.cpu] = record.time, true
    end)
    pb.run { run.reader, run.child }
    assert.equal(2 * each, count)
    -- A virtual CPU that is paused in the middle of a record makes it late, which is then reported.
    assert.is_true(backwards <= (run.reader:stats().late or 0))
    assert.is_number(next(cpus, next(cpus)))
  end)

  it("keeps the newest records in a flight recorder", function()
    local run <close> = calls("cpu 0 calls 5000", { overwrite = true, pages = 4 })
    local newest = numbers(finished(run))
    assert.is_true(#newest > 100 and #newest < 400)
    assert.same(range(5000 - #newest, 4999), newest)
    assert.same({}, take(run.reader))
    assert.is_nil(run.reader:stats().lost)
  end)

  it("decodes a tracepoint's dynamic string", function()
    local run <close> = calls("", nil, nil, { "sched:sched_process_exec", sample_period = 1 })
    local data = finished(run)[1].data
    assert.same({ producing.PATH, run.child.pid }, { data.filename, data.pid })
  end)

  it("gives call chains, registers, stacks, page sizes and group reads", function()
    needs.root()
    needs.kernel(5, 11)
    local is_x86 = select(2, core.uname()) == "x86_64"
    local set <close> = assert(pb.open({
      {
        "page-faults:u", sample_period = 1, read_format = { "group" }, sample_stack_user = 64,
        sample_regs_user = 1 << (is_x86 and 8 or 32),
        sample_type = {
          "ip", "addr", "callchain", "regs_user", "stack_user", "code_page_size", "read", "weight",
          "data_src", "phys_addr", "data_page_size", "cgroup",
        },
      },
      "task-clock", group = true,
    }))
    local reader = assert(set:reader { ordered = true })
    local _ = ("x"):rep(40 << 20) -- more than malloc keeps for reuse
    set:disable()
    local first, second = table.unpack(take(reader, "sample"), 1, 2)
    assert.same({ -512, second.ip, "user" }, { second.callchain[1], second.callchain[2], second.cpumode })
    assert.equal(second.ip, second.regs_user[is_x86 and "ip" or "pc"])
    assert.equal(64, #second.stack_user)
    assert.is_true(second.code_page_size >= core.page_size())
    assert.equal(first.read[1].value + 1, second.read[1].value)
    assert.is_true(second.read[2].value > first.read[2].value)
    assert.same({ 0, "na" }, { second.weight, second.data_src.mem_op })
  end)

  it("counts throttling, and names the sysctl", function()
    needs.root()
    needs.real_speed()
    local path = "/proc/sys/kernel/perf_event_max_sample_rate"
    local before = file.line(path)
    local function set_rate(rate) assert(io.open(path, "w")):write(rate):close() end
    finally(function() set_rate(before) end)
    set_rate(1000)
    local run <close> = calls("spin 100", nil, nil, { "cpu-clock", sample_period = 20000 })
    finished(run)
    assert.is_true(run.reader:stats().throttled > 0)
    support.contains(table.concat(run.reader.notes), "kernel.perf_event_max_sample_rate (now 1000)")

    -- A probe's ring has no reader, whether or not samples go to it, and may overflow.
    for _, case in ipairs { { function() end }, { function() end, 1 }, { function() return true end } } do
      local child <close> = assert(pb.spawn { support.workload("producer"), "spin", "300" })
      local link <close> = assert(pb.probe("cpu-clock", case[1], child, { period = 20000, pages = case[2] }))
      local unasked = assert(pb.probe("cpu-clock", case[1], child, { period = 20000 }))
      pb.run { child }
      support.contains(unasked.notes[1], "throttled cpu-clock")
      local throttled = link:stats().throttled
      assert.is_true(throttled > 20, throttled)
      unasked:close()
      support.contains(link.notes[1], "throttled cpu-clock")
      assert.equal(1, #unasked.notes)
    end
  end)

  it("samples a loop's cycles", function()
    needs.hardware_counters()
    local run <close> = calls("spin 50", nil, nil, { "cycles", sample_period = 1000000 })
    local samples = finished(run)
    assert.is_true(#samples >= 40)
    assert.near(run.set:read().cycles // 1000000, #samples, #pb.cpus())
  end)

  it("reads the ring of a bare event", function()
    needs.tracepoints()
    local attr = pb.attr { "syscalls:sys_enter_getpid", sample_period = 1, sample_type = { "tid" } }
    attr.disabled = true
    local event <close> = assert(pb.perf_event_open(attr, 0, -1))
    local reader = assert(event:reader { pages = 1 })
    assert(event:enable())
    local pid = core.getpid()
    assert(event:disable())
    local samples = take(reader)
    assert.same({ 1, pid }, { #samples, samples[1].pid })
    assert(event:enable() and event:pause_output())
    core.getpid()
    assert(event:pause_output(false))
    core.getpid()
    assert.same({ 1, 1 }, { #take(reader, "sample"), reader:stats().lost })
    support.contains(reader.notes[1], "no ring was full")
  end)
end)

describe("a ring's size", function()
  it("is rounded up to a power of two", function()
    local run <close> = calls("", { pages = 5 })
    support.contains(run.reader, ("of %d KiB"):format(8 * core.page_size() // 1024))
    support.contains(run.set.notes[1], "rounded up to 8")
  end)

  it("past the locked-memory limit is refused, naming the limit", function()
    needs.root()
    needs.program("setpriv")
    needs.that(file.integer("/proc/sys/kernel/perf_event_paranoid") >= 0, "a locked-memory limit")
    local output = support.lua([[
      print(require("perfbpf").open({ "page-faults", sample_period = 1 }, "self", { pages = 1 << 14 }))
    ]], "ulimit -l 64; setpriv --bounding-set -ipc_lock")
    support.contains(output, "perf_event_mlock_kb", "ulimit -l, 64 KiB", "fewer pages")
  end)
end)

describe("a reader", function()
  it("allocates nothing for fields", function()
    local run <close> = calls("cpu 0 calls 2000")
    assert(run.child:wait())
    collectgarbage("stop")
    finally(function() collectgarbage("restart") end)
    local sum, first, last = 0, nil, nil
    for argument in run.reader:fields("data.pid", "time") do
      sum, last = sum + argument - producing.FIRST_CALL, collectgarbage("count")
      first = first or last
    end
    assert.same({ 1999 * 1000, first }, { sum, last })
  end)

  it("loses nothing to break, or to an error in a callback", function()
    local run <close> = calls("cpu 0 calls 9")
    assert(run.child:wait())
    local seen = {}
    for record in run.reader:records() do
      seen[#seen + 1] = record
      if #seen == 2 then break end
    end
    for argument in run.reader:fields("data.pid") do
      seen[#seen + 1] = { data = { pid = argument } }
      if #seen == 4 then break end
    end
    run.reader:on("sample", function(record)
      seen[#seen + 1] = record
      assert(#seen ~= 6, "the sixth")
    end)
    support.raises(function() run.reader:poll() end, "the sixth")
    assert.equal(3, run.reader:poll())
    assert.same(range(0, 8), numbers(seen))
  end)

  it("explains mistakes", function()
    local run <close> = calls("")
    support.raises(function() run.reader:on("smaple", print) end, "'sample'")
    support.raises(function() run.reader:fields("data.pdi") end, "data.pid")
    support.raises(function() run.reader:poll("1") end, "timeout")
    support.raises(function() run.set:reader { orderd = true } end, "'ordered'")
    support.contains(support.refusal(run.set:reader()), "has a reader already")
    local counting <close> = assert(pb.open("page-faults"))
    support.contains(support.refusal(counting:reader()), "sample_period")
    run.set:close()
    support.raises(function() run.reader:poll() end, "closed")
  end)
end)
