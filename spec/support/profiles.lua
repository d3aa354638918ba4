-- What the specs of profiles share.
local core = require "perfbpf.native"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local profiles = { PROGRAM = support.workload("profiled") }

--- A profile of every user page fault of a command, whose counts are exact.
function profiles.faults(command, options)
  needs.root()
  return assert(pb.profile("page-faults:u", { command = command, stdout = "/dev/null" }, options))
end

--- The function whose name is `name`, or starts with it and a space.
function profiles.find(profile, name)
  for _, entry in ipairs(profile.functions) do
    if entry.name == name or entry.name:sub(1, #name + 1) == name .. " " then
      return entry
    end
  end
  error(("no function %q in:\n%s"):format(name, profile:folded()), 2)
end

--- The weight of the folded stacks that match.
function profiles.weight_in(profile, pattern)
  local total = 0
  for stack, weight in profile:folded():gmatch("([^\n]*) (%d+)\n") do
    total = total + (stack:find(pattern) and tonumber(weight) or 0)
  end
  return total
end

--- What `go tool pprof` says of a profile.
function profiles.pprof(profile, arguments)
  needs.program("go")
  local dir <close> = support.directory()
  assert(profile:save(dir.path .. "/out.pb.gz"))
  local output, status =
    support.shell(("go tool pprof -symbolize=none %s %s/out.pb.gz"):format(arguments, dir.path))
  assert(status == 0, output)
  return output
end

--- Runs Lua source in a new process, where `profile(script, options)` and `memory(script)` sample the page
--- faults of a shell script. That process is stopped meanwhile, so it reads every record late.
function profiles.read_late(source, prefix)
  needs.root()
  return (support.lua([[
    local pb = require "perfbpf"
    local function late(script)
      return { command = { "sh", "-c", ("kill -STOP $PPID; %s; kill -CONT $PPID"):format(script) } }
    end
    local function profile(script, options) return pb.profile("page-faults:u", late(script), options) end
    local function memory(script) return pb.memory("page-faults:u", late(script)) end
  ]] .. source, prefix))
end

local Server = {}

function Server:__close()
  support.shell(("printf xx 1<>%s"):format(self.gate))
  self.child:wait()
  getmetatable(self.directory).__close()
end

--- Starts a copy of the workload in the mode "pool" or "headless", and waits until it is ready. It has
--- `path`, `name`, `pids`, the `address` of touch_many, and `go`, a command that has the work done.
function profiles.serve(mode, count)
  needs.root()
  local directory = support.directory()
  local name = "pb" .. directory.path:match("%w+$")
  local path, gate, output = directory.path .. "/" .. name, directory.path .. "/in", directory.path .. "/out"
  support.shell(("cp %s %s; mkfifo %s %s"):format(profiles.PROGRAM, path, gate, output))
  local child = assert(pb.spawn { path, mode, count, gate, stdout = output })
  assert(child:start())
  local server = setmetatable({
    child = child, directory = directory, gate = gate, path = path, name = name, pids = {},
    go = { "sh", "-c", ("exec 3<%s; printf xx >%s; cat <&3"):format(output, gate) },
  }, Server)
  local lines <close> = assert(io.open(output))
  for index = 1, mode == "pool" and 2 or 1 do
    server.pids[index], server.address = lines:read("n", "n")
  end
  while mode == "headless" and core.stat(("/proc/%d/root"):format(child.pid)) do
    core.wait({}, 1000000)
  end
  return server
end

return profiles
