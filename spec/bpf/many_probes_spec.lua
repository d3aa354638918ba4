local errno = require "perfbpf.util.errno"
local many = require "spec.support.many"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local support = require "spec.support"

local k = pb.kernel
local ENTRY, RETURN = "uprobe:" .. many.PATH .. ":", "uretprobe:" .. many.PATH .. ":"

-- Without uprobe_multi each site takes a tenth of a second to close, so fewer are used.
local HAS_MULTI = needs.has_kernel(6, 6)
local STEPS, LAST = HAS_MULTI and "step_[1-4]?" or "step_1[0-4]", HAS_MULTI and 49 or 14
local WITH_ATOMIC = HAS_MULTI and "step_[1-4a]*" or "step_[1a][0-4t]*"

local function by_step(prefix, value_of)
  local expected = {}
  for number = 10, LAST do
    expected[prefix .. "step_" .. number] = value_of(number)
  end
  return expected
end

local function calls(number) return number end

describe("pb.probe on many functions", function()
  needs.in_each_test(probing.needs_uprobes)

  it("tells them apart, and counts each, in the target's threads and children", function()
    local sums, link = many.sums(ENTRY .. STEPS, function() return k.arg(1) end, "steps thread child",
      { count = true })
    assert.same(by_step(ENTRY, function(number) return 3 * number * number end), sums)
    assert.same(by_step(ENTRY, function(number) return 3 * number end), link.counts)
    assert.equal(needs.has_kernel(5, 15) and 1 or LAST - 9, link.programs)
    assert.equal(ENTRY .. STEPS, link.name:match("^(.*), for "))
  end)

  it("takes one program and, where the kernel can, one link", function()
    local before = many.attachments()
    local link <close> = assert(pb.probe(ENTRY .. WITH_ATOMIC, many.one))
    assert.same({ 1, HAS_MULTI and 1 or LAST - 9 }, { #link.programs, many.attachments() - before })
  end)

  it("sees their returns, in either way", function()
    needs.decoder()
    for _, returns in ipairs { "kernel", "in_place" } do
      assert.same(by_step(RETURN, function(number) return -number * number end),
        (many.sums(RETURN .. STEPS, function() return k.retval() end, "steps", { returns = returns })))
    end
  end)

  it("keeps to a process's threads with inherit = false", function()
    assert.same(by_step(ENTRY, function(number) return 2 * number end),
      (many.sums(ENTRY .. STEPS, many.one, "steps thread child", { inherit = false })))
  end)

  it("leaves out a glob's site that the kernel refuses, though nothing runs the file yet", function()
    local sums, link = many.sums(ENTRY .. WITH_ATOMIC, many.one, "steps", { count = true })
    assert.same(by_step(ENTRY, calls), sums)
    assert.same(sums, link.counts)
    support.contains(link.notes, WITH_ATOMIC .. " leaves out step_atomic (the kernel cannot probe there)")
  end)

  it("refuses such a site if it is named, if it is all there is, and under strict", function()
    support.contains(support.refusal(pb.probe(ENTRY .. "step_atomic", many.one)), "step_atomic")
    support.contains(support.refusal(pb.probe(ENTRY .. "step_a*", many.one)), "step_atomic")
    support.contains(support.refusal(pb.probe({ ENTRY .. "step_a*", ENTRY .. "step_10" }, many.one)),
      "step_atomic")
    support.contains(support.refusal(pb.probe(ENTRY .. "step_[1a][0t]*", many.one, nil, { strict = true })),
      "strict = true", "step_atomic")
  end)

  it("refuses an AVX instruction that the kernel would skip", function()
    needs.that(needs.is_x86(), "x86-64")
    local message, code = support.refusal(pb.probe(ENTRY .. "store_vector", many.one))
    support.contains(message, "AVX instruction at store_vector+0")
    assert.equal(errno.EOPNOTSUPP, code)
    local sums, link = many.sums(ENTRY .. "st*_[v1][e0]*", many.one, "vector steps")
    assert.same({ [ENTRY .. "step_10"] = 10 }, sums)
    support.contains(link.notes, "store_vector")
  end)

  it("sets the semaphores of USDT probes, and reads each site's own arguments", function()
    local usdt = "usdt:" .. probing.PATH .. ":demo:"
    local function first() return k.probe() == usdt .. "guarded" and 1 or k.arg(1) end
    assert.same({ [usdt .. "tick"] = 3003, [usdt .. "guarded"] = 3 },
      (many.sums({ usdt .. "t*", usdt .. "guarded" }, first, "usdt 3", nil, probing.PATH)))
  end)

  it("takes kinds mixed, once each however they overlap, and under their own names", function()
    local exit = "sched:sched_process_exit"
    local sums, link = many.sums({
      "syscalls:sys_enter_getpp*", probing.GETPPID, { probing.WORK, name = "work" }, exit, "page-faults",
    }, many.one, "call 5", nil, probing.PATH)
    local faults = link.counts["page-faults"]
    assert.is_true(faults > 0)
    assert.same({ [probing.GETPPID] = 5, [probing.WORK] = 5, [exit] = 1, ["page-faults"] = faults }, sums)
    assert.same({ [probing.GETPPID] = 5, work = 5, [exit] = 1, ["page-faults"] = faults }, link.counts)
  end)

  it("leaves to a perf event the count that a modifier narrows", function()
    local sums, link = many.sums({ "sched:sched_process_exit:u", probing.GETPPID }, many.one, "arguments")
    assert.same({ ["sched:sched_process_exit"] = 1, [probing.GETPPID] = 1 }, sums)
    assert.same({ ["sched:sched_process_exit:u"] = 0, [probing.GETPPID] = 1 }, link.counts)
  end)

  it("shares a program among tracepoints, unless a field that it reads lies elsewhere", function()
    local events = { "sched:sched_process_exec", "sched:sched_process_exit" }
    local link <close> = assert(pb.probe(events, many.one, nil, { count = false }))
    assert.equal(1, #link.programs)
    local sums, split = many.sums(events, function(ctx)
      return (ctx.pid == k.global_pid() and 1 or 0) + (ctx.old_pid and 10 or 0)
    end, "")
    assert.same({ { [events[1]] = 11, [events[2]] = 1 }, 2 }, { sums, split.programs })
    support.contains(support.refusal(pb.probe(events, function(ctx) return ctx.pdi end)), "pdi", events[1])
  end)
end)

describe("pb.probe on many kernel functions", function()
  needs.in_each_test(function()
    needs.bpf()
    needs.pmu("kprobe")
  end)
  local PREFIX = needs.is_x86() and "__x64_sys_" or "__arm64_sys_"

  it("tells their entries and their returns apart", function()
    local entry = "kprobe:" .. PREFIX
    local sums, link = many.sums({ entry .. "dup*", entry .. "spl*" }, many.one, "arguments arguments")
    assert.same({ { [entry .. "dup3"] = 2, [entry .. "splice"] = 2 }, 0 }, { sums, link.stats.errors })
    local function result() return k.retval() end
    assert.same({ ["kretprobe:" .. PREFIX .. "dup3"] = -errno.EINVAL },
      (many.sums("kretprobe:" .. PREFIX .. "dup*", result, "arguments")))
  end)

  it("takes one link where the kernel has fprobe", function()
    local symbols <close> = assert(io.open("/proc/kallsyms"))
    needs.that(symbols:read("a"):find(" register_fprobe_ips\n", 1, true), "a kernel with fprobe")
    local before = many.attachments()
    local _ <close> = assert(pb.probe("kprobe:vfs_*", many.one, "self"))
    assert.equal(1, many.attachments() - before)
  end)

  it("gives the k.ip() that one probe would", function()
    local function ip() return k.ip() end
    local name = "kprobe:" .. PREFIX .. "dup3"
    assert.same(many.sums(name, ip, "arguments"), (many.sums(name:sub(1, -2) .. "*", ip, "arguments")))
  end)
end)

describe("pb.links", function()
  needs.in_each_test(needs.bpf)

  it("lists the script's open links, and none of the library's own", function()
    local child <close> = probing.spawn("call 1")
    local earlier = #pb.links()
    local first <close> = assert(pb.probe("syscalls:sys_enter_getp?id", many.one, child))
    local program <close> = assert(pb.program("raw_tracepoint", many.one))
    local second = assert(program:attach_raw_tracepoint("sched_process_exec"))
    local links = pb.links()
    assert.equal(earlier + 2, #links)
    assert.is_true(links[earlier + 1] == first and links[earlier + 2] == second)
    support.contains(tostring(links), "attached to", "2  syscalls:sys_enter_getp?id, for",
      "1  sched_process_exec")
    second:close()
    assert.equal(earlier + 1, #pb.links())
    support.contains(tostring(links), "sched_process_exec (closed)")
  end)

  it("shows a link's failed runs when it is printed", function()
    local child <close> = probing.spawn("arguments", many.PATH)
    local link <close> = assert(pb.probe(probing.GETPPID, function() error("no") end, child))
    assert(child:start())
    repeat until child:poll()
    support.contains(tostring(link), "runs of the function ended here")
  end)

  it("keeps the name of a long list short", function()
    local events = {}
    for index, call in ipairs { "dup", "dup3", "fsync", "flock", "fchdir", "tee" } do
      events[index] = "syscalls:sys_exit_" .. call
    end
    local link <close> = assert(pb.probe(events, many.one, "self"))
    support.contains(link.name, table.concat(events, ",", 1, 3) .. " and 3 more, for ")
  end)
end)
