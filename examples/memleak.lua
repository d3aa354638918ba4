-- Memory that was allocated and not freed, by stack: perfbpf examples/memleak.lua -p PID -d 60
assert(target.command or target.pid, "give a command after --, or -p PID")
local blocks = pb.table { max_keys = 1 << 18 }
local resizing = pb.table() -- by thread: the size of the block that realloc was given

local function key(address) return address ~ k.pid() << 42 end -- processes share addresses

local function allocated(address, size)
  if address ~= 0 then blocks[key(address)] = { size = size, stack = k.user_stack() } end
end

-- Following children would put a breakpoint in every process's malloc.
local function on(events, fn) assert(pb.probe(events, fn, target, { inherit = false })) end

-- A block is forgotten before it is freed, as another thread may be given its address at once.
on("uprobe:libc:free", function() blocks[key(k.arg(1))] = nil end)
on("uprobe:libc:realloc", function()
  local block = blocks[key(k.arg(1))]
  resizing[k.tid()] = block and block.size
  blocks[key(k.arg(1))] = nil
end)
on("uretprobe:libc:realloc", function()
  local old_size, has_failed = resizing[k.tid()], k.retval() == 0 and k.arg(2) ~= 0
  resizing[k.tid()] = nil
  if has_failed and old_size then allocated(k.arg(1), old_size) else allocated(k.retval(), k.arg(2)) end
end)
on({ "uretprobe:libc:malloc", "uretprobe:libc:valloc" }, function() allocated(k.retval(), k.arg(1)) end)
on("uretprobe:libc:calloc", function() allocated(k.retval(), k.arg(1) * k.arg(2)) end)
on({ "uretprobe:libc:aligned_alloc", "uretprobe:libc:memalign" }, function()
  allocated(k.retval(), k.arg(2))
end)
on("uretprobe:libc:posix_memalign", function()
  if k.signed(k.retval()) == 0 then allocated(k.user_read("u64", k.arg(1)) or 0, k.arg(3)) end
end)
assert(pb.run { target })

local leaks = pb.sum { unit = "bytes" }
for _, block in pairs(blocks) do leaks:add(block.stack, block.size) end
print(leaks:top(10))
