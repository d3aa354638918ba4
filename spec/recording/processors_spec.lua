-- Recordings from real processors, made by the authors of google/perf_data_converter.
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local recordings = require "spec.support.recordings"
local support = require "spec.support"

local function path_of(name)
  return needs.shared_data("perf.data." .. name, "recordings")
end

local USUAL = "tid,time,period,event,ip"

local COMPARED = {
  ["weight_struct"] = "tid,time,period,event,addr,data_src,weight,ip",
  ["branch-4.14"] = USUAL .. ",brstack", ["branch_stack_spec"] = USUAL .. ",brstack",
  ["hybrid_topology"] = USUAL, ["lost_samples-4.4"] = USUAL, ["group_desc-4.14"] = USUAL,
  ["callgraph-3.8"] = USUAL, ["ctx_switch_namespaces-4.14"] = USUAL, ["intel_pt-4.14"] = USUAL,
  ["armv7.perf_3.14-3.8"] = USUAL, ["piped.header_features_aligned-6.12"] = USUAL,
  ["piped.target.throttled-3.4"] = USUAL,
}

describe("a recording from a real processor", function()
  for name, columns in pairs(COMPARED) do
    it("has the samples that perf script finds: " .. name, function()
      needs.program("perf")
      local scratch <close> = recordings.scratch()
      local read, compared = recordings.compare(scratch, "perf", path_of(name))
      assert.same({ columns, true }, { compared, #read.samples > 0 })
    end)

    it("gives a profile of all the samples of one event: " .. name, function()
      local profile, count = assert(pb.profile { file = path_of(name) }), 0
      for _, sample in ipairs(recordings.read(path_of(name)).samples) do
        count = count + (sample.event:find(profile.event:match("^[%w_-]+"), 1, true) and 1 or 0)
      end
      assert.equal(count, profile.samples)
      for _, entry in ipairs(profile.functions) do
        assert(entry.unnamed, "no file of that machine is here, but there is a name: " .. entry.name)
      end
    end)
  end

  it("has the memory levels of perf mem report", function()
    local path = path_of("weight_struct")
    needs.program("perf")
    local scratch <close> = recordings.scratch()
    local report = scratch:run("perf mem report -f --stdio --sort mem -i " .. path)
    local total, theirs, ours = tonumber(report:match("Total weight : (%d+)")), {}, {}
    for share, samples, level in report:gmatch("\n +([%d.]+)%% +(%d+) +(%w+)") do
      theirs[level == "LFB" and "L1 fill buffer" or level] = { tonumber(samples), share }
    end
    for _, row in ipairs(assert(pb.memory { file = path }):rows("level")) do
      ours[row.name] = { row.samples, ("%.2f"):format(100 * row.latency * row.samples / total) }
    end
    assert.same(theirs, ours)
    assert.equal(5, ours["L1 fill buffer"][1])
  end)

  it("says where it was made", function()
    local recording = recordings.read(path_of("weight_struct")).recording
    assert.equal("x86_64", recording.arch)
    support.contains(recording.cpu, "Platinum 8173M")
    support.contains(recording, "MEM_TRANS_RETIRED", recording.kernel, "record")
    assert.equal("armv7l", recordings.read(path_of("armv7.perf_3.14-3.8")).recording.arch)
  end)

  it("tells of what the processor dropped, of throttling, and of a trace that is passed over", function()
    local dropped = recordings.read(path_of("lost_samples-4.4"))
    assert.equal(2, dropped.stats.lost)
    support.contains(dropped.notes, "the processor dropped samples")
    support.contains(recordings.read(path_of("piped.target.throttled-3.4")).notes, "throttled")
    support.contains(recordings.read(path_of("intel_pt-4.14")).notes, "AUX data", "passed over")
  end)

  it("has its switches and namespaces", function()
    local kinds = {}
    for _, record in ipairs(recordings.read(path_of("ctx_switch_namespaces-4.14")).records) do
      kinds[record.kind] = record
    end
    assert.is_boolean(kinds.switch.out)
    assert.is_number(kinds.namespaces.namespaces.net.inode)
  end)
end)
