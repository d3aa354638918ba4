local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local function load()
  return assert(pb.load { path = support.BUILD .. "/bpf/short.bpf.o" })
end

local function write(object, bytes)
  object.globals.record, object.globals.size = { bytes:byte(1, -1) }, #bytes
  assert.equal(0, object.programs.write:run())
end

local function numbers(count)
  local list = {}
  for index = 1, count do
    list[index] = 100 + index
  end
  return ("I4"):rep(count + 1):pack(count, table.unpack(list)), list
end

describe("a record that ends inside its last array", function()
  needs.in_each_test(needs.bpf)

  it("gives the whole elements that it holds, at every length", function()
    local object <close> = load()
    local reader <close> = assert(object.maps.buffer:reader { data = "struct numbers" })
    local whole, list = numbers(15)
    for size = 4, 64 do
      write(object, whole:sub(1, size))
      assert.same({ count = 15, inner = { list = { table.unpack(list, 1, size // 4 - 1) } }, ["end"] = "" },
        reader:records()().data)
    end
    assert.same({}, reader.notes)
  end)

  it("gives false for a chosen element that it lacks", function()
    local object <close> = load()
    local reader <close> = assert(object.maps.buffer:reader { data = "struct numbers" })
    write(object, (numbers(2)))
    assert.same({ 2, 102, false, { 101, 102 } },
      { reader:fields("data.count", "data.inner.list.2", "data.inner.list.3", "data.inner.list")() })
  end)

  it("still arrives as bytes if it ends before that array", function()
    local object <close> = load()
    local reader <close> = assert(object.maps.buffer:reader { data = "struct words" })
    write(object, "abc")
    assert.equal("abc", reader:records()().raw)
    reader:records()()
    support.contains(reader.notes[1], "shorter than their layout")
  end)

  for _, ring in ipairs { "buffer", "array" } do
    it("gives text up to the first NUL, or with its NULs if asked, from the " .. ring, function()
      local object <close> = load()
      for text, bytes in pairs { ls = {}, ["ls\0-l /\0"] = { "text" } } do
        local reader <close> = assert(object.maps[ring]:reader { data = "struct words", bytes = bytes })
        write(object, ("I4"):pack(8) .. "ls\0-l /\0")
        assert.same({ count = 8, text = text }, reader:records()().data)
        assert.is_nil(reader:records()())
        assert.same({}, reader.notes)
      end
      support.raises(function() object.maps[ring]:reader { data = "struct words", bytes = { "txt" } } end,
        "did you mean 'text'")
    end)
  end

  it("gives the NULs of an inner struct's text too", function()
    local object <close> = load()
    local data = { { "file", { { "depth", "u8" }, { "path", "char[32]" } } } }
    local reader <close> = assert(object.maps.buffer:reader { data = data, bytes = { "file.path" } })
    write(object, "\2a\0b")
    assert.same({ file = { depth = 2, path = "a\0b" } }, reader:records()().data)
  end)

  local UNION = {
    { "n", "u32" }, { "u", { union = true, { "wide", "u64[2]" }, { "narrow", "u16[4]" }, packed = true } },
    packed = true,
  }
  for name, case in pairs {
    ["a whole list"] = { data = "struct numbers", size = 64, notes = 0 },
    ["a list cut short"] = { data = "struct numbers", size = 16, notes = 1 },
    ["a whole list without the struct's padding"] = {
      data = { { "n", "u64" }, { "list", "u32[3]" } }, size = 20, notes = 0,
    },
    ["a list of wide numbers"] = { data = { { "list", "u64[4]" } }, size = 8, notes = 0 },
    ["a list in a union"] = { data = UNION, size = 4, notes = 1 },
  } do
    it(("leaves %d notes on a perf ring's padding for %s"):format(case.notes, name), function()
      local object <close> = load()
      for _, take in ipairs {
        function(reader) return reader:records() end, function(reader) return reader:fields("data") end,
      } do
        local reader <close> = assert(object.maps.array:reader { data = case.data })
        write(object, ("\1"):rep(case.size))
        local taken = 0
        for _ in take(reader) do
          taken = taken + 1
        end
        assert.same({ 1, case.notes }, { taken, #reader.notes })
        assert(case.notes == 0 or reader.notes[1]:find("stale bytes"))
      end
    end)
  end
end)
