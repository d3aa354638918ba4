local core = require "perfbpf.native"
local naming = require "spec.support.naming"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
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

describe("a breakpoint by name", function()
  local FIXED = support.workload("named-fixed")

  local function needs_breakpoints()
    needs.root()
    needs.pmu("breakpoint")
    needs.real_speed() -- an emulator's watchpoints are not a CPU's
  end

  it("counts the writes to a variable of a running process", function()
    needs_breakpoints()
    needs.that(core.has_demangler(), "libstdc++")
    for _, name in ipairs { "initialised", "zeroed", "array+28/4", "shop::total", "local_count" } do
      local child <close> = naming.stopped("", "write 25")
      local event = ("mem:%s:w:u"):format(name)
      local set <close> = assert(pb.open(event, { pid = child.pid }))
      probing.finish(child)
      assert.same({ [event] = 25 }, { [event] = set:read()[event] })
    end
  end)

  it("counts in a command that is linked for a fixed place, and a function's calls in a library", function()
    needs_breakpoints()
    local held <close> = probing.spawn("write 25", FIXED)
    local writes <close> = assert(pb.open("mem:zeroed:w:u", held))
    assert(held:wait())
    assert.equal(25, writes:read()["mem:zeroed:w:u"])
    local child <close> = naming.stopped("", "parent 7")
    local calls <close> = assert(pb.open("mem:getppid:u", child))
    probing.finish(child)
    assert.equal(7, calls:read()["mem:getppid:u"])
  end)

  it("is refused, with the remedy, where the name gives no one place", function()
    local child <close> = naming.stopped("", "")
    local other <close> = naming.stopped("", "", FIXED)
    local held <close> = probing.spawn("", naming.PROGRAM)
    for _, case in ipairs {
      { "mem:zerod", child, "did you mean 'zeroed'?" }, { "mem:array", child, "'mem:array+0/4'" },
      { "mem:array+400/4", child, "only 400 bytes" }, { "mem:zeroed", held, "-no-pie" },
      { "mem:zeroed", { cpu = 0 }, "only in a process" },
      { "mem:zeroed", { pid = { child.pid, other.pid } }, "different addresses" },
    } do
      support.contains(support.refusal(pb.open(case[1], case[2])), case[3])
    end
  end)
end)
