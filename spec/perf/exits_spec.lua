-- Tasks that exit in the midst of an opening, after each of its system calls in turn.
local core = require "perfbpf.native"
local counted = require "spec.support.counted"
local errno = require "perfbpf.util.errno"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local proc = require "perfbpf.system.proc"
local support = require "spec.support"
local targets = require "perfbpf.system.target"

local CALLS = counted.CALLS
local SAMPLED = { CALLS, sample_period = 1 }

-- Runs `open`, and `event` after its nth perf_event_open. Gives whether there was one, and the results.
local function with_event_after(nth, event, open)
  local perf_event_open, calls = core.perf_event_open, 0
  local _ <close> = setmetatable({}, { __close = function() core.perf_event_open = perf_event_open end })
  core.perf_event_open = function(...)
    local results = table.pack(perf_event_open(...))
    calls = calls + 1
    if calls == nth then
      event()
    end
    return table.unpack(results, 1, results.n)
  end
  local result, message, code = open()
  return calls >= nth, result, message, code
end

local function wait_until(is_done)
  local deadline = core.now() + 10e9
  while not is_done() do
    assert(core.now() < deadline, "it did not happen in time")
    core.wait({}, 100000) -- on one CPU, it cannot happen while this runs
  end
end

local function end_threads(server)
  server:run("dismiss", #proc.threads(server.pid) - 1)
  wait_until(function() return #proc.threads(server.pid) == 1 end)
end

-- The thread that does the work, at first the main one, starts its successor and exits.
local function replace_worker(server)
  local tid = tonumber((server:run("hand_over", 0)))
  wait_until(function()
    local stat = proc.stat(server.pid, tid)
    return not stat or tid == server.pid and stat.has_ended
  end)
end

-- The process stays a zombie, as it does until its parent waits for it.
local function end_process(server)
  assert(server.child:kill("KILL"))
  assert(core.wait_readable(server.child:pollfd(), 10000))
end

local function add_threads(server)
  server:run("threads", 2)
end

-- How a server is prepared, and what then happens to it during the opening.
local IDLE_THREADS_EXIT = { prepare = add_threads, finish = end_threads }
local MAIN_THREAD_EXITS = { prepare = add_threads, finish = replace_worker }
local ONLY_THREAD_IS_REPLACED = { prepare = replace_worker, finish = replace_worker }
local PROCESS_EXITS = { prepare = add_threads, finish = end_process }

-- Calls `check(server, set, message, errno)` for each step of the opening at which the exit can come.
local function at_each_step(events, exit, check)
  for step = 1, math.huge do
    local server <close> = counted.serve()
    exit.prepare(server)
    local is_reached, result, message, code = with_event_after(step, function() exit.finish(server) end,
      function() return pb.open(events, { pid = server.pid }) end)
    local set <close> = result
    if not is_reached then
      return assert.is_true(step > 2)
    end
    check(server, set, message, code)
  end
end

describe("a thread that exits while its process's events are opened", function()
  counted.keep_open(setup, teardown, CALLS)
  needs.in_each_test(needs.tracepoints)

  for shape, events in pairs {
    ["separate events"] = { CALLS, CALLS },
    ["a group"] = { CALLS, CALLS, group = true },
    ["a weak group"] = ("{%s,%s}:W"):format(CALLS, CALLS),
  } do
    it("leaves exact the counts of " .. shape, function()
      for _, exit in ipairs { IDLE_THREADS_EXIT, MAIN_THREAD_EXITS, ONLY_THREAD_IS_REPLACED } do
        at_each_step(events, exit, function(server, set, message)
          assert(set, message)
          server:run("calls", 7)
          assert.same({ 7, 7 }, { set:values() })
          assert.same({}, set.notes)
        end)
      end
    end)
  end

  it("leaves exact the samples of a group", function()
    for _, exit in ipairs { IDLE_THREADS_EXIT, MAIN_THREAD_EXITS, ONLY_THREAD_IS_REPLACED } do
      at_each_step({ SAMPLED, SAMPLED, group = true }, exit, function(server, set, message)
        local reader <close> = assert(assert(set, message):reader())
        server:run("calls", 7)
        local samples = 0
        for _ in reader:fields("tid") do
          samples = samples + 1
        end
        assert.equal(14, samples)
        assert.is_false(reader:done())
      end)
    end
  end)

  it("does not hide that an event is wrong", function()
    local absent = { type = "software", config = 9999 }
    at_each_step({ CALLS, absent, group = true }, MAIN_THREAD_EXITS, function(_, ...)
      support.contains(support.refusal(...), "has no software event with config 9999")
    end)
  end)

  it("is the cause given when no thread lives long enough", function()
    local server <close> = counted.serve()
    local perf_event_open = core.perf_event_open
    finally(function() core.perf_event_open = perf_event_open end)
    core.perf_event_open = function(...)
      replace_worker(server)
      return perf_event_open(...)
    end
    local message, code = support.refusal(pb.open(CALLS, { pid = server.pid }))
    support.contains(message, "none lived long enough", "SIGSTOP")
    assert.equal(errno.EAGAIN, code)
  end)
end)

describe("a process that exits while its events are opened", function()
  counted.keep_open(setup, teardown, CALLS)
  needs.in_each_test(needs.tracepoints)

  local function assert_missing(server, ...)
    local message, code = support.refusal(...)
    support.contains(message, "no such process", (": %d has exited"):format(server.pid))
    return code
  end

  it("has counted nothing, or is said to have exited", function()
    local refusals = 0
    at_each_step({ CALLS, CALLS, group = true }, PROCESS_EXITS, function(server, set, ...)
      if set then
        assert.same({ 0, 0 }, { set:values() })
      else
        assert.equal(errno.ESRCH, assert_missing(server, set, ...))
        refusals = refusals + 1
      end
    end)
    assert.equal(1, refusals)
  end)

  it("is the cause given for its CPU time", function()
    local server <close> = counted.serve()
    local target = assert(targets.resolve { pid = server.pid })
    end_process(server)
    server.child:wait()
    assert.equal(errno.ESRCH, assert_missing(server, pb.open("user_time", target)))
  end)

  it("is the cause given for a probe in a file that only it could reach", function()
    needs.bpf()
    needs.btf()
    needs.pmu("uprobe")
    local directory <close> = support.directory()
    support.shell(("cp %s %s/app"):format(support.workload("counted"), directory.path))
    local server <close> = counted.serve { directory.path .. "/app" }
    os.remove(directory.path .. "/app")
    local map_probed_file = core.map_probed_file -- the last step before either way of attaching
    finally(function() core.map_probed_file = map_probed_file end)
    core.map_probed_file = function(path)
      core.map_probed_file = map_probed_file
      end_process(server)
      return map_probed_file(path)
    end
    support.contains(support.refusal(pb.probe("uprobe:app:marked", function() end, { pid = server.pid })),
      "has exited")
  end)

  it("is the cause given to one who joins its group by hand", function()
    local server <close> = counted.serve()
    local leader <close> = assert(pb.perf_event_open(CALLS, server.pid))
    end_process(server)
    assert_missing(server, pb.perf_event_open(CALLS, server.pid, -1, leader))
  end)

  it("is the cause given for a refusal that it kept from being explained", function()
    local server <close> = counted.serve()
    local leader <close> = assert(pb.perf_event_open(CALLS))
    assert_missing(server, select(2, with_event_after(1, function() end_process(server) end, function()
      return pb.perf_event_open(CALLS, server.pid, -1, leader)
    end)))
  end)
end)

describe("a group whose leader was removed at an exec", function()
  it("is the cause given to one who joins it", function()
    needs.kernel(5, 13)
    local directory <close> = support.directory()
    local started = directory.path .. "/started"
    local child <close> = assert(pb.spawn { "sh", "-c", ': >"$0"; exec sleep 60', started })
    local leader <close> = assert(pb.perf_event_open({ "cs:u", remove_on_exec = true }, child.pid))
    assert(child:start())
    wait_until(function() return core.stat(started) end) -- so the exec is over
    local member <close>, message, code = pb.perf_event_open("cs:u", child.pid, -1, leader)
    needs.that(not member, "a kernel that refuses to join such a group")
    assert.equal(errno.ENODEV, code)
    support.contains(message, "leader has ended", "open the group afresh")
  end)
end)
