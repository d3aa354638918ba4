local needs = require "spec.support.needs"
local probing = require "spec.support.probing"
local support = require "spec.support"

local PATH = probing.PATH

local function run(name, arguments)
  local command = ("%s examples/%s.lua %s"):format(support.LUA, name, arguments)
  local output, status = support.shell(command)
  assert.equal(0, status, output)
  return output
end

local function occurrences(text, pattern)
  return select(2, text:gsub(pattern, ""))
end

describe("the example", function()
  needs.in_each_test(probing.needs_uprobes)

  it("opensnoop shows what a command and its children open", function()
    local output = run("opensnoop", "sh -c 'cat /dev/null; cat /no/such/file; true'")
    assert.matches("cat +3 +0 /dev/null\n", output)
    assert.matches("cat +%-1 +2 /no/such/file\n", output)
    assert.matches(" 0 lost\n", output)
  end)

  it("execsnoop shows each program", function()
    local output = run("execsnoop", ("sh -c '%s; %s; exit'"):format(PATH, PATH))
    assert.equal(2, occurrences(output, "/probed\n"))
    support.contains(output, "3 programs, 0 lost")
  end)

  it("syscount counts system calls", function()
    local count, number = run("syscount", PATH .. " threads 100 fork 23"):match("\n *(%d+) +(%d+)")
    assert.equal("423", count)
    assert.is_true(number == "110" or number == "173") -- getppid
  end)

  it("runqlat has a wait for each time that the command slept", function()
    local total = 0
    for count in run("runqlat", PATH .. " touch 50"):gmatch("%) +(%d+) |") do
      total = total + tonumber(count)
    end
    assert.is_true(total >= 45 and total < 1000, total)
  end)

  it("llcstat has a row for each thread", function()
    local output = run("llcstat", PATH .. " touchers 25")
    if not output:find("page faults stand in") then
      return assert.matches("HIT%%\n", output) -- real counts are sampled, and may be none
    end
    local busy = 0
    for references in output:gmatch("\n%d+ +probed +(%d+)") do
      busy = busy + (tonumber(references) >= 250 and 1 or 0)
    end
    assert.equal(4, busy)
  end)

  it("stackcount counts stacks, with names after the command has exited", function()
    local output = run("stackcount", ("%s %s call 30 fork 12"):format(probing.WORK, PATH))
    assert.matches("^30 x [^\n]+\n +work%+0x0 %(probed%)\n", output)
    assert.matches("\n12 x [^\n]+\n +work%+0x0 %(probed%)\n", output)
    support.contains(output, "2 stacks, 0 dropped")
  end)

  it("precise_samples lets through one sample for each block", function()
    local output, seen, count = run("precise_samples", PATH .. " touch 100 spin 1000000"), {}, 0
    for address in output:gmatch("\n%d+ +(%x+) +%x+ +%d+ +%S+") do
      local block = tonumber(address, 16) >> 21
      assert.is_nil(seen[block])
      seen[block], count = true, count + 1
    end
    assert.is_true(count >= 2 or not output:find("page faults stand in"))
    support.contains(output, ("\n%d samples passed the filter, 0 lost"):format(count))
  end)

  it("memory_regions names the regions, and says which event it used", function()
    local output = run("memory_regions", support.workload("touched") .. " anonymous 900")
    assert.matches("samples of [^\n]+, 0 lost\n", output)
    if output:find("samples of page%-faults") then
      support.contains(output, "page faults stand in", "/touched\n", "[stack]\n")
      assert.matches("region\n +900 [^\n]+ touched +%[anonymous", output)
    end
  end)

  it("flamegraph draws its Lua functions", function()
    needs.real_speed()
    local scratch <close> = support.directory()
    support.contains(run("flamegraph", scratch.path .. "/out.svg"), "write_log")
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

  it("memory_regions has a command of its own", function()
    needs.real_speed()
    assert.matches("sort %-r.*%d+ samples of ", run("memory_regions", ""))
  end)
end)

it("each short example is under 40 lines", function()
  local names = "opensnoop execsnoop syscount runqlat llcstat stackcount precise_samples memory_regions"
  for name in names:gmatch("%S+") do
    local source <close> = assert(io.open("examples/" .. name .. ".lua"))
    assert.is_true(occurrences(source:read("a"), "\n") < 40, name)
  end
end)
