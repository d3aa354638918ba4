-- What records, keys, values and maps show when they are printed.
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local pretty = require "perfbpf.util.pretty"
local support = require "spec.support"

describe("a printed table", function()
  it("has its items, then its fields by name", function()
    assert.equal('{ 7, 1.5, comm = ls, inner = { on = true }, line = "a, \\"b\\"", none = "", pid = "42" }',
      tostring(pretty { 7, 1.5, pid = "42", comm = "ls", none = "", line = 'a, "b"', inner = { on = true } }))
    assert.equal("{ [0] = 5, [1] = 6, [3] = 7 }", tostring(pretty { [0] = 5, 6, [3] = 7 }))
  end)

  it("escapes control characters", function()
    assert.equal('{ "\\x1b[2J\\x00\\xff" }', tostring(pretty { "\27[2J\0\xff" }))
  end)

  it("is short, however large or circular", function()
    local long, circle = {}, {}
    for index = 1, 5000 do
      long[index] = index
    end
    circle.left, circle.right = circle, circle
    support.contains(tostring(pretty(long)), "{ 1, 2, ", "32, ... 4968 more }")
    support.contains(tostring(pretty { ("x"):rep(8192) }), '"... (8192 bytes) }')
    assert.is_true(#tostring(pretty(circle)) < 5000)
  end)
end)

describe("printing shows the contents of", function()
  needs.in_each_test(needs.bpf)

  it("a map's keys and values", function()
    local map <close> = assert(pb.map {
      type = "hash", key = { { "comm", "char[16]" }, { "fd", "s32" } }, value = { { "sizes", "u8[2]" } },
    })
    map:set({ comm = "\27[31m", fd = -1 }, { sizes = { 3, 4 } })
    local key, value = pairs(map)()
    assert.equal('{ comm = "\\x1b[31m", fd = -1 }', tostring(key))
    assert.equal("{ sizes = { 3, 4 } }", tostring(value))
    assert.equal("{ 3, 4 }", tostring(map:get(key).sizes))
    support.contains(tostring(map), '\n  [{ comm = "\\x1b[31m", fd = -1 }] = { sizes = { 3, 4 } }')
  end)

  it("a per-CPU value, with its CPUs", function()
    local map <close> = assert(pb.map { type = "percpu_array", value = "u64", max_entries = 1 })
    assert.matches("^{ %[0%] = 0.* }$", tostring(map:get(0)))
  end)

  it("a large map, in a few lines", function()
    local map <close> = assert(pb.map { type = "hash", key = "u32", value = "u32" })
    for key = 1, 12000 do
      map:set(key, 1)
      if key == 50 then
        assert.matches("\n  ... and 30 more; pairs gives them all$", tostring(map))
      end
    end
    assert.equal(21, select(2, tostring(map):gsub("\n", "")))
    support.contains(tostring(map), "more than 10,000;")
  end)

  it("an array, less its zeros, and a queue, without taking from it", function()
    local array <close> = assert(pb.map { type = "array", value = "u64", max_entries = 64 })
    assert.matches("entries\n  every entry is zero$", tostring(array))
    array:set(10, 2)
    array:set(9, 1)
    assert.matches("entries\n  %[9%] = 1\n  %[10%] = 2\n  the others are zero$", tostring(array))
    local queue <close> = assert(pb.map { type = "queue", value = "u64" })
    queue:push(5)
    assert.matches("\n  next: 5$", tostring(queue))
    assert.equal(5, queue:pop())
  end)

  it("a record from a ring buffer, and its data", function()
    local ring <close> = assert(pb.map { type = "ringbuf", data = { { "n", "u32" }, { "name", "char[8]" } } })
    local reader <close> = assert(ring:reader())
    local program <close> = assert(pb.program("raw_tracepoint", function()
      ring:output { n = 7, name = "x" }
    end))
    assert(program:run())
    local record = assert(reader:records()())
    assert.equal("{ n = 7, name = x }", tostring(record.data))
    support.contains(tostring(record), "{ data = { n = 7, name = x }, ", "kind = sample }")
  end)

  it("samples, with their addresses in hexadecimal, and other records", function()
    local child <close> = assert(pb.spawn { "true" })
    local set <close> = assert(pb.open({
      "page-faults", sample_period = 1, sample_type = "ip,tid,addr,callchain", comm = true,
    }, child))
    local reader <close> = assert(set:reader())
    child:wait()
    local last = {}
    for record in reader:records() do
      last[record.kind] = record
    end
    local sample = last.sample
    support.contains(tostring(sample), ("addr = 0x%x"):format(sample.addr), "callchain = { 0x",
      "pid = " .. child.pid)
    support.contains(tostring(last.comm), "comm = true", "kind = comm")
  end)
end)
