-- The events fentry, fexit and rawtracepoint.
local core = require "perfbpf.native"
local has_trampolines = require "spec.support.has_trampolines"
local needs = require "spec.support.needs"
local pairing = require "spec.support.pairing"
local pb = require "perfbpf"
local support = require "spec.support"

local k = pb.kernel
local NAP, NO_FD = pairing.NAP, pairing.NO_FD
local collect, column, paired, refuses = pairing.collect, pairing.column, pairing.command, pairing.refuses
local EBADF = 9

local function nothing() end

local function needs_btf()
  needs.bpf()
  needs.btf()
end

describe("a raw tracepoint", function()
  needs.in_each_test(needs_btf)

  it("runs for the target alone, with its arguments by number and by name", function()
    local other <close> = assert(pb.spawn(paired("abandon", 2)))
    local hits <close> = assert(pb.map { type = "array", value = "s64", max_entries = 1 })
    local link <close> =
      assert(pb.probe("rawtracepoint:sched_process_exit", function() hits:add(0, 1) end, "self"))
    other:wait()
    assert.same({ 0, 0 }, { hits:get(0), link:stats().errors })
    local rows = collect("rawtracepoint:sched_process_fork", function(ctx)
      return ctx.parent.pid - k.global_tid(), ctx.child.real_parent.tgid - k.global_pid(), k.arg(1) - k.task()
    end, paired("abandon", 1))
    assert.same({ { 0, 0, 0 }, { 0, 0, 0 } }, rows)
  end)

  it("may be a glob, of which those that lack an argument are left out", function()
    local WHICH = { ["rawtracepoint:sched_process_fork"] = 1, ["rawtracepoint:sched_process_exit"] = 2 }
    local rows = collect("rawtracepoint:sched_process_[fe][ox][ri]?", function() return WHICH[k.probe()] end,
      paired("abandon", 1))
    assert.same({ 1, 2, 1, 2, 2 }, column(rows, 1))
    local _, notes
    rows, _, notes = collect("rawtracepoint:sched_process_f*", function() return k.arg(2) end,
      paired("abandon", 1))
    assert.equal(2, #rows)
    support.contains(notes, "leaves out sched_process_free", "an argument that this tracepoint does not have")
  end)

  it("is refused with the nearest names, or with its form", function()
    refuses("rawtracepoint:sched_swich", nothing, "sched_switch")
    refuses("rawtracepoint:sched_swich*", nothing, "sched_switc*")
    refuses("rawtracepoint:sched:sched_switch", nothing, "without the")
    refuses("rawtracepoint:task_rename", function(ctx) return ctx.tsak end, "task")
  end)

  it("is no event to count without a program", function()
    support.contains(support.refusal(pb.open("rawtracepoint:sched_switch")), "no perf event", "pb.count")
  end)

  it("can be compiled first, and counts its hits if asked", function()
    local seen <close> = assert(pb.map { type = "array", value = "s64", max_entries = 1 })
    local program <close> = assert(pb.program("rawtracepoint", function(ctx)
      seen:add(0, ctx.parent.pid == k.global_tid() and 1 or 0)
    end))
    local child <close> = assert(pb.spawn(paired("abandon", 2)))
    local link =
      assert(program:attach_perf_event("rawtracepoint:sched_process_fork", child, { count = true }))
    child:wait()
    assert.same({ 3, 3 }, { seen:get(0), link:read()["rawtracepoint:sched_process_fork"] })
  end)
end)

describe("fentry and fexit", function()
  it("name the remedy where the kernel has none", function()
    needs_btf()
    needs.that(not has_trampolines(), "a kernel that refuses fentry")
    for _, name in ipairs { "hrtimer_nanosleep", "hrtimer_nanosleep*" } do
      refuses("fentry:" .. name, nothing, "use kprobe: instead")
      refuses("fexit:" .. name, nothing, "use kretprobe: instead")
    end
  end)

  it("refuse a misspelt function with the nearest, and a glob that is too wide", function()
    needs_btf()
    needs.kernel(5, 12)
    refuses("fentry:hrtimer_nanoslep", nothing, "hrtimer_nanosleep")
    refuses("fexit:*_*", nothing, "narrow it")
    refuses("fentry:vfs_read+4", nothing, "write it as")
  end)

  describe("where the kernel has them", function()
    needs.in_each_test(function()
      needs_btf()
      needs.that(has_trampolines(), "a kernel that allows fentry")
    end)

    it("give arguments by number and by name, pointers too", function()
      local rows = collect("fentry:ksys_lseek", function(ctx)
        return ctx.fd == NO_FD and ctx.offset, k.arg(1), k.arg(2)
      end, paired("calls", 2))
      assert.same({ { 1, NO_FD, 1 }, { 2, NO_FD, 2 } }, rows)
      rows = collect("fentry:do_sys_openat2", function(ctx)
        return ctx.filename == "/no/such/file" and ctx.dfd, ctx.how.mode, k.arg(3) & 7
      end, paired("calls", 1))
      assert.same({ { -100, 0, 0 } }, rows)
    end)

    it("give the result, and the duration of calls that overlap", function()
      local rows = collect("fexit:ksys_lseek", function(ctx)
        return ctx.fd == NO_FD and ctx.offset, ctx.retval, k.retval()
      end, paired("calls", 2))
      assert.same({ { 1, -EBADF, -EBADF }, { 2, -EBADF, -EBADF } }, rows)
      local stats
      rows, stats = collect("fexit:hrtimer_nanosleep", function(ctx) return ctx.rqtp, k.duration() end,
        paired("nap", 40))
      assert.same({ 40, 0 }, { #rows, stats.dropped })
      for _, row in ipairs(rows) do
        assert.is_true(row[1] == NAP * 10 and row[2] >= row[1] and row[2] < NAP * 1000)
      end
    end)

    it("take a glob, whose functions may call each other", function()
      local WHICH = { ["fexit:do_nanosleep"] = 1, ["fexit:hrtimer_nanosleep"] = 2 }
      local rows = collect("fexit:[dh][or]*_nanosleep", function() return WHICH[k.probe()], k.duration() end,
        paired("nap", 1))
      assert.same({ 1, 2 }, column(rows, 1))
      assert.is_true(rows[1][2] > NAP * 9 and rows[2][2] > rows[1][2])
    end)

    it("give nil for an argument that only others of the list have", function()
      local rows = collect({ "fentry:hrtimer_nanosleep", "fentry:do_nanosleep" },
        function(ctx) return ctx.rqtp or 0 end, paired("nap", 1))
      assert.same({ NAP * 10, 0 }, column(rows, 1))
    end)

    it("reach the functions of modules", function()
      needs.that(core.stat("/sys/kernel/btf/loop") and core.stat("/dev/loop0"), "the module loop, with BTF")
      local seen <close> = assert(pb.map { type = "array", value = "s64", max_entries = 1 })
      local _ <close> = assert(pb.probe({ "fentry:lo_release", "fexit:loop:lo_release" }, function(ctx)
        seen:add(0, ctx.disk.disk_name == "loop0" and 1 or 100)
      end, "self"))
      assert(io.open("/dev/loop0")):close()
      assert.equal(2, seen:get(0))
    end)

    it("leave out of a glob what the kernel cannot probe", function()
      local link <close> = assert(pb.probe("fentry:seq_p[ru][it]*", nothing, "self"))
      support.contains(table.concat(link.notes), "leaves out seq_printf")
      refuses("fentry:seq_printf", nothing, "use kprobe: instead")
    end)

    it("refuse an argument or a result that the function lacks", function()
      refuses("fentry:ksys_lseek", function() return k.arg(4) end, "has 3 arguments")
      refuses("fexit:ksys_sync", function() return k.retval() end, "returns nothing")
    end)
  end)
end)
