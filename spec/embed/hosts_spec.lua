-- The static library inside C hosts. Each flow is a script that ends with its handles still open.
local needs = require "spec.support.needs"
local support = require "spec.support"

local FLOWS = { "memory", "events", "counting", "sampling", "maps", "kernel_lua", "profile" }

-- How many of a flow's allocations fail in turn. 0 means all.
local STARVED_RUNS = os.getenv("PERFBPF_STARVED_RUNS") or os.getenv("PERFBPF_EMULATED") and 3 or 12

local function host(name, arguments)
  local output, status = support.shell(("%s/hosts/%s %s"):format(support.BUILD, name, arguments))
  assert(status == 0, ("exit status %d:\n%s"):format(status, output))
  return output
end

local function run_in_host(source)
  local scratch <close> = support.directory()
  assert(io.open(scratch.path .. "/script.lua", "w")):write(source):close()
  return host("owner", scratch.path .. "/script.lua")
end

describe("a C host", function()
  it("counts its own function in the example", function()
    needs.root()
    local faults = host("host", ""):gsub(",", ""):match("(%d+) +page%-faults")
    assert.is_true(tonumber(faults) >= 1000)
  end)

  it("loads every module with no file on disk", function()
    local output = run_in_host [[
      for name in pairs(package.preload) do require(name) end
      for name in pairs(require "perfbpf") do io.write(name, " ") end
    ]]
    support.contains(output, "stat ", "probe ", "profile ")
  end)

  it("gets errors at its script's line, from the Lua layer and from the core", function()
    local output = run_in_host [[local pb = require "perfbpf"
      print(pcall(function() pb.open("task-clock", nil, { strcit = true }) end))
      print(pcall(function() pb.attr("task-clock").sample_period = {} end))
    ]]
    support.contains(output, "script.lua:2: unknown", "script.lua:3: ")
  end)

  it("keeps its own handler of SIGTERM during a run", function()
    support.contains(run_in_host [[local pb = require "perfbpf"
      print("ended by", pb.run { pb.spawn { "sh", "-c", "kill -TERM $PPID" } })]], "ended by\texit")
  end)

  it("keeps the children that a thread made before it ended", function()
    local first = [[local children = require "perfbpf.system.child"
      held, tied = children.spawn { "true" }, children.spawn_tied { "true" }]]
    assert.equal("true\ttrue\n",
      host("handover", support.quote(first) .. " 'print(held:wait(), (tied:wait()))'"))
  end)

  it("sees only the entry points among the library's names", function()
    needs.program("make")
    local names = support.shell(("nm -g --defined-only %s/libperfbpf.a"):format(support.BUILD))
    assert.matches("^%s*perfbpf.o:%s*$", (names:gsub("%x+ T luaopen_perfbpf%S*", "")
      :gsub("%x+ %a __odr_asan%S*", "")))
  end)

  for _, flow in ipairs(FLOWS) do
    local script = "spec/embed/flows/" .. flow .. ".lua"

    describe("running the flow " .. flow, function()
      it("is left as it was by lua_close", function()
        needs.bpf()
        support.contains(host("owner", script), "the host is as it was")
      end)

      it("runs 8 states on 8 threads", function()
        needs.bpf()
        support.contains(host("threads", "8 " .. script), "8 states finished")
      end)

      it("neither crashes nor leaks when an allocation fails", function()
        needs.bpf()
        support.contains(host("starved", script .. " " .. STARVED_RUNS), ": 0 faults")
      end)
    end)
  end
end)
