-- What the kernel's types add to a script's start-up and memory.
local harness = require "bench.harness"

local described <close> = io.open("/sys/kernel/btf/vmlinux")
if not described then
  return harness.skip("task_struct's fields", "needs a kernel with BTF")
end

-- It attaches nothing: closing a tracepoint takes so long that it would hide any difference.
local SCRIPT = [[
local pb = require "perfbpf"
local k = pb.kernel
local counts = assert(pb.map { type = "hash", key = "u32", value = "u64", max_entries = 16 })
local program = assert(pb.program("raw_tracepoint", function() counts:add(%s, 1) end))
assert(program:run())
for key in pairs(counts) do return print(key) end
error "nothing was counted"
]]

local ROWS = { { name = "start-up", field = "seconds" }, { name = "memory", field = "peak", unit = "B" } }

local function counting_by(key)
  return { harness.LUA, "-e", SCRIPT:format(key) }
end

local figures = harness.sample({
  plain = counting_by "k.pid()",
  task = counting_by "k.current().real_parent.tgid + k.current().mm.exe_file.f_inode.i_ino % 2",
  cast = counting_by 'k.cast("struct task_struct", k.task()).real_parent.tgid',
}, 31)
for _, side in ipairs { { "task", "k.current()" }, { "cast", "k.cast" } } do
  for _, row in ipairs(ROWS) do
    harness.report {
      name = ("fields through %s: %s"):format(side[2], row.name), peer_name = "no types", at_most = 1.5,
      unit = row.unit, ours = figures[side[1]][row.field], peer = figures.plain[row.field],
    }
  end
end
