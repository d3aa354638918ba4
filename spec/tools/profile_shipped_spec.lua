local needs = require "spec.support.needs"
local pb = require "perfbpf"
local shipped = require "spec.support.shipped"
local support = require "spec.support"

describe("pb.profile, on programs as they are shipped", function()
  for _, case in ipairs(shipped.CASES) do
    it("has 99% of the stacks of " .. case.thread .. " reach their thread's entry", function()
      needs.root()
      needs.libdw()
      needs.real_speed()
      needs.program(case.program)
      local dir <close> = support.directory()
      local profile = assert(pb.profile("cpu-clock:u", { command = case.command(1, dir.path) },
        { frequency = 2000, inline = false }))
      local all, whole = shipped.count_whole(profile, case.thread)
      assert.equal(0, profile.exit_code)
      assert.is_true(all > 200 and whole >= 0.99 * all, ("%d of %d"):format(whole, all))
    end)
  end
end)
