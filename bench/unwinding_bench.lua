-- Whole stacks of Debian's programs, against `perf record --call-graph dwarf` and `perf report`.
-- The workload runs under `measure` on both sides, so that its time can be told from the tool's.
local h = require "bench.harness"
local pb = require "perfbpf"
local shipped = require "spec.support.shipped"
local support = require "spec.support"

local SECONDS, TOP = 2, 10

local dir <close> = support.directory()
local REPORT, DATA = dir.path .. "/workload", dir.path .. "/perf.data"
local RECORD = { "perf", "record", "--no-bpf-event", "--no-buildid-cache", "--call-graph", "dwarf", "-e",
  "cpu-clock", "-F", "999", "-o", DATA }

local SCRIPT = [[
  local pb, core = require "perfbpf", require "perfbpf.native"
  local cpu = arg[1] == "all" and "all" or nil
  local profile = assert(pb.profile("cpu-clock", { command = { table.unpack(arg, 2) }, cpu = cpu }))
  print(profile)
  io.flush()
  local now, peak = core.now(), io.open("/proc/self/status"):read("a"):match("VmHWM:%s*(%d+)")
  print("printed", now / 1e9, peak * 1024, profile.samples, profile.lost)
]]
assert(require("perfbpf.system.file").write(dir.path .. "/profile.lua", SCRIPT))

local function joined(first, second)
  return table.move(second, 1, #second, #first + 1, { table.unpack(first) })
end

local function measured(command)
  return joined({ h.peer("measure"), REPORT }, command)
end

local function ours(command, target)
  return function()
    local script = { h.LUA, dir.path .. "/profile.lua", target or "command" }
    local run = h.command(joined(script, measured(command)))
    local work = h.read_measure(REPORT)
    local printed, peak, samples, lost = run.output:match("printed\t(%S+)\t(%d+)\t(%d+)\t(%d+)")
    return {
      workload = work.seconds, cpu = run.cpu - work.cpu, report = printed - work.ended, peak = tonumber(peak),
      samples = tonumber(samples), lost = tonumber(lost),
    }
  end
end

local function peer(command)
  return function()
    local record = h.command(joined(RECORD, measured(command)))
    local work = h.read_measure(REPORT)
    local report = h.command { "perf", "report", "--stdio", "-i", DATA }
    return {
      workload = work.seconds, cpu = record.cpu - work.cpu + report.cpu,
      report = record.ended - work.ended + report.seconds, peak = report.peak,
    }
  end
end

--- Both sample one run, so that they differ only by chance.
local function compare_answers(case, command)
  pb.on_note = function() end
  local profile = assert(pb.profile("cpu-clock", { command = joined(RECORD, command), stderr = "/dev/null" },
    { inline = false }))
  local all, whole = shipped.count_whole(profile, case.thread)
  h.report {
    name = case.thread .. ": stacks that reach the entry", ours = 100 * whole / all, unit = "%",
    at_least = 99,
  }
  local own, total = {}, 0
  for _, stack in ipairs(profile.stacks) do
    if stack.frames[1].name == case.thread then
      local name = stack.frames[#stack.frames].name
      own[name], total = (own[name] or 0) + stack.samples, total + stack.samples
    end
  end
  local listed = h.command { "perf", "report", "--stdio", "-i", DATA, "--no-children", "-g", "none",
    "--sort", "sym", "--comms", case.thread, "--percentage", "relative" }.output
  local named, worst = 0, 0
  for share, name in listed:gmatch("\n +([%d.]+)%% +%[.%] (%S+)") do
    if not name:find("^0x") and not name:find("^0+$") and named < TOP then
      named, worst = named + 1, math.max(worst, math.abs(share - 100 * (own[name] or 0) / total))
    end
  end
  assert(named == TOP, listed)
  h.report {
    name = case.thread .. ": top ten, furthest from perf's", ours = worst, unit = "points", at_most = 3,
  }
end

local function compare_costs(case, command)
  local sides = h.sample { ours = ours(command), peer = peer(command) }
  for _, row in ipairs {
    { "the workload's time", "workload", 1 }, { "the tool's CPU time", "cpu", 0.6 },
    { "exit to report", "report", 0.25 }, { "memory", "peak", 1, "B" },
  } do
    local label, field, bound, unit = table.unpack(row)
    h.report {
      name = ("%s: %s"):format(case.thread, label), peer_name = "perf", ours = sides.ours[field],
      peer = sides.peer[field], at_most = bound, unit = unit,
    }
  end
end

for _, case in ipairs(shipped.CASES) do
  if h.has_program(case.thread, "perf") and h.has_program(case.thread, case.program) then
    compare_costs(case, case.command(SECONDS, dir.path))
    compare_answers(case, case.command(2 * SECONDS, dir.path))
  end
end

local python = shipped.CASES[2]
if h.has_program("unwinding: scaling", python.program) then
  local few, many = ours(python.command(1))(), ours(python.command(10))()
  h.report {
    name = ("python3: memory for %d samples"):format(many.samples), peer_name = few.samples .. " samples",
    ours = many.peak, peer = few.peak, unit = "B", at_most = 1.1,
  }
  local on_every_cpu = { "sh", "-c", ('"$@" & '):rep(#pb.cpus()) .. "wait", "sh" }
  local busy = h.sample { ours = ours(joined(on_every_cpu, python.command(1)), "all") }.ours
  h.report {
    name = "python3 on every CPU: the most lost in a run", ours = math.max(table.unpack(busy.lost.rounds)),
    unit = "records", at_most = 0,
  }
end
