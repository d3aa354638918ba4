-- Each builtin against an answer that is known by other means.
local core = require "perfbpf.native"
local file = require "perfbpf.system.file"
local harness = require "spec.compiler.harness"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local support = require "spec.support"

local k = pb.kernel

local function one_value(value)
  return assert(pb.map { type = "array", value = value, max_entries = 1 })
end

--- What a function gives in the kernel, as that type, at the workload's last getppid call.
local function at_getppid(child, type, fn)
  local seen <close> = one_value(type)
  local link <close> = assert(pb.probe(probing.GETPPID, function() seen:set(0, fn()) end, child))
  assert(child:wait())
  assert.equal(0, link:stats().errors)
  return seen:get(0)
end

--- What a function gives for the kernel's copy of a name, when this thread takes that name.
local function with_kernel_text(name, type, fn)
  local seen <close> = one_value(type)
  local tid, old_name = core.gettid(), file.line("/proc/thread-self/comm")
  finally(function() file.write("/proc/thread-self/comm", old_name) end)
  local program <close> = assert(pb.program("raw_tracepoint", function()
    if k.tid() == tid then
      seen:set(0, fn(k.arg(2)))
    end
  end))
  local link = assert(program:attach_raw_tracepoint("task_rename"))
  assert(file.write("/proc/thread-self/comm", name))
  assert.equal(0, link:stats().errors)
  return seen:get(0)
end

