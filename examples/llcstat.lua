-- Each thread's last-level cache references and misses: perfbpf examples/llcstat.lua -- sort big.txt
local references, misses = pb.sum(), pb.sum()

local function count(event, sums)
  return pb.probe({ event, sample_period = event:find("faults") and 1 or 1009 }, function(ctx)
    sums:add(k.tid(), k.comm(), ctx.sample_period)
  end, target)
end

local first, second, refusal
for _, choice in ipairs {
  { all = "LLC-loads", missed = "LLC-load-misses", are = "the last-level cache" },
  { all = "cache-references", missed = "cache-misses", are = "this CPU has no LLC events; L2 or L1D" },
  { all = "page-faults", missed = "major-faults", are = "page faults stand in for cache events" },
} do
  first, refusal = count(choice.all, references)
  if first then second, refusal = count(choice.missed, misses) end
  if second then
    print(("%s and %s: %s"):format(choice.all, choice.missed, choice.are))
    break
  end
  if first then first:close() end
end
assert(second, refusal)
assert(pb.run { target })

misses = misses:drain()
print(("%-8s %12s %12s %7s  %s"):format("TID", "REFERENCES", "MISSES", "HIT%", "COMM"))
for _, row in ipairs(references:rows()) do
  local tid, comm = row[1], row[2]
  local missed = misses:get(tid, comm) or 0
  local hits = 100 * math.max(row.value - missed, 0) / row.value
  print(("%-8d %12d %12d %7.2f  %s"):format(tid, row.value, missed, hits, pb.printable(comm)))
end
