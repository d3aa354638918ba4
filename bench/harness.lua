-- What every benchmark shares: interleaved runs, medians, and one line per target.
local core = require "perfbpf.native"
local support = require "spec.support"

local harness = { LUA = support.LUA, workload = support.workload }

local LEAST_RUNS = 5
local ROW = "%-52s %17s %17s %8s %8s  %s"

harness.HEADING = ROW:format("", "ours", "peer", "ratio", "target", "")

--- The path of what bench/peers/NAME.c was built to; NAME.bpf.c gives "NAME.bpf.o".
function harness.peer(name)
  return support.BUILD .. "/bench/" .. name
end

--- The Lua module built from bench/peers/NAME.module.c.
function harness.module(name)
  return assert(package.loadlib(harness.peer(name .. ".so"), "luaopen_" .. name))()
end

--- Seconds on the monotonic clock.
function harness.now()
  return core.now() / 1e9
end

--- The wall seconds that a call takes, from a freshly collected heap.
function harness.time(fn, ...)
  collectgarbage()
  local start = core.now()
  fn(...)
  return (core.now() - start) / 1e9
end

--- What bench/peers/measure.c wrote to a file, which is then removed.
function harness.read_measure(path)
  local stream <close> = assert(io.open(path))
  os.remove(path)
  local seconds, user, system, peak, status, ended = stream:read("n", "n", "n", "n", "n", "n")
  return {
    seconds = seconds, user = user, system = system, cpu = user + system, peak = peak, status = status,
    ended = ended,
  }
end

