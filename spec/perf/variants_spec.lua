-- Uncore and hybrid PMUs exist on few machines, so a tracepoint stands in for their counters.
local Set = require "perfbpf.perf.set"
local core = require "perfbpf.native"
local counted = require "spec.support.counted"
local errno = require "perfbpf.util.errno"
local event = require "perfbpf.event"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"
local targets = require "perfbpf.system.target"

local CALLS = counted.CALLS

local function stand_in(name, kind, variants, group)
  local spec = assert(event.parse_one { CALLS, name = name })
  for _, variant in ipairs(variants) do
    variant.attr = spec.attr:clone()
  end
  spec.kind, spec.variants, spec.group = kind, variants, group
  return spec
end

local function open(specs, target, options)
  return Set.open(specs, assert(targets.resolve(target)), options or {})
end

local function layout(set)
  local words = {}
  for index, descriptor in ipairs(set.descriptors) do
    words[index] = ("%s%s:%s@%d"):format(descriptor.leader and "+" or "", descriptor.spec.name,
      descriptor.variant.pmu or "any", descriptor.cpu)
  end
  return table.concat(words, " ")
end

describe("events of several PMUs", function()
  counted.keep_open(setup, teardown, CALLS)
  local first, second
  needs.in_each_test(function()
    needs.tracepoints()
    needs.cpus(2)
    first, second = table.unpack(pb.cpus())
  end)

  local function hybrid(name, group)
    return stand_in(name, "hardware", {
      { pmu = "big", cpus = { first } }, { pmu = "small", cpus = { second } },
    }, group)
  end

  it("pair a group's members by core type, each on its own CPUs", function()
    local small = stand_in("b", "hardware", { { pmu = "small", cpus = { second } } }, 1)
    local software = stand_in("c", "tracepoint", { {} }, 1)
    local set <close> = assert(open({ hybrid("a", 1), small, software }, { cpu = "all" }))
    local expected = ("a:big@F +c:any@F a:small@S +b:small@S +c:any@S")
    assert.equal(expected:gsub("[FS]", { F = first, S = second }), layout(set))
    local message, code = support.refusal(open({ small }, { cpu = first }))
    assert.equal(errno.ENODEV, code)
    support.contains(message, "exists only on CPUs " .. second)
  end)

  it("add a thread's core types up, and do not scale one for the time on the other", function()
    local server <close> = counted.serve()
    server:run("pin", first) -- any third CPU would be of neither type
    local set <close> = assert(open({ hybrid("a") }, { pid = server.pid }, { per_cpu = true }))
    for _, cpu in ipairs { first, second } do
      server:run("pin", cpu)
      server:run("calls", 500)
    end
    assert.equal(1000, set:values())
  end)

  it("do not scale for the time that a thread spends on CPUs that were not chosen", function()
    local server <close> = counted.serve()
    local spec = stand_in("a", "hardware", { {} })
    local set <close> = assert(open({ spec }, { pid = server.pid, cpu = first }))
    for _, cpu in ipairs { first, second } do
      server:run("pin", cpu)
      server:run("calls", 500)
    end
    assert.equal(500, set:values())
  end)

  it("scale a counter by the time that it was enabled over the time that it ran", function()
    local server <close> = counted.serve()
    local set <close> = assert(open({ stand_in("a", "hardware", { { cpus = { first } } }) },
      { tid = server.pid }, { per_cpu = true }))
    for _, cpu in ipairs { first, second } do
      server:run("pin", cpu)
      server:run("calls", 5000)
    end
    assert(set:disable())
    local detail = set:details().a
    assert.is_true(detail.multiplexed and detail.raw == 5000 and detail.count > 5000)
    assert.near(5000 * detail.time_enabled / detail.time_running, detail.count, 0.5)
    assert.matches("%(%d+%.%d%d%%%)$", tostring(set))
  end)

  describe("that count for a socket", function()
    -- Runs a script on a machine with two boxes, which count the CPU's time and belong to `first`.
    local function with_boxes(source)
      local directory <close> = support.directory()
      for _, box in ipairs { "uncore_box_0", "uncore_box_1" } do
        local path = directory.path .. "/bus/event_source/devices/" .. box
        support.shell(("mkdir -p %s/events"):format(support.quote(path)))
        for name, text in pairs {
          type = "1", cpumask = first, ["events/ticks"] = "config=0",
          ["events/ticks.scale"] = "1e-9", ["events/ticks.unit"] = "Joules",
        } do
          assert(file.write(path .. "/" .. name, text .. "\n"))
        end
      end
      return support.lua(("local pb, second = require 'perfbpf', %d %s"):format(second, source),
        "SYSFS_PATH=" .. support.quote(directory.path))
    end

    it("open every box on the CPU that owns it, whichever CPUs are asked for", function()
      local output = with_boxes [[
        local result = assert(pb.stat("uncore_box/ticks/", { cpu = second, duration = 0.01 }))
        local a, b, extra = table.unpack(result.details[1].parts)
        print(a.pmu, a.cpu, b.pmu, b.cpu, extra, a.count + b.count == result.details[1].count, result)]]
      support.contains(output, ("uncore_box_0\t%d\tuncore_box_1\t%d\tnil\ttrue"):format(first, first),
        "Joules uncore_box/ticks/", "counts for whole sockets, not only for CPU " .. second)
    end)

    it("refuse a task as the target", function()
      support.contains(with_boxes [[print(pb.open("uncore_box/ticks/"))]],
        "cannot follow a task", '{ cpu = "all" }')
    end)

    it("go in a map one box at a time, on its own CPU", function()
      local output = with_boxes [[
        local counters = require "perfbpf.bpf.map_counters"
        print(counters.open("uncore_box/ticks/"))
        print(counters.open_on_cpu("uncore_box_1/ticks/", second))
        local slots = assert(counters.open("uncore_box_1/ticks/")).slots
        print("slots", next(slots), next(slots, (next(slots))))]]
      support.contains(output, "it is 2 counters", "pb.open", ("only CPU %d can read"):format(first),
        "on the CPU that owns it: " .. first, ("slots\t%d\tnil"):format(first))
    end)
  end)
end)

