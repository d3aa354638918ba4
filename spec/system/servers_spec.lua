-- Targets that already run: several processes, their descendants, and threads that come and go.
local core = require "perfbpf.native"
local counted = require "spec.support.counted"
local errno = require "perfbpf.util.errno"
local filter = require "perfbpf.bpf.filter"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local proc = require "perfbpf.system.proc"
local session = require "perfbpf.tools.session"
local support = require "spec.support"
local targets = require "perfbpf.system.target"

local CALLS, BROOD = counted.CALLS, support.workload("brood")
local NAME = "brood" .. core.getpid()

--- Starts a server, and gives it steps such as "children 2".
local function serve(...)
  local server = counted.serve { BROOD }
  for _, step in ipairs { ... } do
    server:run(step:match("(%S+) (%S+)"))
  end
  return server
end

--- What a counter, a sampler and a probe each see while `work` runs, and the counter's notes.
local function seen(target, work)
  local hits <close> = assert(pb.map { type = "array", value = "u64", max_entries = 1 })
  local _ <close> = assert(pb.probe(CALLS, function() hits:add(0, 1) end, target, { count = false }))
  local set <close> = assert(pb.open(CALLS, target))
  local sampled <close> = assert(pb.open({ CALLS, sample_period = 1 }, target))
  local reader <close> = assert(sampled:reader())
  work()
  local samples = 0
  for _ in reader:fields("tid") do
    samples = samples + 1
  end
  assert.same({ set:values(), set:values() }, { samples, (hits:get(0)) })
  return samples, table.concat(set.notes, "\n")
end

local function each(...)
  local servers = { ... }
  return function()
    for _, server in ipairs(servers) do
      server:run("each", 10)
    end
  end
end

