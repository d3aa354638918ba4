local needs = require "spec.support.needs"
local processors = require "spec.support.processors"

local check = processors.check

local PROBING = [[
  local EVENT, PLACE = "cpu/event=0xd1,umask=0x20,period=101/pp", 0x2000000000
  local hits = assert(pb.map { type = "array", value = "u64", max_entries = 1 })
  local function count(ctx) hits:add(0, ctx.addr >> 32 == PLACE >> 32 and 1 or 0) end
  local function hits_of(attach)
    local child <close> = assert(pb.spawn(touched("anonymous", 2000)))
    assert(hits:set(0, 0))
    local link <close> = assert(attach(child))
    assert(child:wait())
    return hits:get(0), link.notes
  end
]]

describe("on Intel, a program on a precise event", function()
  needs.in_each_test(needs.bpf)

  it("runs on every sample", function()
    check("skylake", PROBING .. [[
      local with_watermark = { EVENT, wakeup_watermark = 4096, use_clockid = false }
      for _, event in ipairs { EVENT, EVENT:gsub("pp$", "P"), with_watermark } do
        assert.same({ 2000, {} }, { hits_of(function(child) return pb.probe(event, count, child) end) })
      end]])
  end)

  it("gets a note if a raw attr would be batched, as then it does miss them", function()
    check("skylake", PROBING .. [[
      local program = assert(pb.program("perf_event", count))
      local attr = pb.attr { EVENT, sample_type = "ip|tid|addr" }
      local function attach(child) return program:attach_perf_event_raw(attr, { pid = child.pid }) end
      local seen, told = hits_of(attach)
      assert.is_true(seen < 20)
      contains(told[1], "batches", "wakeup_events = 1")
      contains(refusal(program:attach_perf_event_raw(attr, { pid = 0, strict = true })), "batches")
      local event <close> = assert(pb.perf_event_open(attr))
      assert(event:set_bpf(program))
      contains(event.notes[1], "batches")
      attr.wakeup_events = 1
      assert.same({ 2000, {} }, { hits_of(attach) })]])
  end)

  it("opens mem-loads behind mem-loads-aux, which nothing else shows", function()
    check("sapphire-rapids", [[
      local event = { "cpu/mem-loads/pp", sample_period = 101, sample_type = "addr|data_src" }
      for _, open in ipairs {
        function(child) return pb.open(event, child) end,
        function(child) return pb.probe(event, function() return true end, child) end,
        function(child) return pb.open({ event, { "mem-loads-aux", name = "a" }, group = true }, child) end,
      } do
        local child <close> = assert(pb.spawn(touched("anonymous", 500)))
        local opened <close> = assert(open(child))
        local reader, from_ram = assert(opened:reader()), 0
        assert(child:wait())
        for address, source in reader:fields("addr", "data_src") do
          from_ram = from_ram + (address >> 32 == 0x20 and source.mem_lvl_num == "ram" and 1 or 0)
        end
        local counts = opened:read()
        counts.a = nil
        assert.same({ 200, 0, "cpu/mem-loads/pp" }, { from_ram, reader:stats().lost, (next(counts)) })
        assert.is_nil(next(counts, "cpu/mem-loads/pp"))
      end
      contains(refusal(pb.perf_event_open(event)), "mem-loads-aux leads")
      event[1] = "cpu/mem-loads/ppp"
      contains(refusal(pb.open(event)), "no precise level 3", "use :pp")
      assert.same({}, notes)]])
  end)
end)

