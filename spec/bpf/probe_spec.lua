local core = require "perfbpf.native"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local support = require "spec.support"

local k = pb.kernel
local GETPPID, PATH, WORK = probing.GETPPID, probing.PATH, probing.WORK
local SYS_GETPPID = (select(2, core.uname()) == "x86_64" and "__x64" or "__arm64") .. "_sys_getppid"

-- How often each value came up while a workload ran.
local function values(event, value_of, steps)
  local child <close> = probing.spawn(steps)
  local seen <close> = assert(pb.map { type = "hash", key = "s64", value = "u64" })
  local link <close> = assert(pb.probe(event, function(ctx) seen:add(value_of(ctx), 1) end, child))
  assert(child:wait())
  local counts = {}
  for value, count in pairs(seen) do
    counts[value] = count
  end
  return counts, link:stats()
end

describe("pb.probe", function()
  needs.in_each_test(probing.needs_uprobes)

  it("reads a function's arguments and its result", function()
    local function both() return k.arg(1) * 100 + k.arg(2) end
    assert.same({ [98] = 1, [196] = 1 }, (values(WORK, both, "call 2")))
    local function result() return k.retval() end
    assert.same({ [-1] = 1, [-2] = 1 }, (values("uretprobe:" .. PATH .. ":work", result, "call 2")))
  end)

  it("reads a system call's negative int argument", function()
    local counts = values("syscalls:sys_enter_openat", function(ctx) return ctx.dfd end, "call 1")
    assert.equal(-100, (next(counts))) -- AT_FDCWD
  end)

  it("reads USDT arguments as each site passes them", function()
    local function both() return k.arg(1) * 100 + k.arg(2) end
    assert.same({ [0] = 1, [99] = 1, [99993] = 2 },
      (values("usdt:" .. PATH .. ":demo:tick", both, "usdt 2")))
    local function length() return k.user_string(k.arg(1), 16) == "hello" and 1 or 0 end
    assert.same({ 3 }, (values("usdt:" .. PATH .. ":demo:guarded", length, "usdt 3")))
  end)

  it("reads a USDT argument that is a global, or says why it cannot", function()
    local event = "usdt:" .. PATH .. ":demo:global"
    local function first() return k.arg(1) end
    if select(2, core.uname()) == "x86_64" then
      assert.same({ [77] = 2 }, (values(event, first, "usdt 2")))
    else -- gcc gives its place by a label that is not in the file
      support.contains(support.refusal(pb.probe(event, first)), "in a local variable")
    end
  end)

  it("reads a kernel function's result", function()
    needs.pmu("kprobe")
    local function result() return k.retval() end
    assert.same({ [core.getpid()] = 4 }, (values("kretprobe:" .. SYS_GETPPID, result, "call 4")))
  end)

  it("counts errors and drops", function()
    local counts, stats = values(WORK, function() return 6 // (k.arg(1) - 1) end, "call 3")
    assert.same({ [6] = 1, [3] = 1 }, counts)
    assert.equal(1, stats.errors)
    local child <close> = probing.spawn("call 10")
    local small <close> = assert(pb.map {
      type = "hash", key = "u64", value = "u64", max_entries = 4,
    })
    local link <close> = assert(pb.probe(WORK, function() small:add(k.arg(1), 1) end, child))
    assert(child:wait())
    assert.equal(6, link:stats().dropped)
  end)

  it("lets through the samples that a function accepts", function()
    local child <close> = probing.spawn("touch 3")
    local hits <close>, count = probing.tally()
    local link <close> = assert(pb.probe({ "page-faults", sample_type = { "addr" } }, function(ctx)
      if ctx.addr >> 12 & 1 == 0 then
        count()
        return true
      end
    end, child))
    local reader <close> = assert(link:reader())
    assert(child:wait())
    local records = 0
    for record in reader:records() do
      assert.equal(0, record.addr >> 12 & 1)
      records = records + 1
    end
    assert.is_true(records >= 15)
    assert.equal(hits:get(0), records)
  end)

  it("gives the event's other records, although the function lets no sample through", function()
    local event = { "page-faults", sample_period = 1, comm = true }
    local program <close> = assert(pb.program("perf_event", function() end))
    for _, attach in ipairs { program.attach_perf_event, program.attach_perf_event_raw } do
      local child <close> = assert(pb.spawn { "sh", "-c", "exec true" })
      local link <close> = assert(attach(program, event, { pid = child.pid }))
      local reader <close>, last = assert(link:reader()), nil
      assert(child:wait())
      for record in reader:records() do
        last = last == "true" and last or record.comm
      end
      local stats = reader:stats()
      assert.same({ "true", stats.records, 0 }, { last, stats.side_band, stats.lost })
    end
  end)

  it("tells the target's samples from the others with filter = false", function()
    local child <close> = probing.spawn("touch 5 fork 1")
    local set <close> = assert(pb.open("page-faults:u", child))
    local hits <close>, count = probing.tally()
    local _ <close> = assert(pb.probe("page-faults:u", function()
      if k.in_target() then count() end
    end, child, { filter = false }))
    assert(child:wait())
    assert.equal(set:values(), hits:get(0))
  end)

  it("leaves perf stat counting the tracepoint exactly", function()
    needs.program("perf")
    local idle <close> = probing.spawn("call 1")
    local _ <close> = assert(pb.probe(GETPPID, function() return false end, idle))
    local _ <close> = assert(pb.probe(GETPPID, function() return 0 end))
    local output = support.shell(("unshare -m perf stat -x, -e %s %s call 100 fork 23")
      :format(GETPPID, PATH))
    assert.equal("123", output:match("(%d+),,syscalls"), output)
  end)

  it("leaves other counters of a uprobe exact", function()
    local idle <close> = probing.spawn("call 1")
    local _ <close> = assert(pb.probe(WORK, function() return false end, idle))
    local child <close> = probing.spawn("call 12")
    local set <close> = assert(pb.open(WORK, child, { inherit = false }))
    assert(child:wait())
    assert.equal(12, set:values())
  end)

  it("stays attached when dropped, and stops when closed", function()
    local child <close> = probing.spawn("call 5")
    local hits <close>, count = probing.tally()
    local links = setmetatable({ assert(pb.probe(WORK, count, child)) }, { __mode = "v" })
    assert(pb.probe(WORK, count, child)):close()
    collectgarbage()
    assert(child:wait())
    support.contains(links[1], "link", "work")
    links[1]:close()
    assert.equal(5, hits:get(0))
  end)

  it("refuses what cannot compile, at its line", function()
    local child <close> = probing.spawn("call 1")
    local line = debug.getinfo(1, "l").currentline + 1
    local message = support.refusal(pb.probe(WORK, function() io.write("hit") end, child))
    support.contains(message, "probe_spec.lua:" .. line, "io.write")
  end)

  it("raises on mistakes in the call, and refuses what does not exist", function()
    local function nothing() end
    support.raises(function() pb.probe(WORK, "function") end, "must be a function")
    support.raises(function() pb.probe(WORK, nothing, nil, { filtre = false }) end, "'filter'")
    support.raises(function() pb.probe(WORK, nothing, { pdi = 1 }) end, "'pid'")
    support.contains(support.refusal(pb.probe("page-fualts", nothing)), "page-faults")
    support.contains(support.refusal(pb.probe("duration_time", nothing)), "not a kernel event")
    support.contains(support.refusal(pb.probe(WORK, nothing, { pid = 1 << 30 })), "no such process")
  end)
end)

describe("pb.program", function()
  needs.in_each_test(probing.needs_uprobes)

  it("gives a loaded program that shows its code beside the source", function()
    local hits <close> = probing.tally()
    local program <close> = assert(pb.program("perf_event", function(ctx)
      hits:add(0, ctx.sample_period)
    end))
    assert.equal("perf_event", program:info().type)
    support.contains(program:disassemble(), "hits:add(0, ctx.sample_period)", "exit")
    local child <close> = probing.spawn("touch 2")
    local link = assert(program:attach_perf_event("page-faults", child))
    assert(child:wait())
    assert.equal(link:read()["page-faults"], hits:get(0))
  end)

  it("honours a target on a probe, and detaches when it closes", function()
    local hits <close>, count = probing.tally()
    local program = assert(pb.program("uprobe", count))
    local child <close> = probing.spawn("call 2 fork 3")
    local stranger <close> = probing.spawn("call 50")
    local link = assert(program:attach_perf_event(WORK, child))
    assert(stranger:wait() and child:wait())
    program:close()
    assert.is_true(link.closed)
    assert.equal(5, hits:get(0))
  end)

  it("compiles for a tracepoint's fields when it is attached", function()
    local paths <close> = assert(pb.map { type = "hash", key = "char[256]", value = "u64" })
    local program <close> = assert(pb.program("tracepoint", function(ctx)
      paths:add(ctx.filename, 1)
    end))
    local child <close> = probing.spawn("call 1")
    assert(program:attach_perf_event("sched:sched_process_exec", child))
    assert(child:wait())
    assert.equal(1, paths:get(PATH))
    support.contains(program:disassemble(), "paths:add")
    support.contains(support.refusal(program:attach_perf_event(GETPPID)), "filename")
  end)

  it("names both kinds when the event takes another", function()
    local program <close> = assert(pb.program("tracepoint", function() end))
    local message = support.refusal(program:attach_perf_event("page-faults"))
    support.contains(message, "tracepoint", "perf_event")
    support.raises(function() pb.program("uprob", function() end) end, "'uprobe'")
  end)
end)

describe("counting a probe", function()
  needs.in_each_test(probing.needs_uprobes)

  it("lets a traced child fork, and counts its calls and its threads'", function()
    local command = probing.command("call 1 fork 10 threads 100")
    local result = assert(pb.stat(WORK, { command = command }))
    assert.equal(0, result.exit_code)
    assert.equal(411, result.counts[WORK])
  end)

  it("can be disabled, enabled and reset", function()
    local child <close> = probing.stopped("stop 1 call 5 stop 1 fork 7 stop 1 call 100")
    local set <close> = assert(pb.open(WORK, { pid = child.pid }, { enabled = false }))
    probing.resume(child)
    assert.equal(0, set:values())
    assert(set:enable())
    probing.resume(child)
    assert.equal(7, set:values())
    assert(set:reset())
    probing.finish(child)
    assert.equal(100, set:values())
  end)

  it("detaches when its set is collected", function()
    local child <close> = probing.spawn("call 1")
    local before = #core.list_directory("/proc/self/fd")
    assert(pb.open(WORK, child))
    collectgarbage()
    collectgarbage()
    assert.equal(before, #core.list_directory("/proc/self/fd"))
  end)
end)

describe("hardware counters in Lua programs", function()
  needs.in_each_test(function()
    needs.hardware_counters()
    probing.needs_uprobes()
  end)

  -- What a per-thread counter advanced from one probe to another.
  local function between(entry, exit, counted, steps)
    local child <close> = probing.stopped("stop 1 " .. steps)
    local counter <close> = assert(pb.map { type = "perf_event_array" })
    assert(counter:open_perf_event(counted, { tid = child.pid }))
    local total <close> = probing.tally()
    local function adding(sign)
      return function() total:add(0, sign * k.counter(counter)) end
    end
    local _ <close> = assert(pb.probe(entry, adding(-1), child))
    local _ <close> = assert(pb.probe(exit, adding(1), child))
    probing.finish(child)
    return total:get(0)
  end

  it("are read from uprobes", function()
    local count = between("uprobe:" .. PATH .. ":spin", "uretprobe:" .. PATH .. ":spin",
      "instructions:u", "spin 100000")
    assert.near(200000, count, 200)
  end)

  it("are read from kprobes", function()
    needs.pmu("kprobe")
    local count = between("kprobe:" .. SYS_GETPPID, "kprobe:do_exit", "instructions:u",
      "call 1 spin 1000000")
    assert.near(2000000, count, 20000)
  end)

  it("are sampled", function()
    local child <close> = probing.spawn("spin 20000000")
    local total <close> = probing.tally()
    local link <close> = assert(pb.probe({ "cycles:u", sample_period = 200000 }, function(ctx)
      total:add(0, ctx.sample_period)
    end, child))
    assert(child:wait())
    local cycles = link:read()["cycles:u"]
    assert.is_true(cycles > 5000000)
    assert.near(cycles, total:get(0), cycles // 20 + 200000 * #pb.cpus())
  end)
end)
