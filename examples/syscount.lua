-- System calls by program and name: perfbpf examples/syscount.lua -- ls /tmp
local calls = assert(pb.count("raw_syscalls:sys_enter", function(ctx)
  return k.comm(), k.name("syscall", ctx.id)
end, target, { keys = { "comm", "syscall" } }))
print(calls:top(20))
