-- The rings of stacks and of printed lines are shared, and go with the last program that uses them.
local needs = require "spec.support.needs"
local support = require "spec.support"

local PRELUDE = [[
  local pb = require "perfbpf"
  local core, k = require "perfbpf.native", pb.kernel
  local counts = pb.count()
  local function descriptors()
    for _ = 1, 3 do collectgarbage() end
    return #core.list_directory("/proc/self/fd")
  end
  local function load(fn) return assert(pb.program("raw_tracepoint", fn)) end
  load(function() counts:add(k.stack()) end):close()
]]

describe("a program that is dropped", function()
  needs.in_each_test(needs.bpf)

  it("leaves no descriptor, and its stacks keep their names", function()
    assert.equal("0\ttrue\t0\n", (support.lua(PRELUDE .. [[
      local before = descriptors()
      assert(load(function() counts:add(k.stack()) end):run())
      load(function() print(k.user_stack()) end)
      print(descriptors() - before, counts:rows()[1][1][1] ~= "[lost]", #counts.notes)
    ]])))
  end)

  it("may be collected while its stacks are being read", function()
    assert.equal("0\ttrue\n", (support.lua(PRELUDE .. [[
      local before = descriptors()
      collectgarbage "stop"
      assert(load(function() counts:add(k.stack()) end):run())
      local passes = require "perfbpf.records.passes"
      local has_records = passes.has_records
      function passes.has_records(...)
        collectgarbage()
        return has_records(...)
      end
      local stack = counts:rows()[1][1]
      print(descriptors() - before, stack[1] ~= "[lost]")
    ]])))
  end)
end)
