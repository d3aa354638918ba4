local core = require "perfbpf.native"
local support = require "spec.support"
local types = require "perfbpf.types"

local function layout(spec)
  return core.layout(types.parse(spec, "value"))
end

describe("field lists", function()
  it("are laid out as C lays them out", function()
    local padded = layout { { "a", "u8" }, { "b", "u64" }, { "c", "u16" } }
    assert.equal(("<Bxxxxxxxi8I2xxxxxx"):pack(1, 2, 3), padded:encode { a = 1, b = 2, c = 3 })
    assert.equal(11, layout { { "a", "u8" }, { "b", "u64" }, { "c", "u16" }, packed = true }:size())
    -- A bit field starts a new unit rather than straddle two.
    local bits =
      layout { { "a", "u8", bits = 5 }, { "b", "u8", bits = 5 }, { "c", "u32", bits = 4 } }
    assert.equal("\31\225\1\0", bits:encode { a = 31, b = 1, c = 15 })
  end)

  it("take type names as C programmers write them", function()
    for name, size in pairs {
      __u32 = 4, uint64_t = 8, ["unsigned  long"] = 8, [" char [ 16 ] "] = 16, ["u16[2][3]"] = 12,
    } do
      assert.equal(size, layout(name):size())
    end
    assert.equal("u16[2][3]", types.describe(types.parse("u16[2][3]", "value")))
  end)

  it("say what is wrong with them", function()
    local cycle = {}
    cycle[1] = { "self", cycle }
    for spec, text in pairs {
      u46 = "did you mean", ["char[]"] = "cannot read the type", ["char[0]"] = "out of range",
      [{ pid = "u32" }] = "is ordered", [{ "pid", "u32" }] = "a name and a type",
      [{ { "a", "u8" }, { "a", "u8" } }] = "two fields named 'a'",
      [{ { "a", "u8", bits = 9 } }] = "out of range", [{ { "a", "u8", bist = 1 } }] = "'bits'",
      [cycle] = "contains itself", [true] = "must be a string or a table",
    } do
      support.raises(function() layout(spec) end, text)
    end
  end)
end)

describe("the codec", function()
  it("keeps 64-bit integers exact, and wraps above 2^63", function()
    local u64 = layout "u64"
    assert.equal((1 << 53) + 1, u64:decode(("i8"):pack((1 << 53) + 1)))
    assert.equal(-1, u64:decode(("\255"):rep(8)))
    assert.equal(("\255"):rep(8), u64:encode(-1))
    support.raises(function() u64:encode(2.0 ^ 53 + 2) end, "must be an integer")
  end)

  it("holds each integer to its range", function()
    for _, case in ipairs {
      { "u8", 0, 255 }, { "s8", -128, 127 }, { "u16", 0, 65535 }, { "s16", -32768, 32767 },
      { "u32", 0, 0xffffffff }, { "s32", -(1 << 31), (1 << 31) - 1 }, { "s64", -4, 3, 3 },
      { "u64", 0, math.maxinteger - 1 >> 1, 62 },
    } do
      local min, max = case[2], case[4] == 62 and (1 << 62) - 1 or case[3]
      local one = layout { { "pad", "u8", bits = 1 }, { "n", case[1], bits = case[4] } }
      assert.equal(min, one:decode(one:encode { n = min }).n)
      assert.equal(max, one:decode(one:encode { n = max }).n)
      support.raises(function() one:encode { n = min - 1 } end, "value.n is out of range")
      support.raises(function() one:encode { n = max + 1 } end, "value.n is out of range")
    end
  end)

  it("ends a string at its NUL, and cuts none short when writing", function()
    local name = layout "char[8]"
    assert.equal("ab", name:decode("ab\0stale"))
    assert.equal("12345678", name:decode(name:encode "12345678"))
    support.raises(function() name:encode "123456789" end, "at most 8 bytes")
    support.raises(function() name:encode "a\0b" end, "NUL")
    support.raises(function() layout("byte[4]"):encode "abc" end, "exactly 4 bytes")
  end)

  it("takes enum names", function()
    local mood = layout { enum = { SAD = -7, HAPPY = 3 } }
    assert.equal(-7, mood:decode(mood:encode "SAD"))
    support.raises(function() mood:encode "HAPY" end, "did you mean 'HAPPY'")
  end)

  it("writes back a union that it read, but no members that disagree", function()
    local union = layout { { "word", "u32" }, { "text", "char[4]" }, union = true }
    local value = union:decode("a\0cd")
    assert.equal("a\0cd", union:encode(value))
    value.word = 2
    support.raises(function() union:encode(value) end, "disagrees")
  end)

  it("names the member at fault", function()
    local nested =
      layout { { "points", { array = { { "left", "s8" } }, count = 2 } }, { "on", "bool" } }
    for value, text in pairs {
      [{ points = { {}, { left = "1" } } }] = "value.points[2].left must be an integer, got string",
      [{ points = { { lfet = 1 } } }] = "has no field 'lfet'; did you mean 'left'?",
      [{ points = { {}, {}, {} } }] = "at most 2 items", [{ points = { [0] = {} } }] = "from 1",
      [{ on = 1 }] = "value.on must be a boolean", [{ 1 }] = "has no field '1'",
    } do
      support.raises(function() nested:encode(value) end, text)
    end
    support.raises(function() nested:decode "" end, "needs 3 bytes")
  end)

  it("finds members by path", function()
    local nested = layout { { "points", { array = { { "x", "s8" } }, count = 2 } } }
    assert.is_true(nested:has "points.2.x")
    for _,
      path in ipairs { "points.3.x", "points.0", "points.x", "point", "points.1.x.y", "points." } do
      assert.is_false(nested:has(path))
    end
  end)

  it("keeps a tracepoint's dynamic field inside the payload", function()
    local text = core.layout { kind = "dynamic", size = 4, element = { kind = "string", size = 1 } }
    assert.equal("abc", text:decode(("I2I2"):pack(4, 4) .. "abc\0"))
    assert.equal("bc", text:decode(("I2I2"):pack(5, 999) .. "abc"))
    assert.equal("", text:decode(("I2I2"):pack(999, 999)))
  end)

  it("lets no array element reach past its own bytes", function()
    local byte = { kind = "int", size = 1 }
    local inner = { kind = "array", size = 1, count = 1, element = byte, flexible = true }
    local outer = core.layout { kind = "array", size = 0, element = inner, flexible = true }
    assert.same({ { 1 }, { 2 } }, outer:decode("\1\2"))
  end)

  it("refuses a description whose members leave their struct", function()
    local field = { name = "n", offset = 1, type = { kind = "int", size = 4 } }
    support.raises(function() core.layout { kind = "struct", size = 4, fields = { field } } end,
      "outside its struct")
  end)
end)

