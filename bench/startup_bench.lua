-- A script that counts a tracepoint by pid, against the same in bpftrace and in ply. Each tool starts its
-- command as soon as it has attached, so the command's own clock tells when that was.
local harness = require "bench.harness"

local NAME = "count by pid"
local BPFTRACE = "tracepoint:raw_syscalls:sys_enter /pid == cpid/ { @[pid] = count(); }"
-- ply does not know its command's pid, so it goes by the name. Neither peer follows children.
local PLY = 'tracepoint:raw_syscalls/sys_enter if (!strcmp(comm, "%s")) { @[pid] = count(); }'

if not harness.has_program(NAME, "bpftrace") or harness.reran_with_tracefs() then
  return
end

local ply = harness.fetched(NAME .. " / ply", "ply")
local TOOLS = {
  ours = function(command) return { harness.LUA, "bench/peers/count_by_pid.lua", command } end,
  bpftrace = function(command) return { "bpftrace", "-e", BPFTRACE, "-c", command } end,
  ply = ply and function(command)
    local arguments = { "-c", command, PLY:format(command:match("[^/]*$")) }
    return table.move(arguments, 1, #arguments, #ply + 1, { table.unpack(ply) })
  end,
}

local function run(arguments)
  local result = harness.command(arguments)
  assert(result.output:find("[%[{] *%d+ *[%]}]: %d+"), result.output)
  return result
end

local sides, stamp = {}, harness.peer("stamp")
for name, tool in pairs(TOOLS) do
  sides[name] = function()
    os.execute("sleep 1.2") -- or it would wait for, or gain from, what the last run left in the kernel
    local stamped = run { stamp, table.unpack(tool(stamp)) }
    os.execute("sleep 0.2")
    local result = run(tool("/bin/true"))
    result.attached = tonumber(stamped.output:match("stamp (%d+)")) / 1e9
    return result
  end
end

local figures = harness.sample(sides, 7)
for _, row in ipairs {
  { name = "start to attached", peer_name = "bpftrace", field = "attached", at_most = 0.1 },
  { name = "peak memory", peer_name = "bpftrace", field = "peak", unit = "B", at_most = 0.1 },
  { name = "whole run on /bin/true", peer_name = "bpftrace", field = "seconds", at_most = 0.5 },
  { name = "start to attached", peer_name = "ply", field = "attached", at_most = 3 },
  { name = "whole run on /bin/true", peer_name = "ply", field = "seconds", at_most = 0.2 },
} do
  if figures[row.peer_name] then
    row.name = NAME .. ": " .. row.name
    row.ours, row.peer = figures.ours[row.field], figures[row.peer_name][row.field]
    harness.report(row)
  end
end
