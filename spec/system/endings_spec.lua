-- What a signal to the script does to its run, and to the processes that it started.
local core = require "perfbpf.native"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local proc = require "perfbpf.system.proc"
local support = require "spec.support"

local PATIENCE_NS = 20e9

local function eventually(condition)
  local deadline = core.now() + PATIENCE_NS
  while not condition() and core.now() < deadline do
    core.wait_readable(-1, 5)
  end
  return condition()
end

local function is_running(pid)
  local stat = proc.stat(pid)
  return stat ~= nil and not stat.has_ended
end

local function ends(pid)
  local has_ended = eventually(function() return not is_running(pid) end)
  if not has_ended then
    support.shell("kill -KILL " .. pid)
  end
  return has_ended
end

--- Runs a script that has `pb`, and `DIR` for its files. Gives its output, and how it ended.
local function run(directory, source, env)
  local output = directory.path .. "/output"
  local script <close> = assert(pb.spawn {
    support.LUA, "-e", ("pb, DIR = require 'perfbpf', %q %s"):format(directory.path, source),
    stdout = output, stderr = output, env = env,
  })
  local _, how, code = script:wait()
  return file.read(output), how .. " " .. code
end

--- A command that writes its pid to DIR/pid, signals the script and stays.
local function signalling(signal)
  return ([[{ "sh", "-c", "echo $$ >$0/pid; kill -%s $PPID; exec sleep 60", DIR }]]):format(signal)
end

local function pid_in(directory)
  return assert(file.integer(directory.path .. "/pid"))
end

describe("SIGTERM", function()
  for name, call in pairs {
    ["pb.stat"] = "pb.stat('cs', { command = %s }).ended",
    ["pb.profile"] = "pb.profile('cpu-clock', { command = %s }).ended",
    ["pb.run"] = "pb.run { pb.spawn %s }",
  } do
    it("ends " .. name .. " with its result, as Ctrl-C does", function()
      needs.root()
      local directory <close> = support.directory()
      local output, ending = run(directory, ("print(%s)"):format(call:format(signalling "TERM")))
      assert.matches("interrupt\n$", output)
      assert.equal("exit 0", ending)
      assert.is_true(ends(pid_in(directory)))
    end)
  end

  it("reaches a loop that begins after it came", function()
    local directory <close> = support.directory()
    assert.equal("interrupt\n", (run(directory, [[
      local core = require "perfbpf.native"
      local _ <close> = core.watch_interrupt()
      pb.spawn { "sh", "-c", "kill -TERM $PPID" }:wait()
      print(pb.run { timeout = 20 })]])))
  end)

  it("ends the script if the run stops without seeing it", function()
    local directory <close> = support.directory()
    assert.same({ "", "signal 15" }, { run(directory, [[
      pb.run { pb.timer(0.001, function()
        pb.spawn { "sh", "-c", "kill -TERM $PPID" }:wait()
        return pb.STOP
      end) }
      print "went on"]]) })
  end)

  it("ends the script once the run is over", function()
    local directory <close> = support.directory()
    assert.same({ "", "signal 15" }, { run(directory, [[
      pb.run { timeout = 0 }
      pb.spawn { "sh", "-c", "kill -TERM $PPID" }:wait()]]) })
  end)

  it("stays ignored in a script that ignores it", function()
    needs.no_sanitizers()
    assert.equal("exit\n", (support.lua([[local pb = require "perfbpf"
      print(pb.run { pb.spawn { "sh", "-c", "kill -TERM $PPID" } })]], "trap '' TERM;")))
  end)
end)

describe("a script that is killed", function()
  it("leaves a child that it started with pb.spawn, and no held one", function()
    local directory <close> = support.directory()
    support.shell("mkfifo " .. directory.path .. "/pipe " .. directory.path .. "/other")
    local output = run(directory, [[
      local held, blocked = pb.spawn { "true" }, pb.spawn { "true", stdin = DIR .. "/pipe" }
      local plain, piped = pb.spawn { "sleep", 60 }, pb.spawn { "sleep", 60, stdin = DIR .. "/other" }
      plain:start() piped:start() io.open(DIR .. "/other", "w"):close()
      print(held.pid, blocked.pid, plain.pid, piped.pid)
      pb.spawn { "sh", "-c", "kill -KILL $PPID" }:wait()]])
    local held, blocked, plain, piped = load("return " .. output:gsub("\t", ","))()
    local seen = { ends(held), ends(blocked), is_running(plain), is_running(piped) }
    support.shell(("kill -KILL %d %d"):format(plain, piped))
    assert.same({ true, true, true, true }, seen)
  end)

  for _, signal in ipairs { "KILL", "PIPE" } do
    it("by SIG" .. signal .. " takes its command with it", function()
      needs.root()
      needs.that(support.shell("sh -c 'kill -PIPE $$; echo ignored'") == "", "SIGPIPE not to be ignored")
      local directory <close> = support.directory()
      local _, ending = run(directory, ("pb.stat('cs', { command = %s })"):format(signalling(signal)))
      assert.matches("^signal", ending)
      assert.is_true(ends(pid_in(directory)))
    end)
  end

  it("takes clang, what clang started and their folder with it", function()
    local directory <close> = support.directory()
    local clang, temporary = directory.path .. "/clang", directory.path .. "/tmp"
    assert(file.write(clang, ("#!/bin/sh\nsleep 60 &\necho $! >%s/pid\nkill -KILL $PPID\nwait\n")
      :format(directory.path)))
    support.shell(("chmod +x %s; mkdir %s"):format(clang, temporary))
    local env = { PERFBPF_CLANG = clang, TMPDIR = temporary }
    assert.same({ "", "signal 9" }, { run(directory, [[pb.load { source = "int x;" }]], env) })
    assert.is_true(ends(pid_in(directory)))
    assert.is_true(eventually(function() return #core.list_directory(temporary) == 0 end))
  end)
end)
