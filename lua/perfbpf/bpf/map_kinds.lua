-- What differs between the kernel's types of map.

---@class perfbpf.bpf.MapKind
---@field number integer the kernel's enum bpf_map_type
---@field key? string|false the key that it must have, or false for none
---@field value? string|false likewise
---@field entries? integer the default max_entries
---@field flags? integer the flags that it must have
---@field batched? boolean
---@field dense? boolean every key always exists
---@field listed? boolean values are pushed and popped, without keys
---@field is_ring? boolean programs write records to it
---@field holds? "map"|"program"|"cgroup" what its slots refer to
---@field opaque? string why its contents cannot be read as entries

local NO_PREALLOC = 1
local HASH_ENTRIES = 16384
local WRITE_ONLY = "only programs can read it"
local READER = "read it with map:reader()"

---@type table<string, perfbpf.bpf.MapKind>
return {
  hash = { number = 1, entries = HASH_ENTRIES, batched = true },
  array = { number = 2, key = "u32", batched = true, dense = true },
  prog_array = { number = 3, key = "u32", value = "u32", holds = "program" },
  perf_event_array = { number = 4, key = "u32", value = "u32", is_ring = true, opaque = READER },
  percpu_hash = { number = 5, entries = HASH_ENTRIES, batched = true },
  percpu_array = { number = 6, key = "u32", batched = true, dense = true },
  stack_trace = { number = 7, key = "u32", entries = HASH_ENTRIES },
  cgroup_array = { number = 8, key = "u32", value = "u32", holds = "cgroup", opaque = WRITE_ONLY },
  lru_hash = { number = 9, entries = HASH_ENTRIES, batched = true },
  lru_percpu_hash = { number = 10, entries = HASH_ENTRIES, batched = true },
  lpm_trie = { number = 11, entries = HASH_ENTRIES, flags = NO_PREALLOC },
  array_of_maps = { number = 12, key = "u32", value = "u32", holds = "map" },
  hash_of_maps = { number = 13, value = "u32", entries = HASH_ENTRIES, holds = "map" },
  queue = { number = 22, key = false, entries = HASH_ENTRIES, listed = true },
  stack = { number = 23, key = false, entries = HASH_ENTRIES, listed = true },
  ringbuf = { number = 27, key = false, value = false, is_ring = true, opaque = READER },
}
