-- Runs the scripts of examples/ as a user does. The workload is spec/support/workloads/daily.c.
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local support = require "spec.support"

local examples = { COMMAND = support.BUILD .. "/bin/perfbpf", DAILY = support.workload("daily") }

local PATIENCE = 60 -- seconds, for an emulated CPU

local function read(path)
  local stream <close> = assert(io.open(path))
  return stream:read("a")
end

local function await(condition, what)
  local deadline = os.time() + PATIENCE
  while not condition() do
    assert(os.time() < deadline, "waited in vain for " .. what)
    pb.run { timeout = 0.002 }
  end
end

--- A tool polls only once all of its probes are attached.
local function is_polling(pid)
  local number = tonumber(read(("/proc/%d/syscall"):format(pid)):match("^%d+") or "")
  return number and pb.name("syscall", number):find("poll")
end

--- What an example prints, on standard error too. It must succeed.
function examples.run(name, words)
  local output, status = support.shell(("%s examples/%s.lua %s"):format(examples.COMMAND, name, words))
  assert(status == 0, output)
  return output
end

--- What it prints about a job of the workload, given as a command.
function examples.on_command(name, job, arguments)
  return examples.run(name, ("%s -- %s %s"):format(arguments or "", examples.DAILY, job))
end

--- What it and a stopped process print, once that has stopped again, when Ctrl-C comes, or has exited.
--- `stranger` is a command that runs meanwhile, and must not show.
function examples.on_stopped(name, steps, arguments, stranger)
  local scratch <close> = support.directory()
  local own, printed = scratch.path .. "/own", scratch.path .. "/printed"
  local workload <close> = assert(pb.spawn(probing.command(steps, examples.DAILY), { stdout = own }))
  assert(workload:start())
  probing.await_stop(workload)
  local words = ("examples/%s.lua %s -p %d"):format(name, arguments or "", workload.pid)
  local tool <close> = assert(pb.spawn(probing.command(words, examples.COMMAND),
    { stdout = printed, stderr = printed }))
  assert(tool:start())
  await(function() return tool:poll() or is_polling(tool.pid) end, name)
  assert(not tool:poll(), read(printed))
  assert(select(2, support.shell(stranger or "true")) == 0, "the stranger failed")
  assert(workload:kill("CONT"))
  await(function()
    return workload:poll() or read(("/proc/%d/stat"):format(workload.pid)):find("%) T ")
  end, "the workload")
  assert(workload.exit_code == 0 or not workload:poll() and tool:kill("INT"), "the workload failed")
  await(function() return tool:poll() end, "the end of " .. name)
  assert(tool.exit_code == 0, read(printed))
  return read(printed) .. read(own)
end

--- What it prints about a job of a running process, while another process does the same job.
function examples.on_process(name, job, arguments)
  return examples.on_stopped(name, "stop " .. job, arguments, examples.DAILY .. " " .. job)
end

function examples.occurrences(text, pattern)
  return select(2, text:gsub(pattern, ""))
end

return examples
