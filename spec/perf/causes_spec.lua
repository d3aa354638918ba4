local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local refusal = require "perfbpf.bpf.refusal"
local support = require "spec.support"

local OPEN, MAP = 'print(pb.open("page-faults"))', 'print(pb.map { type = "queue", value = "u32" })'

local function filtered(call, code, source)
  return (support.lua("local pb = require 'perfbpf' " .. source,
    ("%s %s %d"):format(support.workload("filtered"), call, code)))
end

local function load(section)
  needs.program("clang")
  return pb.load { source = ([[
    __attribute__((section("license"))) char LICENSE[] = "GPL";
    __attribute__((section("%s"))) int idle(void *context) { return 0; }]]):format(section) }
end

local function omits(text, ...)
  for _, part in ipairs { ... } do
    assert.is_nil(text:find(part, 1, true), text)
  end
end

describe("the cause of a refusal", function()
  needs.in_each_test(needs.bpf)

  it("is a seccomp filter only if that stops the call", function()
    support.contains(filtered("perf_event_open", errno.EPERM, OPEN), "seccomp", "forbids perf_event_open")
    local of_bpf = filtered("bpf", errno.EPERM, MAP)
    support.contains(of_bpf, "seccomp", "forbids bpf")
    omits(of_bpf, "root")
    needs.tracepoints()
    needs.that(select(2, core.uname()) == "x86_64", "x86-64, whose irq_work_exit may not be sampled")
    local of_sampling =
      filtered("none", errno.EPERM, 'print(pb.open { "irq_vectors:irq_work_exit", sample_period = 1 })')
    support.contains(of_sampling, "denies the attr's sample_period")
    omits(of_sampling, "seccomp")
  end)

  it("is not the kernel's configuration when a sandbox hides the call", function()
    for call, source in pairs { perf_event_open = OPEN, bpf = MAP } do
      local output = filtered(call, errno.ENOSYS, source)
      support.contains(output, "the sandbox")
      omits(output, "CONFIG_")
    end
  end)

  it("is not the user's privileges when root is refused a use of BPF", function()
    omits(select(2, refusal.of("cannot", errno.EPERM)), "root", "CAP_")
    needs.btf()
    local object <close>, message, code = load("fentry/do_nanosleep")
    needs.that(not object and code == errno.EPERM, "a kernel that forbids fentry")
    support.contains(message, "other programs load")
    omits(message, "root", "CAP_", "ulimit")
  end)

  it("is not the kernel's BTF when a name is wrong", function()
    needs.btf()
    local message = support.refusal(load("tp_btf/no_such_tracepoint"))
    support.contains(message, "no_such_tracepoint", "check the name")
    omits(message, "CONFIG_")
  end)

  it("comes with a call that takes the program", function()
    local object <close> = assert(load("raw_tp"))
    support.contains(support.refusal(object.programs.idle:attach()), "use program:attach_raw_tracepoint")
    assert(object.programs.idle:attach_raw_tracepoint("sched_switch")):close()
    local grouped <close> = assert(load("raw_tp/sched/sched_switch"))
    support.contains(support.refusal(grouped:attach()), "without the group")
  end)

  it("is not kernel.perf_event_paranoid when root is denied the kernel's counts", function()
    local open = core.perf_event_open
    finally(function() core.perf_event_open = open end)
    core.perf_event_open = function(attr, ...)
      if not attr.exclude_kernel then
        return nil, "denied", errno.EACCES
      end
      return open(attr, ...)
    end
    local set <close> = assert(pb.open("page-faults"))
    support.contains(set.notes[1], "user space only", "security module")
    omits(set.notes[1], "as root")
  end)
end)
