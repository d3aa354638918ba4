-- The stacks that lead to an event most often, and a flame graph of them all if a file is named:
-- perfbpf examples/stackcount.lua uprobe:libc:malloc [OUTPUT.svg] -- ls
local event, output = arg[1] or "page-faults", arg[2]

local stacks = assert(pb.count(event, function() return k.comm(), k.stack(), k.user_stack() end, target))
print(stacks:top(10))
if output then assert(stacks:save(output, { title = event })) end
