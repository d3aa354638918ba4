-- Memory that was allocated and not freed, by stack: perfbpf examples/memleak.lua -p PID -d 60
assert(target.command or target.pid, "give a command after --, or -p PID")
local blocks = pb.table { max_keys = 1 << 18 }
local resizing = pb.table() -- by thread: the size of the block that realloc was given

local function key(address) return address ~ k.pid() << 42 end -- processes share addresses

-- Following children would put a breakpoint in the malloc of every process.
local function on_libc(kind, names, fn)
  local events = {}
  for index, name in ipairs(names) do events[index] = kind .. ":libc:" .. name end
  assert(pb.probe(events, fn, target, { inherit = false }))
end

-- A block is forgotten before it is freed, as another thread may be given its address at once.
on_libc("uprobe", { "free", "realloc" }, function()
  local block = blocks[key(k.arg(1))]
  if k.probe():find(":realloc") then resizing[k.tid()] = block and block.size end
  blocks[key(k.arg(1))] = nil
end)

local ALLOCATORS = { "malloc", "calloc", "realloc", "posix_memalign", "aligned_alloc", "memalign", "valloc" }
on_libc("uretprobe", ALLOCATORS, function()
  local name, address, size = k.probe(), k.retval(), k.arg(1)
  if name:find(":calloc") then
    size = k.arg(1) * k.arg(2)
  elseif name:find(":realloc") then
    size = k.arg(2)
    if address == 0 and size ~= 0 then address, size = k.arg(1), resizing[k.tid()] end -- it failed
    resizing[k.tid()] = nil
  elseif name:find(":posix_memalign") then
    address, size = k.signed(address) == 0 and k.user_read("u64", k.arg(1)) or 0, k.arg(3)
  elseif name:find("align") then
    size = k.arg(2)
  end
  if address ~= 0 and size then blocks[key(address)] = { size = size, stack = k.user_stack() } end
end)
assert(pb.run { target })

local leaks = pb.sum { unit = "bytes" }
for _, block in pairs(blocks) do leaks:add(block.stack, block.size) end
print(leaks:top(10))
