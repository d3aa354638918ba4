-- Each thread's last-level cache references and misses: lua5.4 examples/llcstat.lua sort big.txt
local pb = require "perfbpf"
local k = pb.kernel

local child <close> = assert(pb.spawn(#arg > 0 and { table.unpack(arg) } or { "ls", "/" }))
local threads = assert(pb.map {
  type = "hash", max_entries = 16384, key = { { "tid", "u32" }, { "comm", "char[16]" } },
  value = { { "references", "u64" }, { "misses", "u64" } },
})

local function count(event, field)
  return pb.probe({ event, sample_period = event:find("faults") and 1 or 1009 }, function(ctx)
    threads:add({ tid = k.tid(), comm = k.comm() }, { [field] = ctx.sample_period })
  end, child)
end

local references, misses, refusal
for _, choice in ipairs {
  { all = "LLC-loads", missed = "LLC-load-misses", are = "the last-level cache" },
  { all = "cache-references", missed = "cache-misses", are = "this CPU has no LLC events; L2 or L1D" },
  { all = "page-faults", missed = "major-faults", are = "page faults stand in for cache events" },
} do
  references, refusal = count(choice.all, "references")
  if references then misses, refusal = count(choice.missed, "misses") end
  if misses then
    print(("%s and %s: %s"):format(choice.all, choice.missed, choice.are))
    break
  end
  if references then references:close() end
end
assert(misses, refusal)
child:wait()

print(("%-8s %-16s %12s %12s %7s"):format("TID", "COMM", "REFERENCES", "MISSES", "HIT%"))
for thread, sum in pairs(threads) do
  local hits = 100 * math.max(sum.references - sum.misses, 0) / math.max(sum.references, 1)
  print(("%-8d %-16s %12d %12d %7.2f")
    :format(thread.tid, thread.comm, sum.references, sum.misses, hits))
end
