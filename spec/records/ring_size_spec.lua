local support = require "spec.support"

describe("default rings", function()
  it("take the same bytes whatever the size of a page", function()
    local function sizes(page_size)
      return support.lua(([[
        require("perfbpf.native").page_size = function() return %d end
        local page, ring_size = %d, require "perfbpf.records.ring_size"
        print(ring_size.default(144, true) * page, ring_size.default(144, false) * page,
          ring_size.watermark(),
          require("perfbpf.bpf.attach_rings").default_pages {} * page)]]):format(page_size, page_size))
    end
    assert.equal("524288\t524288\t65536\t262144\n", sizes(1 << 12))
    assert.equal(sizes(1 << 12), sizes(1 << 16))
  end)
end)
