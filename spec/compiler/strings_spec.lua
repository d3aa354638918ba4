-- Parts and searches of every kind of kernel string, against Lua's own answers.
local harness = require "spec.compiler.harness"
local k = require "perfbpf.compiler.k"
local needs = require "spec.support.needs"
local offline = require "spec.compiler.offline"
local pb = require "perfbpf"
local property = require "spec.support.property"
local support = require "spec.support"

local address_of, pick = harness.address_of, property.pick

local function random_text(length, letters)
  local bytes = {}
  for index = 1, length do
    bytes[index] = pick(letters)
  end
  return table.concat(bytes)
end

local TEXT, BYTES = { "a", "a", "b", "\x01", "\x80", "." }, { "a", "a", "b", "\0", "\x01", "\x80" }
local LISTED = { "", "a", "ab.ab", "aaaaaaaab", "b\x80aab\x01aabaaba.aab" }

local function own_name(name)
  local stream <close> = assert(io.open("/proc/self/comm", name and "w" or "r"))
  return name and stream:write(name) or stream:read("a"):sub(1, -2)
end

-- `source` makes the string of p and n. `give` puts a text where that reads it, if not at p.
local KINDS = {
  { source = "k.user_bytes(p, n)", longest = 150, letters = BYTES },
  { source = "k.user_bytes(p, n & 31)", longest = 31, letters = BYTES },
  { source = "k.user_bytes(p, n & 255)", longest = 150, letters = BYTES },
  { source = "k.user_bytes(p, 9)", longest = 9, shortest = 9, letters = BYTES },
  { source = "k.user_string(p)", longest = 150 },
  { source = "k.user_string(p, 24)", longest = 23 },
  { source = "k.user_read('char[12]', p)", longest = 12 },
  { source = "k.comm()", longest = 15, shortest = 1, give = own_name },
  { source = "LISTED[n]", longest = #LISTED, shortest = 1, listed = true },
}

local function position()
  return pick { "i", "j", math.random(-4, 4), math.random(-20, 20), "i & 7", "-(i & 7) - 1" }
end

local function constant()
  return ("%q"):format(random_text(pick { 0, 1, 1, 2, 2, 3, 4, 9 }, pick { TEXT, BYTES }))
end

local function part(text)
  return pick {
    text, text, ("%s:sub(%s)"):format(text, position()),
    ("%s:sub(%s, %s)"):format(text, position(), position()),
  }
end

local function question()
  local s = part(part("s"))
  return pick {
    ("return #%s"):format(s),
    ("return %s:byte(%s) or -1"):format(s, position()),
    ("return %s == %s"):format(s, constant()),
    ("return %s == %s"):format(s, part("s")),
    ("return %s == %s"):format(s, pick { "k.user_string(q)", "k.user_string(q, 200)", "k.user_bytes(q, m)" }),
    ("local a, b = %s:find(%s, 1, true) return a and a << 16 | b"):format(s, constant()),
    ("local a, b = %s:find(%s, 1, true) return a and a << 16 | b"):format(s, constant()),
    ("local a, b = %s:find(%s, %s, true) return a and a << 16 | b"):format(s, constant(), position()),
    ("local t = %s local a = t:find('b') return a and #t:sub(1, a - 1) << 8 | (t:byte(a + 1) or 0)")
      :format(s),
    ("local t = %s keep(t) return #t"):format(s),
  }
end

local function generate()
  local kind = pick(KINDS)
  return ("local s = %s %s"):format(kind.source, question()), kind
end

local function as_function(body, scope)
  local source = "return function(p, n, i, j) local q, m = other() " .. body .. " end"
  return assert(load(source, "=case", "t", setmetatable(scope, { __index = _G })))()
end

local FAR = { math.mininteger, math.maxinteger, -200, 200, 1 << 32, -1 << 32 }

local function check_case(body, kind)
  local passed <close> = assert(pb.map { type = "array", value = "s64[2]", max_entries = 1 })
  local stored <close> = assert(pb.map { type = "array", value = "byte[160]", max_entries = 1 })
  local compiled <close> = harness.in_kernel(as_function(body, {
    k = k, LISTED = LISTED, keep = function(text) stored:set(0, text) end,
    other = function()
      local words = passed:get(0) or error()
      return words[1], words[2]
    end,
  }))
  local memory, kept = {}, nil
  local interpreted = as_function(body, {
    LISTED = LISTED, keep = function(text) kept = text end,
    other = function() return memory.q, #memory[memory.q] end,
    k = {
      user_bytes = function(p, n) return memory[p]:sub(1, n) end,
      user_string = function(p) return memory[p]:match("^[^\0]*") end,
      user_read = function(_, p) return memory[p]:match("^[^\0]*") end,
      comm = own_name,
    },
  })
  for _ = 1, 25 do
    local n = math.max(kind.shortest or 0, math.random(0, math.min(kind.longest, pick { 4, 18, 150 })))
    local text = kind.listed and LISTED[n] or random_text(n, kind.letters or TEXT)
    local other = pick { text, text:sub(2), text:sub(-3), text:sub(1, -2) .. "b" }
    -- What follows the end must not count.
    local padded = text .. (kind.letters and "" or "\0") .. random_text(16, TEXT)
    local p, q = address_of(padded), address_of(other)
    memory = { [p] = padded, [q] = other, q = q }
    passed:set(0, { q, #other })
    if kind.give then
      kind.give(text)
    end
    local i, j = property.chance(0.1) and pick(FAR) or math.random(-n - 2, n + 2), math.random(-n - 2, n + 2)
    if property.chance(0.5) then
      i, j = j, i
    end
    local context = ("%q and %q, i = %d, j = %d"):format(text, other, i, j)
    assert.equal(interpreted(p, n, i, j), compiled(p, n, i, j), context)
    if kept then
      assert.equal(("c160"):pack(kept), stored:get(0), context)
    end
  end
end

describe("a kernel string", function()
  needs.in_each_test(needs.bpf)

  it("of any kind gives Lua's answers to seeded questions", function()
    local name = own_name()
    finally(function() own_name(name) end)
    property.check(100, generate, check_case)
  end)

  for name, read in pairs { ["k.user_bytes"] = k.user_bytes, ["k.user_string"] = k.user_string } do
    local function text_at(p, n)
      return read(p, read == k.user_bytes and n or nil)
    end

    it("from " .. name .. " is searched for 4,096 bytes, and a run that needs more ends", function()
      local find <close> = harness.in_kernel(function(p, n) return (text_at(p, n):find("needle")) end)
      for _, case in ipairs { { 4090, 0, 4091 }, { 4090, 9, 4091 }, { 7, 9000, 8 }, { 4091, 0, "error" } } do
        local text = ("n"):rep(case[1]) .. "needle" .. ("e"):rep(case[2])
        assert.equal(case[3], find(address_of(text), #text))
      end
      local text = ("n"):rep(4096)
      assert.is_nil(find(address_of(text), #text))
    end)
  end

  for name, fn in pairs {
    ["that changes the count it was made from"] = function(read, p, n)
      local s, sum = read(p, n), 0
      for i = 1, math.min(#s, 300) do
        n, p, sum = n - 1, p + 1, sum * 3 + (s:byte(i) or 0) + #s
      end
      return sum + n
    end,
    ["from one match to the next"] = function(read, p, n)
      local s, from, fields = read(p, n):sub(1, 64), 1, 0
      for _ = 1, 40 do
        local comma = s:find(",", from, true)
        if not comma then
          break
        end
        from, fields = comma + 1, fields * 5 + #s:sub(from, comma)
      end
      return fields
    end,
  } do
    it("is read in a long loop " .. name, function()
      local text = ("a,bb,,ccc"):rep(30)
      local expected = fn(function() return text end, 0, #text)
      for _, read in ipairs { k.user_bytes, function(p) return k.user_string(p) end } do
        local run <close> = harness.in_kernel(function(p, n) return fn(read, p, n) end)
        assert.equal(expected, run(address_of(text), #text))
      end
    end)
  end

  it("is searched for the longest texts, and several times, within the verifier's limits", function()
    local long = ("0123456789abcdef"):rep(4)
    local find <close> = harness.in_kernel(function(p)
      local s = k.user_string(p)
      local first, second = s:find("GET "), s:find(long, 1, true)
      return first and second and #s:sub(first, second)
    end)
    local text = "..GET " .. ("."):rep(3000) .. long
    assert.equal(3005, find(address_of(text)))
  end)
end)

describe("k.user_bytes", function()
  needs.in_each_test(needs.bpf)

  local function notes_of(run)
    run.loaded.program.note_losses()
    return table.concat(run.loaded.program.notes or {}, "\n")
  end

  it("has the length, the end and any byte of a buffer of any size", function()
    local text = ("x"):rep(1 << 20) .. "\0end"
    local run <close> = harness.in_kernel(function(p, n)
      local s = k.user_bytes(p, n)
      return s:sub(-4) == "\0end" and s:byte(1 << 20) == 120 and #s
    end)
    assert.equal(#text, run(address_of(text), #text))
  end)

  it("compares long buffers up to 4,096 bytes, and ends a run that needs more", function()
    local run <close> = harness.in_kernel(function(p, q, n)
      return k.user_bytes(p, n) == k.user_bytes(q, n)
    end)
    local x, y = ("\0"):rep(4095) .. "aa", ("\0"):rep(4095) .. "ba"
    assert.same({ true, false, "error" }, {
      run(address_of(x), address_of(y), 4095), run(address_of(x), address_of(y), 4096),
      run(address_of(x), address_of(x), 4097),
    })
  end)

  it("ends the run for a negative count, and says why", function()
    local run <close> = harness.in_kernel(function(p, n) return #k.user_bytes(p, n) end)
    for _, count in ipairs { -1, -14, math.mininteger, math.maxinteger } do
      assert.equal("error", run(address_of("text"), count))
    end
    support.contains(notes_of(run), "strings_spec.lua:", "negative")
  end)

  it('gives "" and a note for a bad address, and no note for no bytes', function()
    local run <close> = harness.in_kernel(function(p, n) return k.user_bytes(p, n) == "" end)
    assert.is_true(run(0, 0))
    assert.equal("", notes_of(run))
    assert.is_true(run(8, 4))
    support.contains(notes_of(run), 'k.user_bytes gave ""')
  end)

  it("ends the run that reads past what is mapped", function()
    local run <close> = harness.in_kernel(function(p, n) return k.user_bytes(p, n):byte(-1) end)
    assert.equal("error", run(address_of("text"), 1 << 55))
    support.contains(notes_of(run), "only the start")
  end)

  it("is a key in a char array, cut with a note, unless it holds a NUL", function()
    local counts <close> = assert(pb.map { type = "hash", key = "char[8]", value = "u64" })
    local run <close> = harness.in_kernel(function(p, n) counts:add(k.user_bytes(p, n), 1) end)
    local text = "0123456789\0"
    for _, count in ipairs { 3, 0, 8, 3 } do
      assert.is_nil(run(address_of(text), count))
    end
    assert.equal("", notes_of(run))
    assert.is_nil(run(address_of(text), 11))
    assert.equal("error", run(address_of(text) + 8, 3))
    local found = {}
    for key, count in pairs(counts) do
      found[key] = count
    end
    assert.same({ [""] = 1, ["012"] = 2, ["01234567"] = 1, ["0123456"] = 1 }, found)
    support.contains(notes_of(run), "were cut to 7", "hold a NUL", "byte[64]")
  end)

  it("fills raw bytes with its start, and notes the rest", function()
    local stored <close> = assert(pb.map { type = "array", value = "byte[4]", max_entries = 1 })
    local run <close> = harness.in_kernel(function(p, n) stored:set(0, k.user_bytes(p, n)) end)
    run(address_of("a\0cdef"), 6)
    assert.equal("a\0cd", stored:get(0))
    support.contains(notes_of(run), "were cut to 4")
  end)
end)

describe("a string that is stored with its length", function()
  needs.in_each_test(needs.bpf)

  local BUILTINS = require "perfbpf.compiler.builtins"
  local memory = require "perfbpf.compiler.memory"
  local strings = require "perfbpf.compiler.strings"

  -- A builtin that stores a string in a struct's first field, and gives its length and whether it was cut.
  local function store() end
  setup(function()
    BUILTINS[store] = function(lowering, entry, size, text)
      return strings.store_counted(lowering, memory.at(entry, 0), size, text)
    end
  end)
  teardown(function() BUILTINS[store] = nil end)

  for _, kind in ipairs(KINDS) do
    it("has zeros after it, and says if it was cut: " .. kind.source, function()
      local name = own_name()
      finally(function() own_name(name) end)
      local out <close> = assert(pb.map { type = "array", value = { { "s", "byte[24]" } }, max_entries = 1 })
      for _, size in ipairs { 9, 16, 24 } do
        local body = ("local n, was_cut = store(out:get(0) or error(), %d, %s or '') return n * 2 + was_cut")
          :format(size, kind.source)
        local run <close> = harness.in_kernel(as_function(body,
          { k = k, LISTED = LISTED, out = out, store = store, other = function() end }))
        for n = kind.shortest or 0, math.min(kind.longest, 26) do
          local text = kind.listed and LISTED[n] or random_text(n, kind.letters or TEXT)
          local padded, kept = text .. "\0" .. ("x"):rep(16), text:sub(1, size - 1)
          out:set(0, { s = ("?"):rep(24) })
          if kind.give then
            kind.give(text)
          end
          assert.equal(#kept * 2 + (kept == text and 0 or 1), run(address_of(padded), n))
          assert.equal(("c" .. size):pack(kept) .. ("?"):rep(24 - size), out:get(0).s)
        end
      end
    end)
  end

  it("takes one helper call for a task's name, as a plain store does", function()
    local out = offline.map { type = "array", value = { { "s", "byte[16]" }, { "length", "u64" } } }
    local listing = assert(offline.compile("raw_tracepoint", function()
      local entry = out:get(0) or error()
      entry.length = store(entry, 16, k.comm())
    end)).listing()
    support.contains(listing, "get_current_comm")
    assert.is_nil(listing:find("probe_read"))
  end)
end)

describe("the compiler refuses, with the remedy,", function()
  for name, case in pairs {
    ["a pattern"] = { function() return k.comm():find("^ls") end, "no patterns", "s:find(text, 1, true)" },
    ["a pattern that is not marked plain"] = { function() return k.comm():find("a.b", 1, false) end, "'.'" },
    ["a search for a variable"] = { function() return k.comm():find(k.comm(), 1, true) end, "constant" },
    ["a search that the verifier would give up on"] = {
      function() return k.user_string(k.arg(1)):find(("x"):rep(256)) end, "s:sub(1, 1024):find",
    },
    ["a negative count of bytes"] = { function() return k.user_bytes(k.arg(1), -1) end, "0 or more" },
    ["bytes with no count"] = { function() return k.user_bytes(k.arg(1)) end, "the count of bytes" },
  } do
    it(name, function()
      support.contains(offline.refusal(case[1]), "strings_spec.lua:", table.unpack(case, 2))
    end)
  end
end)
