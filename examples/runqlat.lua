-- How long a command's threads wait for a CPU: lua5.4 examples/runqlat.lua make
local pb = require "perfbpf"
local k = pb.kernel
local WAITING, EXITED = 0xff, 0x30 -- bits of a task's state

local child <close> = assert(pb.spawn(#arg > 0 and { table.unpack(arg) } or { "sleep", "0.1" }))
-- For each of the command's threads, when it became runnable; 0 while it runs or sleeps.
local since = assert(pb.map { type = "hash", key = "u32", value = "u64", max_entries = 65536 })
local waits = assert(pb.map { type = "array", key = "u32", value = "u64", max_entries = 64 })

assert(pb.probe("sched:sched_wakeup_new", function(ctx) since:set(ctx.pid, k.time()) end, child))

-- Other tasks wake the command's threads and hand them the CPU, so these run for every task.
assert(pb.probe("sched:sched_wakeup", function(ctx)
  if since:get(ctx.pid) then
    since:set(ctx.pid, k.time())
  end
end))

assert(pb.probe("sched:sched_switch", function(ctx)
  if ctx.prev_state & EXITED ~= 0 then
    since:delete(ctx.prev_pid)
  elseif k.in_target() then
    since:set(ctx.prev_pid, ctx.prev_state & WAITING == 0 and k.time() or 0)
  end
  local runnable = since:get(ctx.next_pid)
  if runnable and runnable > 0 then
    waits:add(k.log2((k.time() - runnable) // 1000), 1)
    since:set(ctx.next_pid, 0)
  end
end, child, { filter = false }))

child:wait()
pb.histogram(waits, { title = "run queue latency", unit = "us" })
