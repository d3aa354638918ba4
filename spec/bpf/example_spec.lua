local needs = require "spec.support.needs"
local support = require "spec.support"

describe("examples/memory_regions_c.lua", function()
  it("puts the busiest region first", function()
    needs.bpf()
    needs.btf()
    needs.program("clang")
    local output, status = support.shell(("%s/bin/perfbpf examples/memory_regions_c.lua -- %s touch 500")
      :format(support.BUILD, support.workload("region")))
    assert.equal(0, status, output)
    assert.truthy(output:find("0 dropped%)\n0x0000002000000000 +500\n"), output)
  end)
end)
