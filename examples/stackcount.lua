-- Counts the stacks that lead to an event: lua5.4 examples/stackcount.lua uprobe:libc:malloc ls
local pb = require "perfbpf"
local k = pb.kernel

local event = arg[1] or "page-faults"
local child <close> = assert(pb.spawn(#arg > 1 and { table.unpack(arg, 2) } or { "ls", "/" }))
local symbols <close> = assert(pb.symbols(child))
local stacks = assert(pb.map { type = "stack_trace", max_entries = 16384, depth = 32 })
local counts = assert(pb.map {
  type = "hash", key = { { "pid", "u32" }, { "stack", "s32" } }, value = "u64", max_entries = 16384,
})

local link <close> = assert(pb.probe(event, function()
  counts:add({ pid = k.pid(), stack = k.user_stack(stacks) }, 1)
end, child))
child:wait()

local rows = {}
for key, count in pairs(counts) do
  rows[#rows + 1] = { pid = key.pid, stack = key.stack, count = count }
end
table.sort(rows, function(a, b) return a.count > b.count end)
for index = 1, math.min(#rows, 10) do
  local row = rows[index]
  print(("%d x %s in process %d"):format(row.count, event, row.pid))
  for _, address in ipairs(row.stack >= 0 and stacks:get(row.stack) or {}) do
    if address ~= 0 then
      print("    " .. symbols:format(address, row.pid))
    end
  end
end
print(("%d stacks, %d dropped"):format(#rows, link:stats().dropped))
