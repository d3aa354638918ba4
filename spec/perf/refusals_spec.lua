local Set = require "perfbpf.perf.set"
local core = require "perfbpf.native"
local counted = require "spec.support.counted"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local function refused(events, code, ...)
  local message, actual = support.refusal(pb.open(events))
  support.contains(message, ...)
  assert.equal(code, actual)
end

-- Makes the kernel refuse the attrs for which `objects` gives an errno, until the test ends.
local function pretend(finally, objects)
  local open = core.perf_event_open
  finally(function() core.perf_event_open = open end)
  core.perf_event_open = function(attr, ...)
    local code = objects(attr)
    if code then
      return nil, "refused", code
    end
    return open(attr, ...)
  end
end

describe("a refusal", function()
  needs.in_each_test(needs.root)

  it("says that there is no PMU, and fails the whole set", function()
    needs.no_hardware_counters()
    refused("page-faults,cycles", errno.ENOENT, "'cycles'", "no hardware PMU", "cpu-clock")
  end)

  it("names the limit on the frequency", function()
    local most = file.integer("/proc/sys/kernel/perf_event_max_sample_rate")
    refused({ "cpu-clock", sample_freq = most + 1 }, errno.EINVAL,
      "kernel.perf_event_max_sample_rate, which is " .. most)
  end)

  it("says that a PMU only counts, or cannot tell modes apart", function()
    needs.pmu("msr")
    refused({ "msr/tsc/", sample_period = 1000 }, errno.EINVAL, "msr PMU only counts", "pb.stat")
    refused("msr/tsc/u", errno.EINVAL, "exclude_hv, exclude_kernel", "modifiers")
  end)

  it("finds the field at fault among innocent ones", function()
    refused({ "cs", sample_period = 1, sample_type = { "ip", "regs_user", "tid" }, comm = true },
      errno.EINVAL, "attr's sample_type regs_user,", "sample_regs_user")
  end)

  it("names the version that a field needs", function()
    needs.that(not needs.has_kernel(6, 3), "a kernel older than 6.3")
    refused({ "cs", config3 = 1 }, errno.E2BIG, "config3 needs Linux 6.3")
  end)

  it("names a field that is newer than the kernel", function()
    pretend(finally, function(attr) return attr.config4 ~= 0 and errno.E2BIG end)
    refused({ "cs", config4 = 1, exclude_idle = true }, errno.E2BIG, "field config4 is newer")
  end)

  it("names the best precise level, which :P takes", function()
    pretend(finally, function(attr) return attr.precise_ip > 1 and errno.EOPNOTSUPP end)
    refused({ "cpu-clock:ppp", sample_freq = 9 }, errno.EOPNOTSUPP, "no precise level 3", "use :p,")
    local set <close> = assert(pb.open("cpu-clock:P"))
    assert.equal(1, set.descriptors[1].attr.precise_ip)
  end)

  it("says that a group is too large", function()
    needs.real_speed()
    needs.that(core.limit("nofile") > 2200 and needs.has_kernel(6, 7), "2,200 descriptors on Linux 6.7")
    refused("{" .. ("cs,"):rep(2100) .. "cs}", errno.E2BIG, "group is too large", "split")
  end)

  it("explains breakpoints", function()
    needs.that(select(2, core.uname()) == "x86_64", "x86's debug registers")
    refused("mem:0x1001/8:w", errno.EINVAL, "multiple of its length")
    refused("mem:0x1000/8:r", errno.EINVAL, "use rw")
    refused(("mem:0x1000/8:w,"):rep(4) .. "mem:0x1008/8:w", errno.ENOSPC, "breakpoint registers")
  end)

  it("names an event or a PMU that the kernel lacks", function()
    refused({ type = "software", config = 999 }, errno.ENOENT, "no software event with config 999")
    refused({ type = 9999 }, errno.ENOENT, "no PMU of type 9999")
  end)
end)

describe("a fallback", function()
  needs.in_each_test(needs.root)

  it("drops the optional bits that an old kernel refuses, with a note", function()
    pretend(finally, function(attr) return attr.read_format & 16 ~= 0 and errno.EINVAL end)
    local sampled = { "page-faults", sample_period = 1000, ksymbol = true }
    local set <close> = assert(pb.open(sampled))
    support.contains(set.notes[1], "older than Linux 6.0")
    assert.is_true(set.descriptors[1].attr.ksymbol)
    support.contains(support.refusal(pb.open(sampled, nil, { strict = true })), "strict", "6.0")
  end)

  it("never drops a field that changes what is counted", function()
    pretend(finally, function(attr) return attr.exclude_idle and errno.EINVAL end)
    refused({ "cpu-clock", exclude_idle = true }, errno.EINVAL, "exclude_idle")
  end)

  it("leaves nothing open when preparing a descriptor fails or raises", function()
    local specs = assert(require("perfbpf.event").parse("cs,dummy"))
    local target, seen = require("perfbpf.system.target").resolve { cpu = "all" }, nil
    for _, fail in ipairs { error, function() return nil, "no", errno.EIO end } do
      pcall(Set.open, specs, target, { prepare = function(descriptor)
        seen = descriptor
        return fail()
      end })
      assert.is_true(seen.event:is_closed())
    end
  end)
end)

describe("the limit on descriptors", function()
  local function open_under(limit, options)
    needs.root()
    local server <close> = counted.serve()
    server:run("threads", 39)
    return support.lua(([[
      local core = require "perfbpf.native"
      local before = #core.list_directory("/proc/self/fd")
      local set, message, code = require("perfbpf").open("cs,faults,dummy", { pid = %d }, %s)
      print(set and #set.descriptors or message, code, #core.list_directory("/proc/self/fd") - before)
    ]]):format(server.pid, options), "ulimit " .. limit .. " &&")
  end

  it("is raised as far as allowed, with a note", function()
    support.contains(open_under("-S -n 64"), "limit on descriptors (ulimit -n) from 64", "120\tnil\t120")
    support.contains(open_under("-S -n 64", "{ strict = true }"), "strict", "\t24\t0")
  end)

  it("is otherwise named with the number needed, and nothing leaks", function()
    support.contains(open_under("-n 64"), "120 descriptors", "its limit is 64", "ulimit -n", "\t24\t0")
  end)
end)
