local errno = require "perfbpf.util.errno"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local profiles = require "spec.support.profiles"
local support = require "spec.support"

local PROGRAM = support.workload("blocking")
local PROBE = "uprobe:" .. PROGRAM .. ":probed"
local CALLERS = 5 -- the main thread, three others, and a child

local samples_in = profiles.weight_in

local function calls(event, count, options)
  needs.bpf()
  return assert(pb.profile(event, { command = { PROGRAM, "calls", count } }, options))
end

describe("pb.profile on a probe", function()
  needs.in_each_test(needs.libdw)

  for _, case in ipairs {
    { "uprobe:%s:probed", ";probed$" }, { "usdt:%s:blocking:probed", ";probed$" },
    { "uretprobe:%s:probed", "" },
  } do
    it("takes one whole stack for each hit in a command's threads and children: " .. case[1], function()
      local profile = calls(case[1]:format(PROGRAM), "40")
      assert.same({ CALLERS * 40, 0 }, { profile.samples, profile.lost })
      assert.equal(2 * 40, samples_in(profile, ";main;calls;call_often" .. case[2]))
      assert.equal(3 * 40, samples_in(profile, "^blocking;[^;]+;[^;]+;call_often" .. case[2]))
    end)
  end

  it("follows what a running process starts, and takes nothing from another of the same program", function()
    needs.bpf()
    local directory <close> = support.directory()
    local gate = directory.path .. "/gate"
    support.shell("mkfifo " .. gate)
    local server <close> = assert(pb.spawn { PROGRAM, "calls_when_told", "20", stdin = gate })
    assert(server:start())
    local input <close> = assert(io.open(gate, "w"))
    local script = ("%s calls 7; echo >%s; while grep -q '^State:.[^Z]' /proc/%d/status; do sleep 0.01; done")
      :format(PROGRAM, gate, server.pid)
    local profile = assert(pb.profile(PROBE, { pid = server.pid, command = { "sh", "-c", script } }))
    assert.equal(CALLERS * 20, profile.samples, input)
    assert.equal(2 * 20, samples_in(profile, ";main;calls_when_told;calls;call_often;probed$"))
  end)

  it("counts the hits that find a ring full, and says how to make samples smaller", function()
    needs.bpf()
    needs.kernel(6, 0) -- which counts the losses that no record follows
    local script = ("kill -STOP $PPID; %s calls 40; kill -CONT $PPID"):format(PROGRAM)
    local output = support.lua(([[
      local pb = require "perfbpf"
      local profile = assert(pb.profile(%q, { command = { "sh", "-c", %q } }, { pages = 128 }))
      print("hits", profile.samples + profile.lost)
    ]]):format(PROBE, script))
    support.contains(output, "hits\t200\n", "records were lost", "stack_size", 'unwind = "fp"')
  end)

  it("keeps to the threads that exist, with inherit = false", function()
    assert.equal(40, calls(PROBE, "40", { inherit = false }).samples)
  end)

  it("takes every nth hit of each CPU", function()
    local samples = calls(PROBE, "200", { period = 10 }).samples
    local cpus = tonumber((support.shell("nproc")))
    assert.is_true(samples <= 100 and samples > 100 - cpus, samples)
  end)

  it("says that a frequency covers only the threads that exist, or refuses it", function()
    support.contains(table.concat(calls(PROBE, "40", { frequency = 100 }).notes), "covers only", "period")
    local message = support.refusal(pb.profile(PROBE, { command = { PROGRAM, "calls", "1" } },
      { frequency = 100, strict = true }))
    support.contains(message, "strict", "covers only")
  end)

  it("falls back with a note where BPF is refused", function()
    needs.bpf()
    local output = support.lua(([[
      local pb = require "perfbpf"
      function pb.on_note() end
      local function run(options) return pb.profile(%q, { command = { %q, "calls", "40" } }, options) end
      local profile = assert(run())
      print(profile.samples, #profile.notes, profile.notes[1])
      print(run { strict = true })
    ]]):format(PROBE, PROGRAM), ("%s bpf %d"):format(support.workload("filtered"), errno.EPERM))
    assert.matches("^40\t1\t[^\n]*covers only[^\n]*seccomp[^\n]*\nnil\tstrict[^\n]*seccomp", output)
  end)

  it("follows a kprobe into a command's children", function()
    needs.bpf()
    needs.pmu("kprobe")
    local script = ("%s calls 1; true"):format(PROGRAM)
    local profile = assert(pb.profile("kprobe:kernel_clone", { command = { "sh", "-c", script } }))
    assert.equal(CALLERS - 1, samples_in(profile, "^blocking;.*;main;calls;.*;kernel_clone$"))
  end)
end)
