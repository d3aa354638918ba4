local file = require "perfbpf.system.file"
local hooks = require "perfbpf.bpf.family_hooks"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local support = require "spec.support"

describe("the hooks of a target's filter", function()
  it("are compiled when the library is built", function()
    assert.equal("true\tnil\n", support.lua [[
      require "perfbpf.native"
      local code = require "perfbpf.bpf.family_code"
      print(#code.task_newtask.instructions > 0, package.loaded["perfbpf.compiler"])]])
  end)

  it("count the tasks for which they have no room", function()
    needs.bpf()
    needs.tracepoints()
    local room = hooks.MAPS.marks.max_entries
    finally(function() hooks.MAPS.marks.max_entries = room end)
    hooks.MAPS.marks.max_entries = 1
    -- It stays alive, because after its exit every new task on the machine needs room too.
    local child <close> = assert(pb.spawn { "sh", "-c", "/bin/true; /bin/true; /bin/true; exec sleep 9" })
    local link <close> = assert(pb.probe(probing.GETPPID, function() end, child))
    assert(child:start())
    while assert(file.read(("/proc/%d/comm"):format(child.pid))) ~= "sleep\n" do
      assert.equal("timeout", pb.run { child, timeout = 0.01 })
    end
    assert.equal(3, link:stats().untracked)
  end)
end)
