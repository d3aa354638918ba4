local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local pb = require "perfbpf"

describe("the names of libc's numbers", function()
  it("are those of the library's own errors", function()
    for name, number in pairs(errno) do
      assert.equal(name, pb.name("errno", number))
    end
  end)

  it("are what child:kill takes", function()
    for name, number in pairs { usr1 = 10, SIGIO = 29, POLL = 29, ["SIGRTMIN+2"] = 36 } do
      local child <close> = assert(pb.spawn { "sleep", "60" })
      assert(child:start() and child:kill(name))
      assert.same({ nil, "signal", number }, { child:wait() })
      assert.equal(core.signal_name(number), "SIG" .. tostring(child):match("killed by signal (.-)%)"))
    end
  end)
end)
