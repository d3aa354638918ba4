-- Shows each file that a command opens: lua5.4 examples/opensnoop.lua ls /tmp
local pb = require "perfbpf"
local k = pb.kernel

local child <close> = assert(pb.spawn(#arg > 0 and { table.unpack(arg) } or { "ls", "/" }))
local paths = assert(pb.map { type = "hash", key = "u32", value = "u64", max_entries = 4096 })
local opens = assert(pb.map { type = "ringbuf", size = 1 << 22, data = {
  { "pid", "u32" }, { "result", "s32" }, { "comm", "char[16]" }, { "path", "char[256]" },
} })

assert(pb.probe("syscalls:sys_enter_openat", function(ctx)
  paths:set(k.tid(), ctx.filename)
end, child))

-- The path is read on the way out, when the kernel has surely paged it in.
assert(pb.probe("syscalls:sys_exit_openat", function(ctx)
  local path = paths:get(k.tid())
  if path then
    opens:output { pid = k.pid(), result = ctx.ret, comm = k.comm(), path = k.user_string(path) }
    paths:delete(k.tid())
  end
end, child))

local reader <close> = assert(opens:reader())
reader:on("sample", function(record)
  local open = record.data
  local fd, errno = math.max(open.result, -1), math.max(-open.result, 0)
  print(("%-8d %-16s %4d %3d %s"):format(open.pid, open.comm, fd, errno, open.path))
end)
print(("%-8s %-16s %4s %3s %s"):format("PID", "COMM", "FD", "ERR", "PATH"))
pb.run { reader, child }
print(("%d opens, %d lost"):format(reader:stats().records, reader:stats().lost))
