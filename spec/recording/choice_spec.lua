-- Which event of a recording a name means, and what its samples stand for.
local made = require "spec.support.perf_data"
local pb = require "perfbpf"
local recordings = require "spec.support.recordings"
local support = require "spec.support"

local TRACEPOINT, UPROBE = 2, 9

--- A recording with a sample of each event. An event is the fields of its attr, after its recorded name.
local function save(scratch, listed)
  local events, records, named = {}, {}, ("<I4I4"):pack(#listed, 0)
  for id, event in ipairs(listed) do
    local name = table.remove(event, 1)
    events[id] = { attr = made.attr(event), ids = { id } }
    records[id] = made.sample { time = id, id = id, rest = event.more and made.words(1) }
    named = named .. ("<I4"):pack(0) .. made.text(name)
  end
  local features = { [12] = named, [16] = ("<I4I4"):pack(1, UPROBE) .. made.text("uprobe") }
  return { file = scratch:save(made.file { events = events, records = records, features = features }) }
end

local function assert_finds(target, recorded_by_name)
  for name, recorded in pairs(recorded_by_name) do
    local profile, message = pb.profile(name, target)
    assert.equal(recorded or "no event", profile and profile.event or message:match("no event"), name)
  end
end

describe("the event that a tool takes from a recording", function()
  it("may be named by an alias, and without some of its modifiers and terms", function()
    local scratch <close> = recordings.scratch()
    assert_finds(save(scratch, {
      { "page-faults:k", "page-faults:k" }, { "page-faults/period=3/u", "page-faults:u" }, { "cs", "cs" },
      { "minor-faults:uk", "minor-faults" }, { "cpu/mem-loads,ldlat=30/P" }, { "cycles:pp" },
    }), {
      faults = "page-faults:k", ["faults:u"] = "page-faults/period=3/u", CONTEXT_SWITCHES = "cs",
      ["minor-faults:ku"] = "minor-faults:uk", ["mem-loads"] = "cpu/mem-loads,ldlat=30/P",
      ["cpu-cycles:pp"] = "cycles:pp",
      ["major-faults"] = false, ["cs:u"] = false, ["cs:p"] = false, ["faults/period=4/"] = false,
    })
  end)

  it("is the one without modifiers, if the name has none and there is one", function()
    local scratch <close> = recordings.scratch()
    assert_finds(save(scratch, { { "page-faults:k", "page-faults:k" }, { "faults" } }),
      { ["page-faults"] = "faults" })
  end)

  it("is a tracepoint only by its whole name", function()
    local scratch <close> = recordings.scratch()
    assert_finds(save(scratch, { { "node:on_call/period=1/", type = TRACEPOINT } }),
      { ["NODE:ON-CALL"] = "node:on_call/period=1/", node = false, ["node-loads"] = false })
  end)

  it("is all types of core as one, unless one is named, with a note on others of that name", function()
    local scratch <close> = recordings.scratch()
    local target = save(scratch, {
      { "armv8_cortex_a55/cycles/u" }, { "armv8_cortex_a76/cycles:u/" }, { "cycles:k" },
    })
    support.contains(assert(pb.profile("cycles", target)), "2 samples of cycles:u", "cycles:k (1)")
    local one_type = assert(pb.profile("armv8_cortex_a76/cycles/", target))
    assert.same({ "armv8_cortex_a76/cycles:u/", 1 }, { one_type.event, one_type.samples })
    assert_finds(target, { ["armv8_cortex_a78/cycles/"] = false })
  end)

  it("counts once when it was recorded twice under one name", function()
    local scratch <close> = recordings.scratch()
    local target = save(scratch, { { "faults", "faults:u" }, { "faults", "faults:k" } })
    for _, profile in ipairs { assert(pb.profile(target)), (assert(pb.profile("faults", target))) } do
      assert.equal(1, profile.samples)
      support.contains(profile.notes[1], "also has samples of faults#2 (1)")
    end
    assert_finds(target, { ["faults#2"] = "faults#2", ["faults:k"] = "faults#2", ["faults:u"] = "faults" })
  end)

  it("is all the sites of a probe", function()
    local scratch <close> = recordings.scratch()
    local target = save(scratch, { { "uprobe:app:f", type = UPROBE }, { "uprobe:app:f", type = UPROBE } })
    assert.equal(2, assert(pb.profile("uprobe:app:f", target)).samples)
  end)

  it("is said to have every hit where the kernel ignored its period", function()
    local scratch <close> = recordings.scratch()
    for rate, event in pairs {
      ["(every one)"] = { "shop:tick", type = TRACEPOINT, sample_period = 10, more = "period" },
      ["(one in 10)"] = { "faults", sample_period = 10 },
      ["(one in 20)"] = { "cycles", "cycles", sample_period = 20, more = "period" },
    } do
      assert.equal(rate, assert(pb.profile(save(scratch, { event }))).rate)
    end
  end)
end)
