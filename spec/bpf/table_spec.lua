local harness = require "spec.compiler.harness"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local k = pb.kernel

local function plain(value)
  if type(value) ~= "table" then
    return value
  end
  local copy = {}
  for key, item in pairs(value) do
    copy[key] = plain(item)
  end
  return copy
end

local function refusal_of(fn)
  local loaded, failure = pcall(harness.load, fn)
  assert(not loaded, "it compiled")
  return tostring(failure)
end

--- Runs one function on a pb.table in the kernel and on a plain table in Lua, and compares them after each
--- call.
local function agrees_with_lua(fn, calls)
  local shared <close> = pb.table()
  local results <close> = pb.table()
  local own, own_results = {}, {}
  local run <close> = harness.load(function() results[1] = fn(shared, k.arg(1), k.arg(2)) end)
  for _, call in ipairs(calls) do
    local errors = run.stats().errors
    run(call[1], call[2] or 0)
    local succeeded, result = pcall(fn, own, call[1], call[2] or 0)
    if succeeded then
      own_results[1] = result
    end
    assert.equal(succeeded and 0 or 1, run.stats().errors - errors)
    assert.same({ own, own_results }, { plain(shared), plain(results) })
  end
end

local CALLS =
  { { 1, 5 }, { 2, 0 }, { 1, 7 }, { 1, -1 }, { 3, 2 }, { 2, 3 }, { 1, 0 }, { -4, 1 << 62 }, { 3, 2 } }