describe("random types", function()
  local SCALARS =
    { "u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64", "bool", "char[5]", "u16[3]" }

  local function random_fields(depth)
    local fields = { packed = math.random(4) == 1 }
    for index = 1, math.random(5) do
      local name = SCALARS[math.random(#SCALARS)]
      local width = tonumber(name:match("^[us](%d+)$"))
      fields[index] =
        depth < 3 and math.random(5) == 1 and { "f" .. index, random_fields(depth + 1) }
        or { "f" .. index, name,
          bits = width and math.random(2) == 1 and math.random(width) or nil }
    end
    return fields
  end

  it("decode the same after a round trip, and after a trip through BTF", function()
    math.randomseed(tonumber(os.getenv("PERFBPF_SEED")) or 1)
    for _ = 1, 300 do
      local described = types.parse(random_fields(1), "value")
      local codec = core.layout(described)
      local bytes = ("."):rep(described.size):gsub(".", function()
        return string.char(math.random(0, 255))
      end)
      local value = codec:decode(bytes)
      assert.same(value, codec:decode(codec:encode(value)))
      local writer = require("perfbpf.types.btf_writer").new()
      local id = writer:type(described)
      local read_back = assert(require("perfbpf.types.btf").open(writer:bytes())):type(id)
      assert.same(value, core.layout(read_back):decode(bytes))
    end
  end)
end)

describe("a type", function()
  local function nested_unions(depth)
    local inner = "u8"
    for _ = 1, depth do
      inner = { { "a", inner }, { "b", inner }, union = true }
    end
    return inner
  end

  it("may use one table many times, up to a stated number of members", function()
    assert.same({ a = { a = 7, b = 7 }, b = { a = 7, b = 7 } },
      core.layout(types.parse(nested_unions(2), "value")):decode("\7"))
    assert.equal(1, types.parse(nested_unions(17), "value").size)
    support.raises(function() types.parse(nested_unions(28), "value") end, "more than 262144 members")
  end)

  it("is too deep by its deepest use of a table", function()
    local function wrapped(inner, times)
      return times == 0 and inner or wrapped({ { "in", inner } }, times - 1)
    end
    local shared = wrapped("u8", 20)
    assert.equal(2, types.parse({ { "a", shared }, { "b", wrapped(shared, 11) } }, "value").size)
    support.raises(function() types.parse({ { "a", shared }, { "b", wrapped(shared, 12) } }, "value") end,
      "more than 32 deep")
  end)

  it("of an unknown name gets the valid ones", function()
    support.raises(function() types.parse("text", "key") end, "'text'. The types are u8, ", "char[16]")
    support.raises(function() types.parse("u63", "key") end, "did you mean 'u64'", "? The types are")
  end)
end)
