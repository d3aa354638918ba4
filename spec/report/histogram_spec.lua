local core = require "perfbpf.native"
local handle = require "perfbpf.util.handle"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"
local types = require "perfbpf.types"

local function render(source, options)
  options = options or {}
  options.print = false
  return tostring(pb.histogram(source, options))
end

describe("pb.histogram", function()
  it("takes a C array's first element for bucket `first`, and leaves a note if that is not given", function()
    local array = core.layout(types.parse("u8[3]", "type")):decode("\0\0\7")
    local heard, listener = {}, pb.on_note
    local _ <close> = handle.finally(function() pb.on_note = listener end)
    pb.on_note = function(sentence) heard[#heard + 1] = sentence end
    support.contains(render(array, { first = 0 }), "[4, 8)")
    support.contains(render({ 0, 0, 7 }), "[8, 16)")
    local metrics = pb.metrics()
    metrics:histogram("wait", array, { first = 0 })
    support.contains(metrics, 'le="7"} 7')
    assert.same({}, heard)
    support.contains(render(array), "[8, 16)")
    support.contains(heard[1], "first = 0")
    support.raises(function() render({ [0] = 1 }, { first = 0 }) end, "for a list")
  end)

  it("prints a bar for each bucket from the first to the last that is used", function()
    assert.equal(table.concat({
      "latency",
      "us               count",
      "[256, 512)          50 |@@@@@@@@@@@@@@@@@@@@                    |",
      "[512, 1K)            0 |                                        |",
      "[1K, 2K)           100 |@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@|",
      "[2K, 4K)             1 |@                                       |",
      "",
    }, "\n"), (support.lua [[
      require "perfbpf".histogram({ [2] = 0, [8] = 50, [10] = 100, [11] = 1 },
        { unit = "us", title = "latency" })]]))
  end)

  it("labels the extremes, and says when it is empty", function()
    support.contains(render { [0] = 1, [63] = math.maxinteger }, "[0, 2) ", "[8E, 16E)",
      "9223372036854775807 |")
    assert.equal("(empty histogram)", render {})
  end)

  it("splits by the other fields of a struct key, and keeps them text", function()
    local text = render({
      [{ disk = "sdb\27[2J\xff", size = 3 }] = 2, [{ disk = "sda", size = 1 }] = 7,
    }, { bucket = "size" })
    assert.matches("^disk = sda\n.*%[2, 4%) +7 .*\n\ndisk = sdb\\x1b%[2J\\xff\n.*%[8, 16%) +2", text)
  end)

  it("reads maps, and adds up their CPUs", function()
    needs.bpf()
    local plain <close> = assert(pb.map { type = "array", key = "u32", value = "u64", max_entries = 64 })
    assert(plain:set(4, 9))
    assert.equal(render { [4] = 9 }, render(plain))
    local split <close> =
      assert(pb.map { type = "percpu_hash", key = "u32", value = "u64", max_entries = 64 })
    local values, total = {}, 0
    for _, cpu in ipairs(pb.cpus()) do
      values[cpu], total = cpu + 5, total + cpu + 5
    end
    assert(split:set(3, values))
    assert.equal(render { [3] = total }, render(split))
  end)

  it("raises for what is no histogram", function()
    support.raises(function() pb.histogram("x") end, "a map or a table")
    support.raises(function() pb.histogram { [1000] = 1 } end, "log2 of a value", "0..63")
    support.raises(function() pb.histogram { -1 } end, "a count")
    support.raises(function() pb.histogram { [{ pid = 1 }] = 1 } end, "option bucket", "pid")
    support.raises(function() pb.histogram({}, { units = "us" }) end, "did you mean 'unit'")
  end)
end)
