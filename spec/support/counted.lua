-- Runs the `counted` workload: as a command, or as a process that works when it is told to.
local pb = require "perfbpf"
local support = require "spec.support"

local counted = {}

--- The event that each of the workload's calls hits once.
counted.CALLS = "syscalls:sys_enter_getppid"

function counted.command(...)
  return { support.workload("counted"), ... }
end

--- Closing the last event on a tracepoint takes a tenth of a second, so this keeps one of each open
--- throughout a `describe` block.
function counted.keep_open(setup, teardown, ...)
  local events, set = { ... }, nil
  setup(function() set = pb.open(events, "self", { enabled = false }) end)
  teardown(function() return set and set:close() end)
end

local Server = {}
Server.__index = Server

--- Returns once the step is done, with what it printed.
function Server:run(step, number)
  assert(self.input:write(step, " ", number, "\n"))
  assert(self.input:flush())
  return assert(self.output:read("l"), "the workload has ended")
end

--- Returns once a new thread has taken over the steps, and the main one has exited.
function Server:end_main_thread()
  self:run("hand_over", 0)
  while not require("perfbpf.system.proc").stat(self.pid, self.pid).has_ended do
    require("perfbpf.native").wait_readable(-1, 1)
  end
end

function Server:__close()
  self.child:close()
  self.input:close()
  self.output:close()
  getmetatable(self.directory).__close()
end

--- A running process, for `local server <close> = counted.serve()`; it has `pid` and `child`.
--- Another command may stand in, if it takes steps in the same way.
function counted.serve(command)
  local directory = support.directory()
  local input, output = directory.path .. "/in", directory.path .. "/out"
  support.shell(("mkfifo %s %s"):format(support.quote(input), support.quote(output)))
  local child = assert(pb.spawn(command or counted.command(), { stdin = input, stdout = output }))
  assert(child:start())
  local server = setmetatable({ child = child, pid = child.pid, directory = directory }, Server)
  server.input = assert(io.open(input, "w"))
  server.output = assert(io.open(output))
  server:run("calls", 0)
  return server
end

--- Runs Lua source in a new process as the user nobody, with `pb` loaded and its notes printed.
function counted.as_nobody(source, options)
  local library <close> = support.readable_library()
  local prefix = library.prefix .. "setpriv --reuid=65534 --regid=65534 --clear-groups " .. (options or "")
  return support.lua("local pb = require 'perfbpf'\n" .. source, prefix)
end

return counted
