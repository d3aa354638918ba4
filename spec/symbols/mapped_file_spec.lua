local needs = require "spec.support.needs"
local pb = require "perfbpf"
local profiles = require "spec.support.profiles"
local support = require "spec.support"

local find = profiles.find

-- The same code under other names: touch_most for touch_many.
local PATHS = { A = profiles.PROGRAM, B = support.workload("profiled-renamed") }

--- Fills in $A, $B, and $X, a path in the directory $D.
local function script_in(dir, script)
  PATHS.X, PATHS.D = dir.path .. "/x", dir.path
  return (script:gsub("%$([ABXD])", PATHS))
end

local function samples_in(memory, name)
  local samples = 0
  for _, row in ipairs(memory:rows("function")) do
    samples = samples + (row.name == name and row.samples or 0)
  end
  return samples
end

describe("names, when a program's file", function()
  needs.in_each_test(needs.root)

  it("is overwritten between two runs, are each run's own", function()
    needs.real_speed()
    local dir <close> = support.directory()
    local script = script_in(dir, "cp $A $X; $X faults 100; sleep 0.2; cp $B $X; $X faults 10")
    local profile = profiles.faults { "sh", "-c", script }
    assert.equal(30, find(profile, "touch_most").self)
    needs.that(not table.concat(profile.notes):find("changed or replaced"), "a reader that is not stalled")
    assert.equal(300, find(profile, "touch_many").self)
  end)

  for _, replace in ipairs { "cp $B $X", "cp -p $B $X", "rm $X; cp $B $X" } do
    it("is replaced unseen by " .. replace .. ", are missing, with a note", function()
      local dir <close> = support.directory()
      local script = script_in(dir, "cp $A $X; $X faults 100; sleep 0.02; " .. replace .. "; $X faults 10")
      local printed = profiles.read_late(("print(profile(%q))"):format(script))
      assert.matches(" 30  x +touch_most\n", printed)
      assert.matches(" 4%d%d  x +%[x%]\n", printed)
      support.contains(printed, "have no function name (" .. dir.path .. "/x: the file was ")
    end)
  end

  it("is overwritten, are missing from pb.memory too, with notes", function()
    local dir <close> = support.directory()
    local script = script_in(dir, "cp $A $X; $X faults 100; sleep 0.02; cp $B $X; $X faults 10")
    local printed = profiles.read_late(
      ("local found = memory(%q) print(found:top(50, 'function'), found:top(0, 'symbol'))"):format(script))
    assert.matches("\n +30 [^\n]*touch_most", printed)
    assert.is_nil(printed:find("\n +300 [^\n]*touch_most"))
    support.contains(printed, "have no function name", "variables whose names are unknown")
  end)

  it("is overwritten after pb.symbols opened it, are not the new file's", function()
    local server <close> = profiles.serve("pool", 1)
    local symbols <close> = assert(pb.symbols(server.child))
    local touched <close> = assert(pb.symbols(server.child))
    assert(pb.stat("dummy", { command = server.go }))
    server.child:wait()
    support.shell(("sleep 0.02; chmod 700 %s; touch %s"):format(server.path, server.path))
    assert.equal("touch_many", (touched:resolve(server.address)))
    support.shell(("cp %s %s"):format(PATHS.B, server.path))
    assert.is_nil((symbols:resolve(server.address)))
    support.contains(symbols.notes[1], server.path, "changed or replaced")
    assert.equal("touch_many", (touched:resolve(server.address)))
  end)

  it("has the path and the inode number of one in another container, are its own", function()
    local dir <close> = support.directory()
    local function inside(program, count)
      return ("unshare -m sh -c 'mount -t tmpfs none $D; cp %s $X; $X faults %d; sleep 0.2'")
        :format(program, count)
    end
    needs.real_speed()
    local script = script_in(dir, inside("$B", 10) .. "; $X faults 100; " .. inside("$B", 1))
    local printed = support.lua(([[
      os.execute(%q)
      print(require "perfbpf".profile("page-faults:u", { command = { "sh", "-c", %q } }))]])
      :format(script_in(dir, "mount -t tmpfs none $D; cp $A $X"), script), "unshare -m")
    assert.matches(" 300  x +touch_many\n", printed)
    assert.is_true(printed:find(" 33  x +touch_most\n") ~= nil or printed:find("out of reach") ~= nil)
  end)

  for _, mode in ipairs { "pool", "headless" } do
    it("is upgraded under a running process, are those of what runs: " .. mode, function()
      for _, tool in ipairs { "profile", "memory" } do
        local server <close> = profiles.serve(mode, 100)
        support.shell(("rm %s; cp %s %s"):format(server.path, PATHS.B, server.path))
        local symbols <close> = assert(pb.symbols(server.child.pid))
        assert.equal("touch_many", (symbols:resolve(server.address)))
        local target = { pid = server.child.pid, children = false, command = server.go }
        local found = assert(pb[tool]("page-faults:u", target))
        local samples = tool == "memory" and samples_in(found, "touch_many") or find(found, "touch_many").self
        assert.equal(300, samples)
      end
    end)
  end
end)
