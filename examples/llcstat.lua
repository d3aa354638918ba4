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

local refusal
for _, choice in ipairs {
  { all = "LLC-loads", missed = "LLC-load-misses", period = 1009, meaning = "the last-level cache" },
  { all = "cache-references", missed = "cache-misses", period = 1009,
    meaning = "this CPU has no LLC events, and these are L2 or L1D" },
  { all = "page-faults", missed = "major-faults", period = 1,
    meaning = "page faults stand in, as there are no cache events here" },
} do
  local references
  references, refusal = count(choice.all, choice.period, "references")
  if references then
    refusal = select(2, count(choice.missed, choice.period, "misses"))
    if not refusal then
      print(("%s and %s: %s"):format(choice.all, choice.missed, choice.meaning))
      break
    end
    references:close()
  end
end
assert(not refusal, refusal)
child:wait()

print(("%-8s %-16s %12s %12s %7s"):format("TID", "COMM", "REFERENCES", "MISSES", "HIT%"))
for thread, sum in pairs(threads) do
  local hits = 100 * math.max(sum.references - sum.misses, 0) / math.max(sum.references, 1)
  print(("%-8d %-16s %12d %12d %7.2f")
    :format(thread.tid, thread.comm, sum.references, sum.misses, hits))
end
