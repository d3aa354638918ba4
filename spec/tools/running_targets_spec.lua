local pb = require "perfbpf"
local profiles = require "spec.support.profiles"
local support = require "spec.support"

local SAMPLES_IN_TOUCH_MANY = {
  profile = function(profile) return profiles.find(profile, "touch_many").self end,
  memory = function(memory)
    local samples = 0
    for _, row in ipairs(memory:rows("function")) do
      samples = samples + (row.name == "touch_many" and row.samples or 0)
    end
    return samples
  end,
}

local BOTH_PROCESSES = {
  ["several pids"] = function(server) return { pid = server.pids } end,
  ["descendants"] = function(server) return { pid = server.child.pid, children = true } end,
  ["a name"] = function(server) return { process = server.name } end,
}

for _, tool in ipairs { "profile", "memory" } do
  describe(("pb.%s of a server that already runs"):format(tool), function()
    local function measure(target_of)
      local server <close> = profiles.serve("pool", 100)
      local target = target_of(server)
      target.command = server.go
      local found = assert(pb[tool]("page-faults:u", target))
      return SAMPLES_IN_TOUCH_MANY[tool](found), table.concat(found.notes, "\n")
    end

    for _, kind in ipairs { "several pids", "descendants", "a name" } do
      it("takes " .. kind, function()
        local samples, notes = measure(BOTH_PROCESSES[kind])
        assert.equal(600, samples)
        assert.is_nil(notes:find("left out"))
      end)
    end

    it("says that it leaves a worker out", function()
      local samples, notes = measure(function(server) return { pid = server.child.pid } end)
      assert.equal(300, samples)
      support.contains(notes, "children = true")
    end)

    it("takes the target alone", function()
      local server <close> = profiles.serve("pool", 1)
      local found = assert(pb[tool] { process = server.name, duration = 0.01 })
      assert.equal("timeout", found.ended)
      support.contains(found.target, server.name)
    end)
  end)
end
