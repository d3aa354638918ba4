local abi = require "perfbpf.event.abi"
local kernel = require "perfbpf.types.kernel"
local needs = require "spec.support.needs"

describe("perf's numbers", function()
  for _, row in ipairs {
    { abi.TYPE, "perf_type_id", "PERF_TYPE_" },
    { abi.HARDWARE, "perf_hw_id", "PERF_COUNT_HW_" },
    { abi.SOFTWARE, "perf_sw_ids", "PERF_COUNT_SW_", newer = { cgroup_switches = { 5, 13 } } },
    { abi.CACHE_OPERATION, "perf_hw_cache_op_id", "PERF_COUNT_HW_CACHE_OP_", shift = 8 },
    { abi.CACHE_RESULT, "perf_hw_cache_op_result_id", "PERF_COUNT_HW_CACHE_RESULT_", shift = 16 },
    { abi.FORMAT, "perf_event_read_format", "PERF_FORMAT_", newer = { lost = { 6, 0 } } },
  } do
    local numbers, enum, prefix = table.unpack(row)
    it("are those of the kernel's enum " .. enum, function()
      needs.btf()
      local described = kernel.type("enum " .. enum)
      needs.that(described, "a kernel whose BTF has " .. enum)
      for name, number in pairs(numbers) do
        local since = row.newer and row.newer[name]
        if not since or needs.has_kernel(table.unpack(since)) then
          assert.equal(described.values[prefix .. name:upper()] << (row.shift or 0), number, name)
        end
      end
    end)
  end
end)
