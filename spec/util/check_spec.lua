local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local numbers = require "perfbpf.util.numbers"
local suggest = require "perfbpf.util.suggest"
local support = require "spec.support"

describe("argument checks", function()
  it("name the nearest option, at the caller's line", function()
    support.raises(function() check.options({ pagse = 1 }, "reader", { pages = "any" }) end,
      "unknown reader option 'pagse'", "did you mean 'pages'?")
  end)

  it("keep false options", function()
    assert.same({ a = false, b = false },
      check.options({ a = false, b = false }, "f", { a = "any", b = "boolean" }))
  end)

  it("take whole floats, but none that may have been rounded", function()
    assert.equal("integer", math.type(check.integer(1e6, "n")))
    support.raises(function() check.integer(2.0 ^ 53, "n") end, "must be an integer")
    support.raises(function() check.integer("1", "n") end, "got '1'")
    support.raises(function() check.integer(5, "n", 0, 4) end, "5 is not in 0..4")
  end)

  it("raise from C at the caller's line too", function()
    support.raises(function() core.stat("a\0b") end, "NUL")
  end)
end)

describe("suggestions", function()
  it("find swapped letters and fragments, and nothing for nonsense", function()
    local names = { "page-faults", "major-faults", "precise_ip", "pinned" }
    assert.equal("page-faults", suggest.nearest("page-fualts", names)[1])
    assert.equal("precise_ip", suggest.nearest("precise", names)[1])
    assert.same({}, suggest.nearest("zzzzzz", names))
  end)
end)

describe("numbers", function()
  it("are read whole, or not at all", function()
    assert.same({ 255, 10, -1, -1, -8 }, {
      numbers.unsigned("0XfF"), numbers.unsigned("010"), numbers.unsigned("18446744073709551615"),
      numbers.unsigned("0x0ffffffffffffffff"), numbers.signed("-0x8"),
    })
    for _, text in ipairs { "", "0x", "-1", "1e3", "1.0", " 1", "18446744073709551616",
      "0x10000000000000000" } do
      assert.is_nil(numbers.unsigned(text), text)
    end
  end)

  it("round up to a power of two", function()
    for n, rounded in pairs { [0] = 1, 1, 2, 4, 4, 8, [1 << 40] = 1 << 40, [(1 << 40) + 1] = 1 << 41 } do
      assert.equal(rounded, numbers.round_up_to_power_of_two(n))
    end
  end)
end)
