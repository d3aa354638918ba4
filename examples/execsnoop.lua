-- Each program that starts, with up to 1,000 bytes of arguments: perfbpf examples/execsnoop.lua -- make
local ROW = "%-8s %-16s %s"

-- The arguments lie end to end with NULs between them, which a line shows as \x00.
local function print_spaced(line) print((line:gsub("\\x00", " "))) end

print(ROW:format("PID", "PARENT", "COMMAND"))
assert(pb.trace("rawtracepoint:sched_process_exec", function()
  local task = k.current()
  local length = math.min(task.mm.arg_end - task.mm.arg_start - 1, 1000)
  print(ROW:format(k.pid(), task.real_parent.comm, k.user_bytes(task.mm.arg_start, length)))
end, target, { output = print_spaced }))
