local errno = require "perfbpf.util.errno"
local many = require "spec.support.many"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local support = require "spec.support"
local syscalls = require "perfbpf.system.syscalls"

local k = pb.kernel
local ENTER, EXIT = "syscalls:sys_enter_", "syscalls:sys_exit_"
local DUP3, SPLICE = ENTER .. "dup3", ENTER .. "splice"
local EDOM = 33

--- With a modifier, an event keeps the kernel's own tracepoint.
local function through_perf(event)
  return { event, exclude_idle = true }
end

--- What the function gives at each of the workload's calls, as a list of up to 8 integers.
local function lists(events, list_of, steps)
  local child <close> = probing.spawn(steps, many.PATH)
  local seen <close> = assert(pb.map { type = "hash", key = "char[40]", value = "s64[8]" })
  local link <close> = assert(pb.probe(events, function(ctx)
    local list = list_of(ctx)
    if list then
      seen:set(k.probe(), list)
    end
  end, child, { count = false }))
  assert(child:wait())
  local by_name = {}
  for name, list in pairs(seen) do
    by_name[name] = { table.unpack(list) }
  end
  return by_name, link.program.type, #link.programs
end

describe("pb.probe on system calls", function()
  needs.in_each_test(function()
    needs.bpf()
    needs.tracepoints()
  end)

  it("serves them all with one program and one link, and counts each", function()
    local before = many.attachments()
    local all <close> = assert(pb.probe(ENTER .. "*", many.one))
    assert.same({ 1, 1 }, { #all.programs, many.attachments() - before })
    local sums, link = many.sums(ENTER .. "*", many.one, "arguments arguments")
    assert.same({ 2, 2, 2, 1 },
      { sums[DUP3], sums[SPLICE], sums[probing.GETPPID], sums[ENTER .. "exit_group"] })
    for name, count in pairs(link.counts) do
      assert.equal(sums[name] or 0, count, name)
    end
    assert.same({ errors = 0, dropped = 0, missed = 0, untracked = 0 }, link.stats)
  end)

  it("gives arguments the values and the types that the tracepoint gives", function()
    local function all(ctx)
      return { ctx.fd_in, ctx.off_in, ctx.fd_out, k.arg(4), k.arg(5), k.arg(6), ctx.__syscall_nr, 0 }
    end
    local expected = { [SPLICE] = { -1, -2, -3, 4 << 32, 5, 0xfffffffa, syscalls.number("splice"), 0 } }
    assert.same({ expected, "raw_tracepoint", 1 }, { lists(SPLICE, all, "arguments") })
    assert.same({ expected, "tracepoint", 1 }, { lists(through_perf(SPLICE), all, "arguments") })
  end)

  it("finds each call's own arguments in one program, and gives nil for those that it lacks", function()
    local function some(ctx)
      return { k.arg(1) or 77, k.arg(4) or 77, ctx.flags or 77, ctx.newfd or 77, 0, 0, 0, 0 }
    end
    local seen, _, programs = lists(ENTER .. "*", some, "arguments")
    assert.same({ 0xfffffffb, 77, -7, 0xfffffffa, 0, 0, 0, 0 }, seen[DUP3])
    assert.same({ -1, 4 << 32, 0xfffffffa, 77, 0, 0, 0, 0 }, seen[SPLICE])
    assert.same({ 77, 77, 77, 77, 0, 0, 0, 0 }, seen[probing.GETPPID])
    assert.equal(1, programs)
  end)

  it("refuses a field or an argument that none of the calls has", function()
    support.contains(support.refusal(pb.probe(DUP3, function(ctx) return ctx.newfs end)), "newfs", "newfd")
    support.contains(support.refusal(pb.probe(ENTER .. "dup*", function() return k.arg(4) end)),
      "no argument 4")
    support.contains(support.refusal(pb.probe(DUP3, function() return k.retval() end)), "ret")
  end)

  it("knows the number of every call that has a tracepoint, and sees the exits of denied ones", function()
    local function number(ctx) return k.retval() == -EDOM and ctx.__syscall_nr + 1 or nil end
    local numbers, link = many.sums(EXIT .. "*", number, "denied")
    for name in pairs(link.counts) do
      local call = name:sub(#EXIT + 1)
      assert.equal(not call:find("^ur?e?t?probe$") and syscalls.number(call) + 1 or nil, numbers[name], name)
    end
    -- The kernel's own tracepoint agrees on a call whose function has another name.
    local uname = EXIT .. "newuname"
    assert.same({ [uname] = numbers[uname] },
      (many.sums(through_perf(uname), number, "denied", { count = false })))
    assert.equal("uname", syscalls.name(numbers[uname] - 1))
    assert.same({}, (many.sums(ENTER .. "newuname", many.one, "denied")))
  end)

  it("gives raw_syscalls their fields", function()
    local splice = syscalls.number("splice")
    local function fields(ctx)
      if ctx.id == splice then
        local args, five = ctx.args, k.arg(5)
        return { args[1], args[2], args[five - 2], k.arg(4), args[5], args[6], #args, args[five + 2] or 77 }
      end
    end
    local expected = { 0x1ffffffff, -2, 0x3fffffffd, 4 << 32, 5, 0x6fffffffa, 6, 77 }
    assert.same({ { ["raw_syscalls:sys_enter"] = expected }, "raw_tracepoint", 1 },
      { lists("raw_syscalls:sys_enter", fields, "arguments") })
    local dup3 = syscalls.number("dup3")
    assert.same({ ["raw_syscalls:sys_exit"] = -errno.EINVAL },
      (many.sums("raw_syscalls:sys_exit", function(ctx) return ctx.id == dup3 and ctx.ret end, "arguments")))
  end)

  it("leaves out a 32-bit call, which only raw_syscalls sees", function()
    needs.that(needs.is_x86() and select(2, support.shell(many.PATH .. " narrow")) == 0,
      "32-bit calls on x86-64")
    assert.same({}, (many.sums({ ENTER .. "writev", EXIT .. "write*" }, many.one, "narrow")))
    local writev = syscalls.number("writev")
    local function first_five(ctx)
      return ctx.id == writev and { k.arg(1), k.arg(2), ctx.args[3], k.arg(4), k.arg(5), 0, 0, 0 }
    end
    assert.same({ ["raw_syscalls:sys_enter"] = { 11, 22, 33, 44, 55, 0, 0, 0 } },
      (lists("raw_syscalls:sys_enter", first_five, "narrow")))
  end)

  it("sees the call that a tracer has put in place of another", function()
    needs.that(needs.is_x86(), "x86-64")
    assert.same({ [probing.GETPPID] = 1, [EXIT .. "getppid"] = 1 },
      (many.sums({ "syscalls:*_getppid", "syscalls:*_getpgrp" }, many.one, "redirected")))
  end)

  it("keeps the tracepoint for a call whose number it does not know", function()
    local real_number = syscalls.number
    syscalls.number = function(name) return name ~= "dup3" and real_number(name) or nil end
    finally(function() syscalls.number = real_number end)
    local sums, link = many.sums({ DUP3, SPLICE }, function() return k.arg(3) end, "arguments")
    assert.same({ { [DUP3] = -7, [SPLICE] = -3 }, 2 }, { sums, link.programs })
    assert.same({ [DUP3] = 1, [SPLICE] = 1 }, link.counts)
  end)

  it("lets the link's program be attached again", function()
    local hits <close>, count = probing.tally()
    local link <close> = assert(pb.probe(DUP3, count, "self"))
    local child <close> = probing.spawn("arguments", many.PATH)
    assert(link.program:attach_perf_event(SPLICE, child))
    child:wait()
    assert.equal(1, hits:get(0))
  end)
end)