describe("in the kernel,", function()
  needs.in_each_test(needs.bpf)

  it("k.read gives integers of each size and sign, arrays and structs", function()
    local PAIR = { { "first", "u16" }, { "second", "s16" } }
    local read = with_kernel_text("\1\2\3\255\5\6\7\8\9", "s64[7]", function(text)
      local pair = k.read(PAIR, text)
      return {
        k.read("u8", text + 3), k.read("s8", text + 3), k.read("u32", text), k.read("s64", text + 1),
        k.read("u8[9]", text)[9], pair.first, pair.second,
      }
    end)
    assert.same({ 255, -1, 0xff030201, 0x0908070605ff0302, 9, 0x0201, -253 }, read)
  end)

  it("k.read gives nil where nothing can be read, and using that ends the run", function()
    local tested <close> = harness.in_kernel(function(address) return k.read("u64", address) end)
    local used <close> = harness.in_kernel(function(address) return k.read("u64", address) + 1 end)
    assert.is_nil(tested(0))
    assert.equal("error", used(0))
  end)

  it("k.string gives the text, cut to its size, and nothing for a bad address", function()
    local STRINGS = {
      { "whole", "char[32]" }, { "cut", "char[32]" }, { "bad", "char[32]" }, { "length", "u64" },
    }
    local read = with_kernel_text("kernel text", STRINGS, function(text)
      return { whole = k.string(text), cut = k.string(text, 7), bad = k.string(0), length = #k.string(text) }
    end)
    assert.same({ whole = "kernel text", cut = "kernel", bad = "", length = 11 }, read)
  end)

  it("k.add changes a field or an element, and counts an index out of range", function()
    local map <close> = one_value { { "calls", "u32" }, { "balance", "s64" }, { "slots", "u64[3]" } }
    local run <close> = harness.load(function()
      local entry = map:get(0)
      k.add(entry, "calls")
      k.add(entry, "balance", -k.arg(2))
      k.add(entry.slots, k.arg(1), k.arg(2))
    end)
    run(1, 5)
    run(3, 1 << 40)
    run(3, 1)
    run(4, 100)
    assert.same({ calls = 4, balance = -(1 << 40) - 106, slots = { 5, 0, (1 << 40) + 1 } }, map:get(0))
    assert.equal(1, run.stats().errors)
  end)

  it("k.add loses nothing when threads race", function()
    needs.tracepoints()
    local child <close> = probing.spawn("threads 20000")
    local map <close> = one_value { { "calls", "u64" } }
    local _ <close> = assert(pb.probe(probing.GETPPID, function()
      k.add(map:get(0), "calls", 1)
    end, child))
    assert(child:wait())
    assert.equal(80000, map:get(0).calls)
  end)

  it("k.stack gives the addresses that perf's call chain has for the same hit", function()
    needs.tracepoints()
    local EXEC = "sched:sched_process_exec"
    local child <close> = probing.spawn("call 1")
    local stacks <close> = assert(pb.map { type = "stack_trace", max_entries = 16 })
    local seen <close> = one_value("s64")
    local _ <close> = assert(pb.probe(EXEC, function() seen:set(0, k.stack(stacks)) end, child))
    local set <close> = assert(pb.open({
      EXEC, sample_period = 1, sample_type = "callchain", exclude_callchain_user = true,
    }, child))
    local reader = assert(set:reader())
    assert(child:wait())
    local chain = reader:records()().callchain
    assert.is_true(#chain > 3)
    -- The chain starts with the marker of the kernel's part.
    assert.same({ table.unpack(chain, 2) }, stacks:get(seen:get(0)))
  end)

  it("k.stack is negative in user space, which is no drop", function()
    probing.needs_uprobes()
    local EFAULT = 14
    local child <close> = probing.spawn("call 1")
    local stacks <close> = assert(pb.map { type = "stack_trace", max_entries = 16 })
    local seen <close> = one_value("s64")
    local link <close> = assert(pb.probe(probing.WORK, function() seen:set(0, k.stack(stacks)) end, child))
    assert(child:wait())
    assert.same({ -EFAULT, 0, 0 }, { seen:get(0), stacks:count(), link:stats().dropped })
  end)

  it("k.ip and ctx.ip give the probed function's address", function()
    probing.needs_uprobes()
    local path = probing.PATH .. "-nopie"
    local elf <close> = assert(require("perfbpf.symbols.elf").open(path))
    local address = elf:symbols("work")[1].address
    local child <close> = probing.spawn("call 1", path)
    local seen <close> = one_value("u64[2]")
    local _ <close> = assert(pb.probe(("uprobe:%s:work"):format(path), function(ctx)
      seen:set(0, { k.ip(), ctx.ip })
    end, child))
    assert(child:wait())
    assert.same({ address, address }, seen:get(0))
  end)

  it("k.ip and ctx.ip give each sample's own ip", function()
    local child <close> = probing.spawn("touch 3")
    local seen <close> = assert(pb.map { type = "queue", value = "u64[2]" })
    local link <close> = assert(pb.probe("page-faults:u", function(ctx)
      seen:push { k.ip(), ctx.ip }
      return true
    end, child))
    local reader = assert(link:reader { ordered = true })
    assert(child:wait())
    local samples = 0
    for ip in reader:fields("ip") do
      samples = samples + 1
      assert.same({ ip, ip }, seen:pop())
    end
    assert.is_true(samples > 30)
    assert.is_nil(seen:pop())
  end)

  it("k.uid and k.gid give the real ids, not the effective ones", function()
    needs.tracepoints()
    local child <close> = probing.spawn("become 70000 call 1")
    assert.same({ 70000, 70001 }, at_getppid(child, "u64[2]", function() return { k.uid(), k.gid() } end))
  end)

  it("k.cgroup gives the inode of the thread's control group", function()
    needs.tracepoints()
    local group = needs.new_cgroup("perfbpf-builtins")
    finally(function() support.shell("rmdir " .. group) end)
    local child <close> = probing.spawn("call 1")
    assert(file.write(group .. "/cgroup.procs", tostring(child.pid)))
    assert.equal(core.stat(group).inode, at_getppid(child, "u64", function() return k.cgroup() end))
  end)

  -- By chance this fails once in 60 million runs.
  it("k.random varies in each of 32 bits and no other, and at each call", function()
    local draw <close> = harness.in_kernel(function()
      local first, second = k.random(), k.random()
      return first ~= second and first
    end)
    local ever_set, always_set = 0, -1
    for _ = 1, 64 do
      local bits = assert(draw())
      ever_set, always_set = ever_set | bits, always_set & bits
    end
    assert.same({ 0xffffffff, 0 }, { ever_set, always_set })
  end)

  it("k.counter_times gives the count and the times that a read gives", function()
    needs.tracepoints()
    probing.needs_uprobes()
    local child <close> = probing.stopped("stop 1 migrate 12 stop 1 call 1")
    -- Being on one CPU, it is enabled for longer than it runs.
    local counter <close> = assert(pb.perf_event_open({
      probing.GETPPID, read_format = { "total_time_enabled", "total_time_running" },
    }, child.pid, pb.cpus()[1]))
    probing.resume(child)
    assert(counter:disable())
    local count, times = counter:read()
    assert.is_true(count > 0 and times.time_running > 0)

    local counters <close> = assert(pb.map { type = "perf_event_array" })
    for _, cpu in ipairs(pb.cpus()) do
      assert(counters:set(cpu, counter))
    end
    local seen <close> = one_value("u64[3]")
    local link <close>, message = pb.probe(probing.WORK, function()
      seen:set(0, { k.counter_times(counters) })
    end, child)
    needs.that(link or not message:find("does not offer that helper"), "bpf_perf_event_read_value")
    assert(link, message)
    probing.finish(child)
    assert.same({ count, times.time_enabled, times.time_running }, seen:get(0))
  end)

  it("k.counter on a map that was never filled leaves a note that names the remedy", function()
    local counters <close> = assert(pb.map { type = "perf_event_array" })
    local seen <close> = one_value("u64")
    local program <close> = assert(pb.program("raw_tracepoint", function()
      seen:set(0, k.counter(counters))
    end))
    assert(program:run())
    program.note_losses()
    support.contains(program.notes[1], "k.counter", "open_perf_event")
  end)

  it("k.counter_times gives nil for an empty slot", function()
    local counters <close> = assert(pb.map { type = "perf_event_array" })
    local seen <close> = one_value("bool")
    local program <close>, message = pb.program("raw_tracepoint", function()
      local count, enabled, running = k.counter_times(counters)
      seen:set(0, count == nil and enabled == nil and running == nil)
    end)
    needs.that(program or not message:find("does not offer that helper"), "bpf_perf_event_read_value")
    assert(assert(program, message):run())
    assert.is_true(seen:get(0))
  end)
end)
