-- The pthread locks that threads had to wait for, by lock and stack: perfbpf examples/locks.lua -p PID -d 10
local has_waited = pb.table() -- by thread, while it is taking a lock
local waits = pb.hist { keys = { "lock" }, unit = "ns" }

-- Following children would put a breakpoint in the locks of every process.
local function on_locks(kind, fn)
  local prefix = kind .. ":libc:pthread_"
  local events = { prefix .. "mutex_lock", prefix .. "rwlock_rdlock", prefix .. "rwlock_wrlock" }
  assert(pb.probe(events, fn, target, { inherit = false }))
end

on_locks("uprobe", function() has_waited[k.tid()] = false end)

-- A lock that is free is taken without a system call.
assert(pb.probe("syscalls:sys_enter_futex", function()
  if has_waited[k.tid()] == false then has_waited[k.tid()] = true end
end, target))

on_locks("uretprobe", function()
  if has_waited[k.tid()] then waits:add(k.name("user_symbol", k.arg(1)), k.user_stack(), k.duration()) end
  has_waited[k.tid()] = nil
end)

assert(pb.run { target })
print(waits:top(10))
