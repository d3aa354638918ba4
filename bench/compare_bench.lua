-- What pb.compare and perf stat -r add to each run of /bin/true, over a bare loop of posix_spawn and waitpid.
-- A run's time is the difference between many runs and few, so that no tool's start counts.
local harness = require "bench.harness"

local NAME = "added to each run"
local EVENTS, PROGRAM, FEW, MANY = "task-clock,page-faults,context-switches", "/bin/true", 10, 310

if not harness.has_program(NAME, "perf") then
  return
end

local function per_run(command_for)
  return function()
    local many, few = harness.command(command_for(MANY)), harness.command(command_for(FEW))
    return (many.seconds - few.seconds) / (MANY - FEW)
  end
end

local function script(source)
  return per_run(function(runs)
    return { harness.LUA, "-e", 'local pb = require "perfbpf" ' .. source:format(runs, EVENTS, PROGRAM) }
  end)
end

local figures = harness.sample({
  bare = per_run(function(runs) return { harness.peer("spawn_loop"), runs, PROGRAM } end),
  perf = per_run(function(runs) return { "perf", "stat", "-r", runs, "-e", EVENTS, PROGRAM } end),
  compare = script "local runs = %d; assert(pb.compare(%q, { { %q } }, { runs = runs }).runs[1] == runs)",
  stat = script "for _ = 1, %d do assert(pb.stat(%q, { command = { %q } })) end",
}, 15)

local perf = harness.difference(figures.perf, figures.bare)
harness.report { name = "a bare run of " .. PROGRAM, ours = figures.bare }
harness.report {
  name = "pb.compare, " .. NAME, peer_name = "perf stat -r", at_most = 0.5,
  ours = harness.difference(figures.compare, figures.bare), peer = perf,
}
harness.report {
  name = "pb.stat, " .. NAME, peer_name = "perf stat -r",
  ours = harness.difference(figures.stat, figures.bare), peer = perf,
}
