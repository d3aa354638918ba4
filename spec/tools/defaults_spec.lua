-- The calls that run to the end, given only their target.
local counted = require "spec.support.counted"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local support = require "spec.support"

local function pages(count)
  return { command = counted.command("pages", count) }
end

describe("a target alone", function()
  needs.in_each_test(needs.root)

  it("gives pb.stat the events of perf stat", function()
    local result = assert(pb.stat(pages(5000)))
    assert.near(5100, result.counts["page-faults"], 100)
    for name in ("task-clock context-switches cpu-migrations cycles instructions branches branch-misses")
      :gmatch("%S+") do
      assert.is_truthy(result.counts[name] or result.unsupported[name], name)
    end
    assert.is_true(select(2, tostring(result):gsub("no hardware PMU", "")) <= 1)
    assert.is_number(assert(pb.stat { cpu = pb.cpus()[1], duration = 0 }).counts["cpu-clock"])
  end)

  it("may be a function or a child, and be followed by options", function()
    assert.equal(7, assert(pb.stat(function() return 7 end)).returned[1])
    local child <close> = assert(pb.spawn { "sleep", "30" })
    assert.equal("timeout", assert(pb.stat(child, { duration = 0.01 })).ended)
    assert.equal("timeout", assert(pb.profile({ pid = child.pid }, { duration = 0.01 })).ended)
    assert.equal("timeout", assert(pb.memory("self", { duration = 0.01 })).ended)
    assert.equal(0, assert(pb.stat(nil, pages(1), { inherit = false })).exit_code)
  end)

  it("is not mistaken for a table of attr fields, even if misspelt", function()
    local result = assert(pb.stat({ type = "software", config = 2, cgroup = false }, pages(1)))
    assert.same({ "page-faults" }, { (next(result.counts)) })
    support.raises(function() pb.stat { comand = { "true" } } end, "did you mean 'command'")
  end)

  it("gives pb.profile the clock where there are no cycles, with a note", function()
    needs.no_hardware_counters()
    local profile = assert(pb.profile(pages(1)))
    assert.equal("cpu-clock", profile.event)
    support.contains(profile.notes[1], "cpu-clock stands in for cycles", "no hardware PMU")
    support.contains(support.refusal(pb.profile(pages(1), { strict = true })), "strict")
  end)

  it("gives pb.funcstat task-clock", function()
    probing.needs_uprobes()
    local result = assert(pb.funcstat("work", { command = { probing.PATH, "call", "5" } }))
    assert.equal(5, result.calls)
    support.contains(result, "task-clock")
  end)
end)
