local needs = require "spec.support.needs"
local processors = require "spec.support.processors"

local check = processors.check

describe("on AMD,", function()
  it("pb.features finds precise sampling", function()
    for _, model in ipairs { "zen3", "zen3-linux6.1", "zen4" } do
      check(model,
        "assert.same({ true, 2 }, { pb.features().precise_sampling, pb.features().precise_level })")
    end
  end)

  it("IBS leaves the kernel out by its software filter", function()
    check("zen4", [[
      for _, event in ipairs { "cycles:upp", "cycles:uP", "r0c1:up", "ibs_op//u" } do
        local set <close> = assert(pb.open { event, sample_period = 65536 })
        assert.same({ 1, {} }, { set.descriptors[1].attr.config2, notes })
      end]])
  end)

  it("a refusal gives IBS's own rule", function()
    check("zen3-linux6.1", [[
      local function why(event, period, target)
        return refusal(pb.open({ event, sample_period = period }, target))
      end
      contains(why("cycles:upp", 65536, { cpu = FIRST }), "swfilt", "leave out modifiers")
      contains(why("cycles:pp", 65536), "cannot follow a task", '{ cpu = "all" }')
      contains(why("cache-misses:p", 65536), "only cycles, r076 and r0c1")
      contains(why("ibs_op//", 0, { cpu = FIRST }), "only samples")
      contains(why("ibs_op//", 16, { cpu = FIRST }), "larger period")
      contains(why("ibs_op/l3missonly=1/", 65536), "unknown term 'l3missonly'")]])
  end)

  it("a probe needs no note on batches", function()
    needs.bpf()
    check("zen4", [[
      local program = assert(pb.program("perf_event", function() end))
      assert(program:attach_perf_event_raw({ "cycles:pp", sample_period = 65536 }, { pid = 0 }))
      assert.same({}, notes)]])
  end)
end)

describe("on Arm,", function()
  it("nothing is said to be precise", function()
    check("neoverse", [[
      local features = pb.features()
      assert.same({ true, false, 0 },
        { features.hardware_counters, features.precise_sampling, features.precise_level })
      notes = {}
      local best <close> = assert(pb.open { "cycles:P", sample_period = 1000 })
      assert.same({ 0, {} }, { best.descriptors[1].attr.precise_ip, notes })
      assert(pb.open { "cycles:p", sample_period = 1000 }):close()
      contains(notes[1], "no precise sampling")
      contains(refusal(pb.open({ "cycles:p", sample_period = 1000 }, nil, { strict = true })),
        "no precise")]])
  end)

  it("a group that is one too large is refused, or split if it is weak", function()
    check("neoverse", [[
      local function group(size) return "{" .. ("instructions,"):rep(size - 1) .. "instructions}" end
      assert.is_number(assert(pb.open(group(6))):values())
      for _, target in ipairs { "self", { cpu = FIRST }, assert(pb.spawn { "true" }) } do
        contains(refusal(pb.open(group(7), target)), "group is too large")
      end
      local weak <close> = assert(pb.open(group(7) .. ":W"))
      assert.is_number((select(7, weak:values())))
      contains(weak.notes[1], "counted separately")]])
  end)

  it("counters are read from user space only where all cores are of one type", function()
    check("neoverse", 'assert.is_true(assert(pb.open "cycles").user_reads)')
    check("big-little", [[
      local set <close> = assert(pb.open "cycles")
      assert.same({ false, 0 }, { set.user_reads, set.descriptors[1].attr.config1 })
      contains(pb.features().reasons.user_reads, "one type")]])
  end)
end)
