-- The script whose start-up is timed: it counts a command's system calls by pid.
local pb = require "perfbpf"

local counts = assert(pb.count("raw_syscalls:sys_enter", pb.kernel.pid, { command = { arg[1] } }))
for _, row in ipairs(counts:rows()) do
  print(("@[%d]: %d"):format(row[1], row.value))
end
