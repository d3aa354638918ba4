-- What holds for a list of events, whatever their kind: repeats, refused sites, and fields that some lack.
local errno = require "perfbpf.util.errno"
local event = require "perfbpf.event"
local kernel = require "perfbpf.types.kernel"
local many = require "spec.support.many"
local needs = require "spec.support.needs"
local pairing = require "spec.support.pairing"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local support = require "spec.support"

local k = pb.kernel

local function names_of(events)
  local names = {}
  for index, spec in ipairs(assert(event.parse(events))) do
    names[index] = spec.name
  end
  return names
end

describe("repeats in a list of events", function()
  needs.in_each_test(needs.tracepoints)
  local GLOB = "syscalls:sys_enter_getpp*"

  it("are dropped if a glob has made them", function()
    assert.same({ probing.GETPPID }, names_of { GLOB, probing.GETPPID })
    assert.same({ probing.GETPPID }, names_of { GLOB, GLOB })
  end)

  it("stay if they are named outright, or have settings of their own", function()
    assert.same({ probing.GETPPID, probing.GETPPID .. "#2" }, names_of { probing.GETPPID, probing.GETPPID })
    assert.same({ probing.GETPPID, probing.GETPPID .. ":u" }, names_of { GLOB, probing.GETPPID .. ":u" })
  end)
end)

describe("a glob of system calls", function()
  it("has its ids read only if it takes perf events", function()
    needs.bpf()
    needs.tracepoints()
    local plain <close> = assert(pb.probe("syscalls:sys_enter_getp?id", many.one, "self"))
    assert.is_true(plain.specs[1].lacks_id)
    local sums = many.sums({ "syscalls:sys_enter_getp?id", exclude_hv = true }, many.one, "arguments")
    assert.same({ [probing.GETPPID] = 1 }, sums)
  end)
end)

describe("the word that tells a 32-bit system call", function()
  it("is read where the kernel's BTF has it", function()
    needs.that(needs.is_x86(), "x86-64")
    needs.btf()
    local first, offsets = assert(kernel.task()).fields[1], {}
    for _, field in ipairs(first.type.fields) do
      offsets[field.name] = field.offset
    end
    assert.same({ "thread_info", 0 }, { first.name, first.offset })
    assert.equal(offsets.status, require("perfbpf.bpf.syscall_registers").status_offset())
  end)
end)

describe("raw tracepoints", function()
  needs.in_each_test(function()
    needs.bpf()
    needs.btf()
  end)
  local EVENTS = { "rawtracepoint:sched_process_fork", "rawtracepoint:sched_process_exit" }

  it("give nil for an argument that only others of the list have", function()
    local rows = pairing.collect(EVENTS, function(ctx) return ctx.parent and 1 or 2 end,
      pairing.command("abandon", 1))
    assert.same({ 1, 2, 1, 2, 2 }, pairing.column(rows, 1))
  end)

  it("name that as the cause when the function uses it", function()
    local _, link = many.sums(EVENTS, function(ctx) return ctx.parent.pid end, "")
    support.contains(link.notes, "an argument that this event lacks")
  end)

  it("refuse a glob whole when the descriptors run out", function()
    local output = support.lua([[
      print(select(3, require("perfbpf").probe("rawtracepoint:sched_*", function() end)))]], "ulimit -n 24;")
    assert.equal(errno.EMFILE .. "\n", output)
  end)

  it("are one kind of program under both spellings", function()
    local seen <close> = assert(pb.map { type = "array", value = "s64", max_entries = 1 })
    local own = require("perfbpf.native").getpid()
    for _, kind in ipairs { "raw_tracepoint", "rawtracepoint" } do
      local program <close> = assert(pb.program(kind, function(ctx)
        seen:add(0, k.pid() == own and ctx.parent.pid == k.global_tid() and 1 or 0)
      end))
      assert(program:attach_raw_tracepoint("sched_process_fork"))
      os.execute("exit")
    end
    assert.equal(2, seen:get(0))
  end)
end)
