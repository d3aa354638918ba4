-- pb.memory and the examples, on each modelled processor. There every page fault is a sample, and
-- pages take turns at five levels, of which the last two are RAM.
local needs = require "spec.support.needs"
local processors = require "spec.support.processors"
local support = require "spec.support"

local check, needs_perf = processors.check, processors.needs_perf

local GLOBALS = [[
  local result = assert(pb.memory { command = touched("pin", FIRST, "globals", 1) })
  local symbols, functions = result:rows "symbol", result:rows "function"
  assert.same({ "big", "fill_big" }, { symbols[1].name, functions[1].name })
  assert.equal(symbols[1].samples, functions[1].samples)
  local big = symbols[1].samples
]]

local LEVELS = [[
  local function levels(found)
    local named = {}
    for _, row in ipairs(assert(found:rows "level")) do
      named[row.name] = row.latency or false
      assert.near(1000, row.samples, 60)
    end
    return named
  end
  local target = { command = touched("anonymous", 5000) }
]]

local function example(model, name)
  local output, status = support.shell(("%s %s/bin/perfbpf examples/%s.lua -- %s anonymous 500")
    :format(processors.prefix(model), support.BUILD, name, support.workload("touched")))
  assert.equal(0, status, output)
  return output
end

describe("pb.memory", function()
  needs.in_each_test(needs.bpf)

  for model, event in pairs {
    skylake = "mem_load_retired.l3_miss:pp", ["sapphire-rapids"] = "mem_load_retired.l3_miss:pp",
    ["alder-lake"] = "cpu_core/mem_load_retired.l3_miss/pp,cpu_atom/mem_load_uops_retired.dram_hit/pp",
    zen4 = "ibs_op/l3missonly=1/",
  } do
    it("counts every miss in the kernel, on " .. model, function()
      needs_perf()
      check(model, GLOBALS .. ([[
        assert.same({ %q, true, true, 600, {} },
          { result.event, result.precise, result.in_kernel, big, notes })
        contains(refusal(result:rows "level"), "levels = true")]]):format(event))
      assert.matches(event:gsub("%p", "%%%0") .. ".*\n +500 [^\n]+ %[anonymous",
        example(model, "memory_regions"))
    end)
  end

  it("covers both core types of Alder Lake", function()
    needs_perf()
    check("alder-lake", [[
      local command = touched("pin", FIRST, "anonymous", 900, "pin", SECOND, "globals", 1)
      local result = assert(pb.memory { command = command })
      assert.same({ 900, 600 }, { result:rows()[1].samples, result:rows("function")[2].samples })]])
  end)

  it("takes mem-loads on Alder Lake without perf, and gives the real reason", function()
    check("alder-lake", [[
      local command = touched("pin", SECOND, "anonymous", 900, "pin", FIRST, "globals", 1)
      local result = assert(pb.memory { command = command })
      assert.same({ "cpu_core/mem-loads,ldlat=30/pp,cpu_atom/mem-loads,ldlat=30/pp", true },
        { result.event, result.precise })
      assert.same({ 360, 240, 1 }, { result:rows()[1].samples, result:rows("function")[2].samples, #notes })
      contains(notes[1], "perf is not installed")]], "PATH=/none")
  end)

  it("says which core type an event leaves out, and still names what was mapped there", function()
    check("alder-lake", [[
      local command = touched("pin", SECOND, "again", 1, "anonymous", 900, "pin", FIRST, "globals", 1)
      local result = assert(pb.memory("cpu_core/mem-loads/", { command = command }))
      assert.same({ "big", 600 }, { result:rows("symbol")[1].name, result:rows("symbol")[1].samples })
      contains(result.notes[1], "does not cover", "cpu_atom")]])
  end)

  for _, model in ipairs { "zen3", "zen3-linux6.1" } do
    it("keeps the samples that missed, on " .. model, function()
      check(model, GLOBALS .. LEVELS .. [[
        assert.same({ "ibs_op//", true, false, 240, {} },
          { result.event, result.precise, result.in_kernel, big, notes })
        contains(result, "Before Zen 4")
        assert.same({ RAM = 300, ["remote RAM"] = 500 }, levels(assert(pb.memory(target))))]])
    end)
  end

  it("leaves other processes out where IBS can only watch whole CPUs", function()
    check("zen3-linux6.1", [[
      local stranger <close> = assert(pb.spawn(touched("rounds", 1000)))
      assert(stranger:start())
      local threads = assert(pb.memory { command = touched("rest", 50, "globals", 1) }):rows "thread"
      assert(#threads == 1 and threads[1].pid ~= stranger.pid)]])
  end)

  for _, model in ipairs { "skylake", "sapphire-rapids", "alder-lake" } do
    it("gives levels with their latencies, on " .. model, function()
      check(model, LEVELS .. [[
        local expected = { ["L1 fill buffer"] = 40, L2 = 35, L3 = 70, RAM = 300, ["remote RAM"] = 500 }
        assert.same(expected, levels(assert(pb.memory(target, { levels = true }))))
        local named = assert(pb.memory("mem-loads", target))
        assert.same(expected, levels(named))
        assert.matches("cycles +level\n.* 300 +RAM", named:top(9, "level"))
        assert.is_true(assert(pb.memory("mem-loads", target, { levels = false })).in_kernel)
        assert.same({}, notes)]])
    end)
  end

  it("gives levels on Zen 4, without the ops that touch no memory", function()
    check("zen4", LEVELS .. [[
      assert.same({ L1 = false, L3 = 70, RAM = 300, ["remote RAM"] = 500 },
        levels(assert(pb.memory(target, { levels = true }))))
      assert.same({}, notes)]])
  end)

  it("refuses a period that IBS does not take, rather than sample something else", function()
    check("zen4", [[contains(refusal(pb.memory({ command = { "true" } }, { period = 100 })), "below 144")]])
  end)

  it("says why page faults stand in, on Neoverse", function()
    check("neoverse", GLOBALS .. [[
      assert.same({ "page-faults", false, 600 }, { result.event, result.precise, big })
      contains(result.notes[1], "Arm's counters record no data addresses", "SPE")
      contains(refusal(pb.memory("cache-misses:pp", { command = { "true" } })), "no data addresses")]])
  end)

  it("says when an event's samples have no address", function()
    check("skylake", [[
      local result = assert(pb.memory("instructions:pp", { command = { "true" } }, { levels = true }))
      assert.equal(0, result.samples)
      contains(result.notes[1], "had no data address")]])
  end)
end)

describe("the example", function()
  needs.in_each_test(needs.bpf)

  it("llcstat calls only last-level events so", function()
    support.contains(example("neoverse", "llcstat"), "LLC-loads and LLC-load-misses: the last-level cache")
    support.contains(example("zen4", "llcstat"), "cache-references and cache-misses: this CPU has no LLC")
  end)

  it("precise_samples has data sources on every Intel core", function()
    for _, model in ipairs { "skylake", "sapphire-rapids", "alder-lake" } do
      assert.matches(" 2000000000 +%x+ +%d+ hit|", example(model, "precise_samples"))
    end
  end)
end)
