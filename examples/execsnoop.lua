-- Shows each program that a command starts: lua5.4 examples/execsnoop.lua make
local pb = require "perfbpf"
local k = pb.kernel

local child <close> = assert(pb.spawn(#arg > 0 and { table.unpack(arg) } or { "env", "ls", "/" }))
local execs = assert(pb.map { type = "ringbuf", size = 1 << 20, data = {
  { "pid", "u32" }, { "path", "char[128]" },
} })

assert(pb.probe("sched:sched_process_exec", function(ctx)
  execs:output { pid = k.pid(), path = ctx.filename }
end, child))

local reader <close> = assert(execs:reader())
reader:on("sample", function(record)
  print(("%-8d %s"):format(record.data.pid, record.data.path))
end)
print(("%-8s %s"):format("PID", "PROGRAM"))
pb.run { reader, child }
print(("%d programs, %d lost"):format(reader:stats().records, reader:stats().lost))
