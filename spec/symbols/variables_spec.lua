local core = require "perfbpf.native"
local naming = require "spec.support.naming"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

describe("pb.symbols", function()
  for _, name in ipairs { "named", "named-fixed" } do
    it("names the variables of " .. name .. " and its libraries, after it has exited", function()
      needs.that(core.has_demangler(), "libstdc++")
      local child <close>, addresses = naming.stopped("", "", support.workload(name))
      local symbols <close> = assert(pb.symbols(child))
      child:close()
      for variable, shown in pairs {
        initialised = "initialised", zeroed = "zeroed", constant = "constant", in_cxx = "shop::total",
      } do
        assert.equal(("%s+0x1 (%s)"):format(shown, name), symbols:format(addresses[variable] + 1))
      end
      assert.same({ "array", 399 }, { table.unpack({ symbols:resolve(addresses.array + 399) }, 1, 2) })
      assert.equal("_IO_2_1_stdout_+0x0 (libc.so.6)", symbols:format(addresses.stdout))
      assert.same({}, { symbols:resolve(addresses.array + (1 << 20)) })
    end)
  end
end)
