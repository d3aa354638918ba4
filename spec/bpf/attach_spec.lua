local core = require "perfbpf.native"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local ADDRESS = 0x2000000000
local REGION = ADDRESS >> 30
local GETPPID = "syscalls:sys_enter_getppid"

local function load(name, constants)
  needs.bpf()
  return assert(
    pb.load { path = support.BUILD .. "/bpf/" .. name .. ".bpf.o", constants = constants })
end

local function spawn(...)
  return assert(pb.spawn { support.workload("region"), ... })
end

local function faults(fields)
  local attr =
    pb.attr { type = "software", config = 2, sample_period = 1, sample_type = { "addr" } }
  for name, value in pairs(fields or {}) do
    attr[name] = value
  end
  return attr
end

local function page_addresses(count)
  local addresses = {}
  for page = 1, count do
    addresses[page] = ADDRESS + (page - 1) * core.page_size()
  end
  return addresses
end

local function sorted_field(reader, name)
  local values = {}
  for value in reader:fields(name) do
    values[#values + 1] = value
  end
  table.sort(values)
  return values
end

describe("1,000 fresh pages of one region", function()
  it("count exactly 1,000, and give 1,000 records through each kind of ring", function()
    local object <close> = load("regions", { streamed_region = REGION })
    object.globals.lets_through = true
    local child <close> = spawn("touch", 1000)
    local link = assert(object.programs.on_sample:attach_perf_event("page-faults", child))
    local ring = assert(object.maps.ring:reader { data = "struct fault" })
    local events = assert(object.maps.events:reader { data = "struct fault" })
    assert(child:wait())
    assert.equal(1000, object.maps.regions:get(REGION))
    assert.same(page_addresses(1000), sorted_field(ring, "data.address"))
    assert.same(page_addresses(1000), sorted_field(events, "data.address"))
    assert.same(page_addresses(1000), sorted_field(assert(link:reader()), "addr"))
    assert.equal(object.globals.samples, link:read()["page-faults"])
    support.contains(link, "'on_sample'", "page-faults")
  end)

  for name, fields in pairs {
    ["at once"] = { disabled = true }, ["from exec"] = { disabled = true, enable_on_exec = true },
  } do
    it("count exactly 1,000 through a raw attr, enabled " .. name, function()
      local object <close> = load("regions", { streamed_region = REGION })
      object.globals.lets_through = true
      local child <close> = spawn("touch", 1000)
      local attr = faults(fields)
      local before = attr:bytes()
      local link =
        assert(object.programs.on_sample:attach_perf_event_raw(attr, { pid = child.pid }))
      assert(child:wait())
      assert.equal(1000, object.maps.regions:get(REGION))
      assert.same(page_addresses(1000), sorted_field(assert(link:reader()), "addr"))
      assert.equal(object.globals.samples, select(2, next(link:read())))
      assert.equal(before, attr:bytes())
    end)
  end

  it("count one in ten with a period of 10", function()
    local object <close> = load("regions")
    local child <close> = assert(pb.spawn {
      "taskset", "-c", pb.cpus()[1], support.workload("region"), "touch", 1000,
    })
    assert(object.programs.on_sample:attach_perf_event("page-faults:u", child, { period = 10 }))
    assert(child:wait())
    assert.equal(100, object.maps.regions:get(REGION))
  end)
end)

describe("a link", function()
  it("stays attached when dropped, until its object closes", function()
    local object = load("regions")
    local regions <close> = assert(pb.map { id = object.maps.regions:info().id })
    local first <close> = spawn("touch", 10)
    local second <close> = spawn("touch", 5)
    assert(object.programs.on_sample:attach_perf_event("page-faults", first))
    local link = assert(object.programs.on_sample:attach_perf_event("page-faults", second))
    collectgarbage()
    collectgarbage()
    assert(first:wait())
    object:close()
    assert(second:wait())
    assert.equal(10, regions:get(REGION))
    support.raises(function() link:read() end, "closed link")
  end)

  it("joins a group on one CPU", function()
    local object <close> = load("regions")
    local cpu = pb.cpus()[1]
    local child <close> =
      assert(pb.spawn { "taskset", "-c", cpu, support.workload("region"), "touch", 7 })
    local leader <close> = assert(pb.perf_event_open("task-clock", child.pid, cpu))
    local program = object.programs.on_sample
    support.raises(function() program:attach_perf_event_raw(faults(), { group = leader }) end,
      "explicit cpu")
    assert(program:attach_perf_event_raw(faults(), { pid = child.pid, cpu = cpu, group = leader }))
    assert(child:wait())
    assert.equal(7, object.maps.regions:get(REGION))
  end)

  it("samples a clock at 999 Hz by default", function()
    local object <close> = load("regions")
    local link = assert(object.programs.on_sample:attach_perf_event("cpu-clock", "self"))
    local attr = link.set.descriptors[1].attr
    assert.same({ true, 999 }, { attr.freq, attr.sample_freq })
    local deadline = os.clock() + 5
    repeat until object.globals.samples > 0 or os.clock() > deadline
    assert.is_true(object.globals.samples > 0)
  end)
end)

describe("an attachment that cannot work", function()
  it("is refused when the event would never fire", function()
    local object <close> = load("regions")
    for fields, reason in pairs {
      [{ sample_period = 0 }] = "sample_period", [{ config = 9 }] = "dummy",
      [{ exclude_user = true, exclude_kernel = true }] = "excludes both",
      [{ config = 3, exclude_kernel = true }] = "only in the kernel",
      [{ disabled = true, enable_on_exec = true }] = "give a pid",
    } do
      support.contains(
        support.refusal(object.programs.on_sample:attach_perf_event_raw(faults(fields))),
        "'on_sample'", "never fire", reason)
    end
    support.contains(support.refusal(object.programs.on_sample:attach_perf_event("cs:u", "self")),
      "never fire")
    support.contains(support.refusal(object:attach()), "attach_perf_event")
  end)

  it("names both types when they differ", function()
    needs.tracepoints()
    local hits <close> = load("hits")
    local regions <close> = load("regions")
    local tracing, sampling = hits.programs.on_tracepoint, regions.programs.on_sample
    support.contains(support.refusal(tracing:attach_perf_event("page-faults")), "tracepoint",
      "perf_event")
    support.contains(support.refusal(tracing:attach_perf_event_raw(faults())), "tracepoint",
      "perf_event")
    support.contains(support.refusal(sampling:attach_perf_event(GETPPID)), "tracepoint",
      "perf_event")
  end)

  it("is refused when a C program cannot honour the target", function()
    needs.tracepoints()
    local object <close> = load("hits")
    local child <close> = spawn("getppid", 1)
    local program = object.programs.on_tracepoint
    support.contains(support.refusal(program:attach_perf_event(GETPPID, child)), "pb.probe")
    support.contains(support.refusal(program:attach_perf_event_raw(GETPPID, { pid = child.pid })),
      "pb.probe")
    support.contains(support.refusal(object.programs.on_raw:attach(child)), "every task")
  end)

  it("raises for a misspelt option", function()
    local object <close> = load("regions")
    support.raises(
      function() object.programs.on_sample:attach_perf_event_raw(faults(), { pdi = 0 }) end,
      "did you mean 'pid'")
  end)
end)

describe("a tracing program", function()
  local function load_hits(child)
    needs.tracepoints()
    local object =
      load("hits", { getppid_number = select(2, core.uname()) == "x86_64" and 110 or 173 })
    object.globals.wanted_pid = child.pid
    return object
  end

  it("runs once a hit on every CPU, attached by section name", function()
    local child <close> = spawn("getppid", 10)
    local object <close> = load_hits(child)
    local link = assert(object:attach())
    assert(child:wait())
    assert.same({ 2, 10, 10 }, { #link, object.globals.tracepoint_hits, object.globals.raw_hits })
    assert.is_true(link[2]:read()[GETPPID] >= 10)
    support.contains(object.notes[1], "'on_probe'")
  end)

  it("runs once a hit when attached raw to all CPUs", function()
    local child <close> = spawn("getppid", 10)
    local object <close> = load_hits(child)
    assert(object.programs.on_tracepoint:attach_perf_event_raw(pb.attr(GETPPID)))
    assert(child:wait())
    assert.equal(10, object.globals.tracepoint_hits)
  end)

  it("runs on a uprobe in one process, and says that children are not followed", function()
    needs.pmu("uprobe")
    local probed = support.workload("probed")
    local child <close> = assert(pb.spawn { probed, "call", 7 })
    local object <close> = load_hits(child)
    local event = "uprobe:" .. probed .. ":work"
    support.refusal(object.programs.on_probe:attach_perf_event(event, child, { strict = true }))
    local link = assert(object.programs.on_probe:attach_perf_event(event, child, { count = true }))
    assert(child:wait())
    assert.same({ 7, 7 }, { object.globals.probe_hits, link:read()[event] })
    support.contains(link, "not its children")
  end)

  it("runs on a kprobe", function()
    needs.pmu("kprobe")
    local child <close> = spawn("getppid", 10)
    local object <close> = load_hits(child)
    local prefix = select(2, core.uname()) == "x86_64" and "__x64" or "__arm64"
    local link =
      assert(object.programs.on_probe:attach_perf_event("kprobe:" .. prefix .. "_sys_getppid"))
    assert(child:wait())
    assert.equal(10, object.globals.probe_hits)
    support.contains(support.refusal(link:read()), "count = true")
  end)

  it("reads a counter from its map's slot", function()
    local child <close> = spawn("getppid", 10)
    local object <close> = load_hits(child)
    assert(object.maps.counters:open_perf_event("page-faults", { tid = child.pid }))
    assert(object.programs.on_tracepoint:attach())
    local event <close> = assert(pb.perf_event_open("page-faults", child.pid))
    assert(child:wait())
    local seen = object.globals.counter_value
    assert.is_true(seen > 0 and seen <= event:read(), tostring(seen))
  end)

  it("reads a USDT probe's arguments through libbpf", function()
    needs.pmu("uprobe")
    needs.program("clang")
    needs.btf()
    local probed = support.workload("probed")
    local object <close> = assert(pb.load { source = [[
      #include "vmlinux.h"
      #include <bpf/bpf_helpers.h>
      #include <bpf/usdt.bpf.h>
      char LICENSE[] SEC("license") = "Dual MIT/GPL";
      int hits;
      SEC("usdt") int on_usdt(
        struct pt_regs *ctx) { hits += bpf_usdt_arg_cnt(ctx) > 0; return 0; }]] })
    local child <close> = assert(pb.spawn { probed, "usdt", 5 })
    assert(object.programs.on_usdt:attach_perf_event("usdt:" .. probed .. ":demo:tick", child))
    assert(child:wait())
    assert.equal(10, object.globals.hits) -- the probe has two sites
  end)
end)
