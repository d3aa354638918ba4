local event = require "perfbpf.event"
local events = require "spec.event.support"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local encoding, refused = events.encoding, events.refused

local function variants(name, key)
  return events.column(assert(event.parse_one(name)).variants, key)
end

describe("the PMUs of a server", function()
  local server

  setup(function() server = events.machine(events.SERVER) end)
  teardown(function() local _ <close> = server end)

  it("spread a term over the bits of its format", function()
    assert.equal("config=0x20004038f type=0x4", encoding "cpu/event=0x28f,umask=3,edge/")
    assert.equal("config=0xffffffffffffffff config3=0x50 type=0x1e",
      encoding "sensor/event=0xffffffffffffffff,chip=5/")
    refused("cpu/event=0x1000/", "too large", "4095")
  end)

  it("let a term replace the alias's, in either order", function()
    assert.equal("config=0x1cd config1=0x1e type=0x4", encoding "cpu/mem-loads,ldlat=30/")
    assert.equal(encoding "cpu/mem-loads,ldlat=30/", encoding "cpu/ldlat=30,event=mem-loads/")
    assert.equal(encoding "cpu/mem-loads,ldlat=30/", encoding "mem-loads/ldlat=30/")
    assert.equal("config=0x23c type=0x4", encoding "cpu/umask=2,config=0x3c/")
  end)

  it("take generic names and raw codes between the slashes", function()
    assert.equal("config=0x1", encoding "cpu/instructions/")
    assert.equal("config=0x10001a8 type=0x4", encoding "cpu/r1a8,cmask=1/")
    assert.equal("config=0x2 type=0x1", encoding "software/page-faults/")
    refused("cpu/mem-loads,r1a8/", "second event")
  end)

  it("refuse a term whose bits would change a generic event into another", function()
    refused("cpu/instructions,cmask=1/", "generic event", "cmask")
  end)

  it("ask for the terms that an alias leaves open", function()
    refused("sensor/by_chip/", "needs a value for the term 'chip'")
    assert.equal("config=0x8 config3=0x20 type=0x1e", encoding "sensor/by_chip,chip=2/")
  end)

  it("open every box of an uncore name, on its cpumask", function()
    local boxes = { "uncore_imc_0", "uncore_imc_2", "uncore_imc_10" }
    for _, name in ipairs { "cas_reads", "imc/cas_reads/", "uncore_imc/event=4/", "imc_[0-2]*/event=4/" } do
      assert.same(boxes, variants(name, "pmu"), name)
    end
    assert.same({ { 0, 8 } }, variants("uncore_imc_2/cas_reads/", "cpus"))
    assert.same({ true }, variants("uncore_imc_2/cas_reads/", "per_socket"))
    assert.equal(20, pb.attr("cas_reads").type)
  end)

  it("carry an alias's unit and scale", function()
    local spec = assert(event.parse_one "imc/cas_reads/")
    assert.same({ "pmu", "MiB", 2 ^ -14 }, { spec.kind, spec.unit, spec.scale })
    assert.is_true(event.parse_one("heat").snapshot)
    refused("imc/cas_reads.unit/", "unknown term")
  end)

  it("find an attr's PMU from its type, given by number or by name", function()
    assert.same({ { 0, 8 } }, variants({ type = 21, config = 4 }, "cpus"))
    assert.equal("uncore_imc_2/config=0x4/", event.parse_one({ type = "uncore_imc_2", config = 4 }).name)
  end)

  it("say what a PMU does have", function()
    refused("cpu/umsk=1/", "did you mean 'umask'")
    refused("sensor/quux=1/", "sensor has by_chip, chip, event, heat")
    refused("gpu0/event=1/", "no PMU 'gpu0'")
  end)
end)

describe("the PMUs of a hybrid CPU", function()
  local laptop

  setup(function() laptop = events.machine(events.HYBRID) end)
  teardown(function() local _ <close> = laptop end)

  it("each get a generic event, on their own CPUs", function()
    assert.equal("config=0x400000001 pinned | config=0x900000001 pinned", encoding "instructions:D")
    assert.equal("config=0x1a8 type=0x4 | config=0x1a8 type=0x9", encoding "r1a8")
    assert.same({ { 0, 1, 2, 3 }, { 4, 5 } }, variants("LLC-loads", "cpus"))
    assert.same({ false, false }, variants("cycles", "per_socket"))
  end)

  it("each get an alias only if they have it", function()
    assert.same({ "cpu_core", "cpu_atom" }, variants("mem-loads", "pmu"))
    assert.same({ "cpu_core" }, variants("slots", "pmu"))
    refused("cpu_atom/slots/", "unknown term 'slots'")
    refused("cpu/event=0x3c/", "cpu_atom")
  end)

  it("are not covered by a plain attr, and that gets a note", function()
    support.contains(event.parse_one({ type = "hardware", config = 0 }).notes[1], "only one")
    assert.is_nil(event.parse_one({ type = "hardware", config = 9 << 32 }).notes)
  end)
end)

describe("a machine without counters", function()
  it("is named as the cause", function()
    local _ <close> = events.machine { software = { type = 1 } }
    refused("cpu/event=0x3c/", "no hardware PMU")
  end)
end)

describe("the real PMUs", function()
  --- Counts a Lua loop with one group, so that every member sees the same instructions.
  local function count_together(names)
    local opened = {}
    for index, name in ipairs(names) do
      local attr = assert(pb.attr { name, exclude_kernel = true, disabled = index == 1 })
      opened[index] = assert(pb.perf_event_open(attr, 0, -1, opened[1]))
    end
    opened[1]:enable()
    for _ = 1, 100000 do math.abs(1) end
    opened[1]:disable()
    local counts = {}
    for index = #opened, 1, -1 do
      counts[index] = opened[index]:read()
      opened[index]:close()
    end
    return counts
  end

  it("count the same instructions under every spelling", function()
    needs.root()
    needs.hardware_counters()
    local instructions = assert(event.parse_one "instructions")
    needs.that(#instructions.variants == 1, "one core type")
    local is_arm = select(2, require("perfbpf.native").uname()) == "aarch64"
    local spellings = is_arm and { "r8", "inst_retired", "armv8*/event=0x08/", "armv8*/INST-RETIRED/" }
      or { "rc0", "cpu/instructions/", "cpu/event=0xc0/" }
    if is_arm and require("perfbpf.native").has_libpfm() then
      table.insert(spellings, "INST_RETIRED:u=1") -- only libpfm4 reads this
    end
    for _, name in ipairs(spellings) do
      local counts = count_together { "instructions", name }
      assert.is_true(counts[1] > 100000, name)
      assert.near(counts[1], counts[2], counts[1] // 100, name)
    end
  end)

  it("open msr/tsc/", function()
    needs.root()
    needs.pmu("msr/events/tsc")
    local counter <close> = assert(pb.perf_event_open(pb.attr "msr/tsc/", 0, -1))
    local first = counter:read()
    assert.is_true(counter:read() > first)
  end)

  it("accept the default length of an execute breakpoint", function()
    needs.root()
    needs.pmu("breakpoint")
    local address = ("%p"):format(math.ult)
    local counter <close> = assert(pb.perf_event_open(pb.attr("mem:" .. address .. ":x:u"), 0, -1))
    for _ = 1, 7 do math.ult(1, 2) end
    assert.equal(7, (counter:read()))
  end)
end)
