local core = require "perfbpf.native"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local support = require "spec.support"

local k = pb.kernel
local GETPPID, WORK = probing.GETPPID, probing.WORK

local function run_stranger()
  local stranger <close> = probing.spawn("call 1000 fork 1000")
  assert(stranger:wait())
end

local function other_thread(pid)
  for _, name in ipairs(assert(core.list_directory("/proc/" .. pid .. "/task"))) do
    if tonumber(name) ~= pid then
      return tonumber(name)
    end
  end
end

describe("the target filter", function()
  needs.in_each_test(probing.needs_uprobes)

  for _, event in ipairs { GETPPID, WORK } do
    it("follows only a child's threads and descendants, on " .. event:match("%a+"), function()
      local child <close> = probing.spawn("call 1 threads 10 fork 100 grandchild 1000")
      local hits <close>, count = probing.tally()
      local link <close> = assert(pb.probe(event, count, child))
      run_stranger()
      assert(child:wait())
      assert.equal(1141, hits:get(0))
      assert.same({ errors = 0, dropped = 0, missed = 0, untracked = 0 }, link:stats())
    end)
  end

  it("starts at exec, where a counter does", function()
    local child <close> = probing.spawn("call 3")
    local hits <close>, count = probing.tally()
    local link <close> = assert(pb.probe("raw_syscalls:sys_enter", count, child))
    assert(child:wait())
    assert.equal(link:read()["raw_syscalls:sys_enter"], hits:get(0))
  end)

  it("sees the first exec and the last exit, whoever else uses their tracepoints", function()
    local _ <close> = assert(pb.open("sched:sched_process_exec,sched:sched_process_exit"))
    assert.equal(1, probing.hits("sched:sched_process_exec", "forks 3"))
    assert.equal(4, probing.hits("sched:sched_process_exit", "forks 3"))
  end)

  it("follows a running process: its old threads, and what it starts later", function()
    local child <close> = probing.stopped("call 7 pool 100 threads 10 grandchild 1")
    local hits <close>, count = probing.tally()
    local _ <close> = assert(pb.probe(WORK, count, { pid = child.pid }))
    run_stranger()
    probing.finish(child)
    assert.equal(441, hits:get(0))
  end)

  it("keeps to one thread", function()
    local child <close> = probing.stopped("pool 100 call 5 threads 10 fork 1")
    local hits <close>, count = probing.tally()
    local leader_hits <close>, count_leader = probing.tally()
    local _ <close> = assert(pb.probe(WORK, count, { tid = other_thread(child.pid) }))
    local _ <close> = assert(pb.probe(GETPPID, count_leader, { tid = child.pid }))
    probing.finish(child)
    assert.same({ 100, 5 }, { hits:get(0), leader_hits:get(0) })
  end)

  it("keeps to the calling thread", function()
    local hits <close>, count = probing.tally()
    local _ <close> = assert(pb.probe("syscalls:sys_enter_getpid", count, "self"))
    support.lua("for _ = 1, 10 do require('perfbpf.native').getpid() end")
    hits:set(0, 0)
    for _ = 1, 6 do
      core.getpid()
    end
    assert.equal(6, hits:get(0))
  end)

  it("keeps to the given CPUs", function()
    needs.cpus(2)
    needs.program("taskset")
    local cpus = pb.cpus()
    local hits <close>, count = probing.tally()
    local directory <close> = support.directory()
    local own = directory.path .. "/own" -- no one else runs this copy
    support.shell(("cp %s %s"):format(probing.PATH, own))
    local _ <close> = assert(pb.probe("uprobe:" .. own .. ":work", count, { cpu = cpus[2] }))
    support.shell(("taskset -c %d %s call 5"):format(cpus[1], own))
    support.shell(("taskset -c %d %s call 30"):format(cpus[2], own))
    assert.equal(30, hits:get(0))
  end)

  it("keeps to a cgroup and those below it", function()
    local group = needs.new_cgroup("perfbpf-filter")
    support.shell("mkdir " .. group .. "/inner")
    finally(function() support.shell(("rmdir %s/inner %s"):format(group, group)) end)
    local child <close> = probing.spawn("call 5 fork 6")
    assert(file.write(group .. "/inner/cgroup.procs", tostring(child.pid)))
    local hits <close>, count = probing.tally()
    local _ <close> = assert(pb.probe(WORK, count, { cgroup = group }))
    run_stranger()
    assert(child:wait())
    assert.equal(11, hits:get(0))
  end)

  it("runs for every task with filter = false, and k.in_target still tells", function()
    local child <close> = probing.spawn("call 5 fork 2")
    local stranger <close> = probing.spawn("call 30")
    local hits <close> = assert(pb.map { type = "hash", key = "u32", value = "u64" })
    local _ <close> = assert(pb.probe(WORK, function()
      hits:add(k.in_target() and 0 or k.pid(), 1)
    end, child, { filter = false }))
    assert(stranger:wait() and child:wait())
    assert.same({ 7, 30 }, { hits:get(0), hits:get(stranger.pid) })
  end)

  it("forgets tasks that exit", function()
    local child <close> = probing.spawn("forks 50 threads 1")
    local target = require("perfbpf.system.target").resolve(child)
    local filter <close> = assert(require("perfbpf.bpf.filter").open(target))
    local marks
    for _, held in ipairs(filter.membership.handles) do
      marks = held.name == "pb_tasks" and held or marks
    end
    assert(child:wait())
    local function members()
      local found = 0
      for _, mark in pairs(marks) do
        found = found + (mark == 1 and 1 or 0)
      end
      return found
    end
    -- The kernel frees a task some time after it is reaped.
    local deadline = core.now() + 20e9
    repeat core.wait_readable(-1, 5) until members() == 0 or core.now() > deadline
    assert.equal(0, members())
  end)

  it("shares its hooks between the probes of a child, until the last one closes", function()
    local child <close> = probing.spawn("fork 4")
    local hits <close>, count = probing.tally()
    local first = assert(pb.probe(WORK, count, child))
    local _ <close> = assert(pb.probe(GETPPID, count, child))
    first:close()
    assert(child:wait())
    assert.equal(4, hits:get(0))
  end)

  describe("inside a pid namespace", function()
    local function run(source)
      needs.program("unshare")
      local prelude = [[
        local pb, probing = require "perfbpf", require "spec.support.probing"
        local hits, count = probing.tally()
      ]]
      return (support.lua(prelude .. source, "unshare --pid --fork --mount-proc"))
    end

    it("follows a child, and gives its ids as the script knows them", function()
      assert.equal("141\t1\n", run [[
        local child = probing.spawn("call 1 threads 10 grandchild 100")
        local own = assert(pb.map { type = "hash", key = "u32", value = "u64" })
        assert(pb.probe(probing.WORK, function() count() own:add(pb.kernel.tid(), 1) end, child))
        probing.spawn("call 1000"):wait()
        child:wait()
        print(hits:get(0), own:get(child.pid))
      ]])
    end)

    it("follows a process in a namespace below", function()
      assert.equal("12\n", run [[
        local outer = assert(pb.spawn {
          "unshare", "--pid", "--fork", table.unpack(probing.command("idle 1 call 5 fork 7")),
        })
        outer:start()
        local function read(path) return require("perfbpf.system.file").read(path) or "" end
        repeat until read("/proc/3/comm") == "probed\n" and read("/proc/3/stat"):find(") S")
        assert(pb.probe(probing.WORK, count, { pid = 3 }))
        os.execute("kill -USR1 3")
        outer:wait()
        print(hits:get(0))
      ]])
    end)

    it("does not mistake a later process with the same pid for its target", function()
      assert.equal("true\t5\n", run [[
        local first = probing.stopped("stop 1 call 5")
        assert(pb.probe(probing.WORK, count, { pid = first.pid }))
        probing.finish(first)
        -- The last pid belongs to this namespace, and goes with it.
        assert(require("perfbpf.system.file").write("/proc/sys/kernel/ns_last_pid", first.pid - 1))
        local second = probing.spawn("call 100 threads 100")
        second:wait()
        print(second.pid == first.pid, hits:get(0))
      ]])
    end)
  end)
end)
