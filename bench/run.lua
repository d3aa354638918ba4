-- run.lua FILE...: names the machine, then runs each benchmark in a process of its own.
local harness = require "bench.harness"
local needs = require "spec.support.needs"
local support = require "spec.support"

local function first_line(command)
  return support.shell(command):match("[^\n]*")
end

local cpu = support.shell("LC_ALL=C lscpu"):match("Model name:%s*([^\n]+)") or "unknown CPU"
print(("%s, %s CPUs, %s hardware counters, %s"):format(cpu, first_line("nproc"),
  needs.has_hardware_counters() and "with" or "no", first_line("uname -srm")))
print("Medians of 5 or more interleaved runs, +- half their range. Ratios are medians by round.\n")
print(harness.HEADING)
io.stdout:flush()

local all_ran = true
for _, path in ipairs(arg) do
  if not os.execute(support.LUA .. " " .. support.quote(path)) then
    io.stderr:write(path, " failed\n")
    all_ran = false
  end
end
os.exit(all_ran)
