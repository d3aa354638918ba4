-- locale_tour.lua LOCALE: prints what many calls give in that locale, which must not depend on it.
assert(os.setlocale(arg[1]))
local pb = require "perfbpf"
local own_half = ("%.1f"):format(0.5)

local function in_own_locale()
  assert(("%.1f"):format(0.5) == own_half, "the script has lost its locale")
  return 1
end

--- For what holds measured numbers.
local function shape(value)
  return (tostring(value):gsub("%d+", "0"):gsub(" +", " "))
end

pb.on_note = in_own_locale

local child <close> = pb.spawn { "sleep", 60.5, env = { B = 0.25, a = 1 } }
print(child.command[2], child:kill "int", child:wait())
print(pb.spawn({ "no-such-program" }))
print(pb.spawn({ "true", cwd = "/no/such/place" }))
print(pcall(pb.spawn, { "true", STDIN = "x" }))
in_own_locale()

print(pb.attr "MINOR-FAULTS", pb.attr "L1-ICACHE-LOAD-MISSES", #pb.list "MINOR*")
local attr = pb.attr "cs"
attr.sample_type = "IP|TID|time"
print(attr, pb.timer(0.5, print))
print(select(2, pb.attr "uprobe:/no/such/file:main"))

local metrics = pb.metrics { labels = { ratio = 0.5, Zone = "b", area = "a" } }
  :gauge("load", { a = 0.25, B = 1.5, [2.5] = 1 }):gauge("own", in_own_locale)
  :histogram("time", { [3] = 2 }, { scale = 1e-3 })
print(metrics)
pb.histogram { [{ bucket = 1, disk = "a", at = 0.5 }] = 1, [{ bucket = 2, disk = "B", at = 0.5 }] = 1 }

print(shape(pb.stat("cs", { command = { "true" } })):match("\n[^\n]*elapsed"))
pb.stat("cs", in_own_locale)
local timed = pb.stat("CPUs_utilized", { duration = 0 }, { interval = 1, on_interval = in_own_locale })
print(shape(timed.intervals[1]):match("^%S+"), timed:json():match('"scale":1e%-06'),
  shape(timed:csv()):match("\n0%.0,"))
local compared = pb.compare("cs", { in_own_locale, in_own_locale }, { runs = 2 })
print(#compared.failures, shape(compared:json()):match('"elapsed":0%.0'),
  shape(compared):match("0%.0 [num]?s") ~= nil)
print(coroutine.resume(coroutine.create(pb.stat), "cs", in_own_locale, { STRICT = true }))
in_own_locale()
local resume = coroutine.wrap(pb.stat)
resume("cs", coroutine.yield)
in_own_locale()
print(resume().ended)
pb.open("sched:sched_process_fork:u"):close()
pb.run { pb.timer(0.001, function() return in_own_locale() and pb.STOP end) }

local profile = pb.profile("page-faults:u", { command = { "true" } })
print(profile:svg():match('="[%d.]+,%d+"'), shape(profile):match("0.0%%"))
local memory = pb.memory("page-faults:u", { command = { "true" } })
print(memory:svg():match('="[%d.]+,%d+"'), shape(memory):match("0.0%%"))
print(pb.map { type = "RINGBUF", size = 4096 }.type)

local object <close> = assert(pb.load { source = "int twice = HALF * 2;", defines = { HALF = 0.5 } })
print(object.globals.twice)
in_own_locale()
