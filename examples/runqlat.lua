-- How long threads wait for a CPU: perfbpf examples/runqlat.lua -- make -j8
local since = pb.table { max_keys = 65536 } -- for the target's threads that are off the CPU
local waits = pb.hist { unit = "ns" }

assert(pb.probe("rawtracepoint:sched_wakeup_new", function(ctx) since[ctx.p] = k.time() end, target))

-- Other tasks wake the target's threads and hand them the CPU, so these two run for every task.
assert(pb.probe("rawtracepoint:sched_wakeup", function(ctx)
  if since[ctx.p] then since[ctx.p] = k.time() end -- until now it slept
end))

assert(pb.probe("rawtracepoint:sched_switch", function(ctx)
  local is_idle, has_exited = ctx.prev.pid == 0, ctx.prev.exit_state ~= 0
  if k.in_target() and not (is_idle or has_exited) then since[ctx.prev] = k.time() end
  local start = since[ctx.next]
  if start then
    waits:add(k.time() - start)
    since[ctx.next] = nil
  end
end, target, { filter = false }))

assert(pb.run { target })
print(waits)
