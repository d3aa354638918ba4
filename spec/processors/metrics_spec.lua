-- The built-in metrics, on modelled processors that have no perf. Their counts are fixed, and all differ.
local needs = require "spec.support.needs"
local probing = require "spec.support.probing"
local processors = require "spec.support.processors"

local PREAMBLE = [[
  local function stat(events) return assert(pb.stat(events, { command = { "/bin/true" } })) end
  local function near(expected, value) assert.near(expected, value, 1e-12) end
]]

local function without_perf(model, source, percent_running)
  processors.check(model, PREAMBLE .. source,
    ("PATH=/none PERFBPF_MODEL_RUNNING=%d"):format(percent_running or 100))
end

describe("without perf", function()
  it("the common ratios are metrics, whose events are opened once, in one group", function()
    without_perf("zen3", [[
      local result = stat "IPC,cpi,cycles,branch_miss_rate,cycles_frequency"
      local counts, metrics = result.counts, result.metrics
      assert.same({ "cycles", "instructions", "branch-misses", "branches", "task-clock" },
        support.column(result.details, "name"))
      near(counts.instructions / counts.cycles, metrics.IPC)
      near(counts.cycles / counts.instructions, metrics.cpi)
      near(counts["branch-misses"] / counts.branches, metrics.branch_miss_rate)
      near(counts.cycles / counts["task-clock"], metrics.cycles_frequency)
      assert.matches(("%.1f%%%% +branch_miss_rate"):format(100 * metrics.branch_miss_rate), tostring(result))
      local set = assert(pb.open "IPC,branch_miss_rate")
      for index, descriptor in ipairs(set.descriptors) do
        assert.equal(index > 1 and set.descriptors[1] or nil, descriptor.leader)
      end
      near(metrics.IPC, set:read().IPC)
    ]])
  end)

  it("events give their ratios unasked, as they are printed", function()
    without_perf("skylake", [[
      local result = stat "cycles,instructions,cycles:u,instructions:u,dTLB-loads,dTLB-load-misses"
      near(result.counts.instructions / result.counts.cycles, result.metrics.IPC)
      near(result.counts["instructions:u"] / result.counts["cycles:u"], result.metrics["IPC:u"])
      contains(result, ("%.2f insn per cycle"):format(result.metrics.IPC),
        ("%.2f%% of all accesses"):format(100 * result.metrics.dtlb_miss_rate))
      near(result.metrics["IPC:u"], stat("IPC:u").metrics["IPC:u"])
      local moded = stat "{cycles,instructions}:u,cycles/period=9/,instructions/period=9/".metrics
      assert.same({ IPC = result.metrics.IPC, ["IPC:u"] = result.metrics["IPC:u"] }, moded)
      near(result.metrics.IPC, assert(pb.open "cycles,instructions"):metrics().IPC)
      contains(select(2, pcall(pb.open, { "IPC", name = "mine" })), "a metric keeps its own")
      local twice = stat { { "IPC", exclude_kernel = true }, "IPC", "IPC" }.metrics
      assert.same({ result.metrics["IPC:u"], result.metrics.IPC }, { twice.IPC, twice["IPC#2"] })
      assert.is_nil(twice["IPC#3"])
    ]])
  end)

  it("topdown comes from Skylake's bubbles, with their scales", function()
    without_perf("skylake", [[
      local result = stat "topdown"
      local function count(name) return result.counts["topdown-" .. name] end
      local slots, metrics = 4 * count "total-slots", result.metrics
      near(count "slots-retired" / slots, metrics.tma_retiring)
      near(count "fetch-bubbles" / slots, metrics.tma_frontend_bound)
      near((count "slots-issued" - count "slots-retired" + 4 * count "recovery-bubbles") / slots,
        metrics.tma_bad_speculation)
      near(1, metrics.tma_retiring + metrics.tma_frontend_bound + metrics.tma_bad_speculation
        + metrics.tma_backend_bound)
      assert.equal("tma_backend_bound", metrics:bottleneck())
    ]])
  end)

  it("topdown has two levels on Sapphire Rapids, all behind one slots, and prints as a tree", function()
    without_perf("sapphire-rapids", [[
      local result = stat "topdown"
      local function count(name) return result.counts["topdown-" .. name] end
      local slots = count "fe-bound" + count "bad-spec" + count "be-bound" + count "retiring"
      near(count "mem-bound" / slots, result.metrics.tma_memory_bound)
      near((count "bad-spec" - count "br-mispredict") / slots, result.metrics.tma_machine_clears)
      contains(tostring(result):gsub("[ %d.]+%% +", ""):gsub(" +<", " <"), "\ntma_backend_bound <==\n"
        .. "|- tma_memory_bound <== bottleneck\n`- tma_core_bound\ntma_bad_speculation\n")
      assert.equal(4, #stat("TopdownL1").metrics:details())
      local set = assert(pb.open "topdown")
      for _, descriptor in ipairs(set.descriptors) do
        assert.equal(set.descriptors[1].leader, assert(descriptor.leader))
      end
    ]])
  end)

  it("topdown comes from Arm's stalled slots, less what early Neoverse N2 counts too much", function()
    for cpuid, excess in pairs { ["0x410fd490"] = 1, ["0x410fd493"] = 0, ["0x410fd4f0"] = 0 } do
      processors.check("neoverse-n2", PREAMBLE .. ([[
        local result = stat "topdown"
        local counts, cycles = result.counts, result.counts.cpu_cycles
        near((counts.stall_slot_frontend - %d * cycles) / (5 * cycles), result.metrics.frontend_bound)
        near(counts.stall_slot_backend / (5 * cycles), result.metrics.backend_bound)
      ]]):format(excess), "PATH=/none PERFBPF_MODEL_RUNNING=100 PERF_CPUID=" .. cpuid)
    end
  end)

  it("topdown is refused where no events give it, and a vendor's metric names what is missing", function()
    without_perf("zen3", [[
      contains(refusal(pb.open "topdown"), "cannot measure 'topdown'", "Zen 4", "Try IPC")
      contains(refusal(pb.open "TopdownL1"), "perf is not installed")
      contains(refusal(pb.open "IPC:z"), "unknown modifier 'z'")
      contains(refusal(pb.open "IPD"), "did you mean 'IPC'")
      contains(refusal(pb.profile("IPC", print)), "pb.stat", "instructions / cycles")
      local result = stat "llc_miss_rate,IPC"
      assert.is_nil(result.metrics.llc_miss_rate)
      contains(result.unsupported.llc_miss_rate, "LLC-load")
      contains(result.notes[1], "'llc_miss_rate' has no value")
      contains(refusal(pb.open "llc_miss_rate,IPC"), "cannot measure 'llc_miss_rate'")
    ]])
  end)

  it("a metric from multiplexed counts says so", function()
    without_perf("zen3", [[
      local result = stat "IPC,CPUs_utilized"
      local details = result.metrics:details()
      assert.same({ true, false }, { details.IPC.multiplexed, details.CPUs_utilized.multiplexed })
      contains(result, "IPC            (multiplexed)", "note: 'IPC' is an estimate from multiplexed counts")
      contains(pb.compare("IPC", { { "/bin/true" } }, { runs = 2, inherit = false }), "'IPC' are estimates")
    ]], 25)
  end)

  it("a metric whose event never ran is nil, with a note, and marks no bottleneck", function()
    without_perf("sapphire-rapids", [[
      local result = stat "IPC,topdown"
      assert.same({ nil, nil }, { next(result.metrics), result.metrics:bottleneck() })
      contains(result, "<no value>      IPC", "note: 'IPC' has no value: the event 'instructions' never ran")
      assert.is_nil(assert(pb.open "IPC"):read().IPC)
    ]], 0)
  end)

  -- Every event of the model counts page faults, so each of the four categories has a quarter.
  it("pb.funcstat gives topdown for each function and thread", function()
    probing.needs_uprobes()
    needs.no_sanitizers()
    processors.check("sapphire-rapids", ([[
      local program = %q
      local result =
        assert(pb.funcstat(program .. ":touch", "topdown,IPC", { command = { program, "touchers", 3 } }))
      local threads = 0
      for _, thread in pairs(result.functions[1].threads) do
        threads = threads + 1
        assert.near(0.25, thread.metrics.tma_backend_bound, 0.01)
        assert.near(1, thread.metrics.IPC, 0.04)
      end
      assert.equal(4, threads)
      assert.matches("wall time +IPC +bottleneck\n.*\n +25.0%% +[|`]%- tma_%a+_%a+ +<== bottleneck",
        tostring(result))
    ]]):gsub("%%q", ("%q"):format(probing.PATH)), "PATH=/none")
  end)
end)
