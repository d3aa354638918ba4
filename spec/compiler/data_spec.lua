-- Maps, strings and payloads, as a function in the kernel uses them.
local harness = require "spec.compiler.harness"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local k = pb.kernel

local function own_name()
  local stream <close> = assert(io.open("/proc/thread-self/comm"))
  return stream:read("l")
end

describe("a function in the kernel", function()
  needs.in_each_test(needs.bpf)

  it("gets, sets, adds to and deletes a map's entries", function()
    local map <close> = assert(pb.map { type = "hash", key = "u32", value = "s64" })
    local run <close> = harness.load(function()
      map:add(1, k.arg(1))
      map:set(2, (map:get(2) or 100) - 1)
      map:set(3, 3)
      map:delete(k.arg(2))
    end)
    run(-5, 9)
    run(-6, 3)
    assert.same({ -11, 98 }, { map:get(1), map:get(2), map:get(3) })
  end)

  for type, order in pairs { queue = { 1, 2, 3 }, stack = { 3, 2, 1 } } do
    it("pushes to, peeks at and pops a " .. type, function()
      local map <close> = assert(pb.map { type = type, value = "s64", max_entries = 3 })
      local push <close> = harness.in_kernel(function(value) return map:push(value) end)
      local peek <close> = harness.in_kernel(function() return map:peek() end)
      local pop <close> = harness.in_kernel(function() return map:pop() end)
      assert.same({ true, true, true, false }, { push(1), push(2), push(3), push(4) })
      assert.same({ errors = 0, dropped = 1 }, push.loaded.stats())
      assert.same({ order[1], order[1], order[2] }, { peek(), pop(), map:pop() })
      assert.equal(order[3], pop())
      assert.same({}, { peek(), pop() })
    end)
  end

  it("pushes structs over a full queue's oldest, when asked to", function()
    local map <close> = assert(pb.map {
      type = "queue", value = { { "small", "u8" }, { "large", "s64" } }, max_entries = 2,
    })
    local push <close> = harness.load(function()
      map:push({ small = k.arg(1), large = -k.arg(1) }, "exist")
    end)
    local pop <close> = harness.in_kernel(function()
      local oldest = map:pop()
      return oldest and oldest.small * 1000 + oldest.large
    end)
    for value = 1, 3 do
      push(value)
    end
    assert.equal(1998, pop())
    assert.same({ small = 3, large = -3 }, map:pop())
  end)

  it("sets and deletes a trie's prefixes, and gets the longest", function()
    local map <close> = assert(pb.map {
      type = "lpm_trie", key = { { "prefixlen", "u32" }, { "address", "u8[4]" } }, value = "u32",
    })
    local function key(bits, first, second)
      return { prefixlen = bits, address = { first, second, 0, 0 } }
    end
    local set <close> = harness.in_kernel(function(bits, a, b) return map:set(key(bits, a, b), bits) end)
    local get <close> = harness.in_kernel(function(a, b) return map:get(key(32, a, b)) end)
    local delete <close> = harness.in_kernel(function(bits, a, b) return map:delete(key(bits, a, b)) end)
    assert(set(8, 10, 0) and set(16, 10, 7))
    assert.same({ 16, 8, nil }, { get(10, 7), get(10, 9), get(11, 7) })
    assert.equal(16, map:get(key(32, 10, 7)))
    assert.same({ true, false, 8 }, { delete(16, 10, 7), delete(16, 10, 7), get(10, 7) })
  end)

  it("changes a struct in place, under a padded key", function()
    local map <close> = assert(pb.map {
      type = "hash", key = { { "small", "u8" }, { "large", "u64" }, { "comm", "char[16]" } },
      value = { { "calls", "u32" }, { "delta", "s16" }, { "bits", "s32", bits = 4 } },
    })
    local run <close> = harness.load(function()
      local entry = map:ensure { small = 1, large = k.arg(1), comm = k.comm() }
      if entry then
        entry.bits = entry.bits - 3
        entry.calls, entry.delta = entry.calls + 1, entry.delta - 2
      end
    end)
    for _ = 1, 3 do
      run(1 << 40)
    end
    assert.equal(1, run.stats().errors) -- four bits do not hold -9
    assert.same({ calls = 2, delta = -4, bits = -6 },
      map:get { small = 1, large = 1 << 40, comm = own_name() })
  end)

  it("counts a full map, a division by zero and an index out of range", function()
    local map <close> = assert(pb.map { type = "hash", key = "u64", value = "u64", max_entries = 1 })
    local WEIGHTS = { 5, 6 }
    local run <close> = harness.load(function() map:add(k.arg(1), WEIGHTS[k.arg(2)] // k.arg(3)) end)
    run(1, 2, 1)
    run(2, 2, 1)
    run(1, 3, 1)
    run(1, 2, 0)
    assert.same({ errors = 2, dropped = 1 }, run.stats())
    assert.equal(6, map:get(1))
  end)

  for type, range in pairs {
    u8 = { 0, 255 }, s16 = { -32768, 32767 }, s32 = { -(1 << 31), (1 << 32) - 1, -1 },
  } do
    it("stores no number that a field of type " .. type .. " cannot hold", function()
      local map <close> = assert(pb.map { type = "array", value = type, max_entries = 4 })
      local run <close> = harness.load(function() map:set(k.arg(1), k.arg(2)) end)
      for slot, number in ipairs { range[1] - 1, range[1], range[2], range[2] + 1 } do
        run(slot - 1, number)
      end
      assert.same({ 0, range[1], range[3] or range[2], 0, 2 },
        { map:get(0), map:get(1), map:get(2), map:get(3), run.stats().errors })
    end)
  end

  it("compares and measures strings", function()
    local name = own_name()
    local start = name:sub(1, 2)
    local test <close> = harness.in_kernel(function(which)
      local comm = k.comm()
      if which == 1 then
        return comm == name and comm ~= start and comm:sub(1, 2) == start
      end
      return #comm * 1000 + comm:byte(1)
    end)
    assert.same({ true, #name * 1000 + name:byte() }, { test(1), test(2) })
  end)

  it("spills keys and payloads that are larger than the stack", function()
    local text = ("0123456789"):rep(50)
    local counts <close> = assert(pb.map { type = "hash", key = "char[512]", value = "u64" })
    local ring <close> = assert(pb.map { type = "perf_event_array", data = {
      { "words", "u64[200]" }, { "text", "char[1024]" },
    } })
    local reader = assert(ring:reader())
    local run <close> = harness.load(function()
      counts:add(text, 1)
      ring:output { words = { [200] = k.arg(1) }, text = text }
    end)
    run(77)
    assert.equal(1, counts:get(text))
    local data = reader:records()().data
    assert.same({ 0, 77, text }, { data.words[1], data.words[200], data.text })
  end)

  it("is listed beside its source lines", function()
    local map <close> = assert(pb.map { type = "array", value = "u64", max_entries = 1 })
    local program <close> = assert(pb.program("perf_event", function(ctx)
      map:add(0, ctx.addr >> 21)
    end))
    support.contains(program:disassemble(), "data_spec.lua:", "map:add(0, ctx.addr >> 21)", ">>= 21")
  end)

  it("is refused with EINVAL through pb.program", function()
    local map <close> = assert(pb.map { type = "ringbuf", data = "u64" })
    local message, code = support.refusal(pb.program("raw_tracepoint", function()
      map:output(100 // k.arg(1))
      return 1.5
    end))
    support.contains(message, "data_spec.lua:", "no floats")
    assert.equal(require("perfbpf.util.errno").EINVAL, code)
  end)
end)
