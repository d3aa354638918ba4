-- Filters precise samples in the kernel, and reads the fields that BPF cannot see. It shows the
-- first sample in each 2 MiB of memory: perfbpf examples/precise_samples.lua -- ls /tmp
local seen = assert(pb.map {
  type = "hash", key = { { "pid", "u32" }, { "block", "u64" } }, value = "u8", max_entries = 65536,
})

local function is_first(ctx)
  return ctx.addr > 0 and seen:set({ pid = k.pid(), block = ctx.addr >> 21 }, 1, "noexist")
end

local function attach(event, period)
  local fields = { "tid", "addr", "phys_addr", "weight", "data_src" }
  return pb.probe({ event, sample_period = period, sample_type = fields }, is_first, target)
end

local link = attach("mem-loads/ldlat=30/pp", 1009)
if not link then
  print("No precise load event here: page faults stand in, and have no weight or data source.")
  link = assert(attach("page-faults", 1))
end

local reader <close> = assert(link:reader())
reader:on("sample", function(sample)
  print(("%-8d %16x %16x %8d %s")
    :format(sample.pid, sample.addr, sample.phys_addr, sample.weight, sample.data_src.mem_lvl))
end)
print(("%-8s %16s %16s %8s %s"):format("PID", "ADDR", "PHYS_ADDR", "WEIGHT", "DATA_SRC"))
assert(pb.run { reader, target })
print(("%d samples passed the filter, %d lost"):format(reader:stats().records, reader:stats().lost))
