local handle = require "perfbpf.util.handle"
local registry = require "perfbpf.util.registry"

describe("handle.shared", function()
  local function logging(log, settle)
    local function open()
      log[#log + 1] = "open"
      return {}
    end
    return handle.shared(open, function() log[#log + 1] = "close" end, settle)
  end

  it("opens for the first lease, and closes after the last, whether closed or collected", function()
    local log = {}
    local share = logging(log)
    local leases = { assert(share.lease()), assert(share.lease()) }
    assert.equal(leases[1].subject, leases[2].subject)
    leases[1]:close()
    leases[1]:close()
    assert.same({ "open" }, log)
    leases[2] = nil
    collectgarbage()
    assert.same({ "open", "close" }, log)
    assert(share.lease()):close()
    assert.same({ "open", "close", "open", "close" }, log)
  end)

  it("closes although settling raises", function()
    local log = {}
    local lease = assert(logging(log, function() error("mine", 0) end).lease())
    assert.same({ false, "mine" }, { pcall(lease.close, lease) })
    assert.same({ "open", "close" }, log)
  end)

  it("passes a refusal on", function()
    assert.same({ nil, "no", 1 }, { handle.shared(function() return nil, "no", 1 end, error).lease() })
  end)
end)

describe("a registry", function()
  it("visits what is open and held, the oldest first", function()
    local list, subjects, visited = registry.new(), {}, {}
    assert.is_false(list.run())
    for index = 1, 6 do
      subjects[index] = {}
      list.enrol(subjects[index], function(_, word)
        visited[#visited + 1], subjects[5].closed = word .. index, true
      end)
    end
    subjects[2].closed, subjects[3] = true, false
    collectgarbage()
    assert.is_true(list.run("v"))
    assert.same({ "v1", "v4", "v6" }, visited)
  end)
end)
