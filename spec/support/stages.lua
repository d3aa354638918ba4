-- Which spec files may run at the same time. A stage has one or two lanes, each a busted process. The
-- second lane runs under nice, so that the first has the CPUs whenever it wants them.
local stages = {}

--- These change a sysctl that other tests depend on, or take every hardware counter.
local ALONE = { "records/sampling", "perf/hardware", "perf/unprivileged", "tools/unprivileged" }

--- These sample or time their own workloads.
local SAMPLING = {
  "recording/names", "recording/record", "records/loop", "symbols/mapped_file", "symbols/perf_map",
  "symbols/runtimes", "symbols/rust",
  "tools/profile", "tools/profile_lua", "tools/profile_output", "tools/profile_reports",
  "tools/profile_shipped", "tools/profile_unwinding",
}

--- These mostly wait for the kernel to detach probes. They time nothing, and probe no program that
--- SAMPLING runs: a breakpoint is in every process that maps its file.
local WAITING = {
  "bpf/example", "bpf/inherit", "bpf/losses", "bpf/map", "bpf/map_reader", "bpf/object", "bpf/probe",
  "bpf/providers", "bpf/returns", "bpf/section", "compiler/builtins", "processors/memory",
  "symbols/debug_files", "symbols/stripped",
}

--- These mostly compute. They time nothing, and count nothing outside their own processes.
local COMPUTING = {
  "compiler/data", "compiler/meaning", "compiler/output", "compiler/size", "compiler/strings",
  "compiler/values", "embed/hosts", "event/format_property", "event/list", "event/names",
  "event/parser_property", "event/reference", "event/vendor", "processors/amd_arm", "processors/intel",
  "processors/vendor_names", "project/checks", "project/install", "project/interpreters", "project/packages",
  "robust/messages", "robust/misuse", "symbols/dwarf", "recording/bad_files", "recording/processors",
  "recording/choice", "recording/read", "event/formula", "processors/metrics", "processors/vendor_metrics",
  "report/statistics", "robust/locale",
}

--- Every file that is not listed.
local REST = {}

local STAGES = { { ALONE }, { SAMPLING, WAITING }, { REST, COMPUTING } }

--- Shares out the files, in the shape of STAGES. A lane may be empty.
function stages.of(files)
  local shared, lane_of, rest = {}, {}, nil
  for index, stage in ipairs(STAGES) do
    shared[index] = {}
    for position, names in ipairs(stage) do
      local lane = {}
      shared[index][position], rest = lane, names == REST and lane or rest
      for _, name in ipairs(names) do
        lane_of[("spec/%s_spec.lua"):format(name)] = lane
      end
    end
  end
  for _, file in ipairs(files) do
    table.insert(lane_of[file:match("spec/[^/]+/[^/]+$")] or rest, file)
  end
  return shared
end

return stages