describe("a target of running processes", function()
  counted.keep_open(setup, teardown, CALLS)
  needs.in_each_test(function()
    needs.tracepoints()
    needs.bpf()
  end)

  it("covers each of several once, with what they start later, and no other", function()
    local first <close> = serve()
    local second <close> = serve()
    local other <close> = serve()
    assert.same({ 40, "" }, { seen({ pid = { first.pid, second.pid, first.pid } }, function()
      second:run("line", 2)
      each(first, second, other)()
    end) })
  end)

  it("takes in its descendants with children = true, and otherwise says that it does not", function()
    local server <close> = serve("children 2", "line 3")
    local child = proc.children(server.pid)[1]
    assert.same({ 60, "" }, { seen({ pid = { child, server.pid }, children = true }, each(server)) })
    local count, note = seen({ pid = server.pid }, each(server))
    assert.equal(10, count)
    support.contains(note, tostring(child), "children = true")
    for target, remedy in pairs { [server.child] = "{ pid = ", [{ pid = server.pid }] = "add children" } do
      local following <close> = assert(filter.open(assert(targets.resolve(target))))
      support.contains(following.notes[1], remedy)
    end
    local quiet <close> = assert(pb.open(CALLS, { pid = server.pid, children = false }))
    assert.same({}, quiet.notes)
  end)

  it("counts exactly once each child that starts while it is opened", function()
    needs.real_speed()
    local server <close> = serve("children 5", "breed 60")
    assert.same({ 660, "" }, { seen({ pid = server.pid, children = true }, each(server)) })
  end)

  it("is every process of a name, and says which of their children have another", function()
    local first <close> = serve("children 1", "name " .. core.getpid(), "children 2")
    local second <close> = serve("name " .. core.getpid())
    local other <close> = serve("name 0")
    local count, note = seen({ process = NAME }, each(first, second, other))
    assert.equal(40, count)
    support.contains(note, NAME, ("had (%d)"):format(proc.children(first.pid)[1]))
    assert.equal(5, #targets.processes(assert(targets.resolve { process = NAME, children = true })))
    local message, code = support.refusal(pb.open(CALLS, { process = NAME .. "x" }))
    support.contains(message, "none is named", ("did you mean '%s'"):format(NAME))
    assert.equal(errno.ESRCH, code)
  end)

  it("is found by a name that the kernel cuts short, and when its main thread is gone", function()
    local directory <close> = support.directory()
    local long = NAME .. "-with-a-long-name"
    support.shell(("cp %s %s/%s"):format(BROOD, directory.path, long))
    local server <close> = counted.serve { directory.path .. "/" .. long }
    server:end_main_thread()
    assert.same({ server.pid }, assert(targets.resolve { process = long }).pids)
    support.refusal(targets.resolve { process = long .. "r" })
  end)

  it("is followed across pid namespaces", function()
    needs.program("unshare")
    needs.that(select(2, support.shell("unshare -pf --mount-proc true")) == 0, "pid namespaces")
    assert.equal("50\n", (support.lua(([[
      local pb, counted = require "perfbpf", require "spec.support.counted"
      local plain, nested = counted.serve { %q }, counted.serve { "unshare", "-pf", %q }
      local other, hits = counted.serve { %q }, pb.map { type = "array", value = "u64", max_entries = 1 }
      nested:run("children", 3)
      assert(pb.probe(counted.CALLS, function() hits:add(0, 1) end,
        { pid = { plain.pid, nested.pid }, children = true }, { count = false }))
      for _, server in ipairs { plain, nested, other } do
        local _ <close> = server
        server:run("each", 10)
      end
      print(hits:get(0))
    ]]):format(BROOD, BROOD, BROOD), "unshare -pf --mount-proc")))
  end)

  it("ends a run once all of them have ended", function()
    local first <close> = serve()
    local last <close> = serve()
    local killer <close> = assert(pb.spawn { "sh", "-c", "sleep 0.1; kill " .. last.pid })
    local result = assert(session.run(assert(session.plan({ pid = { first.pid, last.pid } }, 30)), function()
      return { start = function() return first.child:kill() and killer:start() end }
    end))
    assert.same({ "exit", true }, { result.ended, last.child:poll() })
  end)

  it("adds up their CPU times, and says when one has ended unread", function()
    needs.real_speed()
    local first <close> = serve()
    local second <close> = serve()
    local set <close> = assert(pb.open("user_time,system_time", { pid = { first.pid, second.pid } }))
    first:run("spin", 400)
    second:run("spin", 400)
    local user, system = set:values()
    assert.is_true(user + system > 450e6)
    second.child:close()
    assert.same({ user, system }, { set:values() })
    support.contains(set.notes[1], "lacks what process " .. second.pid)
  end)

  it("is refused if one of them is missing, and raises when it is malformed", function()
    local server <close> = serve()
    local message = support.refusal(pb.open("cs", { pid = { server.pid, 0x7fffffff } }))
    support.contains(message, "2147483647 has exited")
    for text, target in pairs {
      ["at least one process"] = { pid = {} },
      ["out of range"] = { pid = { 1, 0 } },
      ["only one of"] = { pid = 1, process = "init" },
      ["'children' needs"] = { cpu = 0, children = true },
      ["is empty"] = { process = "" },
    } do
      support.raises(function() pb.open("cs", target) end, text)
    end
    support.raises(function() pb.stat { command = { "true" }, children = true } end, "'children' needs")
  end)
end)

describe("threads that come and go", function()
  counted.keep_open(setup, teardown, CALLS, "page-faults")
  needs.in_each_test(function()
    needs.tracepoints()
    needs.real_speed()
  end)

  -- In each of 3 relays, every thread starts the next and exits. One that lacks the events passes that on.
  local function race(server)
    server:run("relays", 3)
    core.wait_readable(-1, 2)
  end

  it("are all reached by an enable and by a disable", function()
    local server <close> = serve("pace 100")
    local set <close> = assert(pb.open(CALLS, { pid = server.pid }, { enabled = false }))
    for round = 1, 15 do
      for _, switch in ipairs { set.enable, set.disable } do
        race(server)
        assert(switch(set))
        server:run("each", 10)
        assert.equal(40 * round, set:values())
      end
    end
  end)

  it("never keep a group from opening, and are counted exactly unless a note says otherwise", function()
    local server <close> = serve("pace 2000")
    for _ = 1, 20 do
      race(server)
      assert(pb.open("{task-clock,page-faults}", { pid = server.pid })):close()
      local set <close> = assert(pb.open({ CALLS, CALLS }, { pid = server.pid }))
      server:run("each", 10)
      if set.notes[1] then
        support.contains(set.notes[1], "kept starting threads")
      else
        assert.same({ 40, 40 }, { set:values() })
      end
    end
  end)

  it("run a sampled probe's function, even if they start just before it is set", function()
    needs.bpf()
    needs.pmu("breakpoint")
    local server <close> = counted.serve()
    local rules = require "perfbpf.bpf.attach_rules"
    local set_program = rules.set_program
    finally(function() rules.set_program = set_program end)
    rules.set_program = function(...)
      rules.set_program = set_program
      server:end_main_thread()
      return set_program(...)
    end
    local hits <close> = assert(pb.map { type = "array", value = "u64", max_entries = 1 })
    local address = server:run("address", 1)
    local _ <close> = assert(pb.probe("mem:" .. address .. ":w", function() hits:add(0, 1) end,
      { pid = server.pid }, { period = 1 }))
    server:run("marks", 10)
    assert.equal(10, hits:get(0))
  end)
end)
