local core = require "perfbpf.native"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local producing = require "spec.support.producing"
local support = require "spec.support"

local take = producing.take

local function load(maps)
  return assert(pb.load { path = support.BUILD .. "/bpf/stream.bpf.o", maps = maps })
end

--- Runs a workload under one of the fixture's programs.
local function produce(object, program, steps)
  local child <close> = producing.spawn(steps)
  local _ <close> = assert(object.programs[program]:attach_perf_event("page-faults", child))
  assert(child:wait())
  return child.pid
end

local function pages_of(samples)
  local pages = {}
  for index, sample in ipairs(samples) do
    pages[index] = (sample.data.addr - producing.REGION) // core.page_size()
  end
  return pages
end

describe("the reader of", function()
  needs.in_each_test(needs.bpf)

  for _, name in ipairs { "array", "buffer" } do
    it("the " .. name .. " decodes a 16-byte struct, also across the ring's end", function()
      local object <close> = load { buffer = { max_entries = core.page_size() } }
      local reader = assert(object.maps[name]:reader {
        data = "struct event", pages = name == "array" and 1 or nil,
      })
      for _ = 1, 5 do
        local pid = produce(object, "to_" .. name, "cpu 0 pages 60")
        local samples = take(reader)
        assert.same(producing.range(0, 59), pages_of(samples))
        assert.same({ addr = producing.REGION, pid = pid, negative = -3 }, samples[1].data)
      end
      assert.equal(300, reader:stats().records)
    end)

    it("the " .. name .. " takes a field list, or else gives bytes", function()
      local object <close> = load()
      local reader = assert(object.maps[name]:reader { data = { { "addr", "u64" } } })
      produce(object, "to_" .. name, "pages 1")
      assert.same({ addr = producing.REGION }, take(reader)[1].data)
      reader:close()
      reader = assert(object.maps[name]:reader())
      produce(object, "to_" .. name, "pages 1")
      assert.equal(producing.REGION, (("<I8"):unpack(take(reader)[1].raw)))
    end)
  end

  it("an array counts its losses", function()
    local object <close> = load()
    local reader = assert(object.maps.array:reader { data = "struct event", pages = 1 })
    produce(object, "to_array", "cpu 0 pages 1000")
    local delivered = #take(reader, "sample")
    -- Before Linux 6.0 a loss is known only when another record follows it.
    produce(object, "to_array", "cpu 0 pages 1")
    delivered = delivered + #take(reader, "sample")
    assert.is_true(delivered < 200)
    assert.same({ delivered, 1001 - delivered }, { reader:stats().records, reader:stats().lost })
  end)

  it("a ring buffer skips discarded records, and does not guess at a C program's losses", function()
    local object <close> = load()
    local reader = assert(object.maps.buffer:reader { data = "struct event" })
    produce(object, "discarding", "pages " .. 4 * 65536 // core.page_size())
    assert.equal(2 * 65536 // core.page_size(), #take(reader))
    assert.is_nil(reader:stats().lost)
  end)

  it("a ring buffer counts a Lua program's losses", function()
    needs.tracepoints()
    local ring <close> = assert(pb.map { type = "ringbuf", size = 4096, data = { { "n", "u64" } } })
    local child <close> = producing.spawn("calls 1000")
    local _ <close> = assert(pb.probe(producing.CALL, function() ring:output { n = 1 } end, child))
    local reader = assert(ring:reader())
    assert(child:wait())
    local delivered = #take(reader, "sample")
    assert.is_true(delivered < 1000)
    assert.same({ delivered, 1000 - delivered }, { reader:stats().records, reader:stats().lost })
  end)

  it("a ring buffer makes room for a burst that outruns the script, again and again", function()
    needs.tracepoints()
    local data = { { "time", "u64" }, { "pad", "char[24]" } }
    local ring <close> = assert(pb.map { type = "ringbuf", size = 16384, data = data })
    local _ <close> = assert(pb.probe("syscalls:sys_enter_getpid", function()
      ring:output { time = pb.kernel.time() }
    end, "self"))
    local reader = assert(ring:reader())
    for round = 1, 2 do
      local times = {}
      assert.equal(11000, producing.outrun(reader, core.getpid, 11000, times))
      assert.same({ 11000 * round, 0 }, { reader:stats().records, reader:stats().lost })
      for index = 2, #times do
        assert.is_true(times[index] > times[index - 1])
      end
    end
  end)

  it("an array gives BPF output and the kernel's records from the script's own event", function()
    local object <close> = load()
    local child <close> = producing.spawn("cpu 0 name before pages 2 name after")
    local attr = pb.attr {
      "bpf-output", sample_period = 1, sample_type = { "raw", "tid" }, comm = true, mmap2 = true,
      task = true, mmap_data = true,
    }
    local event <close> = assert(pb.perf_event_open(attr, -1, pb.cpus()[1]))
    assert(object.maps.array:set(pb.cpus()[1], event))
    local reader = assert(object.maps.array:reader { data = "struct event" })
    local _ <close> = assert(object.programs.to_array:attach_perf_event("page-faults", child))
    assert(child:wait())
    local story = {}
    for _, record in ipairs(take(reader)) do
      story[#story + 1] = record.pid == child.pid and (record.comm or record.kind) or nil
    end
    support.contains(table.concat(story, " "), "before mmap2 sample sample after exit")
  end)

  it("an array that was opened by id refuses to take its slots unasked", function()
    local object <close> = load()
    local other <close> = assert(pb.map { id = object.maps.array:info().id })
    support.contains(support.refusal(other:reader()), "replace = true")
    local reader = assert(other:reader { replace = true })
    produce(object, "to_array", "pages 3")
    assert.equal(3, #take(reader))
  end)

  it("a link gives the samples that its program lets through", function()
    local object <close> = load()
    local child <close> = producing.spawn("pages 12")
    local link = assert(object.programs.passing:attach_perf_event("page-faults", child))
    assert(child:wait())
    assert.equal(12, #take(assert(link:reader())))
  end)
end)
