local examples = require "spec.support.examples"
local needs = require "spec.support.needs"
local probing = require "spec.support.probing"
local support = require "spec.support"

local PATH = probing.PATH
local occurrences, run = examples.occurrences, examples.run

describe("the example", function()
  needs.in_each_test(probing.needs_uprobes)

  it("llcstat has a row for each thread", function()
    local output = run("llcstat", "-- " .. PATH .. " touchers 25")
    if not output:find("page faults stand in") then
      return assert.matches("HIT%%\n", output) -- real counts are sampled, and may be none
    end
    local busy = 0
    for references in output:gmatch("\n%d+ +(%d+) [^\n]+ probed") do
      busy = busy + (tonumber(references) >= 250 and 1 or 0)
    end
    assert.equal(4, busy)
  end)

  it("precise_samples lets through one sample for each block", function()
    local output, seen, count = run("precise_samples", "-- " .. PATH .. " touch 100 spin 1000000"), {}, 0
    for address in output:gmatch("\n%d+ +(%x+) +%x+ +%d+ +%S+") do
      local block = tonumber(address, 16) >> 21
      assert.is_nil(seen[block])
      seen[block], count = true, count + 1
    end
    assert.is_true(count >= 2 or not output:find("page faults stand in"))
    support.contains(output, ("\n%d samples passed the filter, 0 lost"):format(count))
  end)

  it("memory_regions names the regions, and says which event it used", function()
    local output = run("memory_regions", "-- " .. support.workload("touched") .. " anonymous 900")
    assert.matches("samples of [^\n]+, 0 lost\n", output)
    if output:find("samples of page%-faults") then
      support.contains(output, "page faults stand in", "/touched\n", "[stack]\n")
      assert.matches("region\n +900 [^\n]+ touched +%[anonymous", output)
    end
  end)

  it("flamegraph draws a command", function()
    needs.real_speed()
    local scratch <close> = support.directory()
    local output = run("flamegraph", ("%s/out.svg -- %s spin 200000000"):format(scratch.path, PATH))
    support.contains(output, "spin")
    support.contains(support.shell("cat " .. scratch.path .. "/out.svg"), "<svg", "spin", "main")
  end)

  it("lua_flamegraph draws its Lua functions", function()
    needs.real_speed()
    local scratch <close> = support.directory()
    support.contains(run("lua_flamegraph", scratch.path .. "/out.svg"), "write_log")
    support.contains(support.shell("cat " .. scratch.path .. "/out.svg"), "<svg", "parse_log")
  end)

  it("redis_flamegraph draws whole stacks", function()
    needs.real_speed()
    needs.libdw()
    needs.program("redis-server")
    local scratch <close> = support.directory()
    support.contains(run("redis_flamegraph", scratch.path .. "/out.svg 20000"), "redis")
    local graph = support.shell("cat " .. scratch.path .. "/out.svg")
    support.contains(graph, "_start", "aeMain", "processCommand")
  end)
end)

it("each example is short, and is in the manual", function()
  local manual = support.shell("cat docs/examples.md")
  for path in support.shell("ls examples/*.lua"):gmatch("%S+") do
    assert.is_true(occurrences(support.shell("cat " .. path), "\n") <= 45, path)
    support.contains(manual, "(../" .. path .. ")")
  end
end)
