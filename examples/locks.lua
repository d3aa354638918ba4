-- The pthread locks that threads had to wait for, by lock and stack: perfbpf examples/locks.lua -p PID -d 10
local last_futex = assert(pb.map { type = "lru_hash", key = "u32", value = "u64" }) -- by thread
local waits = pb.hist { keys = { "lock", "stack" }, unit = "ns" }

assert(pb.probe("syscalls:sys_enter_futex", function() last_futex:set(k.tid(), k.time()) end, target))

-- A lock that is free is taken without a system call.
assert(pb.probe({
  "uretprobe:libc:pthread_mutex_lock", "uretprobe:libc:pthread_rwlock_rdlock",
  "uretprobe:libc:pthread_rwlock_wrlock",
}, function()
  local duration = k.duration()
  if (last_futex:get(k.tid()) or 0) > k.time() - duration then
    waits:add(k.name("user_symbol", k.arg(1)), k.user_stack(), duration)
  end
end, target, { inherit = false })) -- following children would slow the locks of every process

assert(pb.run { target })
print(waits:top(10))
