-- What the compiler gives: instructions, descriptions of maps, relocations and a listing.
local k = require "perfbpf.compiler.k"
local offline = require "spec.compiler.offline"
local support = require "spec.support"

local function by_name(maps)
  local named = {}
  for _, map in ipairs(maps) do
    assert.is_nil(named[map.name])
    named[map.name] = map
  end
  return named
end

describe("a compiled function", function()
  it("is listed beside its source lines", function()
    local map = offline.map { type = "array", name = "regions", value = "u64", max_entries = 1 }
    local compiled = assert(offline.compile("perf_event", function(ctx)
      map:add(0, ctx.addr >> 21)
    end))
    support.contains(compiled.listing(), "output_spec.lua:", "map:add(0, ctx.addr >> 21)", ">>= 21",
      "map_value[array regions]")
  end)

  it("finds its arguments on x86-64 and on arm64", function()
    local map = offline.map { type = "array", value = "u64", max_entries = 1 }
    for arch, offset in pairs { x86_64 = 104, aarch64 = 8 } do
      local compiled = assert(offline.compile("uprobe", function() map:set(0, k.arg(2)) end, arch))
      support.contains(compiled.listing(), ("+%d)"):format(offset))
    end
  end)

  it("describes the maps that it needs, and no others", function()
    assert.same({}, assert(offline.compile("raw_tracepoint", function() return k.arg(1) end)).maps)
    local ring = offline.map { type = "ringbuf", name = "ring", data = "u64" }
    local texts = offline.map { type = "hash", name = "texts", key = "char[600]", value = "u64" }
    local WEIGHTS = { 5, 6, 7, 8 }
    local compiled = assert(offline.compile("raw_tracepoint", function()
      ring:output(WEIGHTS[k.arg(1)])
      ring:output(1)
      texts:add(k.string(k.arg(2)), 1)
    end))
    local maps = by_name(compiled.maps)
    assert.equal(6, #compiled.maps)
    assert(maps.ring == ring and maps.texts == texts and maps.drops.drops_of == ring)
    assert.equal(compiled.counters, maps.counters)
    assert.same({ "byte[8]", "\5\6\7\8\0\0\0\0" }, { maps.constants.value, maps.constants.contents })
    assert.same({ "percpu_array", 4 }, { maps.scratch.type, maps.scratch.max_entries })
  end)

  it("has a relocation for each instruction that names a map, whose immediate it leaves 0", function()
    local LOAD_WIDE = 0x18
    local first = offline.map { type = "hash", name = "first", key = "u64", value = "u64" }
    local second = offline.map { type = "hash", name = "second", key = "u64", value = "u64" }
    local compiled = assert(offline.compile("raw_tracepoint", function()
      first:delete(1 << 40)
      second:delete(2)
      first:delete(3)
    end))
    local naming_maps, relocated, names = {}, {}, {}
    for index = 0, #compiled.instructions // 8 - 1 do
      local opcode, registers, _, immediate = ("<BBi2i4"):unpack(compiled.instructions, index * 8 + 1)
      if opcode == LOAD_WIDE and registers >> 4 ~= 0 then
        naming_maps[#naming_maps + 1] = index
        assert.equal(0, immediate)
      end
    end
    for index, relocation in ipairs(compiled.relocations) do
      relocated[index], names[index] = relocation.instruction, relocation.map.name
    end
    assert.same(naming_maps, relocated)
    assert.same({ "first", "second", "first" }, names)
  end)
end)

describe("a held entry costs nothing", function()
  local POINT = { { "x", "u64" }, { "y", "u64" } }
  local map = offline.map { type = "hash", key = "u64", value = { { "n", "u64" }, { "cur", POINT } } }
  local other = offline.map { type = "hash", key = "u64", value = POINT }

  local function size_of(body)
    local fn = assert(load("local m, other, k = ... return function() local e = m:get(1) if e then "
      .. body .. " end end"))(map, other, k)
    return #assert(offline.compile("raw_tracepoint", fn)).instructions
  end

  for name, case in pairs {
    ["across a write to another constant key"] = { "e.n = 1", "m:delete(2)" },
    ["across a write to another map"] = { "e.n = 1", "other:delete(1)" },
    ["across a write that keeps what is there"] = { "e.n = 1", "m:set(1, {}, 'noexist')" },
    ["when one of its members is replaced"] = { "e.n = 1", "e.cur = { x = 1 }" },
  } do
    it(name, function()
      assert.equal(size_of(case[1] .. " " .. case[2]), size_of(case[2] .. " " .. case[1]))
    end)
  end

  it("after its last use", function()
    assert.equal(size_of "e.n = 1 m:delete(2)", size_of "e.n = 1 m:delete(1)")
    assert.is_true(size_of "m:delete(1) e.n = 1" > size_of "e.n = 1 m:delete(1)")
  end)

  it("for reaching a nested struct", function()
    assert.equal(size_of "e.n = e.n + 1", size_of "local c = e.cur c.y = c.y + 1")
  end)
end)

describe("a local table that is assigned at a variable index", function()
  local map = offline.map { type = "array", value = "u64[4]", max_entries = 1 }

  local function compiled(rounds, statement)
    local source = "local m, k = ... return function() local t = { 0, 0, 0, 0 } for i = 1, %d do "
      .. "local b = k.arg(1) >> i %s end m:set(0, t) end"
    return assert(offline.compile("raw_tracepoint", assert(load(source:format(rounds, statement)))(map, k)))
  end

  it("keeps no room for new items if the index has been tested, or read", function()
    for _, statement in ipairs { "if b >= 1 and b < 5 then t[b] = i end", "t[b] = t[b] + 1" } do
      assert.is_true(#compiled(1000, statement).instructions < 8 * 200)
    end
  end)

  it("compiles however many assignments may add an item", function()
    assert.is_true(#compiled(30, "t[b] = i").instructions < 8 * 2000)
  end)
end)

describe("the compiler", function()
  it("works without the C core", function()
    assert.equal("true\n", (support.lua [[
      package.preload["perfbpf.core"] = function() error("the C core was required") end
      local offline = require "spec.compiler.offline"
      local ring = offline.map { type = "ringbuf", data = "u64" }
      print(#assert(offline.compile("perf_event", function(ctx) ring:output(ctx.addr) end)).maps == 3)]]))
  end)

  it("has a builtin for each function of k", function()
    local builtins = require "perfbpf.compiler.builtins"
    for name, fn in pairs(k) do
      assert.is_function(builtins[fn], name)
    end
  end)
end)
