local core = require "perfbpf.native"
local counted = require "spec.support.counted"
local errno = require "perfbpf.util.errno"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local GETPID = "syscalls:sys_enter_getpid"

local function hit(times)
  for _ = 1, times do
    core.getpid()
  end
end

describe("pb.perf_event_open", function()
  counted.keep_open(setup, teardown, GETPID)

  it("adds nothing: it is enabled, disabled and reset by the caller", function()
    needs.tracepoints()
    local event <close> = assert(pb.perf_event_open(pb.attr { GETPID, disabled = true }, 0, -1))
    hit(1)
    assert(event:enable())
    hit(5)
    assert(event:disable())
    hit(1)
    assert.same({ 5, { value = 5 } }, { event:read() })
    support.contains(event, GETPID, "descriptor " .. event:fileno(), ": 5")
    assert(event:reset())
    assert.equal(0, (event:read()))
  end)

  it("reads a group with what read_format asks for", function()
    needs.tracepoints()
    local format = { "group", "id", "total_time_enabled", "total_time_running" }
    local leader <close> = assert(pb.perf_event_open { GETPID, read_format = format, disabled = true })
    local member <close> = assert(pb.perf_event_open("dummy", 0, -1, leader, 0))
    assert(leader:enable(true))
    hit(3)
    local count, reading = leader:read()
    assert.equal(3, count)
    assert.same({ { value = 3, id = leader:id() }, { value = 0, id = member:id() } },
      { table.unpack(reading) })
    assert.is_true(reading.time_enabled > 0 and reading.time_running == reading.time_enabled)
  end)

  it("filters a tracepoint", function()
    needs.tracepoints()
    for filter, expected in pairs { ["common_pid > 0"] = 4, ["common_pid == 0"] = 0 } do
      local event <close> = assert(pb.perf_event_open(GETPID))
      support.contains(support.refusal(event:set_filter("no_field == 1")), "SET_FILTER")
      assert(event:set_filter(filter))
      hit(4)
      assert.equal(expected, (event:read()))
    end
  end)

  it("changes the period, pauses and redirects its output, and stops after a refresh", function()
    needs.tracepoints()
    local attr = pb.attr { GETPID, sample_period = 1000, sample_type = { "tid" } }
    local event <close> = assert(pb.perf_event_open(attr))
    local reader <close> = assert(event:reader())
    local function samples(times)
      hit(times)
      local seen = 0
      for record in reader:records() do
        seen = seen + (record.kind == "sample" and 1 or 0)
      end
      return seen
    end
    samples(1) -- older kernels sample a tracepoint's first hit, whatever the period
    assert.equal(0, samples(10))
    assert(event:period(1))
    assert.equal(10, samples(10))
    assert(event:pause_output())
    assert.equal(0, samples(10))
    assert(event:pause_output(false))
    assert(event:disable())
    attr.sample_period, attr.disabled = 1, true
    local other <close> = assert(pb.perf_event_open(attr))
    assert(other:set_output(event))
    assert(other:refresh(3))
    assert.equal(3, samples(10))
  end)

  it("takes a BPF program, and lists it", function()
    needs.bpf()
    needs.tracepoints()
    local program <close> = assert(require("perfbpf.bpf.program").from_instructions {
      type = "tracepoint", name = "pass", instructions = string.pack("<i8i8", 1 << 32 | 0xb7, 0x95),
    })
    local event <close> = assert(pb.perf_event_open(GETPID))
    assert(event:set_bpf(program))
    support.contains(" " .. table.concat(event:query_bpf(), " ") .. " ", " " .. program:info().id .. " ")
  end)

  it("moves a breakpoint", function()
    needs.root()
    needs.real_speed()
    local server <close> = counted.serve()
    local address = tonumber((server:run("address", 1)))
    local attr = pb.attr(("mem:0x%x/8:w:u"):format(address + 4096))
    local event <close> = assert(pb.perf_event_open(attr, server.pid))
    server:run("marks", 2)
    attr.bp_addr = address
    assert(event:modify_attributes(attr))
    server:run("marks", 5)
    assert.equal(5, (event:read()))
  end)

  it("gives the kernel's errno with the cause", function()
    needs.root()
    local message, code = support.refusal(pb.perf_event_open("page-faults", -1, -1))
    assert.equal(errno.EINVAL, code)
    support.contains(message, "page-faults", "give a cpu")
  end)

  it("raises for a mistake in the call", function()
    support.raises(function() pb.perf_event_open("dummy:u", "1") end, "pid must be an integer")
    support.raises(function() pb.perf_event_open("dummy:u", 0, -1, {}) end, "perfbpf.event")
    support.raises(function() pb.perf_event_open("dummy:u", 0, -1, nil, "cgroup") end, "pid_cgroup")
    local event = assert(pb.perf_event_open("dummy:u"))
    support.raises(function() event:period(0) end, "out of range")
    assert.is_true(event:close() and event:close())
    support.raises(function() event:read() end, "closed event")
  end)
end)
