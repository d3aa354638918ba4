local count_table = require "perfbpf.perf.count_table"
local format = require "perfbpf.util.format"
local pb = require "perfbpf"

describe("formatting", function()
  it("groups digits, and keeps integers exact", function()
    assert.equal("9,007,199,254,740,993", format.number((1 << 53) + 1))
    assert.equal("-123,456.79", format.number(-123456.789))
    assert.equal("999", format.number(999))
    assert.equal("1,000.0000", format.number(1000, 4))
  end)

  it("escapes what a handle says of itself", function()
    local child <close> = assert(pb.spawn { "true", "\27[2J" })
    assert.matches("true \\x1b%[2J$", tostring(child))
  end)

  it("picks units", function()
    assert.same({ "850 ns", "1.25 ms", "2.00 MiB", "1.50 K/sec", "12.50%" }, {
      format.duration(850), format.duration(1250000), format.bytes(2 << 20), format.rate(1500),
      format.percent(1, 8),
    })
  end)

  it("aligns columns by characters, and escapes control characters", function()
    assert.equal("é      1,000\na\\x1b      2", format.table({ { "é", 1000 }, { "a\27", 2 } }, "lr"))
  end)

  it("escapes a name in the same way in a table, in a message and alone", function()
    local name, escaped = "é\27\n\xc2\x9b\xff", "é\\x1b\\x0a\\xc2\\x9b\\xff"
    assert.equal(escaped, require("perfbpf.util.text").printable(name))
    assert.equal(escaped, format.table { { name } })
    assert.equal("'" .. escaped .. "'", require("perfbpf.util.check").describe(name))
  end)
end)

describe("a table of counts", function()
  local function remarks(given)
    local details, descriptors, found = {}, {}, {}
    for name, count in pairs(given) do
      table.insert(details, { name = name, count = count, raw = count, scale = 1 })
      local attr = pb.attr(name)
      table.insert(descriptors, { spec = { name = name, attr = attr, variants = {} }, attr = attr })
    end
    for name, remark in (count_table.render(details, descriptors, 2) .. "\n"):gmatch("(%S+) +# +(.-)\n") do
      found[name] = remark:gsub(" +", " ")
    end
    return found
  end

  it("has perf's ratios", function()
    assert.same({
      ["task-clock"] = "0.500 CPUs utilized", cycles = "3.000 GHz",
      instructions = "1.50 insn per cycle", branches = "2.00 K/sec",
      ["branch-misses"] = "2.50% of all branches", ["LLC-loads"] = "8.00 /sec",
      ["LLC-load-misses"] = "25.00% of all accesses",
    }, remarks {
      ["task-clock"] = 1000000000, cycles = 3000000000, instructions = 4500000000, branches = 2000,
      ["branch-misses"] = 50, ["LLC-loads"] = 8, ["LLC-load-misses"] = 2,
    })
  end)

  it("divides only counts of the same modes", function()
    assert.same({ ["instructions:u"] = "2.00 insn per cycle" },
      remarks { ["cycles:u"] = 10, ["instructions:u"] = 20, ["instructions:k"] = 5 })
  end)
end)
