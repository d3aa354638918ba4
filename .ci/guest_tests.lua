-- guest_tests.lua RESULTS: of a run on the host, prints the tests that CI repeats in its guests.
-- With --skipped after it: of a run in a guest, those that are left for a newer kernel.
local results = require "spec.support.results"

local ALWAYS = {
  "^spec/bpf/attach", "^spec/bpf/map_reader", "^spec/bpf/providers", "^spec/compiler/data",
  "^spec/compiler/builtins", "^spec/perf/exits", "^spec/system/target", "^spec/tools/memory",
  "^spec/bpf/returns", "^spec/tools/funcstat_returns", "^spec/symbols/mapped_file",
  "^spec/tools/unprivileged", "^spec/compiler/values", "^spec/tools/profile_unwinding",
  "^spec/compiler/pointers", "^spec/bpf/entries", "^spec/bpf/kernel_events",
  "^spec/tools/aggregation", "^spec/tools/trace", "^spec/bpf/awkward_sites",
  "^spec/bpf/iterator", "^spec/bpf/slots", "^spec/bpf/object_settings", "^spec/bpf/short_records",
}

local function is_wanted(result)
  if arg[2] == "--skipped" then
    return result.status == "skipped"
  end
  for _, pattern in ipairs(ALWAYS) do
    if result.file:find(pattern) then
      return true
    end
  end
  return results.is_hardware_test(result)
end

for _, result in ipairs(results.read(arg[1])) do
  if is_wanted(result) then
    io.write(results.encode(result))
  end
end
