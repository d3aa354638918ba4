local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

describe("pb.features", function()
  it("finds libcapstone where the dynamic linker has it", function()
    needs.program("ldconfig")
    needs.that(support.shell("ldconfig -p"):find("libcapstone%.so%.[45]"), "libcapstone")
    assert.is_true(pb.features().libcapstone)
  end)
end)
