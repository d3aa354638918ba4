-- What a return takes from its call's entry.
local needs = require "spec.support.needs"
local pairing = require "spec.support.pairing"
local pb = require "perfbpf"
local returning = require "spec.support.returning"
local support = require "spec.support"

local k = pb.kernel
local PAIRED, NAP, NO_FD, AT_FDCWD = pairing.PAIRED, pairing.NAP, pairing.NO_FD, -100
local collect, column, paired, refuses = pairing.collect, pairing.column, pairing.command, pairing.refuses

local function from_to(first, last)
  local list = {}
  for number = first, last do
    list[#list + 1] = number
  end
  return list
end

local function call()
  return k.arg(1), k.retval(), k.duration()
end

describe("a function's return", function()
  needs.in_each_test(returning.needs_probes)

  for _, returns in ipairs { "kernel", "in_place" } do
    it("has its own entry through recursion, threads, longjmp and fork: " .. returns, function()
      local before = pb.now()
      local rows, stats =
        collect(("uretprobe:%s:same_*"):format(PAIRED), call, paired("mixed", 40), { returns = returns })
      local elapsed = pb.now() - before
      -- The forked child's return from same_twice has no entry, and half the calls leave by longjmp.
      assert.equal(40 + 40 + 1 + 1 + 800 + 20 + 1, #rows)
      assert.same(column(rows, 2), column(rows, 1))
      for index, row in ipairs(rows) do
        assert.is_true(row[3] > (row[1] == NAP and NAP or 0) and row[3] < elapsed)
        assert.is_true(index == 1 or index > 40 or row[3] > rows[index - 1][3], "callers outlast callees")
      end
      assert.same({ 0, 0 }, { stats.errors, stats.dropped })
    end)
  end

  it("has its own entry through tail calls that come round again", function()
    local rows = collect(("uretprobe:%s:hop_*"):format(PAIRED), function()
      return k.arg(1), k.probe():sub(-4) == "back" and 1 or 0
    end, paired("hop", 5))
    assert.same({ 1, 2, 3, 4, 5, 1, 2, 3, 4, 5 }, column(rows, 1))
    assert.same({ 0, 1, 0, 1, 0, 1, 0, 1, 0, 1 }, column(rows, 2))
  end)

  it("counts and notes the calls that are too deep for the kernel", function()
    needs.btf()
    local rows, stats, notes = collect(("uretprobe:%s:same_deep"):format(PAIRED), call, paired("deep", 100))
    assert.same(from_to(37, 100), column(rows, 1))
    assert.equal(36, stats.dropped)
    support.contains(notes, "entries_spec.lua:", "only 64 pending returns", "in_place")
  end)

  it("counts and notes the calls past max_calls", function()
    local depth = 1500 + 128 * #require("perfbpf.system.cpus").possible()
    needs.that(depth < 4096, "at most 20 CPUs")
    local rows, stats, notes = collect(("uretprobe:%s:same_deep"):format(PAIRED), call, paired("deep", depth),
      { returns = "in_place", max_calls = 500 })
    assert.same(column(rows, 2), column(rows, 1))
    assert.is_true(#rows >= 1000 and stats.dropped > 0)
    assert.equal(depth, #rows + stats.dropped)
    support.contains(notes, "more than 500 calls", "raise max_calls")
  end)

  it("loses no room to calls that never return", function()
    needs.real_speed()
    local count = 20 + 128 * #require("perfbpf.system.cpus").possible()
    local rows, stats = collect(("uretprobe:%s:same_forking"):format(PAIRED), call, paired("abandon", count),
      { max_calls = 4 })
    assert.same({ count, 1 }, column(rows, 1))
    assert.equal(0, stats.dropped)
  end)

  it("is not given the entry of a dead process whose id it has", function()
    needs.btf()
    needs.that(support.shell("readlink /proc/self/ns/pid"):find("4026531836"), "the initial pid namespace")
    local rows = collect(("uretprobe:%s:same_reborn"):format(PAIRED), call, paired("reuse"))
    assert.equal(1, #rows)
    assert.equal(rows[1][2], rows[1][1])
  end)

  it("has its own entry where one instruction is both", function()
    local rows = collect(("uretprobe:%s:nothing"):format(PAIRED), call, paired("empty", 3),
      { returns = "in_place" })
    assert.same({ 1, 2, 3 }, column(rows, 1))
  end)

  it("has its own entry among coroutines", function()
    local SWITCHING = returning.SWITCHING
    local rows = collect("uretprobe:" .. SWITCHING .. ":yielding", call, { SWITCHING, "yield_nested", "1" })
    assert.same({ 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2 }, column(rows, 1))
  end)

  it("has its own entry where exceptions leave other calls", function()
    local path = returning.throwing()
    local rows = collect("uretprobe:" .. path .. ":check", call, { path, "6" })
    assert.same({ 1, 1, 2, 2, 4, 4, 5, 5 }, column(rows, 1))
    assert.same(column(rows, 2), column(rows, 1))
  end)

  it("has its own entry in Go, while stacks move and goroutines change threads", function()
    local rows = collect("uretprobe:" .. returning.growing() .. ":main.deep", call, { returning.growing() })
    assert.equal(20 * 51, #rows)
    assert.same(column(rows, 2), column(rows, 1))
  end)

  it("gives each of two links its own words, those on the stack too", function()
    local seen <close> = assert(pb.map { type = "array", value = "s64", max_entries = 2 })
    local child <close> = assert(pb.spawn(paired("mixed", 1)))
    local event = ("uretprobe:%s:same_of_nine"):format(PAIRED)
    local _ <close> = assert(pb.probe(event, function() seen:add(0, k.arg(9) * 10 + k.arg(2)) end, child))
    local program <close> = assert(pb.program("uretprobe", function() seen:add(1, k.arg(3)) end))
    assert(program:attach_perf_event(event, child))
    child:wait()
    assert.same({ 92, 3 }, { seen:get(0), seen:get(1) })
  end)
end)

describe("a system call's exit", function()
  needs.in_each_test(function()
    needs.bpf()
    needs.tracepoints()
  end)

  it("has its entry's fields, with their types", function()
    local rows = collect("syscalls:sys_exit_openat", function(ctx)
      if k.user_string(ctx.filename) == "/no/such/file" then
        return ctx.dfd, k.arg(1), ctx.ret
      end
    end, paired("calls", 2))
    assert.same({ { AT_FDCWD, AT_FDCWD, -2 }, { AT_FDCWD, AT_FDCWD, -2 } }, rows)
  end)

  it("has them under a glob, where other calls lack them", function()
    local rows = collect("syscalls:sys_exit_*", function(ctx)
      if ctx.fd == NO_FD or ctx.fd == NO_FD + 1 then
        return ctx.fd, ctx.offset or -1, k.duration() > 0 and 1 or 0
      end
    end, paired("calls", 2))
    assert.same({ { NO_FD, 1, 1 }, { NO_FD + 1, -1, 1 }, { NO_FD, 2, 1 }, { NO_FD + 1, -1, 1 } }, rows)
  end)

  it("has them beside entries, and on raw_syscalls", function()
    local events = { "syscalls:sys_enter_getppid", "syscalls:sys_enter_lseek", "syscalls:sys_exit_lseek" }
    local rows = collect(events, function(ctx) return ctx.fd == NO_FD and ctx.offset end, paired("calls", 2))
    assert.same({ 1, 1, 2, 2 }, column(rows, 1))
    rows = collect("raw_syscalls:sys_exit", function(ctx)
      return k.arg(1) == NO_FD and ctx.args[2], ctx.ret
    end, paired("calls", 2))
    assert.same({ { 1, -9, 0 }, { 2, -9, 0 } }, rows)
  end)

  it("is paired each time that a call is restarted", function()
    local ERESTARTSYS = 512
    local rows = collect("syscalls:sys_exit_read", function(ctx) return ctx.count == 77 and ctx.ret end,
      paired("restart"))
    assert.same({ -ERESTARTSYS, 3 }, column(rows, 1))
  end)

  it("is skipped whole in the child of a fork, whose entry was its parent's", function()
    local runs <close> = assert(pb.map { type = "array", value = "s64", max_entries = 1 })
    local rows = collect("syscalls:sys_exit_clone", function(ctx)
      runs:add(0, 1)
      return k.duration(), ctx.ret > 0 and 1 or 0
    end, paired("abandon", 3))
    assert.same({ 1, 1, 1, 1 }, column(rows, 2))
    assert.equal(4, runs:get(0))
  end)

  it("is not given the entry of an exit, in a child that has the same task_struct", function()
    needs.real_speed()
    local CLONE = assert(require("perfbpf.system.syscalls").number("clone"))
    local rows = collect("raw_syscalls:sys_exit", function(ctx)
      return ctx.id == CLONE and k.duration(), ctx.ret
    end, paired("abandon", 300))
    assert.equal(301, #rows)
  end)

  it("keeps no room for exit, so the children of forks are no loss", function()
    local rows, stats = collect("syscalls:sys_exit_[ce][lx][oi][nt]*", k.duration, paired("abandon", 5),
      { max_calls = 1 })
    assert.same({ 6, 0 }, { #rows, stats.dropped })
  end)

  it("is not skipped if the finished function takes nothing from the entry", function()
    -- The execve that starts a command is entered before the command is the target.
    assert.equal(0, #collect("syscalls:sys_exit_execve", k.duration, paired("nothing")))
    local rows = collect("syscalls:sys_exit_execve", function(ctx)
      for round = 1, 100 do
        if round > 200 then
          return k.duration()
        end
      end
      return ctx.ret
    end, paired("nothing"))
    assert.equal(1, #rows)
  end)

  it("is paired where exec gives a thread another id", function()
    local rows = collect("syscalls:sys_exit_execve", function(ctx) return ctx.ret, k.duration() end,
      paired("exec"))
    assert.same({ 0 }, column(rows, 1))
  end)

  it("is paired with an entry on a CPU outside the target", function()
    needs.cpus(2)
    local rows = collect("syscalls:sys_exit_sched_setaffinity", function() return k.cpu(), k.arg(2) end,
      paired("migrate"), nil, 1)
    assert.same({ { 1, 128, 0 } }, rows)
  end)

  it("refuses what its entry lacks, and other events have no duration", function()
    refuses("syscalls:sys_exit_close", function() return k.arg(2) end, "entries_spec.lua:", "no argument 2")
    refuses("syscalls:sys_exit_openat", function(ctx) return ctx.filenam end, "did you mean 'filename'")
    refuses("syscalls:sys_enter_close", function() return k.duration() end, "has no duration")
  end)
end)

describe("a kretprobe", function()
  needs.in_each_test(function()
    needs.bpf()
    needs.pmu("kprobe")
  end)

  it("has its entry's arguments and its duration, by name and under a glob", function()
    for _, name in ipairs { "hrtimer_nanosleep", "hrtimer_nanoslee?" } do
      local rows, stats = collect("kretprobe:" .. name, call, paired("nap", 3))
      assert.same({ NAP * 10, NAP * 10, NAP * 10 }, column(rows, 1))
      for _, row in ipairs(rows) do
        assert.is_true(row[3] >= NAP * 10 and row[3] < NAP * 1000)
      end
      assert.equal(0, stats.dropped)
    end
  end)

  it("counts and notes the returns that the kernel misses", function()
    needs.that(#require("perfbpf.system.cpus").possible() <= 8, "so few CPUs that 64 calls are too many")
    local rows, stats, notes = collect("kretprobe:pipe_read", k.duration, paired("gather", 64))
    assert.is_true(stats.dropped > 0)
    assert.equal(64, #rows + stats.dropped)
    support.contains(notes, "the kernel missed a call's return", "fexit")
  end)
end)
