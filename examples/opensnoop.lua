-- Each file that is opened, and the descriptor or the error: perfbpf examples/opensnoop.lua -- ls /tmp
local ROW = "%-8s %-16s %-8s %s"

print(ROW:format("PID", "COMM", "RESULT", "PATH"))
assert(pb.trace("syscalls:sys_exit_open*", function(ctx)
  if ctx.filename then -- open_by_handle_at has none
    local result = ctx.ret < 0 and k.name("errno", ctx.ret) or ctx.ret
    print(ROW:format(k.pid(), k.comm(), result, k.user_string(ctx.filename)))
  end
end, target))
