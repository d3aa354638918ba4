-- Counts page faults, or any sampled event, by 2 MiB region of memory, with the kernel side in C.
-- Usage: perfbpf examples/memory_regions_c.lua [EVENT] -- ls /
local event = arg[1] or "page-faults"

local object <close> = assert(pb.load { source = [[
#include "vmlinux.h"
#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_HASH);
    __uint(max_entries, 65536);
    __type(key, u64);
    __type(value, u64);
} regions SEC(".maps");

u64 dropped;

SEC("perf_event")
int on_sample(struct bpf_perf_event_data *ctx)
{
    u64 region = ctx->addr >> 21 << 21, zero = 0;
    bpf_map_update_elem(&regions, &region, &zero, BPF_NOEXIST);
    u64 *count = bpf_map_lookup_elem(&regions, &region);
    if (count)
        *count += 1;
    else
        __sync_fetch_and_add(&dropped, 1);
    return 0;
}
]] })

assert(object.programs.on_sample:attach_perf_event(event, target))
assert(pb.run { target })

local rows = {}
for region, count in object.maps.regions:sums() do
  rows[#rows + 1] = { region = region, count = count }
end
table.sort(rows, function(a, b) return a.count > b.count end)
print(("%-18s %10s  (%s, %d dropped)"):format("region", "samples", event, object.globals.dropped))
for index = 1, math.min(#rows, 10) do
  print(("0x%016x %10d"):format(rows[index].region, rows[index].count))
end