describe("counters for a map", function()
  local counters = require "perfbpf.bpf.map_counters"
  needs.in_each_test(needs.root)

  it("are one for each online CPU, or one thread's in every slot", function()
    local all = assert(counters.open("cpu-clock"))
    local set <close>, slots = all.set, all.slots
    assert.equal(#pb.cpus(), #set.descriptors)
    for index, cpu in ipairs(pb.cpus()) do
      assert.same({ cpu, slots[cpu].event }, { set.descriptors[index].cpu, set.descriptors[index].event })
    end
    local one = assert(counters.open("task-clock", { tid = core.gettid() }))
    local own <close> = one.set
    for _, cpu in ipairs(pb.cpus()) do
      assert.equal(own.descriptors[1].event, one.slots[cpu].event)
    end
  end)

  it("refuse what a program could not read", function()
    support.contains(support.refusal(counters.open("cs", { pid = core.getpid() })), "inherited", "tid")
    support.contains(support.refusal(counters.open("duration_time")), "not a kernel event")
  end)
end)

describe("a set of descriptors that were opened elsewhere", function()
  it("reads each one's own count, whatever its read_format", function()
    needs.tracepoints()
    local leader <close> = assert(pb.perf_event_open("dummy"))
    for _, format in ipairs { 0, "total_time_running", "group", { "group", "id", "total_time_enabled" } } do
      local attr = pb.attr { "syscalls:sys_enter_getpid", read_format = format }
      local group = require("perfbpf.perf.raw_event").descriptor_of(leader).event
      local opened = assert(core.perf_event_open(attr, 0, -1, group))
      local spec = event.from_attr(attr)
      local set <close> = Set.adopt {
        { event = opened, attr = attr, spec = spec, variant = spec.variants[1], cpu = -1, tid = 0 },
      }
      assert(leader:disable() and leader:enable())
      core.getpid()
      assert.equal(1, set:values())
    end
  end)
end)
