-- perf's metrics, beside what perf itself gives on the same modelled processor. `make test-perfs` adds other
-- versions of perf to the installed one.
local needs = require "spec.support.needs"
local processors = require "spec.support.processors"

local FIXED = "PERFBPF_MODEL_RUNNING=100 "

-- perf gives no uncore metric for a command, and some metrics need a PMU that the models lack.
local COMPARE = [[
  local compared, listed = require("spec.processors.same_as_perf").compare_all(%s)
  assert(compared >= %f * listed and compared >= 10, ("only %%d of %%d"):format(compared, listed))
]]

for release, path in pairs(processors.perfs()) do
  describe("the metrics of the perf of " .. release, function()
    needs.in_each_test(processors.needs_perf)

    it("all have formulas and thresholds that parse", function()
      for _, model in ipairs { "skylake", "sapphire-rapids", "zen3", "zen4" } do
        local least = release == "bullseye" and model == "sapphire-rapids" and 0 or 10
        processors.check(model,
          ('assert(require("spec.processors.same_as_perf").parse_all() >= %d)'):format(least), path)
      end
    end)

    -- With SMT, the formulas for whole cores differ from those for a thread.
    for _, case in ipairs {
      { "skylake", false }, { "skylake-smt", true }, { "sapphire-rapids", true }, { "zen3", false },
      { "zen3", true },
      os.getenv("PERFBPF_PERFS") and { "sapphire-rapids", false },
    } do
      local model, is_wide = table.unpack(case)
      it(("have perf's values on %s, for %s"):format(model, is_wide and "all CPUs" or "a command"), function()
        needs.that(release ~= "bullseye", "a perf stat that writes JSON")
        processors.check(model, COMPARE:format(is_wide, is_wide and 0.9 or 0.6), FIXED .. path)
      end)
    end

    it("give a top-down tree of two levels", function()
      needs.that(release ~= "bullseye", "a perf that has the second level")
      for _, model in ipairs { "skylake", "sapphire-rapids" } do
        processors.check(model, [[
          local result = assert(pb.stat("topdown", { command = { "true" } }))
          local details = result.metrics:details()
          assert.equal(12, #details)
          assert.same({ "tma_backend_bound", "%", 100 },
            { details.tma_memory_bound.parent, details.tma_memory_bound.unit,
              details.tma_memory_bound.scale })
          assert.equal("tma_backend_bound", details[result.metrics:bottleneck()].parent)
          assert.same({}, notes)
        ]], FIXED .. path)
      end
    end)

    it("are each core type's own, and a plain name is that of the type that ran the target", function()
      needs.that(release ~= "bullseye", "a perf that knows alder-lake")
      processors.check("alder-lake", [[
        local metrics = assert(pb.stat("topdown", { command = { "true" }, cpu = SECOND })).metrics
        assert.is_nil(metrics["cpu_core/tma_retiring/"])
        assert.equal(assert(metrics["cpu_atom/tma_retiring/"]), metrics.tma_retiring)
        contains(metrics:bottleneck(), "cpu_atom/")
        contains(table.concat(notes, "\n"), "core type that the target was on longest", "exists only on CPUs")
        local result = assert(pb.stat("IPC,cpu_atom/IPC/,cpu_atom/TopdownL2/", { command = { "true" } }))
        assert.equal(result.counts.instructions / result.counts.cycles, result.metrics.IPC)
        assert.is_number(result.metrics["cpu_atom/IPC/"])
        for _, detail in ipairs(result.details) do
          assert.is_nil(detail.name:find("cpu_core"))
        end
        local atom = assert(pb.stat("cpu_atom/tma_retiring/", { command = { "true" } })).counts
        assert.equal(atom["cpu_atom/TOPDOWN_RETIRING.ALL/"] / (5 * atom["cpu_atom/CPU_CLK_UNHALTED.CORE/"]),
          metrics.tma_retiring)
      ]], FIXED .. path)
    end)
  end)
end

describe("with perf's tables", function()
  needs.in_each_test(processors.needs_perf)

  it("an event's name stays that event's, and a metric of that name comes after 'metric:'", function()
    processors.check("skylake", [[
      assert.same({ "Cycles", "Branches" }, assert(pb.open "{Cycles,Branches}").names)
      assert.equal("metricgroup", pb.list("^metric:Branches$")[1].kind)
      local details = assert(pb.stat("metric:Branches", { command = { "true" } })).metrics:details()
      local positive = 0 -- a formula that subtracts may come out below 0 on the model's counts
      for _, detail in ipairs(details) do
        positive = positive + (detail.value and detail.value > 0 and 1 or 0)
      end
      assert.is_true(positive > 5)
      local result = assert(pb.stat("Instructions", { command = { "true" } }))
      assert.same({ 1, result.counts.Instructions }, { #result.details, result.metrics.Instructions })
    ]], FIXED)
  end)

  it("the groups are as full as the PMU allows, and leave the NMI watchdog its counter", function()
    for model, counters in pairs { skylake = 4, ["sapphire-rapids"] = 8, zen3 = 5 } do
      processors.check(model, ([[
        local set = assert(pb.open(%q))
        local sizes, codes, largest = {}, {}, 0
        for _, descriptor in ipairs(set.descriptors) do
          local leader, code = descriptor.leader or descriptor, descriptor.attr:bytes():sub(1, 16)
          sizes[leader], codes[code] = (sizes[leader] or 0) + 1, assert(not codes[code], "opened twice")
          largest = math.max(largest, sizes[leader])
        end
        assert.is_true(largest >= %d)
        for _, detail in ipairs(set:metrics():details()) do
          assert.is_nil((detail.reason or ""):match("never ran"))
        end
      ]]):format(model == "zen3" and "l2_cache" or "topdown,Flops", counters), FIXED)
    end
  end)
end)
