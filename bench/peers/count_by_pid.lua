-- The script whose start-up is timed: it counts a command's system calls by pid.
local pb = require "perfbpf"
local k = pb.kernel

local child <close> = assert(pb.spawn { arg[1] })
local counts = assert(pb.map { type = "hash", key = "u32", value = "u64", max_entries = 4096 })
assert(pb.probe("raw_syscalls:sys_enter", function() counts:add(k.pid(), 1) end, child))
child:wait()
for pid, count in pairs(counts) do
  print(("@[%d]: %d"):format(pid, count))
end
