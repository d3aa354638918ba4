-- pb.read, on files that the tests lay out.
local made = require "spec.support.perf_data"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local property = require "spec.support.property"
local recordings = require "spec.support.recordings"
local support = require "spec.support"

local column, sample, words = support.column, made.sample, made.words

local function read(bytes)
  local scratch <close> = recordings.scratch()
  return recordings.read(scratch:save(bytes))
end

local function one_event(fields, records, features)
  return { events = { { attr = made.attr(fields), ids = { 1 } } }, records = records, features = features }
end

for form, lay_out in pairs { file = made.file, pipe = made.pipe } do
  describe("pb.read of the form for a " .. form, function()
    it("tells events apart by their id alone, and names them from their attrs", function()
      local got = read(lay_out {
        events = {
          { attr = made.attr { "cycles", exclude_kernel = true, exclude_hv = true }, ids = { 11, 12 } },
          { attr = made.attr { "cs", more = "period", exclude_guest = true }, ids = { 21 } },
        },
        records = {
          sample { time = 1, id = 12 }, sample { time = 2, id = 21, rest = words(9) },
          sample { time = 3, id = 11 },
        },
      })
      assert.same({ "cycles:u", "context-switches" }, got.recording.events)
      assert.same({ "cycles:u", "context-switches", "cycles:u" }, column(got.samples, "event"))
      assert.same({ 1, 9, 1 }, column(got.samples, "period"))
    end)

    it("takes an attr of any size", function()
      for _, size in ipairs { 64, 72, 96, 136, 512 } do
        local events = { { attr = made.attr({ sample_period = 5 }, size), ids = { 1 } } }
        local got = read(lay_out { events = events, records = made.samples(2) })
        assert.same({ { 5, 5 }, "" }, { column(got.samples, "period"), got.notes })
      end
    end)

    it("names the registers as the recording's machine does", function()
      for arch, expected in pairs {
        aarch64 = { x0 = 10, x8 = 20 }, x86_64 = { ax = 10, ip = 20 }, armv7l = { r0 = 10, r8 = 20 },
        riscv64 = { pc = 10, s0 = 20 },
      } do
        local got = read(lay_out(one_event({ more = "regs_user", sample_regs_user = 1 | 1 << 8 },
          { sample { time = 1, rest = words(2, 10, 20) } }, { [6] = made.text(arch) })))
        expected[1], expected[2], expected.abi = 10, 20, got.samples[1].regs_user.abi
        assert.same({ arch, expected }, { got.recording.arch, got.samples[1].regs_user })
      end
    end)

    it("unpacks compressed records, wherever they are cut", function()
      needs.that(package.loadlib("libzstd.so.1", "ZSTD_isError"), "libzstd")
      for _, size in ipairs { 7, 1000, 60000 } do
        local got = read(lay_out { records = made.compressed(made.samples(2000), size) })
        assert.same({ 2000, 2000, "" }, { #got.samples, got.samples[2000].time, got.notes })
      end
    end)

    it("puts the records of any rings and rounds in order", function()
      property.check(8, function()
        local records, now, count = {}, 0, 0
        for _ = 1, math.random(20) do
          local span = math.random(3000)
          for _ = 1, math.random(8) do
            local time = now
            for _ = 1, math.random(0, 400) do
              time, count = math.min(time + math.random(0, 20), now + span), count + 1
              records[#records + 1] = sample { time = time + 1, ip = count }
            end
          end
          records[#records + 1], now = made.ROUND, now + span // 2
        end
        return tostring(count), lay_out { records = records }
      end, function(count, bytes)
        local got = read(bytes)
        assert.same({ tonumber(count), "" }, { #got.samples, got.notes })
        for index = 2, #got.samples do
          local before, this = got.samples[index - 1], got.samples[index]
          assert(before.time < this.time or before.time == this.time and before.ip < this.ip)
        end
      end)
    end)

    it("puts a recording without rounds in order, though its first sample comes last", function()
      local records = made.samples(30000)
      records[#records] = sample { time = 1, ip = 5 }
      local got = read(lay_out { records = records })
      assert.same({ 30000, 5, "" }, { #got.samples, got.samples[2].ip, got.notes })
    end)
  end)
end

describe("pb.read", function()
  it("counts, and tells of, records that come later than their rounds allow", function()
    local records = {}
    for time = 10, 30000 do
      records[#records + 1] = sample { time = time } .. (time % 100 == 0 and made.ROUND or "")
    end
    records[#records + 1] = sample { time = 1 }
    local got = read(made.file { records = records })
    assert.same({ #records, 1 }, { #got.samples, got.stats.late })
    support.contains(got.notes, "too far out of order")
  end)

  it("gives all through fields, callbacks and pb.run, and the rest after a break", function()
    local scratch <close> = recordings.scratch()
    local path, all = scratch:save(made.file { records = made.samples(20000) }), 20000 * 20001 // 2
    local sum
    local function add(record)
      sum = sum + record.time
    end
    for _, take in ipairs {
      function(reader) for time in reader:fields("time") do sum = sum + time end end,
      function(reader) assert.equal(20000, reader:on("sample", add):poll()) end,
      function(reader) assert.equal("exit", pb.run { reader:on("sample", add) }) end,
      function(reader)
        add(reader:records()())
        for record in reader:records() do add(record) end
      end,
    } do
      local reader <close> = assert(pb.read(path))
      sum = 0
      take(reader)
      assert.same({ all, true, false }, { sum, reader:done(), reader:wait() })
    end
  end)

  it("can be closed from its own callback, and is then refused", function()
    local scratch <close> = recordings.scratch()
    local reader = assert(pb.read(scratch:save(made.file { records = made.samples(20000) })))
    assert.equal(1, reader:on("sample", function() reader:close() end):poll())
    support.raises(function() reader:records() end, "closed")
  end)

  it("gives each member of a group that its leader reads a sample, with its own period", function()
    local group = { more = "read", read_format = "group|id" }
    local leader = made.attr(group)
    group[1], group.sample_period, group.exclude_guest = "cs", 0, true
    local got = read(made.file {
      events = { { attr = leader, ids = { 1 } }, { attr = made.attr(group), ids = { 2 } } },
      records = {
        sample { time = 1, rest = words(2, 100, 1, 3, 2) },
        sample { time = 2, rest = words(2, 250, 1, 3, 2) },
        sample { time = 3, rest = words(2, 300, 1, 8, 2) },
      },
    })
    assert.same({ 100, 3, 150, 50, 5 }, column(got.samples, "period"))
    assert.same({ 1, 2, 1, 1, 2 }, column(got.samples, "id"))
    assert.equal("context-switches", got.samples[5].event)
  end)

  it("starts afresh with a count that falls, and tells of a member that it does not know", function()
    local group = made.attr { more = "read", read_format = "group|id" }
    local got = read(made.file {
      events = { { attr = group, ids = { 1 } }, { attr = group, ids = { 2 } } },
      records = {
        sample { time = 1, rest = words(1, 100, 1) }, sample { time = 2, rest = words(2, 70, 1, 5, 99) },
      },
    })
    assert.same({ 100, 70 }, column(got.samples, "period"))
    support.contains(got.notes, "name no known event")
  end)

  it("stops, with a note, where a pipe adds an event", function()
    local late = made.record(64, made.attr { "cs" } .. words(2))
    local got = read(made.pipe { records = { sample { time = 1 }, late, sample { time = 2, id = 2 } } })
    assert.equal(1, #got.samples)
    support.contains(got.notes, "adds an event after its records have begun")
  end)

  it("keeps to a timeout while it finds nothing to deliver", function()
    local scratch <close> = recordings.scratch()
    local idle = made.record(82, ""):rep(1 << 19)
    local reader <close> =
      assert(pb.read(scratch:save(made.file { records = { idle, sample { time = 1 } } })))
    assert.same({ 0, false }, { reader:on("sample", function() end):poll(0), reader:done() })
    assert.same({ 1, true }, { reader:poll(), reader:done() })
  end)

  it("joins a call chain with its deferred user frames, and tells when they never come", function()
    local got = read(made.file(one_event({ more = "callchain", defer_callchain = true }, {
      sample { time = 1, rest = words(4, -128, -5, -640, 77) },
      sample { time = 2, rest = words(4, -128, -6, -640, 78) },
      made.side_band(22, words(77, 2, 0x10, 0x20), 3),
    })))
    assert.same({ { -128, -5, -512, 0x10, 0x20 }, { -128, -6, -640, 78 } }, column(got.samples, "callchain"))
    support.contains(got.notes, "deferred user frames never came")
  end)

  it("counts a loss once, though perf says it again at the end", function()
    local got = read(made.file(one_event({ read_format = "id|lost" }, {
      sample { time = 1 }, made.side_band(made.LOST, words(1, 40), 2),
      made.record(made.LOST_SAMPLES, words(45, 0, 0, 1)),
    })))
    assert.equal(45, got.stats.lost)
    support.contains(got.notes, "records were lost while", "perf record -m")
  end)

  it("decodes a tracepoint by the recording's format, with a long of the recording's size", function()
    local tracing = made.tracing("shop", "field:long balance;\toffset:8;\tsize:4;\tsigned:1;", 4)
    local parts = one_event({ type = 2, config = 99999, more = "raw" },
      { sample { time = 1, rest = ("<I4i8i4"):pack(12, 0, -3) } }, { [1] = tracing })
    local got = read(made.file(parts)).samples[1]
    assert.same({ "shop:tick", -3 }, { got.event, got.data.balance })

    parts.features = nil
    local bare = read(made.file(parts))
    assert.equal(12, #bare.samples[1].raw)
    support.contains(bare.notes, "the recording lacks its format")
  end)

  it("passes over a trace between the records, with a note", function()
    local trace = made.record(71, words(300000, 0, 0, 0, 0)) .. ("\9"):rep(300000)
    for _, lay_out in ipairs { made.file, made.pipe } do
      local got = read(lay_out { records = { sample { time = 1 }, trace, sample { time = 2 } } })
      assert.same({ 1, 2 }, column(got.samples, "time"))
      support.contains(got.notes, "AUX data")
    end
  end)

  it("reads a pipe that is written a few bytes at a time, by its name or as standard input", function()
    local scratch <close> = recordings.scratch()
    local source = scratch:save(made.pipe { records = made.samples(500) }, "source")
    scratch:run("mkfifo " .. scratch.data)
    local writer <close> =
      assert(pb.spawn { "dd", "status=none", "bs=7", "if=" .. source, "of=" .. scratch.data })
    assert(writer:start())
    assert.equal(500, #recordings.read(scratch.data).samples)
    assert.equal("500\n", scratch:lua([[
      local count = 0
      for _ in assert(pb.read "-"):fields("ip") do count = count + 1 end
      print(count)]], ("sh -c 'cat %s | \"$@\"' sh"):format(source)))
  end)

  it("gives what a pipe's writer has settled, without waiting for the rest", function()
    local scratch <close> = recordings.scratch()
    scratch:run("mkfifo " .. scratch.data)
    local pipe = assert(io.open(scratch.data, "r+"))
    pipe:write(made.pipe { records = { sample { time = 1 }, made.ROUND, sample { time = 2 }, made.ROUND } })
    pipe:flush()
    local reader <close> = assert(pb.read(scratch.data))
    local times = {}
    reader:on("sample", function(record) times[#times + 1] = record.time end):poll(0)
    assert.same({ { 1 }, false }, { times, reader:done() })
    pipe:close()
    assert.same({ "exit", { 1, 2 } }, { pb.run { reader }, times })
  end)

  it("takes no more memory for ten times the samples", function()
    needs.no_sanitizers()
    needs.real_speed()
    local scratch <close> = recordings.scratch()
    local function peak_for(rounds)
      local records = {}
      for round = 1, rounds do
        records[round] = sample { time = round }:rep(2000) .. made.ROUND
      end
      scratch:save(made.file { records = records })
      return tonumber(scratch:lua [[
        for _ in assert(pb.read(DATA)):fields("tid") do end
        print(io.open("/proc/self/status"):read("a"):match("VmHWM:%s*(%d+)"))]])
    end
    assert.near(peak_for(50), peak_for(500), 2048) -- KiB, of 40 MB
  end)
end)
