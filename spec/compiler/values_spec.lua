-- Entries, nested structs, local tables and strings, each against the interpreter on plain tables.
local differential = require "spec.compiler.differential"
local harness = require "spec.compiler.harness"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local k = pb.kernel

local TIME = { { "t", "s64" } }
local ENTRY = {
  { "t", "s64" }, { "cur", TIME }, { "prev", TIME }, { "name", "char[16]" },
  { "items", { array = TIME, count = 40 } },
}
local MAPS = {
  { type = "hash", key = "s64", value = ENTRY, max_entries = 64 },
  { type = "array", value = ENTRY, max_entries = 3 },
  { type = "hash", key = "char[16]", value = "s64", max_entries = 64 },
  { type = "hash", key = "u32", value = ENTRY, max_entries = 64 },
}
local PRELUDE = "local m, array, names, narrow, k = ... local EVEN = setmetatable({}, { __eq = "
  .. "function(x, y) return (x.t or y.t) % 2 == 0 end }) return function(a, b) "

--- Gives the refusal, if there is one.
local function check(body, runs)
  return differential.check(PRELUDE .. body .. " end", MAPS, runs)
end

local function pairs_of(firsts, seconds)
  local runs = {}
  for _, first in ipairs(firsts) do
    for _, second in ipairs(seconds) do
      runs[#runs + 1] = { first, second }
    end
  end
  return runs
end

local function agree(runs, cases)
  for _, case in ipairs(cases) do
    it(case[1], function() assert.is_nil(check(case[2], case.runs or runs)) end)
  end
end

local function text(length)
  return ("0123456789abcdefghijklm"):rep(length // 23 + 1):sub(1, length)
end

describe("in the kernel, as in Lua,", function()
  needs.in_each_test(needs.bpf)

  local HELD = "m:set(1, { t = 100, cur = { t = 1 }, prev = { t = 2 } }) local e = assert(m:get(1)) "
  local KEYS = pairs_of({ 1, 2 }, { 1, 2 })

  describe("an entry that is held keeps its value", function()
    agree(KEYS, {
      { "across set", HELD .. "m:set(1, { t = 150 }) m:set(99, { t = 7777 }) return e.t" },
      { "across delete", HELD .. "m:delete(a) m:delete(98) m:set(98, { t = 7777 }) return e.t" },
      { "in an array", "local e = array:get(1) e.t = 100 array:set(a, { t = 150 }) return e.t" },
      { "by one of its members", HELD .. "local c = e.cur m:set(a, {}) m:set(99, {}) return c.t" },
      { "while a helper sets it", HELD .. "local function f() m:set(a, {}) m:set(9, {}) end f() return e.t" },
      { "in a table, a closure or varargs", HELD .. [[
        local function f(...) m:set(a, {}) m:set(9, {}) return (...).t end
        local list, get = { e.cur }, function() return e.prev.t end
        return f(e) * 100 + list[1].t * 10 + get()]] },
      { "through a long loop", HELD .. "for i = 1, 1000 do m:set(i % 4 + a, { t = i }) end return e.t" },
    })
  end)

  describe("a change to a held entry", function()
    agree(KEYS, {
      { "reaches the map unless it was replaced", HELD .. "m:set(a, { t = 5 }) e.t = e.t + 1 return e.t" },
      { "reaches the map after the entry was stored where it is", HELD .. "m:set(a, e) e.t = 7" },
      { "shows under its other names", HELD .. [[
        local other, item = assert(m:ensure(b)), e.items[b]
        m:set(a, {})
        other.t, other.items[1].t = 8, 9
        return e.t * 100 + item.t]] },
      { "in a long loop counts every round", HELD .. [[
        for i = 1, 300 do m:set(i % 4 + a, { t = i }) e.t = e.t + 1 end
        return e.t]] },
      { "is kept for two entries that one line replaces", HELD .. [[
        local other = assert(m:ensure(2))
        for i = 1, 40 do m:set(i, { t = i }) e.t, other.t = e.t + 1, other.t + 2 end
        return e.t * 1000 + other.t]] },
    })
  end)

  it("structs that may have moved to any of many copies still load", function()
    needs.kernel(7, 3)
    local POINT = { { "t", "s64" }, { "u", "s64" } }
    local value = { { "cur", POINT }, { "list", { array = POINT, count = 3 } }, { "rest", "s64[10]" } }
    assert.is_nil(differential.check([[local m = ... return function(a, b)
      local e, f = assert(m:ensure(a)), assert(m:ensure(b & 3))
      local p, q = e.cur, f.list[2]
      for _ = 1, b & 3 do
        for _ = 1, b & 3 do m:set(3, f) e = m:get(1) or e end
        for _ = 1, b & 3 do q = f.list[1] p, q = q, p end
      end
      m:set(b & 3, {}, "exist")
      p.u, q.t = 1, 2
      return e.cur.u + f.list[1].t * 10 + p.t * 100 + q.u * 1000
    end]], { { type = "hash", key = "u32", value = value } }, pairs_of({ 1, 3 }, { 0, 1, 2, 3 })))
  end)

  it("structs that may move in nested long loops still load", function()
    needs.kernel(7, 3)
    local POINT = { { "t", "s64" } }
    local LIST = { array = POINT, count = 2 }
    local value = { { "cur", POINT }, { "list", LIST }, { "other", LIST }, { "n", "s64" } }
    assert.is_nil(differential.check([[local m = ... return function(a, b)
      local e, f = assert(m:ensure(a)), assert(m:ensure(b))
      local p, list = e.cur, e.list
      for _ = 1, 34 do
        for _ = 1, 34 do f.other[2].t = 5 m:set(a, {}) end
        list[1] = { t = 10 }
      end
      e.list[2].t = 7
      return p.t + list[2].t
    end]], { { type = "hash", key = "u32", value = value } }, KEYS))
  end)

  describe("nested structs", function()
    agree(KEYS, {
      { "swap", HELD .. "e.cur, e.prev = e.prev, e.cur return e.cur.t * 10 + e.prev.t" },
      { "swap, and then change", HELD .. "e.cur, e.prev = e.prev, e.cur e.cur.t = 7" },
      { "rotate", HELD .. "e.items[a].t = 3 e.cur, e.prev, e.items[b] = e.prev, e.items[a], e.cur" },
      { "swap between entries", HELD .. "local o = assert(m:ensure(a)) e.cur, o.prev = o.prev, e.cur" },
      { "outlive their place", HELD .. "local old = e.cur e.cur = { t = 5 } old.t = old.t + 8 return old.t" },
      { "move on", HELD .. "e.prev = e.cur e.cur = { t = a } e.cur.t = e.cur.t + 1" },
      { "move on in each round of a long loop", [[for i = 1, 100 do
        local e = assert(m:ensure(i % 7)) e.prev = e.cur e.cur = { t = i } e.cur.t = e.cur.t + a end]] },
      { "take a table in one branch each", HELD .. [[
        local t = { t = b }
        if a == 1 then e.cur = t else e.prev = t end
        e.cur.t = 7]] },
      { "take a table that is filled again", HELD .. "local t = {} for i = 1, 40 do t.t = i e.cur = t end" },
      { "swap in each round of a long loop, and then change", HELD .. [[
        for _ = 1, 71 do e.prev, e.cur = e.cur, e.prev end
        e.cur.t = 7]] },
      { "are shared while add changes another field", HELD .. [[
        e.prev = e.cur
        m:add(a, { t = 1, items = { { t = 2 } } })]] },
      { "move out of an entry that is deleted", HELD .. [[
        local from = assert(m:ensure(a))
        e.prev = from.cur m:delete(a) e.prev.t = 5]] },
      { "change before their old entry is deleted, under a key that is known to fit", HELD .. [[
        local from = assert(narrow:ensure(a))
        e.prev = from.cur e.prev.t = 5 narrow:delete(a)]] },
      { "move out of an entry that is set", HELD .. [[
        local from = assert(array:get(a))
        e.items = from.items array:set(a, {}) e.items[1].t = 5]] },
      { "take a new table each round", HELD .. [[
        for i = 1, 40 do e.items[i] = { t = i } end
        e.items[1].t = 0]] },
    })

    for name, body in pairs {
      ["one of two members"] = "e.prev = e.cur e.cur.t = 5",
      ["a member of another entry"] = "local o = assert(m:ensure(2)) o.cur = e.cur k.add(o.cur, 't', 1)",
      ["a table after it is stored"] = "local t = { t = 1 } e.cur = t t.t = 5",
      ["a member whose table is then read"] = "local t = { t = 1 } e.cur = t e.cur.t = 5 return t.t",
      ["a table that is stored twice"] = "local t = { t = 1 } e.cur, e.prev = t, t e.cur.t = 5",
      ["a table that each round stores"] = "local t = {} for i = 1, 40 do t.t = i e.items[i] = t end",
      ["a member through add"] = "e.prev = e.cur m:add(a, { cur = { t = 1 } })",
      ["a member after two rounds of swaps"] = "local p = e.cur "
        .. "for _ = 1, 70 do e.prev, e.cur = e.cur, e.prev end e.cur.t = 7 return p.t",
      ["an item after a full rotation"] = "local l, p = e.items, e.items[1] "
        .. "for _ = 1, 99 do l[1], l[2], l[3] = l[2], l[3], l[1] end l[1].t = 7 return p.t",
      ["an item that has spread"] = "local l = e.items "
        .. "for _ = 1, 70 do l[3] = l[2] l[2] = l[1] end l[2] = {} l[3].t = 7",
      ["a member of a deleted entry that is still read"] = "local o = assert(array:get(1)) "
        .. "o.cur = e.cur m:delete(1) o.cur.t = 5 return e.cur.t",
      ["a member of an entry that is stored where it is"] = "local o = assert(array:get(1)) "
        .. "o.cur = e.cur m:set(1, e) o.cur.t = 5",
      ["an item of a list that has moved"] = "local o, p = assert(array:get(1)), e.items[1] "
        .. "o.items = e.items e.items = {} o.cur = o.items[1] o.items[1] = {} o.cur.t = 7 return p.t",
      ["an item that a moved list has twice"] = "local o = assert(array:get(1)) "
        .. "e.items[2] = e.items[1] o.items = e.items e.items = {} o.items[1].t = 7",
      ["an item that a replaced list has twice"] = "local l = e.items "
        .. "l[2] = l[1] e.items = {} l[1].t = 7 return l[2].t",
      ["an item that only an older list has lost"] = "local l = e.items "
        .. "e.items = {} e.items[2] = e.items[1] l[1] = {} e.items[2].t = 7",
    } do
      it("are refused where Lua would share a change to " .. name, function()
        support.contains(check(HELD .. body, KEYS), "generated:1: ", "two names", "e.prev = { t = e.cur.t }")
      end)
    end
  end)

  describe("a local table", function()
    agree(pairs_of({ -1, 0, 1, 3, 4, 5, 1 << 40 }, { 2, 4, 5 }), {
      { "takes a new item", "local t = { 0, 0, 0 } t[a] = 7 return t[b] or t[a]" },
      { "grows", "local t = { 0, 0, 0 } t[a] = 7 t[b] = 8 return #t * 10 + (t[4] or 0)" },
      { "is read with its new item in a long loop", [[
        local t, sum = { 1, 2, 3 }, 0
        t[a] = 7
        for _ = 1, 2000 do
          for _, item in ipairs(t) do sum = sum + item + (t[5] or 0) end
        end
        return sum]] },
      { "loses an item", "local t = { 1, 2, 3 } t[a] = 7 t[b] = nil return t[a]" },
      { "is walked and stored with its new items", [[
        local t, sum = { { t = 1 }, { t = 2 }, { t = 3 } }, 0
        t[b] = { t = a }
        for key, item in pairs(t) do sum = sum + key * item.t end
        m:set(1, { items = t })
        return sum]] },
      { "is walked without its nils", [[
        local t, sum = { a > 1 and 5 or nil, b > 4 and 5 or nil, x = a == 3 or nil }, 0
        for key in pairs(t) do sum = sum + (key == "x" and 4 or key) end
        return sum]] },
      { "counts the nils in its constructor", "return select('#', table.unpack { a, nil, b })" },
      { "has nothing at nil", "local t = { 1, 2, 3 } return t[t[a]]" },
      { "is itself", "local t = { {} } return rawequal(t, t) and rawget(t, 1) == t[1]" },
      { "is compared by __eq", "return EVEN == { t = a } and 1 or { t = b } ~= EVEN" },
    })
  end)

  describe("a string", function()
    local S = "local s = k.user_string(a) "
    local texts = { "", "a", text(15), text(16), text(17), text(255), text(300), text(4096) }
    agree(pairs_of(texts, { -4097, -300, -1, 0, 1, 3, 256, 300, 4096, 4097 }), {
      { "has each of its bytes", S .. "return s:byte(b)" },
      { "has no value past its end", S .. [[
        local function last(...) return select(-1, ...) end
        return select("#", s:byte(b)) + math.max(0, s:byte(b)) * 10 + last(7, s:byte(b)) * 10000]] },
      { "fails where a byte past its end is used", S .. [[
        local function next_of(byte) return byte + 1 end
        return next_of(s:byte(b))]] },
      { "that is constant has no value past its end", "return select('#', ('abc'):byte(b))" },
    })
    agree(pairs_of(texts, { 0 }), {
      { "has its length, last byte and rest", S .. "return #s << 32 | #s:sub(2) << 16 | (s:byte(-1) or 0)" },
      { "has far parts", S .. "return (s:byte(300) or 0) | #s:sub(299, 400) << 8 | #s:sub(-3) << 12" },
      { "is a key", S .. "names:add(s, 1) return names:get('" .. text(16) .. "')" },
      { "is a key as it is read", "names:add(k.user_string(a), 1) names:add(k.user_string(a, 100), 2)" },
      { "is a value", S .. "m:set(1, { name = s }) return assert(m:get(1)).name == s" },
    })
    local alike = { text(299) .. "!", text(4095) .. "!", table.unpack(texts) }
    agree(pairs_of(alike, alike), {
      { "equals only itself", "return k.user_string(a) == k.user_string(b)" },
      { "that has a size equals only itself", "return k.user_string(a, 301) == k.user_string(b)" },
    })

    agree(pairs_of({ "", "a", text(99), text(100), text(101), text(4096), text(4097), text(9000) }, { 0 }), {
      { "of any length is empty or not", S .. "return #s > 0 and 1 or #s:sub(2) == 0" },
      { "of any length is longer than a constant or not", S .. [[
        local n = #s
        return (n == 100 and 1 or 0) + (100 < n and 2 or 0)
          + (n <= 4096 and 4 or 0) + (n >= -1 and 8 or 0)]] },
      { "of any length has one up to a limit", S .. "return math.min(#s, 100) * 1000 + math.min(7, #s)" },
    })

    it("that is too long to measure ends the run, whatever else is done with its length", function()
      local long = text(5000)
      for _, use in ipairs { "n > 4500", "n // 4500", "n == (b | 8192) & 8193", "b == 0 and n or 1" } do
        local source = [[local k = ... return function(a, b)
          local n = #k.user_string(a) return n > 0 and (%s) end]]
        local run <close> = harness.in_kernel(load(source:format(use))(k))
        assert.equal("error", run(harness.address_of(long), 0))
      end
    end)

    for name, body in pairs {
      ["is measured"] = "return #k.user_string(p) + 1",
      ["is a key"] = "names:add(k.user_string(p), 1) return names:get('') and 1",
      ["is compared"] = "return k.user_string(p, 9) == k.user_string(0, 9) and 1",
      ["is in the kernel"] = "return k.string(p) == '' and 1",
    } do
      it("that cannot be read and " .. name .. " is empty, with a note unless its address is null", function()
        local names <close> = assert(pb.map(MAPS[3]))
        local fn = load("local names, k = ... return function(p)\n" .. body .. " end", "=script")(names, k)
        local run <close> = harness.in_kernel(fn)
        local program = run.loaded.program
        assert.equal(1, run(0))
        program.note_losses()
        assert.equal(0, #program.notes)
        assert.equal(1, run(8))
        program.note_losses()
        assert.equal(1, #program.notes)
        support.contains(program.notes[1], "script:2", 'string gave ""', "could not read")
        assert.same({ errors = 0, dropped = 0 }, program.statistics())
      end)
    end

    it("that is too long to measure ends the run, and not before that matters", function()
      local long = text(5000)
      local address = harness.address_of(long)
      local byte <close> = harness.in_kernel(function(p, i) return k.user_string(p):byte(i) end)
      local length <close> = harness.in_kernel(function(p) return #k.user_string(p) end)
      local sized <close> = harness.in_kernel(function(p) return #k.user_string(p, 16384) end)
      assert.same({ long:byte(4096), "error", "error", "error", 5000 },
        { byte(address, 4096), byte(address, 4097), byte(address, -1), length(address), sized(address) })
    end)

    it("that fills its field reaches a ring whole", function()
      local RECORD = { { "name", "char[16]" }, { "n", "u8" } }
      local ring <close> = assert(pb.map { type = "ringbuf", data = RECORD })
      local reader, name = assert(ring:reader()), text(16)
      local run <close> = harness.load(function() ring:output { name = k.user_string(k.arg(1)), n = 65 } end)
      run(harness.address_of(name))
      assert.same({ name = name, n = 65 }, reader:records()().data)
    end)
  end)

  describe("a struct that is stored as another type", function()
    local function converted(from_type, to_type, value)
      local from <close> = assert(pb.map { type = "array", value = from_type, max_entries = 1 })
      local to <close> = assert(pb.map { type = "array", value = to_type, max_entries = 1 })
      assert(from:set(0, value))
      local run <close> = harness.load(function() to:set(0, from:get(0)) end)
      run()
      return run.stats().errors == 0 and to:get(0) or "error"
    end

    it("keeps its numbers, or fails if they do not fit", function()
      assert.same({ n = 100 }, converted({ { "n", "u8" } }, { { "n", "s8" } }, { n = 100 }))
      assert.equal("error", converted({ { "n", "u8" } }, { { "n", "s8" } }, { n = 200 }))
      assert.equal("error", converted("s16[2]", "u16[2]", { 1, -1 }))
    end)

    it("keeps its bit fields", function()
      local low, high = { "low", "u8", bits = 3 }, { "high", "u8", bits = 3 }
      assert.same({ low = 1, high = 6 }, converted({ low, high }, { high, low }, { low = 1, high = 6 }))
    end)
  end)

  it("a struct that was read is the same key whatever its padding holds", function()
    local KEY = { { "small", "u8" }, { "name", "char[3]" }, { "large", "u64" } }
    local map <close> = assert(pb.map { type = "hash", key = KEY, value = "u64" })
    assert(map:set({ small = 1, name = "a", large = 2 }, 7))
    local get <close> = harness.in_kernel(function(p) return map:get(k.user_read(KEY, p)) end)
    local bytes = "\1a\0!junk" .. ("<I8"):pack(2)
    assert.equal(7, get(harness.address_of(bytes)))
  end)

  for _, changes in ipairs { false, true } do
    it(("an entry that %s outlives its eviction"):format(changes and "changes" or "is read"), function()
      local map <close> = assert(pb.map { type = "lru_hash", key = "u64", value = TIME, max_entries = 4 })
      local run <close> = harness.in_kernel(function(key)
        map:set(key, { t = 100 })
        local held = map:get(key) or error()
        for other = 1, 300 do
          map:add(key + other, { t = 7777 })
        end
        if changes then
          held.t = held.t + 1
        end
        return held.t
      end)
      assert.equal(changes and 101 or 100, run(5))
    end)
  end

  it("a trie's entry stays in the map when a longer prefix is set, and not when its own is", function()
    local map <close> = assert(pb.map {
      type = "lpm_trie", key = { { "prefixlen", "u32" }, { "address", "u8[4]" } }, value = TIME,
    })
    local function prefix(bits) return { prefixlen = bits, address = { 10 } } end
    local run <close> = harness.in_kernel(function(bits)
      map:set(prefix(8), { t = 100 })
      local held = map:get(prefix(8)) or error()
      map:set(prefix(bits), { t = 5 })
      map:set(prefix(30), { t = 7777 })
      held.t = held.t + 1
      return held.t * 1000 + (map:get(prefix(8)) or error()).t
    end)
    assert.same({ 101101, 101005 }, { run(16), run(8) })
  end)
end)
