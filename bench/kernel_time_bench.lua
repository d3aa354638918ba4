-- The kernel's time for a run of some programs, written in Lua, for bpftrace and, without aggregations, in C.
local calls = require "bench.calls"
local core = require "perfbpf.native"
local harness = require "bench.harness"
local pb = require "perfbpf"

local k = pb.kernel
local COUNT, RUNS = 200000, 15

if not harness.has_program("kernel time", "bpftrace") or harness.reran_with_tracefs() then
  return
end

local counts = assert(pb.map { type = "hash", key = "u64", value = "u64", max_entries = 4096 })
local buckets = assert(pb.map { type = "array", key = "u32", value = "u64", max_entries = 64 })
local callers = assert(pb.map {
  type = "hash", max_entries = 4096, key = { { "tid", "u32" }, { "comm", "char[16]" } },
  value = { { "last", "u64" }, { "total", "u64" }, { "longest", "u64" } },
})

local hits, hits_by_key, sizes, sizes_by_name = pb.count(), pb.count(), pb.hist(), pb.hist()

local SHAPES = {
  {
    name = "count", bpftrace = "@[args->pid & 255] = count()",
    lua = function(ctx) counts:add(ctx.pid & 255, 1) end,
  },
  {
    name = "histogram", bpftrace = "@ = hist((args->pid & 0xfffff) * 37 / 10)",
    lua = function(ctx) buckets:add(k.log2((ctx.pid & 0xfffff) * 37 // 10), 1) end,
  },
  {
    name = "record",
    bpftrace = "$now = nsecs; $gap = $now - @last[tid, comm]; @last[tid, comm] = $now; "
      .. "@total[tid, comm] = sum($gap); @longest[tid, comm] = max($gap)",
    lua = function()
      local gaps = callers:ensure { tid = k.tid(), comm = k.comm() }
      if gaps then
        local now = k.time()
        local gap = now - gaps.last
        gaps.last, gaps.total = now, gaps.total + gap
        if gap > gaps.longest then
          gaps.longest = gap
        end
      end
    end,
  },
  { name = "pb.count", bpftrace = "@ = count()", lua = function() hits:add() end },
  {
    name = "pb.count by key", bpftrace = "@[args->pid & 255] = count()",
    lua = function(ctx) hits_by_key:add(ctx.pid & 255) end,
  },
  {
    name = "pb.hist", bpftrace = "@ = hist((args->pid & 0xfffff) * 37 / 10)",
    lua = function(ctx) sizes:add((ctx.pid & 0xfffff) * 37 // 10) end,
  },
  {
    name = "pb.hist by comm", bpftrace = "@[comm] = hist((args->pid & 0xfffff) * 37 / 10)",
    lua = function(ctx) sizes_by_name:add(k.comm(), (ctx.pid & 0xfffff) * 37 // 10) end,
  },
}

harness.module("program_times").enable()
-- Holds the tracepoint, whose last close takes a tenth of a second.
local held <close> = assert(pb.open(calls.TRACEPOINT))

--- The first program after the id `known` that has run.
local function running_program(known)
  for _, id in ipairs(assert(core.bpf_program_ids())) do
    local program <close> = id > known and core.bpf_program_by_id(id) or nil
    local info = program and core.bpf_program_info(program)
    if info and info.run_count > 0 then
      return info
    end
  end
end

--- `attach` gives what holds a new program, which does its work for one pid.
local function per_run(attach)
  return function()
    local child <close>, finish = calls.spawn(COUNT)
    local known = math.max(0, table.unpack((assert(core.bpf_program_ids()))))
    local _ <close> = attach(child.pid)
    local before, deadline = nil, harness.now() + 20
    while not before do
      assert(harness.now() < deadline, "the program was never attached")
      calls.untraced(1)
      before = running_program(known)
    end
    finish()
    local after = running_program(known)
    assert(after.id == before.id and after.run_count - before.run_count >= COUNT)
    return (after.run_time_ns - before.run_time_ns) / (after.run_count - before.run_count) / 1e9
  end
end

local function in_lua(shape, event)
  return function(pid)
    return assert(pb.probe(event, function(ctx)
      if k.pid() == pid then
        shape.lua(ctx)
      end
    end, nil, { count = false }))
  end
end

local function in_c(shape)
  return function(pid)
    local object = assert(pb.load { path = harness.peer("shapes.bpf.o"), constants = { traced_pid = pid } })
    assert(object.programs[shape.name]:attach())
    return object
  end
end

local function in_bpftrace(shape)
  return function(pid)
    local script = ("tracepoint:%s /pid == %d/ { %s }"):format(calls.TRACEPOINT, pid, shape.bpftrace)
    local tool =
      assert(pb.spawn({ "bpftrace", "-e", script }, { stdout = "/dev/null", stderr = "/dev/null" }))
    assert(tool:start())
    return tool
  end
end

-- By default a Lua function runs from the raw tracepoint, where it copies the call's arguments itself. For
-- clang's program the kernel does that, outside the time that it measures. An attr field asks for the same.
local PERF_EVENT = { calls.TRACEPOINT, sample_period = 1 }

for _, shape in ipairs(SHAPES) do
  local has_c = not shape.name:find("^pb%.")
  local got = harness.sample({
    lua = per_run(in_lua(shape, calls.TRACEPOINT)),
    bpftrace = per_run(in_bpftrace(shape)),
    lua_on_event = has_c and per_run(in_lua(shape, PERF_EVENT)) or nil,
    clang = has_c and per_run(in_c(shape)) or nil,
  }, RUNS)
  local name = "kernel time, " .. shape.name
  if has_c then
    harness.report {
      name = name, ours = got.lua_on_event, peer = got.clang, peer_name = "clang -O2", at_most = 1.1,
    }
  end
  harness.report { name = name, ours = got.lua, peer = got.bpftrace, peer_name = "bpftrace", at_most = 1 }
end

held:close() -- or the raw tracepoint's side would pay for both

local function per_call(attach)
  return function()
    local child <close>, finish = calls.spawn(COUNT)
    local _ <close> = attach(child.pid)
    return finish()
  end
end

local got = harness.sample({
  raw = per_call(in_lua(SHAPES[1], calls.TRACEPOINT)), event = per_call(in_lua(SHAPES[1], PERF_EVENT)),
}, RUNS)
harness.report {
  name = "a counted call, on the raw tracepoint", ours = got.raw, peer = got.event, peer_name = "perf event",
}
