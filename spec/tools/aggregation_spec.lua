local harness = require "spec.compiler.harness"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local property = require "spec.support.property"
local support = require "spec.support"

local k = pb.kernel
local MIN, MAX = math.mininteger, math.maxinteger

local function refusal_of(fn)
  local loaded, failure = pcall(harness.load, fn)
  assert(not loaded, "it compiled")
  return tostring(failure)
end

--- Adds integers to a histogram in the kernel.
local function histogram_of(list, options, key)
  local hist <close> = pb.hist(options)
  local run <close> = harness.load(function()
    if key then
      hist:add(key, k.arg(1))
    else
      hist:add(k.arg(1))
    end
  end)
  for _, value in ipairs(list) do
    run(value)
  end
  return hist:rows()[1].value
end

describe("an aggregation", function()
  needs.in_each_test(needs.bpf)

  it("counts under integers, booleans and strings, the largest first", function()
    local counts <close> = pb.count()
    local run <close> = harness.load(function()
      local n = k.arg(1)
      counts:add(n % 3, n > 4, n == 0 and "none" or k.user_string(k.arg(2)))
    end)
    for n = 0, 9 do
      run(n, harness.address_of(n == 3 and "none" or "some"))
    end
    assert.same({
      { 0, false, "none", value = 2 }, { 0, true, "some", value = 2 }, { 1, false, "some", value = 2 },
      { 2, true, "some", value = 2 }, { 1, true, "some", value = 1 }, { 2, false, "some", value = 1 },
    }, counts:rows())
    assert.same({ 2 }, { counts:get(0.0, false, "none"), counts:get(7, false, "none") })
    support.raises(function() counts:get(0) end,
      "gets the keys (integer) here, but the keys (integer, boolean, string)")
  end)

  it("takes names, formatted text and bytes with NULs as strings", function()
    local counts <close> = pb.count()
    local run <close> = harness.load(function()
      local n = k.arg(1)
      counts:add(n < 0 and k.name("errno", n) or n > 9 and ("%d+"):format(n // 10 * 10)
        or k.user_bytes(k.arg(2), n))
    end)
    for _, n in ipairs { -2, -2, 11, 19, 25, 1, 2, 3 } do
      run(n, harness.address_of("a\0\0"))
    end
    assert.same({
      { "10+", value = 2 }, { "ENOENT", value = 2 }, { "20+", value = 1 }, { "a", value = 1 },
      { "a\0", value = 1 },
      { "a\0\0", value = 1 },
    }, counts:rows())
  end)

  it("stays readable when Lua would refuse to format a key", function()
    local counts <close> = pb.count()
    local run <close> = harness.load(function() counts:add(("%6s"):format(k.user_bytes(k.arg(1), 2))) end)
    run(harness.address_of("a\0"))
    assert.equal(1, counts:get(" a\\x00"))
  end)

  it("sums exactly, from several programs and the script", function()
    local sums <close> = pb.sum()
    local add <close> = harness.load(function() sums:add(k.comm(), k.arg(1)) end)
    local take <close> = harness.load(function() sums:add("other", -k.arg(1)) end)
    add((1 << 62) + 1)
    take(5)
    sums:add("other", 2)
    local rows = sums:rows()
    assert.same({ (1 << 62) + 1, { "other", value = -3 } }, { rows[1].value, rows[2] })
  end)

  it("refuses uses that disagree, naming both lines, and keeps nothing of them", function()
    local counts <close> = pb.count()
    local line = debug.getinfo(1, "l").currentline
    local message = refusal_of(function()
      counts:add(k.pid())
      counts:add(k.comm())
    end)
    support.contains(message, ("_spec.lua:%d: the aggregation gets the keys (string) here, but the keys "
      .. "(integer) at spec/tools/aggregation_spec.lua:%d"):format(line + 3, line + 2))
    local _ <close> = harness.load(function() counts:add(true) end)
    support.contains(refusal_of(function() counts:add() end), "no keys here, but the keys (boolean) at")
  end)

  it("takes no types from a loop's abandoned attempt", function()
    local counts <close> = pb.count()
    local run <close> = harness.load(function()
      local last = "first"
      for index = 1, 100 do
        -- As a loop, the index may be anything, so both branches are tried. The loop is then unrolled.
        if index * index % 4 == 2 then
          counts:add(index)
        else
          counts:add(last)
        end
        last = "later"
      end
    end)
    run()
    assert.same({ { "later", value = 99 }, { "first", value = 1 } }, counts:rows())
  end)

  it("refuses keys and values of other types, with the remedy", function()
    local sums <close> = pb.sum()
    support.contains(refusal_of(function() sums:add({ pid = 1 }, 1) end), "key 1",
      "give its fields one by one")
    support.contains(refusal_of(function() sums:add(k.comm()) end),
      "the last value given to pb.sum must be an integer")
    support.contains(refusal_of(function() sums.add(1) end), "with a colon")
    support.contains(refusal_of(function() return sums:get() end), "only the method add")
    support.raises(function() sums:add("key", 0.5) end, "must be an integer")
    support.raises(function() pb.count { max_key = 1 } end, "max_keys")
    support.raises(function() pb.hist { min = 5, max = 5 } end, "need a max above their min")
    support.raises(function() pb.hist { max = 1 << 40 } end, "raise step")
    support.raises(function() pb.sum("page-faults", { command = { "true" } }) end, "must be a function")
  end)

  it("refuses names that do not suit its keys, and explains a key that may be false", function()
    support.raises(function() pb.count { keys = { "a", "a" } } end, "has the name 'a' twice")
    support.raises(function() pb.count { keys = { "a", "b" } }:add(1) end, "its option keys names 2")
    support.raises(function() return pairs(pb.count()) end, "aggregation:rows()")
    local counts <close> = pb.count()
    support.contains(refusal_of(function() counts:add(k.arg(1) > 0 and k.comm()) end), "test and key or nil")
    support.contains(refusal_of(function() counts[1] = 1 end), "counts:add(key)")
  end)

  it("notes a key that it cuts short", function()
    local counts <close> = pb.count()
    local run <close> = harness.load(function() counts:add(k.user_string(k.arg(1))) end)
    run(harness.address_of(("x"):rep(255)))
    run.program.note_losses()
    assert.same({}, run.program.notes)
    run(harness.address_of(("x"):rep(256)))
    run.program.note_losses()
    support.contains(run.program.notes[1], "a key was cut short at 255 bytes")
  end)

  it("prints aligned columns, with traced text made safe", function()
    local sums <close> = pb.sum { keys = { "file", "fd" }, unit = "bytes" }
    sums:add("log\27[2J", 3, 2048)
    sums:add("", 10, 1000000)
    sums:add("c", 4, 1)
    assert.equal('file        fd      bytes\n""          10  1,000,000  976.56 KiB\n'
      .. "log\\x1b[2J   3      2,048    2.00 KiB\n(and 1 more)", sums:top(2))
    assert.equal("(nothing was added)", tostring(pb.count()))
  end)

  it("is a source of metrics", function()
    local calls, times = pb.count { keys = { "comm", "fd" } }, pb.hist()
    calls:add('a"b', 3)
    for _, value in ipairs { 1, 5, 6 } do
      times:add("read", value)
    end
    times:add("write", 100)
    local metrics =
      pb.metrics { prefix = "" }:counter("calls", calls):histogram("time", times, { label = "call" })
    support.contains(metrics:text(), 'calls_total{comm="a\\"b",fd="3"} 1\n',
      'time_bucket{call="read",le="7"} 3\n',
      'time_bucket{call="read",le="127"} 3\n', 'time_bucket{call="write",le="1"} 0\n',
      'time_sum{call="read"} 12\n')
    support.raises(function() pb.metrics():gauge("time", times):text() end, "add it with metrics:histogram")
  end)

  describe("of histograms", function()
    it("has powers of two, with negative values and 0 apart", function()
      local got = histogram_of({ MIN, -3, 0, 0, 1, 2, 3, 4096, 8191, MAX }, nil, "key")
      assert.same({
        { low = MIN, high = 0, count = 2 }, { low = 0, high = 1, count = 2 },
        { low = 1, high = 2, count = 1 },
        { low = 2, high = 4, count = 2 }, { low = 4096, high = 8192, count = 2 },
        { low = 1 << 62, high = MAX, count = 1 },
      }, got.buckets)
      assert.same({ 10, 12289, MIN, MAX }, { got.count, got.sum, got.min, got.max })
      support.contains(tostring(got), "(..., 0) ", "[4K, 8K)             2 |@@@", "[8K, 4E)             0 | ",
        "[4E, ...)")
    end)

    it("has linear buckets, and one at each end", function()
      local got = histogram_of({ -11, -10, -1, 0, 14, 15, 1000 }, { min = -10, max = 15, step = 10 })
      assert.same({
        { low = MIN, high = -10, count = 1 }, { low = -10, high = 0, count = 2 },
        { low = 0, high = 10, count = 1 },
        { low = 10, high = 15, count = 1 }, { low = 15, high = MAX, count = 2 },
      }, got.buckets)
    end)

    it("has a mean even if the sum wraps round", function()
      assert.near(2.0 ^ 62, histogram_of({ 1 << 62, 1 << 62, 1 << 62, 1 << 62 }).mean, 2.0 ^ 57)
    end)

    it("has exact totals and close percentiles, the same as the script gets", function()
      property.check(20, function() return "values" end, function()
        local list, sum, scale = {}, 0, 1 << math.random(0, 50)
        local options = property.chance(0.5) and { min = -scale, max = scale, step = scale // 7 + 1 } or nil
        local in_script = pb.hist(options)
        for index = 1, math.random(200) do
          list[index] = math.random(property.chance(0.2) and -scale or 0, scale * 2)
          list[index] = list[index] // (1 << math.random(0, 8))
          sum = sum + list[index]
          in_script:add(list[index])
        end
        local got = histogram_of(list, options, property.chance(0.5) and 7 or nil)
        table.sort(list)
        assert.same({ #list, sum, list[1], list[#list], sum / #list },
          { got.count, got.sum, got.min, got.max, got.mean })
        assert.same(in_script:get(), got)
        for p = 0, 100 do
          local exact = list[math.max((p * #list + 99) // 100, 1)]
          assert.near(exact, got:percentile(p), math.abs(exact) * 0.032)
        end
      end)
    end)
  end)
end)

describe("an aggregation on events", function()
  needs.in_each_test(function()
    needs.bpf()
    needs.tracepoints()
  end)

  local function workload(steps)
    return { command = probing.command(steps) }
  end

  it("counts a command's hits, its children's too, in one call", function()
    local counts = assert(pb.count(probing.GETPPID, workload "call 5 fork 10"))
    assert.same({ 15, { { value = 15 } }, "15" }, { counts:get(), counts:rows(), tostring(counts) })
    assert.same({ "exit", 0, 0 }, { counts.ended, counts.exit_code, counts.stats.errors })
    assert.equal(0, assert(pb.count(probing.GETPPID, workload "call 0")):get())
  end)

  it("calls a builtin with no arguments, and skips a hit whose first result is nil", function()
    assert.same({ { probing.GETPPID, value = 4 } },
      assert(pb.count("syscalls:sys_enter_getpp*", k.probe, workload "call 4")):rows())
    local seen <close> = pb.table()
    local sums = assert(pb.sum(probing.GETPPID, function()
      seen[1] = (seen[1] or 0) + 1
      return seen[1] > 2 and (seen[1] % 2 == 0 and "even" or "odd") or nil, seen[1]
    end, workload "call 6"))
    assert.same({ { "even", value = 10 }, { "odd", value = 8 } }, sums:rows())
  end)

  it("counts nothing of its own around a function", function()
    local counts =
      assert(pb.count("syscalls:sys_*", k.probe, function() return require("perfbpf.native").gettid() end))
    assert.same({ { "syscalls:sys_enter_gettid", value = 1 }, { "syscalls:sys_exit_gettid", value = 1 } },
      counts:rows())
  end)

  it("names the script's line when it refuses the results", function()
    local line = debug.getinfo(1, "l").currentline
    local message = support.refusal(pb.hist(probing.GETPPID, k.comm, workload "call 1"))
    assert.equal(("spec/tools/aggregation_spec.lua:%d: the last value given to pb.hist must be an integer, "
      .. "but may be a string here"):format(line + 1), message)
  end)

  it("says so if the function can give no key", function()
    local counts = assert(pb.count(probing.GETPPID, function() k.comm() end, workload "call 1"))
    support.contains(tostring(counts), "note: the function gives nil for every hit")
  end)

  it("says that it is full, and that its command failed", function()
    for _, make in ipairs { pb.sum, pb.hist } do
      local seen <close> = pb.table()
      local full = assert(make(probing.GETPPID, function()
        seen[1] = (seen[1] or 0) + 1
        return seen[1], 1
      end, workload "call 10", { max_keys = 3 }))
      assert.same({ 3, 7, 1 }, { #full:rows(), full.stats.dropped, #full.notes })
      support.contains(tostring(full), "note: the aggregation is full", "raise max_keys, which is 3")
    end
    support.contains(tostring(assert(pb.count(probing.GETPPID, { command = { "false" } }))), "exited with 1")
  end)

  it("loses no increment to a drain, while threads add", function()
    local calls = os.getenv("PERFBPF_EMULATED") and 2000 or 200000
    local child <close> = probing.spawn("threads " .. calls)
    local counts <close> = pb.count { max_keys = 4 }
    local values <close> = pb.hist()
    local link <close> = assert(pb.probe(probing.GETPPID, function()
      counts:add(k.random() & 3)
      values:add(k.cpu(), 7)
    end, child))
    local counted, summed, drains = 0, 0, 0
    local function drain()
      for _, row in ipairs(counts:drain():rows()) do
        counted = counted + row.value
      end
      for _, row in ipairs(values:drain():rows()) do
        summed = summed + row.value.sum
      end
      drains = drains + 1
    end
    local timer <close> = pb.timer(0.001, drain)
    assert(pb.run { child, timer })
    drain()
    assert.same({ 4 * calls, 28 * calls, 0 }, { counted, summed, link:stats().dropped })
    assert.is_true(drains > 1)
    assert.same({}, counts:rows())
  end)

  it("gives each snapshot its own notes", function()
    local child <close> = probing.spawn "call 3"
    local counts <close> = pb.count { max_keys = 1 }
    local _ <close> = assert(pb.probe(probing.GETPPID, function() counts:add(k.time()) end, child))
    assert(child:wait())
    support.contains(tostring(counts:drain()), "is full")
    assert.equal("(nothing was added)", tostring(counts:drain()))
  end)

  it("saves stacks as a profile does", function()
    local directory <close> = support.directory()
    local stacks =
      assert(pb.count(probing.GETPPID, function() return k.comm(), k.user_stack() end, workload "call 5"))
    assert(stacks:save(directory.path .. "/calls.folded"))
    assert.matches("^probed;.*main;.* 5\n$", (support.shell("cat " .. directory.path .. "/calls.folded")))
    local again = pb.sum()
    again:add(stacks:rows()[1][2], 7)
    again:add({ "leaf", "root" }, 2)
    assert(again:save(directory.path .. "/again.folded"))
    local saved = support.shell("cat " .. directory.path .. "/again.folded")
    assert.matches("main;[^\n]* 7\n", saved)
    support.contains(saved, "root;leaf 2\n")
    assert.matches("^5  probed\n    %S+\n.*    main\n", tostring(stacks))
  end)
end)