describe("pb.table", function()
  needs.in_each_test(needs.bpf)

  for name, fn in pairs {
    ["counts"] = function(t, key, n) t[key] = (t[key] or 0) + n end,
    ["deletes with nil"] = function(t, key, n)
      local last = t[key]
      t[key] = n > 0 and n or nil
      return last
    end,
    ["ends the run on arithmetic with a missing value"] = function(t, key, n)
      if n == 2 then
        t[key] = n
      end
      return t[key] + 1
    end,
    ["keeps false apart from nil"] = function(t, key, n)
      local last = t[key]
      t[key] = n > 2
      return last == nil and 0 or last and 1 or 2
    end,
    ["holds strings, under strings and integers"] = function(t, key, n)
      local same = t[n > 2 and "large" or key] == "odd"
      t[n > 2 and "large" or key] = n % 2 == 1 and "odd" or "even, and longer than sixteen bytes"
      return same
    end,
    ["changes an entry through the table that was stored"] = function(t, key, n)
      local entry = t[key]
      if not entry then
        entry = { calls = 0, inner = { total = 0 } }
        t[key] = entry
      end
      entry.calls = entry.calls + 1
      entry.inner.total = entry.inner.total + n
      return entry.calls
    end,
    ["does so when a helper stored it"] = function(t, key, n)
      local function put(value) t[key] = value end
      local inner = { n = 1 }
      put { inner = inner }
      inner.n = n
    end,
    ["keeps an entry that was deleted or replaced"] = function(t, key, n)
      local old = t[key]
      t[key] = nil
      t[key + 100] = { n = n, name = "other" }
      t[key] = { n = n + 1, name = "own" }
      return old and old.n
    end,
    ["adds and clears fields"] = function(t, key, n)
      t[key] = t[key] or { first = n }
      local entry = t[key]
      local had = entry.last
      entry.last = n ~= 0 and n or nil
      entry.is_odd = n % 2 == 1
      return had
    end,
    ["holds lists"] = function(t, key, n)
      local sum = 0
      for _, item in ipairs(t[key] or {}) do
        sum = sum + item
      end
      t[key] = { n, key, 3 }
      return sum
    end,
    ["takes its types from a loop as it was finally compiled"] = function(t, key)
      local names = { "a", "b" }
      for index = 1, 40 do
        t[index] = names[index] or key > 1 and "large" or "small"
      end
    end,
  } do
    it(name .. ", as Lua does", function() agrees_with_lua(fn, CALLS) end)
  end

  it("shares entries between the script and the kernel", function()
    local limits <close> = pb.table()
    limits[7], limits.bash = { most = 3, label = "seven" }, { most = 9 }
    local run <close> = harness.load(function()
      local limit = limits[k.arg(1)] or limits[k.user_string(k.arg(2))]
      if limit then
        limit.seen = limit.most + (limit.label == "seven" and 100 or 0)
      end
    end)
    run(7)
    run(8, harness.address_of("bash"))
    assert.same({ [7] = { most = 3, label = "seven", seen = 103 }, bash = { most = 9, seen = 9 } },
      plain(limits))
    limits[7.0] = nil
    assert.same({}, { limits[7], limits[0.5], limits[{}], limits[("x"):rep(300)] })
    assert.equal("pb.table { bash = { most = 9, seen = 9 } }", tostring(limits))
  end)

  it("lets the reader be compiled before the writer", function()
    for _, case in ipairs {
      { read = function(value) return value + 1 end, value = 41 },
      { read = function(value) return value.start + value.inner.n end,
        value = { start = 40, inner = { n = 2 } } },
      { read = function(value) return value and 42 or 0 end, value = { name = "anything" } },
      { read = function(value) return value and 42 or 0 end, value = true },
      { read = function(value) return value == "text" and 42 or 0 end, value = "text" },
    } do
      local shared <close> = pb.table()
      local results <close> = pb.table()
      local read <close> = harness.load(function() results[1] = case.read(shared[1]) end)
      local write <close> = harness.load(function() shared[1] = case.value end)
      write()
      read()
      assert.same({ 42, case.value }, { results[1], plain(shared[1]) })
    end
  end)

  it("adds atomically with k.add", function()
    local totals <close> = pb.table()
    local entries <close> = pb.table()
    entries[1] = { name = "one" }
    local run <close> = harness.load(function()
      k.add(totals, "all", k.arg(1))
      k.add(entries[1], "sum", k.arg(1))
    end)
    run(5)
    run(-2)
    assert.same({ 3, 3 }, { totals.all, entries[1].sum })
  end)

  it("holds names and pointers", function()
    needs.btf()
    local shared <close> = pb.table()
    local results <close> = pb.table()
    local write <close> =
      harness.load(function() shared[1] = { why = k.name("errno", 2), task = k.current() } end)
    local read <close> = harness.load(function() results[1] = shared[1].task.tgid == k.global_pid() end)
    write()
    read()
    assert.same({ "ENOENT", true }, { shared[1].why, results[1] })
  end)

  it("refuses uses that disagree, naming both lines", function()
    local shared <close> = pb.table()
    local line = debug.getinfo(1, "l").currentline
    local _ <close> = harness.load(function() shared[1] = { n = 1 } end)
    local message = refusal_of(function() shared[2] = { n = "text" } end)
    support.contains(message, (":%d: the field 'n' of the table's value is a string here, but an integer at "
      .. "spec/bpf/table_spec.lua:%d"):format(line + 2, line + 1))
    assert.error_matches(function() shared[3] = true end, "is a boolean here, but a table at")
    assert.same({}, plain(shared))
  end)

  it("keeps no type from a function that was refused", function()
    local shared <close> = pb.table()
    refusal_of(function()
      shared[1] = "text"
      shared[2] = 5
    end)
    shared[1] = true
    assert.is_true(shared[1])
  end)

  it("refuses what it cannot hold", function()
    local shared <close>, cycle = pb.table(), {}
    cycle.self = cycle
    local cases = { { 1, 0.5 }, { 1, print }, { 1, cycle }, { 1, "a\0b" }, { true, 1 }, { 0.5, 1 } }
    for _, case in ipairs(cases) do
      assert.error_matches(function() shared[case[1]] = case[2] end, "pb.table's")
    end
    support.contains(refusal_of(function() shared[1] = cycle end), "cannot contain itself")
    support.contains(refusal_of(function() shared[true] = 1 end), "an integer or a string")
    support.contains(refusal_of(function() shared[1] = k.comm() .. "!" end), "cannot hold")
    support.contains(refusal_of(function() for _ in pairs(shared) do k.time() end end),
      "read it from the script")
  end)

  it("ends a run whose key is too long, and never takes it for a shorter one", function()
    local shared <close>, long = pb.table(), ("x"):rep(256)
    local run <close> = harness.load(function() shared[k.user_string(k.arg(1))] = 1 end)
    run(harness.address_of(long))
    run(harness.address_of(long) + 1)
    assert.same({ { [long:sub(2)] = 1 }, 1 }, { plain(shared), run.stats().errors })
  end)

  it("says when it is full", function()
    local shared <close> = pb.table { max_keys = 2 }
    local run <close> = harness.load(function() shared[k.arg(1)] = 1 end)
    for key = 1, 3 do
      run(key)
    end
    run.program.note_losses()
    assert.same({ 1, 2 }, { run.stats().dropped, #shared })
    support.contains(tostring(shared),
      "is full, so assignments to further keys are lost; raise max_keys, which is 2")
    assert.error_matches(function() shared[4] = 1 end, "is full; raise max_keys")
  end)

  it("raises once it is closed", function()
    local shared = pb.table()
    do
      local _ <close> = shared
      shared[1] = 1
    end
    assert.error_matches(function() return shared[1] end, "closed pb.table")
    support.contains(refusal_of(function() shared[1] = 2 end), "is closed")
  end)
end)