describe("on Intel,", function()
  it("a profile's leaf is the precise address, not the one where the interrupt came", function()
    for _, case in ipairs { { "skylake", "cycles:pp" }, { "zen4", "cycles:pp" }, { "zen4", "ibs_op//" } } do
      check(case[1], ([[
        local profile = assert(pb.profile(%q, { command = { support.workload("profiled"), "faults", "100" } },
          { period = 1024 }))
        assert.same({ "touch_many", 300 }, { profile.functions[1].name, profile.functions[1].self })
        contains(profile:folded(), "main;faults;touch_many 300\n")
        assert.equal("cycles", assert(pb.profile { command = { "true" } }).event)]]):format(case[2]))
    end
  end)

  it("top-down events open behind slots", function()
    for _, model in ipairs { "sapphire-rapids", "alder-lake" } do
      check(model, [[
        for _, events in ipairs {
          "topdown-retiring", "{cycles,slots,topdown-retiring}", "{topdown-retiring,page-faults}:u",
          "topdown-be-bound,cycles,topdown-retiring,slots,topdown-retiring",
          "topdown-retiring,topdown-bad-spec:X",
        } do
          local command = touched("pin", FIRST, "anonymous", 5000)
          local result = assert(pb.stat(events, { command = command }, { strict = true }))
          assert.equal(select(2, events:gsub(",", "")) + 1, #result.details)
          for _, detail in ipairs(result.details) do
            assert.near(5050, detail.count, 50, detail.name)
          end
        end
        contains(refusal(pb.open { "topdown-retiring", sample_period = 1000 }), "cannot be sampled")
        contains(refusal(pb.perf_event_open "topdown-retiring"), "slots leads")]])
    end
  end)

  it("top-down events share one slots, and are never read from user space", function()
    check("sapphire-rapids", [[
      local set <close> =
        assert(pb.open "topdown-retiring,topdown-bad-spec,topdown-fe-bound:X,topdown-be-bound:u")
      local leaders = {}
      for index, descriptor in ipairs(set.descriptors) do leaders[index] = descriptor.leader end
      assert(leaders[1] == leaders[2] and leaders[1] ~= leaders[3] and leaders[4].attr.exclude_kernel)
      assert.same({ false, true }, { set.user_reads, assert(pb.open "cycles").user_reads })]])
  end)

  it("a precise event may be counted, but not as a raw attr", function()
    check("skylake", [[
      assert.is_number(assert(pb.open "cycles:pp"):values())
      contains(refusal(pb.perf_event_open "cycles:pp"), "only for events that are sampled")
      assert.same({ true, 3 }, { pb.features().precise_sampling, pb.features().precise_level })]])
  end)

  it("a group that the NMI watchdog keeps from running gets a note, however it is read", function()
    check("skylake", [[
      local GROUP = "{cycles,branches,branch-misses,cache-references,cache-misses}"
      for _, read in ipairs { "values", "read", "details" } do
        local set <close> = assert(pb.open(GROUP))
        set[read](set)
        contains(set.notes[1], "'cycles' and 4 more never ran", "split", "kernel.nmi_watchdog=0")
        assert.same({ 1 }, { #set.notes, set:values() })
      end
      contains(assert(pb.stat(GROUP, { command = { "true" } })), "<not counted>", "NMI watchdog")
      local set <close> = assert(pb.open(GROUP))
      pb.on_note = coroutine.yield
      local read = coroutine.wrap(function() return select("#", set:values()) end)
      contains(read(), "never ran")
      assert.equal(5, read())]])
  end)

  it("a core's C-states are that core's, and a package's the package's", function()
    needs.cpus(2)
    check("skylake", [[
      for term, cpu in pairs { [""] = SECOND, [",cpu=" .. SECOND] = "all" } do
        local set <close> = assert(pb.open("cstate_core/c6-residency" .. term .. "/", { cpu = cpu }))
        assert.same({ 1, SECOND, {} }, { #set.descriptors, set.descriptors[1].cpu, notes })
      end
      contains(refusal(pb.open "cstate_core/c6-residency/"), "whole core")
      local package <close> = assert(pb.open("cstate_pkg/c6-residency/", { cpu = SECOND }))
      assert.same({ 1, FIRST }, { #package.descriptors, package.descriptors[1].cpu })
      contains(notes[1], "whole sockets")]])
  end)
end)

describe("with two core types,", function()
  local MOVING = [[
    local command = touched("pin", FIRST, "anonymous", 1000, "pin", SECOND, "rounds", 2)
    local function count(events) return assert(pb.stat(events, { command = command })) end
  ]]
  local ON_SECOND = ("taskset -c %s"):format(processors.SECOND)

  for model, pmu in pairs { ["alder-lake"] = "cpu_core", ["big-little"] = "armv8_cortex_a76" } do
    it("an event of one is not scaled for the time on the other, on " .. model, function()
      check(model, MOVING .. ([[
        local result = count "cycles,PMU/cycles/,{PMU/instructions/,page-faults}"
        for _, name in ipairs { "PMU/cycles/", "PMU/instructions/", "page-faults" } do
          assert.near(1001, result.counts[name], 1, name)
          assert.is_false(result.details[name].multiplexed)
        end
        assert.near(21200, result.counts.cycles, 200)
        assert.equal(2, #notes)
        contains(notes[1], "'PMU/cycles/' does not cover", "(CPUs " .. SECOND .. ")")
        contains(notes[2], "whole group")]]):gsub("PMU", pmu), ON_SECOND)
    end)
  end

  it("nor is an attr, or an event with a cpu term", function()
    check("alder-lake", MOVING .. [[
      assert.near(1001, count { type = "hardware", config = 0 }.counts.cycles, 1)
      contains(notes[1], "only one of this CPU's core types")
      for _, event in ipairs { "cycles/cpu=cpu_core/", "page-faults/cpu=" .. FIRST .. "/" } do
        assert.near(1001, count(event).counts[event], 1)
      end
      local wide <close> = assert(pb.open({ type = "hardware", config = 0 }, { cpu = "all" }))
      assert.same({ 1, FIRST }, { #wide.descriptors, wide.descriptors[1].cpu })]], ON_SECOND)
  end)
end)
