-- Each thread's last-level cache references and misses: lua5.4 examples/llcstat.lua sort big.txt
local pb = require "perfbpf"
local k = pb.kernel

local child <close> = assert(pb.spawn(#arg > 0 and { table.unpack(arg) } or { "ls", "/" }))
local threads = assert(pb.map {
  type = "hash", max_entries = 16384, key = { { "tid", "u32" }, { "comm", "char[16]" } },
  value = { { "references", "u64" }, { "misses", "u64" } },
})

local function count(event, period, field)
  return pb.probe({ event, sample_period = period }, function(ctx)
    threads:add({ tid = k.tid(), comm = k.comm() }, { [field] = ctx.sample_period })
  end, child)
end

local references <close> = count("cache-references", 1009, "references")
if not (references and count("cache-misses", 1009, "misses")) then
  if references then references:close() end
  print("No cache events here: page faults stand in for references, and major faults for misses.")
  assert(count("page-faults", 1, "references"))
  assert(count("major-faults", 1, "misses"))
end
child:wait()

print(("%-8s %-16s %12s %12s %7s"):format("TID", "COMM", "REFERENCES", "MISSES", "HIT%"))
for thread, sum in pairs(threads) do
  local hits = 100 * math.max(sum.references - sum.misses, 0) / math.max(sum.references, 1)
  print(("%-8d %-16s %12d %12d %7.2f")
    :format(thread.tid, thread.comm, sum.references, sum.misses, hits))
end
