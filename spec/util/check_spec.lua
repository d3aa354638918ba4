local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local cpus = require "perfbpf.system.cpus"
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

describe("CPU lists", function()
  it("keep their gaps", function()
    assert.same({ 0, 1, 2, 5, 8, 9 }, cpus.parse("0-2,5,8-9\n"))
    assert.equal("0-2,5,8-9", cpus.format { 0, 1, 2, 5, 8, 9 })
  end)
end)
