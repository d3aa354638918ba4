-- Whole runs on /bin/true over hundreds of events, against bpftrace on a single tracepoint.
local harness = require "bench.harness"

local BPFTRACE = "tracepoint:raw_syscalls:sys_enter /pid == cpid/ { @[pid] = count(); }"

if not harness.has_program("many probes", "bpftrace") or harness.reran_with_tracefs() then
  return
end

--- A side that runs a command, which must print the text.
local function side(expected, arguments)
  return function()
    os.execute("sleep 1.2") -- or it would wait for, or gain from, what the last run left in the kernel
    local result = harness.command(arguments)
    assert(result.output:find(expected, 1, true), result.output)
    return result.seconds
  end
end

local function counting(events, one_that_fires)
  return side(one_that_fires, { harness.LUA, "bench/peers/count_by_probe.lua", events, "/bin/true" })
end

local CALLS, FUNCTIONS = "syscalls:sys_enter_*", "uprobe:libc:*get*"
local figures = harness.sample({
  [CALLS] = counting(CALLS, "sys_enter_exit_group"), [FUNCTIONS] = counting(FUNCTIONS, "getrlimit"),
  peer = side("@[", { "bpftrace", "-e", BPFTRACE, "-c", "/bin/true" }),
}, 7)
for _, row in ipairs { { name = CALLS, at_most = 0.3 }, { name = FUNCTIONS, at_most = 0.7 } } do
  harness.report {
    name = row.name .. ": whole run", peer_name = "bpftrace on one", ours = figures[row.name],
    peer = figures.peer, at_most = row.at_most,
  }
end
