-- Metrics on the real kernel, from an invented perf whose formulas need only software events.
local counted = require "spec.support.counted"
local file = require "perfbpf.system.file"
local json = require "perfbpf.util.json"
local needs = require "spec.support.needs"
local probing = require "spec.support.probing"
local support = require "spec.support"

local CALLS = counted.CALLS

local METRICS = {
  { "calls", CALLS, group = "mine" },
  { "half", "calls / 2", group = "mine", unit = "100%", threshold = "half > 10 & calls > 0" },
  { "per_switch", "calls / alignment\\-faults", group = "mine" },
  { "absent", "no.such_event + calls", group = "mine" },
  { "faults_per_call", "page\\-faults / " .. CALLS },
  { "pages", "minor\\-faults / 10" },
  { "seconds", "duration_time" },
  { "wide", "#target_cpu + 2 * #core_wide + 4 * #num_cpus_online + 8 * has_event(no.such_event)" },
  { "tsc_error", "msr@tsc@ / task\\-clock * 1e9 / #SYSTEM_TSC_FREQ - 1" },
  { "circle", "1 + round" }, { "round", "circle" }, { "odd", "#no_such_constant" }, { "broken", "1 +" },
}

local function with_metrics(source)
  needs.tracepoints()
  local directory <close> = support.directory()
  local entries = {}
  for index, metric in ipairs(METRICS) do
    entries[index] = {
      MetricName = metric[1], MetricExpr = metric[2], MetricGroup = metric.group, ScaleUnit = metric.unit,
      MetricThreshold = metric.threshold,
    }
  end
  assert(file.write(directory.path .. "/list", json.encode(entries)))
  assert(file.write(directory.path .. "/perf",
    ('#!/bin/sh\ncase "$*" in *metric) cat %s/list ;; *) echo [] ;; esac\n'):format(directory.path)))
  support.shell(("chmod +x %s/perf"):format(directory.path))
  local output, status = support.lua([[
    local pb, assert, support = require "perfbpf", require "luassert", require "spec.support"
    local counted, contains, refusal = require "spec.support.counted", support.contains, support.refusal
    pb.on_note = nil
    local keeper <close> = assert(pb.open(counted.CALLS, nil, { enabled = false }))
  ]] .. source, ("PATH=%s:$PATH XDG_CACHE_HOME=%s"):format(directory.path, directory.path))
  assert(status == 0, output)
end

describe("metrics", function()
  it("are exact in pb.stat, by name or by group, with units and thresholds", function()
    with_metrics [[
      local result = assert(pb.stat("MINE,Half", { command = counted.command("calls", 25) }))
      assert.same({ calls = 25, half = 12.5, Half = 12.5 }, result.metrics)
      assert.same({ counted.CALLS, "alignment-faults" }, support.column(result.details, "name"))
      assert.is_true(result.metrics:details().half.past_threshold)
      assert.matches("1,250.0%% +half +%(past its threshold%)", tostring(result))
      contains(result.unsupported.absent, "no.such_event")
      contains(table.concat(result.notes, "\n"), "'absent' has no value: it needs the event 'no.such_event'",
        "'per_switch' has no value: the formula divides by zero")
      assert.is_false(pb.stat("half",
        { command = counted.command("calls", 20) }).metrics:details().half.past_threshold)
      contains(refusal(pb.stat("mine", print, { strict = true })), "cannot measure 'absent'")
      assert.same({ "mine", "calls, half, per_switch, absent" },
        { pb.list("^mine")[1].name, pb.list("^mine")[1].description })
    ]]
  end)

  it("know the target and the machine, and say what is wrong with a formula", function()
    with_metrics [[
      assert.equal(4 * #pb.cpus(), pb.stat("wide", os.clock).metrics.wide)
      assert.equal(4 * #pb.cpus() + 3, pb.stat("wide", { cpu = "all", duration = 0 }).metrics.wide)
      local timed = assert(pb.stat("seconds,duration_time", { duration = 0.01 }))
      assert.equal(timed.counts.duration_time / 1e9, timed.metrics.seconds)
      for name, cause in pairs { circle = "circle", odd = "#no_such_constant", broken = "not understood" } do
        contains(refusal(pb.stat(name, os.clock)), "cannot measure '" .. name, cause)
      end
      contains(refusal(pb.open "hlaf"), "did you mean 'half'")
    ]]
  end)

  it("know the frequency of the TSC", function()
    needs.pmu("msr")
    needs.real_speed()
    with_metrics [[
      local result = assert(pb.stat("tsc_error", { command = counted.command("loop", 100000000) }))
      assert.near(0, result.metrics.tsc_error, 0.02)
    ]]
  end)

  it("are read from a set, for all its time or for a call, and are not exported as counters", function()
    with_metrics [[
      local server <close> = counted.serve()
      local set <close> = assert(pb.open("half,cs", { pid = server.pid }))
      server:run("calls", 10)
      assert.equal(3, set:measure(server.run, server, "calls", 6).half)
      assert.same({ 8, 8, 16 }, { set:read().half, set:metrics().half, set:read()[counted.CALLS] })
      assert.same({ "cs", counted.CALLS }, set.names)
      assert.matches("800.0%% +half", tostring(set))
      for _, source in ipairs { set, set:read() } do
        local exported = pb.metrics():counts(source):text()
        assert.same({ "cs", counted.CALLS }, { exported:match('^[^"]*"([^"]*)"[^"]*"([^"]*)"[^"]*$') })
      end
      assert(set:reset())
      assert.equal(0, set:read().half)
      contains(refusal(pb.open "half,absent"), "cannot measure 'absent'")
      contains(refusal(pb.open "half,cpu-clock/cpu=4000/"), "cpu-clock")
      contains(assert(pb.open "mine").notes[1], "'absent' has no value")
    ]]
  end)

  it("are compared run by run", function()
    with_metrics [[
      local result = assert(pb.compare("half", { counted.command("calls", 10), counted.command("calls", 15) },
        { runs = 2 }))
      assert.same({ "duration_time", "half" }, result.events)
      assert.same({ { 7.5, 7.5 }, 0.5, true },
        { result[2].half.values, result[2].half.change, result[2].half.significant })
    ]]
  end)

  it("are given for each function and thread by pb.funcstat", function()
    probing.needs_uprobes()
    with_metrics(("local program = %q"):format(probing.PATH) .. [[
      local result = assert(pb.funcstat({ program .. ":touch", program .. ":spin" }, "pages,seconds,wide",
        { command = { program, "touchers", 25 } }))
      local touch, threads = result.functions[1], 0
      for tid, thread in pairs(touch.threads) do
        threads = threads + 1
        assert.near(25.1, thread.metrics.pages, 0.11)
        assert.same({ thread.counts["minor-faults"] / 10, thread.wall_time / 1e9, 4 * #pb.cpus() },
          { result.threads[tid].metrics.pages, thread.metrics.seconds, thread.metrics.wide })
      end
      assert.same({ 4, touch.counts["minor-faults"] / 10, {} },
        { threads, touch.metrics.pages, result.notes })
      assert.is_nil(result.functions[2].metrics.pages)
      assert.matches("wall time +pages +seconds +wide\n", tostring(result))
      assert.is_true(pb.funcstat(program .. ":spin", "seconds",
        { command = { program, "spin", 5 } }).metrics.seconds > 0)
    ]])
  end)
end)