--- Runs an argument list, which must succeed. Gives { seconds, user, system, cpu, peak, output }:
--- `peak` is resident bytes, and `output` includes standard error.
function harness.command(arguments)
  local report = os.tmpname()
  local words = { support.quote(harness.peer("measure")), support.quote(report) }
  for _, word in ipairs(arguments) do
    words[#words + 1] = support.quote(word)
  end
  local output = support.shell(table.concat(words, " "))
  local run = harness.read_measure(report)
  if run.status ~= 0 then
    error(("%s failed:\n%s"):format(table.concat(arguments, " "), output), 2)
  end
  run.output = output
  return run
end

local function summarise(rounds)
  local values = table.move(rounds, 1, #rounds, 1, {})
  table.sort(values)
  local median = (values[(#values + 1) // 2] + values[#values // 2 + 1]) / 2
  local half_range = (values[#values] - values[1]) / 2
  local spread = median ~= 0 and half_range / math.abs(median) or 0
  return { median = median, spread = spread, rounds = rounds }
end

local function summarise_runs(runs)
  if type(runs[1]) == "number" then
    return summarise(runs)
  end
  local figures = {}
  for name, first in pairs(runs[1]) do
    if type(first) == "number" then
      local values = {}
      for index, run in ipairs(runs) do
        values[index] = run[name]
      end
      figures[name] = summarise(values)
    end
  end
  return figures
end

--- Runs each function of `sides` in turn, `runs` times over (5 or more), rotating which goes first.
--- A side gives a number, or a table of numbers; its result is a figure { median, spread }, or a
--- table of figures. A side that is an argument list is given to harness.command.
function harness.sample(sides, runs)
  local names, results = {}, {}
  for name in pairs(sides) do
    names[#names + 1], results[name] = name, {}
  end
  table.sort(names)
  for round = 1, math.max(runs or 0, LEAST_RUNS) do
    for turn = 1, #names do
      local name = names[(round + turn) % #names + 1]
      local side = sides[name]
      results[name][round] = type(side) == "table" and harness.command(side) or side()
    end
  end
  for name, values in pairs(results) do
    results[name] = summarise_runs(values)
  end
  return results
end

--- What one figure has over another, round by round.
function harness.difference(figure, baseline)
  local values = {}
  for round, value in ipairs(figure.rounds) do
    values[round] = value - baseline.rounds[round]
  end
  return summarise(values)
end

local SCALES = {
  s = { { 1, "s" }, { 1e-3, "ms" }, { 1e-6, "us" }, { 1e-9, "ns" } },
  B = { { 1 << 30, "GiB" }, { 1 << 20, "MiB" }, { 1 << 10, "KiB" }, { 1, "B" } },
}

local function value_of(figure)
  return type(figure) == "table" and figure.median or figure
end

local function show(figure, unit)
  local value, scale = value_of(figure), { 1, unit }
  for _, candidate in ipairs(SCALES[unit] or {}) do
    scale = candidate
    if math.abs(value) >= candidate[1] then
      break
    end
  end
  value = value / scale[1]
  local text = (math.abs(value) >= 100 and "%.0f %s" or "%.3g %s"):format(value, scale[2])
  return type(figure) == "table" and ("%s +-%.0f%%"):format(text, figure.spread * 100) or text
end

--- A shared machine's speed drifts, so each run is compared with the peer's in the same round.
local function ratio(ours, peer)
  if type(ours) ~= "table" or type(peer) ~= "table" or not ours.rounds or not peer.rounds then
    return value_of(ours) / value_of(peer)
  end
  local ratios = {}
  for round, value in ipairs(ours.rounds) do
    ratios[round] = value / peer.rounds[round]
  end
  return summarise(ratios).median
end

--- Prints one line: { name, ours, peer, peer_name, unit, at_most or at_least }. `ours` and `peer`
--- are figures or numbers, and `unit` is "s" (the default), "B" or any other label. The bound, if
--- any, is on ours / peer, or on ours itself when there is no peer.
function harness.report(row)
  local unit, bound = row.unit or "s", row.at_most or row.at_least
  local judged = ratio(row.ours, row.peer or 1)
  local target, verdict = "", ""
  if bound then
    local met = row.at_most and judged <= bound or row.at_least and judged >= bound
    target = (row.at_most and "<=" or ">=")
      .. (row.peer and ("%.3gx"):format(bound) or show(bound, unit))
    verdict = met and "met" or "MISSED"
  end
  print(ROW:format(row.name .. (row.peer_name and " / " .. row.peer_name or ""),
    show(row.ours, unit), row.peer and show(row.peer, unit) or "",
    row.peer and ("%.3gx"):format(judged) or "", target, verdict))
  io.stdout:flush()
end

--- Prints why a line is absent.
function harness.skip(name, reason)
  print(("%-52s skipped: %s"):format(name, reason))
end

--- True if the program is on PATH; otherwise prints that the line `name` is skipped.
function harness.has_program(name, program)
  local found = select(2, support.shell("command -v " .. support.quote(program))) == 0
  if not found then
    harness.skip(name, "needs the program " .. program)
  end
  return found
end

--- The words that run a program of another Debian release, which `make bench` has fetched. Without it, prints
--- that the line `name` is skipped.
function harness.fetched(name, program)
  local list <close> = io.open(("%s/%s/command"):format(os.getenv("PERFBPF_PEERS") or "", program))
  if not list then
    return harness.skip(name, ("needs %s, which make bench fetches on Debian"):format(program))
  end
  local words = {}
  for word in list:lines() do
    words[#words + 1] = word
  end
  return words
end

local MOUNT_TRACEFS = "{ [ -e /sys/kernel/tracing/events ] || mount -t tracefs none /sys/kernel/tracing; }"
  .. " && mount -t tmpfs none /sys/kernel/debug && mkdir /sys/kernel/debug/tracing"
  .. " && mount -t tracefs none /sys/kernel/debug/tracing"

--- bpftrace needs tracefs, and ply needs it under debugfs. Runs this benchmark again in a mount
--- namespace that has both, and gives true; there it gives false.
function harness.reran_with_tracefs()
  local again = ("%s && PERFBPF_TRACEFS=1 exec %s %s"):format(MOUNT_TRACEFS, harness.LUA, arg[0])
  return not os.getenv("PERFBPF_TRACEFS") and assert(os.execute("unshare -m sh -c " .. support.quote(again)))
end

--- Samples and reports one line. As harness.report, but `ours` and `peer` are sides; `field` picks
--- from sides that give tables ("seconds" by default), `runs` is as for harness.sample, and `needs`
--- names a program that the peer cannot do without. Gives the samples.
function harness.compare(row)
  if row.needs and not harness.has_program(row.name, row.needs) then
    return nil
  end
  local samples = harness.sample({ ours = row.ours, peer = row.peer }, row.runs)
  local line = setmetatable({}, { __index = row })
  for side, figure in pairs(samples) do
    line[side] = figure.median and figure or figure[row.field or "seconds"]
  end
  harness.report(line)
  return samples
end

return harness
