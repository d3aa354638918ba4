-- Scripts that were written for a release, unchanged. They must keep working.
local needs = require "spec.support.needs"
local processors = require "spec.support.processors"
local support = require "spec.support"

local function memory_regions(prefix)
  needs.bpf()
  local output, status = support.shell(("%s %s spec/released/memory_regions.lua %s anonymous 900")
    :format(prefix, support.LUA, support.workload("touched")))
  assert.equal(0, status, output)
  assert.matches("REGION\n +900 [^\n]+ touched +%[anonymous.*0 samples dropped, 0 mappings lost", output)
  return output
end

describe("the memory_regions.lua of 0.1.0", function()
  it("counts page faults by region", function()
    needs.no_hardware_counters()
    support.contains(memory_regions(""), "these are page faults")
  end)

  it("sees every precise sample on Intel", function()
    processors.needs_perf()
    support.contains(memory_regions(processors.prefix("skylake")), "mem_load_retired.l3_miss:pp")
  end)
end)
