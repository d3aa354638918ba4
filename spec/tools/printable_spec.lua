local pb = require "perfbpf"
local support = require "spec.support"

describe("pb.printable", function()
  it("escapes what a terminal would act on, and keeps other text", function()
    assert.same({ "é \\x1b[2J\\x0a\\xff\\xc2\\x9b" }, { pb.printable("é \27[2J\n\xff\u{9b}") })
  end)

  it("takes only a string", function()
    support.raises(function() pb.printable(1) end, "must be a string, got 1")
  end)
end)
