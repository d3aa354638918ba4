-- How long each disk takes over a request, by operation: perfbpf examples/biolatency.lua -d 10
local is_ours, issued = pb.table(), pb.table() -- by request
local latency = pb.hist { keys = { "disk", "operation" }, unit = "ns" }

local function disk_of(request) return request.q.disk end
if assert(pb.type "struct request").fields.rq_disk then -- in older kernels
  function disk_of(request) return request.rq_disk end
end

-- Any task may issue a request that waited in a queue, so it belongs to the task that put it there.
assert(pb.probe("rawtracepoint:block_rq_insert", function(ctx)
  is_ours[ctx.rq] = k.in_target()
end, target, { filter = false }))

assert(pb.probe("rawtracepoint:block_rq_issue", function(ctx)
  local is_wanted = is_ours[ctx.rq]
  if is_wanted == nil then is_wanted = k.in_target() end
  issued[ctx.rq] = is_wanted and k.time() or nil
  is_ours[ctx.rq] = nil
end, target, { filter = false }))

-- A request completes in an interrupt, whichever task is running.
assert(pb.probe("rawtracepoint:block_rq_complete", function(ctx)
  local request, start = ctx.rq, issued[ctx.rq]
  if not start then return end
  issued[request] = nil
  local disk = disk_of(request)
  if disk then
    latency:add(disk.disk_name, k.name("enum REQ_OP_READ", request.cmd_flags & 0xff), k.time() - start)
  end
end))

assert(pb.run { target })
print(latency)
