local core = require "perfbpf.native"
local counted = require "spec.support.counted"
local cpus = require "perfbpf.system.cpus"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local CALLS = counted.CALLS

-- Other processes may make the workload's system call too.
local function only_from(set, pid)
  for _, descriptor in ipairs(set.descriptors) do
    assert(descriptor.event:set_filter("common_pid == " .. pid))
  end
  assert(set:reset())
end

local function by_cpu(set)
  local counts = {}
  for _, part in ipairs(set:details()[1].parts) do
    counts[part.cpu] = part.count
  end
  return counts
end

describe("a target", function()
  counted.keep_open(setup, teardown, CALLS)
  needs.in_each_test(needs.tracepoints)

  it("covers a process's present and future threads, and its later children", function()
    local server <close> = counted.serve()
    server:run("threads", 4)
    local set <close> = assert(pb.open({ CALLS, "cs", group = true }, { pid = server.pid }))
    server:run("each", 100)
    assert.equal(400, (set:values()))
    assert.equal(5, #set:details()[1].parts)
    server:run("threads", 2)
    server:run("each", 10)
    server:run("worker", 3)
    assert.equal(423, (set:values()))
  end)

  it("counts exactly once each thread that starts while the events are opened", function()
    needs.real_speed()
    for _ = 1, 5 do
      local server <close> = counted.serve()
      server:run("threads", 20)
      server:run("breed", 60)
      local set <close> = assert(pb.open({ CALLS, CALLS, group = true }, { pid = server.pid }))
      server:run("each", 10)
      assert.same({}, set.notes)
      assert.same({ 800, 800 }, { set:values() })
    end
  end)

  it("says so when threads never stop starting", function()
    local server <close> = counted.serve()
    local list_directory = core.list_directory
    finally(function() core.list_directory = list_directory end)
    local now = core.now
    core.list_directory = function(path)
      if path:find("/task$") then
        server:run("threads", 1)
      end
      return list_directory(path)
    end
    core.now = function() return now() * 100 end
    local set <close>, message = pb.open("cs", { pid = server.pid })
    core.now = now
    support.contains(assert(set, message).notes[1], "kept starting threads", "pb.spawn")
  end)

  it("is one thread alone with tid", function()
    local server <close> = counted.serve()
    server:run("threads", 2)
    local set <close> = assert(pb.open(CALLS, { tid = server.pid }))
    server:run("each", 100)
    server:run("worker", 10)
    server:run("calls", 5)
    assert.equal(5, set:values())
  end)

  it("is everything on the online CPUs, or on those chosen", function()
    needs.cpus(2)
    local server <close> = counted.serve()
    local online = pb.cpus()
    local first, last = online[1], online[#online]
    local all <close> = assert(pb.open(CALLS, { cpu = "all" }))
    local one <close> = assert(pb.open(CALLS, { cpu = { last, last } }))
    only_from(all, server.pid)
    only_from(one, server.pid)
    local expected = {}
    for _, cpu in ipairs(online) do
      expected[cpu] = cpu == first and 3 or cpu == last and 40 or 0
      server:run("pin", cpu)
      server:run("calls", expected[cpu])
    end
    assert.same(expected, by_cpu(all))
    assert.same({ 43, 40 }, { all:values(), one:values() })
  end)

  it("is a process only on the chosen CPU, with no count if it never ran there", function()
    needs.cpus(2)
    local server <close> = counted.serve()
    local first, second = table.unpack(pb.cpus())
    server:run("pin", first)
    local set <close> = assert(pb.open(CALLS, { pid = server.pid, cpu = second }))
    server:run("calls", 1000)
    assert.same({ n = 1 }, table.pack(set:values()))
    support.contains(set, "<not counted>")
    server:run("pin", second)
    server:run("calls", 5)
    assert.equal(5, set:values())
  end)

  it("is refused when it does not exist", function()
    local child <close> = assert(pb.spawn { "true" })
    assert(child:start())
    core.wait_readable(child:pollfd(), 10000)
    local message, code = support.refusal(pb.open("cs", { pid = child.pid }))
    assert.equal(errno.ESRCH, code)
    support.contains(message, "no such process", tostring(child.pid))
    support.contains(support.refusal(pb.open("cs", child)), "already ended")
    support.contains(support.refusal(pb.open("cs", { tid = child.pid })), "no such thread")
    support.contains(support.refusal(pb.open("cs", { cpu = 60000 })), "CPU 60000 does not exist")
    support.contains(support.refusal(pb.open("cs", { cgroup = "absent" })), "no such cgroup")
  end)

  it("is refused when pid names a thread", function()
    local server <close> = counted.serve()
    server:run("threads", 1)
    local tids = core.list_directory(("/proc/%d/task"):format(server.pid))
    local tid = tonumber(tids[1]) == server.pid and tids[2] or tids[1]
    local message = support.refusal(pb.open("cs", { pid = tonumber(tid) }))
    support.contains(message, "{ tid = " .. tid .. " }", "{ pid = " .. server.pid .. " }")
  end)

  it("is refused on an offline CPU, and on a possible one that is not there", function()
    local online, possible = pb.cpus(), cpus.possible()
    needs.that(#online < online[#online] + 1 and #online + 1 < #possible, "offline and absent CPUs")
    local offline = 0
    while online[offline + 1] == offline do
      offline = offline + 1
    end
    local message, code = support.refusal(pb.open("cs", { cpu = { 0, offline } }))
    assert.equal(errno.ENODEV, code)
    support.contains(message, ("CPU %d is offline"):format(offline), cpus.format(online))
    support.contains(support.refusal(pb.perf_event_open("cs", -1, offline)), "is offline")
    support.contains(support.refusal(pb.open("cs", { cpu = possible[#possible] })), "online CPUs are")
  end)

  it("raises when it is malformed", function()
    for text, target in pairs {
      ["must be \"self\""] = 42,
      ["did you mean 'pid'"] = { pdi = 1 },
      ["only one of"] = { pid = 1, tid = 1 },
      ["empty table"] = {},
      ["out of range"] = { pid = 0 },
      ['write "all"'] = { cpu = -1 },
      ["at least one CPU"] = { cpu = {} },
      ['such as "0-3"'] = { cpu = "1-0" },
      ["is for pb.stat"] = { command = { "true" } },
      ["pb.spawn"] = { "ls" },
    } do
      support.raises(function() pb.open("cs", target) end, text)
    end
  end)

  describe("that is a cgroup", function()
    -- Makes a group below `parent`, and counts a workload from before and after it moves there.
    local function count_in_new_group(parent, name_of)
      local path = ("%s/perfbpf-spec-%d"):format(parent, core.getpid())
      needs.that(select(2, support.shell("mkdir " .. support.quote(path))) == 0, "a writable cgroup")
      local _ <close> = setmetatable({}, { __close = function() os.remove(path) end })
      local server <close> = counted.serve()
      local set <close> = assert(pb.open(CALLS, { cgroup = name_of(path) }))
      server:run("calls", 1000)
      assert(file.write(path .. "/cgroup.procs", tostring(server.pid)))
      server:run("calls", 20)
      server:run("worker", 3)
      return set:values()
    end

    local function hierarchy_of_controller()
      return (file.read("/proc/cgroups") or ""):match("\nperf_event%s+(%d+)")
    end

    it("counts what runs in it, by directory or by name, under v2", function()
      local mount = file.read("/proc/self/mounts"):match("(%S+) cgroup2 ")
      needs.that(mount and (hierarchy_of_controller() or "0") == "0", "perf_event in cgroup v2")
      local own = mount .. file.read("/proc/self/cgroup"):match("0::([^\n]*)"):gsub("/$", "")
      assert.equal(23, count_in_new_group(own, function(path) return path end))
      assert.equal(23, count_in_new_group(own, function(path) return path:sub(#mount + 1) end))
    end)

    it("counts what runs in it under v1", function()
      needs.that(os.getenv("PERFBPF_EMULATED"), "a guest, as it takes perf_event from cgroup v2")
      local directory <close> = support.directory()
      local mount = support.quote(directory.path)
      local _, status = support.shell("mount -t cgroup -o perf_event none " .. mount)
      needs.that(status == 0, "cgroup v1")
      local _ <close> = setmetatable({}, { __close = function()
        -- The controller goes back only if the hierarchy is empty when it is unmounted.
        for _ = 1, 100 do
          support.shell(("mount -t cgroup -o perf_event none %s; umount %s; umount %s; sleep 0.1")
            :format(mount, mount, mount))
          if hierarchy_of_controller() == "0" then
            break
          end
        end
      end })
      assert.equal(23, count_in_new_group(directory.path, function(path)
        return path:match("[^/]*$")
      end))
      local message = support.refusal(pb.open("cs", { cgroup = "/sys/fs/cgroup" }))
      support.contains(message, "not in that cgroup's hierarchy", directory.path)
    end)
  end)
end)
