local needs = require "spec.support.needs"
local nobody = require "spec.support.nobody"
local support = require "spec.support"

local function run(source)
  return nobody.with_workload("profiled", source)
end

describe("the tools, for an unprivileged user", function()
  it("pb.profile gives exact user-space stacks, with a note", function()
    local output = run [[
      local profile = assert(pb.profile("page-faults", { command = { PROGRAM, "faults", "100" } }))
      print(profile:folded(), profile)
      print(pb.profile("page-faults", { command = { "true" } }, { strict = true }))]]
    support.contains(output, "main;faults;touch_many 300\n", "main;faults;touch_few 100\n",
      "note: sampling user space only", "paranoid is 2", "nil\tstrict = true refuses")
  end)

  it("pb.profile samples the clock in a command, a running process and a Lua function", function()
    needs.real_speed()
    local output = run [[
      local function show(label, profile, message)
        print(label, assert(profile, message).functions[1].name)
      end
      show("command", pb.profile("cpu-clock", { command = { PROGRAM, "split", "100" } }))
      local child <close> = assert(pb.spawn { PROGRAM, "split", "60000" })
      assert(child:start())
      show("running", pb.profile("cpu-clock:u", { pid = child.pid, duration = 0.3 }, { strict = true }))
      assert(not tostring(pb.profile { pid = child.pid, duration = 0.01 }):find("BPF"))
      child:close()
      local function spin() for _ = 1, 5e6 do end end
      show("function", pb.profile("cpu-clock:u", function() spin() end))]]
    support.contains(output, "command\theavy\n", "running\theavy\n", "function\tspin (")
  end)

  it("pb.memory gives exact regions and functions, and says what it lacks", function()
    local output = run [[
      local memory = assert(pb.memory("page-faults", { command = { PROGRAM, "faults", "1000" } }))
      local region, code = memory:rows("region")[1], memory:rows("function")[1]
      print(region.samples, code.name, code.samples, memory)]]
    support.contains(output, "3000\ttouch_many\t3000\t", "note: without BPF", "user space only")
  end)

  it("pb.stat counts its default events", function()
    local output = run [[
      local function faults(count)
        return assert(pb.stat { command = { PROGRAM, "faults", count } }).counts["page-faults"]
      end
      print(faults(1100) - faults(100))]]
    assert.near(4000, tonumber(output), 10)
  end)

  it("pb.symbols names the user's own processes, and refuses others", function()
    local output = run [[
      local child <close> = assert(pb.spawn { PROGRAM, "faults", "100" })
      local symbols <close> = assert(pb.symbols(child))
      local set <close> = assert(pb.open({ "page-faults:u", sample_period = 1 }, child))
      child:wait()
      local named = 0
      for ip in assert(set:reader()):fields("ip") do
        named = named + (symbols:resolve(ip) == "touch_many" and 1 or 0)
      end
      print("named", named, assert(pb.symbols()):resolve(require("perfbpf.native").interpreter_address()))
      print(pb.symbols(1))]]
    support.contains(output, "named\t300\tlua_callk\t", "nil\t/proc/1/maps: Permission denied; run as root")
  end)

  it("pb.probe and pb.funcstat name the capabilities that they need", function()
    needs.bpf()
    needs.pmu("uprobe")
    local output = run [[
      print("probe", pb.probe("page-faults", function() end))
      print("uprobe", pb.probe("uprobe:" .. PROGRAM .. ":touch_few", function() end))
      print("funcstat", pb.funcstat(PROGRAM .. ":touch_few", { command = { PROGRAM, "faults", "1" } }))]]
    for _, call in ipairs { "probe", "uprobe", "funcstat" } do
      assert.matches("%f[%a]" .. call .. "\tnil\t[^\n]*root[^\n]*CAP_[^\n]*\t%d+%s", output)
    end
  end)

  it("pb.list and pb.features give what there is", function()
    local output = run [[
      local found = pb.features()
      print(found.privileged, found.software_events, found.kernel_counts, found.bpf, found.reasons.bpf)
      print(pb.list("page-faults"))]]
    support.contains(output, "false\ttrue\tfalse\tfalse\t", "BPF needs root", "page-faults")
  end)
end)
