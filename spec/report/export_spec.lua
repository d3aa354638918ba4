-- JSON is read back with another library's parser, and CSV with a reader of RFC 4180.
local counted = require "spec.support.counted"
local csv = require "perfbpf.util.csv"
local json = require "perfbpf.util.json"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local property = require "spec.support.property"
local support = require "spec.support"
local text = require "perfbpf.util.text"

local HOSTILE = '=cmd|"a,b"\n\\\27\xff'

local function decode(written)
  assert.is_truthy(utf8.len(written))
  assert.is_nil(written:find("[\0-\31\127]"))
  local value, after, problem = needs.module("dkjson").decode(written)
  assert(value ~= nil and after == #written + 1, problem)
  return value
end

--- The rows, each by the heading's names.
local function read_csv(written)
  local heading, rows = nil, {}
  for line in written:gmatch("([^\n]*)\n") do
    local cells, at = {}, 1
    while at <= #line + 1 do
      local cell, quotes = "", 0
      while at <= #line and (line:sub(at, at) ~= "," or quotes % 2 == 1) do
        local character = line:sub(at, at)
        quotes, at = quotes + (character == '"' and 1 or 0), at + 1
        if character ~= '"' or quotes > 1 and quotes % 2 == 1 then
          cell = cell .. character
        end
      end
      cells[#cells + 1], at = cell, at + 1
    end
    if heading then
      assert.equal(#heading, #cells)
      rows[#rows + 1] = {}
      for index, name in ipairs(heading) do
        rows[#rows][name] = cells[index]
      end
    end
    heading = heading or cells
  end
  return rows
end

local function faulting()
  return ("x"):rep(40 << 20)
end

describe("JSON", function()
  it("keeps all 64 bits of an integer, and of a float, and has null for what is no number", function()
    assert.equal("[9223372036854775807,-9223372036854775808,9007199254740993,0.1,0.30000000000000004,1e+300]",
      json.encode { math.maxinteger, math.mininteger, (1 << 53) + 1, 0.1, 0.1 + 0.2, 1e300 })
    assert.equal("[null,null,18446744073709551615,false]",
      json.encode { 0 / 0, math.huge, json.unsigned(-1), false })
    assert.equal('{"b":null,"a":{},"c":[]}',
      json.encode(json.object({ a = json.object {}, c = {} }, "b a c")))
  end)

  it("is valid for any name, and CSV keeps it in one cell that is no formula", function()
    property.check(500, function()
      return property.mutate("name",
        { '"', "\\", ",", "\n", "\r", "=", "+", "-", "@", " ", "é", "\xc2\x9b", "\xed\xa0\x80" })
    end, function(name)
      assert.same({ [text.valid(name)] = text.valid(name) }, decode(json.encode { [name] = name }))
      local rows = read_csv(csv.encode("a b c", { { a = name, b = -1, c = name } }))
      assert.is_nil(rows[1].a:find("^%s*[-=+@]"))
      assert.is_true(rows[1].a == text.printable(name) or rows[1].a == "'" .. text.printable(name))
      assert.same({ { a = rows[1].a, b = "-1", c = rows[1].a } }, rows)
    end)
  end)
end)

describe("JSON and CSV come from", function()
  it("pb.stat, with its intervals, and from a set's readings", function()
    local events = { { "page-faults", name = HOSTILE }, "CPUs_utilized", "no-such-event" }
    local result = assert(pb.stat(events, { command = counted.command("exit", 3) }, { interval = 10 }))
    local data, rows, key = decode(result:json()), read_csv(result:csv()), text.valid(HOSTILE)
    assert.same({ result.counts[HOSTILE], result.metrics.CPUs_utilized, 3, result.elapsed, key },
      { data.counts[key], data.metrics.CPUs_utilized, data.exit_code, data.elapsed, data.details[1].name })
    assert.same({ result.counts[HOSTILE], "CPUs" },
      { data.intervals[1].counts[key], data.metric_details[1].unit })
    support.contains(data.unsupported["no-such-event"], "unknown")
    assert.same(data.intervals[1], decode(result.intervals[1]:json()))
    assert.same({ "'" .. text.printable(HOSTILE), tostring(result.counts[HOSTILE]), "" },
      { rows[1].name, rows[1].value, rows[2].value })
    assert.same({ 10, "", "metric", result.metrics.CPUs_utilized },
      { #rows, rows[10].time, rows[10].kind, tonumber(rows[10].value) })
    assert.same({ data.counts, data.details, data.metrics },
      { decode(result.counts:json()), decode(result.details:json()), decode(result.metrics:json()).metrics })
    for _, part in ipairs { "counts", "details" } do
      assert.equal(rows[1].name, read_csv(result[part]:csv())[1].name)
    end
    assert.equal("CPUs", read_csv(result.metrics:csv())[1].unit)
  end)

  it("the command, which adds no empty row", function()
    local output = support.shell(support.BUILD .. "/bin/perfbpf -e 'pb.list(\"^cs$\"):csv()'")
    assert.equal(pb.list("^cs$"):csv(), output)
  end)

  it("pb.compare", function()
    local result = assert(pb.compare("page-faults", { { "true" }, faulting, error },
      { runs = 2, warmup = 0, names = { "a", HOSTILE, "c" } }))
    local data, rows, spread = decode(result:json()), read_csv(result:csv()), result[2]["page-faults"]
    local written = data.targets[2].spreads["page-faults"]
    assert.same({ 1, "ns", "2" },
      { written.scale, data.targets[2].spreads.duration_time.unit, rows[4].target })
    written.scale = nil
    assert.same(spread, written)
    assert.same({ text.valid(HOSTILE), 0, 3 },
      { data.targets[2].name, data.targets[3].runs, data.failures[1].target })
    assert.same({ 6, "page-faults", spread.change, "" },
      { #rows, rows[4].name, tonumber(rows[4].change), rows[6].mean })
  end)

  it("pb.funcstat", function()
    probing.needs_uprobes()
    local result =
      assert(pb.funcstat("touch", "page-faults,CPUs_utilized", { command = probing.command "touchers 2" }))
    local data, rows = decode(result:json()), read_csv(result:csv())
    local thread = result.threads[data.functions[1].threads[1].tid]
    assert.same({ 8, 4, thread.counts, thread.metrics.CPUs_utilized, 8 }, {
      data.calls, #data.threads, data.threads[1].counts, data.threads[1].metrics.CPUs_utilized,
      data.histograms.wall_time.series[1].total,
    })
    assert.same({ 4, "touch", thread.tid, thread.counts["page-faults"], thread.metrics.CPUs_utilized }, {
      #rows, rows[1]["function"], tonumber(rows[1].tid), tonumber(rows[1]["page-faults"]),
      tonumber(rows[1].CPUs_utilized),
    })
  end)

  it("aggregations and histograms", function()
    local sums, sizes = pb.sum { keys = { "=name", "stack" } }, pb.hist()
    sums:add(HOSTILE, { "inner", "outer" }, math.maxinteger)
    sizes:add(false, 5)
    assert.same({ { keys = { text.valid(HOSTILE), { "inner", "outer" } }, value = math.maxinteger } },
      decode(sums:json()).rows)
    assert.same({ { ["'=name"] = "'" .. text.printable(HOSTILE), stack = "inner;outer",
      value = "9223372036854775807" } },
      read_csv(sums:csv()))
    local distribution =
      { count = 1, sum = 5, min = 5, max = 5, mean = 5, buckets = { { low = 4, high = 8, count = 1 } } }
    assert.same({ { keys = { false }, value = distribution } }, decode(sizes:json()).rows)
    assert.same(distribution, decode(sizes:get(false):json()))
    assert.equal("key1,count,sum,min,max,mean,p50,p90,p99\nfalse,1,5,5,5,5,5,5,5\n", sizes:csv())
    assert.equal("low,high,count\n4,8,1\n", sizes:get(false):csv())
    local histogram = pb.histogram({ [0] = 1, [3] = 2, [63] = 4 }, { print = false })
    assert.equal("series,low,high,count\n,0,2,1\n,8,16,2\n,4611686018427387904,,4\n", histogram:csv())
    assert.same({ low = 8, high = 16, count = 2 }, decode(histogram:json()).series[1].buckets[2])
  end)

  it("profiles, their differences, and pb.memory", function()
    local profile = assert(pb.profile("page-faults/period=50/", faulting))
    local data, top = decode(profile:json()), profile.functions[1]
    assert.same({ profile.samples, top.name, top.self, profile.stacks[1].frames[1].name },
      { data.samples, data.functions[1].name, data.functions[1].self, data.stacks[1].frames[1] })
    assert.equal(tostring(top.total), read_csv(profile:csv())[1].total)
    local diff = profile:diff(profile)
    assert.same(diff.functions[1].after, decode(diff:json()).functions[1].after)
    assert.equal(tostring(diff.functions[1].after.total), read_csv(diff:csv())[1].total_after)
    local memory = assert(pb.memory("page-faults", faulting))
    local row = memory:rows(1 << 21)[1]
    assert.same({ 1 << 21, row.address },
      { decode(memory:json(1 << 21)).by, decode(memory:json(1 << 21)).rows[1].address })
    assert.equal(("0x%x"):format(row.address), read_csv(memory:csv(1 << 21))[1].address)
    support.contains(support.refusal(memory:csv "level"), "do not say where")
  end)

  it("recordings and readers", function()
    local directory <close> = support.directory()
    local recorded = assert(pb.record("page-faults:u", { command = { "true" } },
      { path = directory.path .. "/a", cache = false }))
    local reader <close> = assert(pb.read(recorded.path))
    assert.same({ recorded.samples, recorded.events },
      { decode(recorded:json()).samples, decode(reader.recording:json()).events })
    assert.same(reader:stats(), decode(reader:stats():json()))
  end)

  it("traces, lists, types and features", function()
    needs.bpf()
    needs.btf()
    local trace = assert(pb.trace("page-faults", function() end, { command = { "false" } }))
    assert.same({ 1, trace.stats }, { decode(trace:json()).exit_code, decode(trace.stats:json()) })
    assert.same({ pb.list("^cs$")[1] }, decode(pb.list("^cs$"):json()).rows)
    assert.equal("name,kind,description\ncs,software,\"The same as context-switches\"\n",
      pb.list("^cs$"):csv())
    assert.same({ "prev", "8" }, { decode(pb.type("struct list_head"):json()).fields[2].name,
      read_csv(pb.type("struct list_head"):csv())[2].offset })
    assert.same({ 0, "PIDTYPE_PID" }, { decode(pb.type("enum pid_type"):json()).values.PIDTYPE_PID,
      read_csv(pb.type("enum pid_type"):csv())[1].name })
    local features = pb.features()
    assert.same(features, decode(features:json()))
    assert.same({ name = "software_events", works = "true", reason = "" }, read_csv(features:csv())[1])
  end)
end)
