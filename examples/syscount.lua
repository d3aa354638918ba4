-- Counts a command's system calls: lua5.4 examples/syscount.lua ls /tmp
local pb = require "perfbpf"

local child <close> = assert(pb.spawn(#arg > 0 and { table.unpack(arg) } or { "ls", "/" }))
local calls = assert(pb.map { type = "percpu_hash", key = "s32", value = "u64" })
assert(pb.probe("raw_syscalls:sys_enter", function(ctx) calls:add(ctx.id, 1) end, child))
child:wait()

-- The names come from the kernel's headers, where those are installed.
local names = {}
local header <close> = io.open("/usr/include/x86_64-linux-gnu/asm/unistd_64.h")
  or io.open("/usr/include/asm/unistd_64.h") or io.open("/usr/include/asm-generic/unistd.h")
for name, number in (header and header:read("a") or ""):gmatch("#define __NR%d*_(%S+)%s+(%d+)") do
  names[tonumber(number)] = names[tonumber(number)] or name
end

local rows = {}
for number, count in calls:sums() do
  rows[#rows + 1] = { number = number, count = count }
end
table.sort(rows, function(a, b) return a.count > b.count end)
print(("%10s %6s %s"):format("COUNT", "NUMBER", "SYSCALL"))
for _, row in ipairs(rows) do
  print(("%10d %6d %s"):format(row.count, row.number, names[row.number] or "?"))
end
