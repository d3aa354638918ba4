-- How long threads wait for a CPU: perfbpf examples/runqlat.lua -- make -j8
local since = pb.table { max_keys = 65536 } -- for the target's threads that are off the CPU
local waits = pb.hist { unit = "ns" }

-- Other tasks wake the target's threads and hand them the CPU, so both functions run for every task.
assert(pb.probe({ "rawtracepoint:sched_wakeup", "rawtracepoint:sched_wakeup_new" }, function(ctx)
  local is_born = k.probe() == "rawtracepoint:sched_wakeup_new" and k.in_target()
  if is_born or since[ctx.p] then since[ctx.p] = k.time() end -- its sleep is no wait
end, target, { filter = false }))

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
