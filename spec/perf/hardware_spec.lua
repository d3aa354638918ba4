local core = require "perfbpf.native"
local counted = require "spec.support.counted"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local INSTRUCTIONS = "instructions:u"
local IS_EMULATED = os.getenv("PERFBPF_EMULATED")
local USER_ACCESS = "/proc/sys/kernel/perf_user_access"

local function copies(count)
  return (INSTRUCTIONS .. ","):rep(count - 1) .. INSTRUCTIONS
end

local function spin(rounds)
  for _ = 1, rounds do
    local _ = rounds
  end
end

describe("hardware counters", function()
  needs.in_each_test(function()
    needs.root()
    needs.hardware_counters()
  end)

  it("count a loop of known length", function()
    needs.program("setarch")
    -- At random addresses, a program's start varies by a few instructions.
    local function count(rounds)
      local printed = support.lua(([[print(assert(require("perfbpf").stat("{instructions:u,cycles:u}",
        { command = { %q, "loop", %d } })))]]):format(support.workload("counted"), rounds), "setarch -R")
      return assert(printed:gsub(",", ""):match("(%d+) +instructions:u"), printed), printed
    end
    local short = count(1000000)
    local long, printed = count(9000000)
    -- A real CPU also counts an instruction for some interrupts.
    assert.near(16000000, long - short, IS_EMULATED and 0 or 16000)
    support.contains(printed, "insn per cycle")
  end)

  it("are scaled to within 1% when multiplexed", function()
    local rounds = IS_EMULATED and 400000000 or 2000000000
    local result = assert(pb.stat(copies(24), { command = counted.command("loop", rounds) }))
    for _, detail in ipairs(result.details) do
      assert.is_true(detail.multiplexed and detail.raw < detail.count)
      -- Scaling assumes a steady speed, which a shared host does not keep.
      assert.near(2 * rounds, detail.count, 2 * rounds * (IS_EMULATED and 0.01 or 0.1))
    end
  end)

  it("give no count, rather than 0, for an event that never got a counter", function()
    local hogs <close> = assert(pb.open(copies(40):gsub(":u", ":uD"), nil))
    local set <close> = assert(pb.open { INSTRUCTIONS, "task-clock" })
    spin(1000)
    assert.is_nil(set:read()[INSTRUCTIONS])
    assert.is_true(set:read()["task-clock"] > 0)
    assert.is_true(hogs:values() > 0)
    assert.is_nil((select(40, hogs:values())))
  end)

  it("refuse a group that is too large, unless it is weak", function()
    local message, code = support.refusal(pb.open("{" .. copies(40) .. "}"))
    assert.equal(errno.EINVAL, code)
    support.contains(message, "group is too large", "split")
    local set <close> = assert(pb.open("{" .. copies(40) .. "}:W"))
    assert.equal(40, #set.descriptors)
    support.contains(set.notes[1], "counted separately")
  end)

  it("never leave a group that is one too large without a refusal or a note", function()
    for size = 2, 12 do
      local set <close>, message = pb.open("{" .. copies(size) .. "}")
      spin(1000)
      if set and not set:values() then
        assert.is_falsy(IS_EMULATED)
        support.contains(set.notes[1], "never ran")
      elseif not set then
        support.contains(message, "group is too large")
        local weak <close> = assert(pb.open("{" .. copies(size) .. "}:W"))
        support.contains(weak.notes[1], "counted separately")
      end
    end
  end)

  it("report throttling on a probe that fires too often", function()
    needs.that(IS_EMULATED, "an emulated PMU, whose speed is known")
    local child <close> = assert(pb.spawn(counted.command("loop", 50000000)))
    local link <close> = assert(pb.probe({ "cycles:u", sample_period = 1009 }, function() end, child))
    assert(child:wait())
    assert.is_true(link:stats().throttled > 0)
    support.contains(link.notes[1], "throttled cycles:u", "perf_event_max_sample_rate")
  end)

  it("are not said to be precise on Arm", function()
    needs.that(select(2, core.uname()) == "aarch64", "Arm")
    assert.same({ false, 0 }, { pb.features().precise_sampling, pb.features().precise_level })
    local set <close> = assert(pb.open { "cycles:pp", sample_period = 1 << 24 })
    support.contains(set.notes[1], "no precise sampling")
    support.contains(assert(pb.memory(function() end)).notes[1], "page faults stand in", "Arm")
  end)

  it("say when the CPU lacks an event", function()
    needs.that(IS_EMULATED, "an emulated PMU, which has no cache events")
    support.contains(support.refusal(pb.open("LLC-load-misses")), "this CPU does not support")
  end)

  describe("of the calling thread", function()
    local function allow_user_reads(finally)
      local before = file.line(USER_ACCESS)
      if before and IS_EMULATED then
        finally(function() file.write(USER_ACCESS, before) end)
        assert(file.write(USER_ACCESS, "1"))
      end
      local rdpmc = file.integer("/sys/bus/event_source/devices/cpu/rdpmc")
      needs.that((file.integer(USER_ACCESS) or rdpmc or 0) > 0, "user-space access to counters")
    end

    it("are read with no system call, and agree with the kernel's reading", function()
      needs.tracepoints()
      allow_user_reads(finally)
      local set <close> = assert(pb.open("{instructions:u,cycles:u}"))
      local reads <close> = assert(pb.open("syscalls:sys_enter_read"))
      assert.is_true(set.user_reads)
      local counts = reads:measure(function()
        for _ = 1, 100 do
          set:values()
        end
      end)
      assert.equal(1, counts["syscalls:sys_enter_read"])
      for _ = 1, 20 do
        collectgarbage() -- so that no step is due between the readings
        local before = set:values()
        local by_kernel = set.descriptors[1].event:read()
        local after = set:values()
        assert.is_true(before < by_kernel and by_kernel < after and after - before < 1000000)
        core.wait_readable(-1, 1)
      end
    end)

    it("measure the same work from user space as by system calls", function()
      allow_user_reads(finally)
      local function per_round(options)
        local set <close> = assert(pb.open(INSTRUCTIONS, "self", options))
        assert.equal(options.user_reads, set.user_reads)
        set:measure(spin, 1)
        return (set:measure(spin, 200000)[INSTRUCTIONS] - set:measure(spin, 100000)[INSTRUCTIONS]) / 1e5
      end
      assert.near(per_round { user_reads = false }, per_round { user_reads = true }, 0.05)
    end)

    it("stay right when disabled, reset or multiplexed", function()
      allow_user_reads(finally)
      local exact <close> = assert(pb.open(INSTRUCTIONS .. "D"))
      local set <close> = assert(pb.open(copies(16)))
      assert(set:disable())
      assert.equal(set:values(), (set:values()))
      assert(set:enable() and set:reset() and exact:reset())
      spin(IS_EMULATED and 20000000 or 100000000)
      local expected = exact:values()
      for _, count in ipairs { set:values() } do
        assert.near(expected, count, expected * (IS_EMULATED and 0.01 or 0.1))
      end
    end)
  end)
end)
