-- PostgreSQL's slow queries as they end, and then the latency of all, from its USDT probes:
-- perfbpf examples/querylat.lua [MILLISECONDS [PROGRAM]] -p POSTMASTER
local SLOW = assert(math.tointeger(arg[1] or 100), "give whole milliseconds") * 1000000
local PROBE = ("usdt:%s:postgresql:"):format(arg[2] or "postgres")
local ROW = "%-8s %8s  %s"
local started, latency = pb.table(), pb.hist { unit = "ns" }
if target.pid then target.children = true end -- the sessions that are open already

assert(pb.probe(PROBE .. "query__start", function() started[k.tid()] = k.time() end, target))

assert(pb.probe(PROBE .. "query__done", function()
  local start = started[k.tid()]
  if not start then return end
  started[k.tid()] = nil
  local duration = k.time() - start
  latency:add(duration)
  if duration >= SLOW then print(ROW:format(k.pid(), duration // 1000000, k.user_string(k.arg(1)))) end
end, target))

-- A query that fails is never done.
assert(pb.probe("rawtracepoint:sched_process_exit", function() started[k.tid()] = nil end))

print(ROW:format("PID", "MS", "QUERY"))
assert(pb.run { target })
print(latency)
