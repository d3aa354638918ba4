local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local nobody = require "spec.support.nobody"
local pb = require "perfbpf"
local support = require "spec.support"

local PARANOID, as_nobody_at = nobody.PARANOID, nobody.at_level

describe("an unprivileged user", function()
  it("gets user-space counts, with a note", function()
    local output = as_nobody_at(2, [[
      local result = assert(pb.stat("page-faults,cs", { command = { "sleep", "0.01" } }))
      print(result.counts["page-faults"] > 10, result.counts.cs, #result.notes, result)
      print(pb.open("page-faults", nil, { strict = true }))
      print("quiet", #assert(pb.open("page-faults:u", nil, { strict = true })).notes)]])
    support.contains(output, "true\t0\t2\t", "note: counting user space only", "paranoid is 2",
      "CAP_PERFMON", "note: 'cs' counts 0", "nil\tstrict = true refuses", "quiet\t0")
  end)

  it("is told which permission each thing takes", function()
    local output = as_nobody_at(2, [[
      print(pb.open("page-faults:k"))
      print(pb.open("page-faults", { cpu = 0 }))
      print(pb.open("page-faults", { pid = 1 }))
      print(pb.perf_event_open("page-faults"))
      print(pb.features())]])
    support.contains(output,
      "'page-faults:k': counting in the kernel needs kernel.perf_event_paranoid <= 1, and it is 2",
      "'page-faults': watching whole CPUs or a cgroup needs kernel.perf_event_paranoid <= 0",
      "process 1, of user 0, may not be traced by you (user 65534)",
      "'page-faults': counting in the kernel needs", "(unprivileged)")
    assert.matches("software_events +yes\nkernel_counts +no +counting in the kernel needs", output)
    assert.matches("\nbpf +no +%S", output)
  end)

  it("is told of a fault in the attr, and not of a permission that it would also lack", function()
    local output = as_nobody_at(2, [[
      print(pb.open { "cpu-clock", sample_period = 100000, sample_type = "callchain|regs_user" })]])
    support.contains(output, "attr's sample_type regs_user,", "sample_regs_user")
  end)

  it("is never called privileged", function()
    local output = as_nobody_at(2, [[
      require("perfbpf.native").perf_event_open = function() return nil, "denied", 13 end
      print(pb.open("page-faults:u"))]])
    support.contains(output, "kernel.perf_event_paranoid (2) allows it", "security module")
    assert.is_nil(output:find("privileged"))
  end)

  it("is told which capability BPF lacks", function()
    needs.bpf()
    local source = [[print(pb.program("perf_event", function() end))]]
    support.contains(as_nobody_at(2, source), "BPF needs root", "has neither")
    support.contains(as_nobody_at(2, source, "--inh-caps=+cap_39 --ambient-caps=+cap_39"),
      "lacks CAP_PERFMON")
  end)

  it("is told when the kernel allows nothing", function()
    needs.that(file.integer(PARANOID) == 3, "kernel.perf_event_paranoid = 3")
    for _, options in ipairs { "", "--inh-caps=+cap_38 --ambient-caps=+cap_38" } do
      support.contains(as_nobody_at(3, [[print(pb.open("page-faults"))]], options),
        "any use of perf events needs kernel.perf_event_paranoid <= 2, and it is 3", "CAP_SYS_ADMIN")
    end
  end)

  it("counts everything with CAP_PERFMON", function()
    local output = as_nobody_at(2, [[
      print(#assert(pb.open("page-faults", { cpu = 0 })).notes, pb.features().privileged)]],
      "--inh-caps=+cap_38 --ambient-caps=+cap_38")
    assert.equal("0\ttrue\n", output)
  end)
end)

describe("pb.features", function()
  it("agrees with the machine, and gives a reason for each thing that is missing", function()
    needs.bpf()
    local found = pb.features()
    assert.equal(needs.has_hardware_counters(), found.hardware_counters)
    assert.equal(file.line("/sys/bus/event_source/devices/kprobe/type") ~= nil, found.kprobes)
    assert.is_true(found.software_events and found.cpu_wide and found.tracepoints and found.bpf)
    assert.equal(select(2, support.shell("command -v clang")) == 0, found.clang)
    for name, value in pairs(found) do
      assert.equal(value == false, found.reasons[name] ~= nil, name)
      support.contains(found, found.reasons[name] or "Linux " .. found.kernel)
    end
  end)
end)
