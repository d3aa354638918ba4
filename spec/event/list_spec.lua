local event = require "perfbpf.event"
local events = require "spec.event.support"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local function names(pattern)
  return events.column(pb.list(pattern), "name")
end

--- The names in perf's output that pb.list lacks, and how many there were in all.
local function missing_from_list(environment)
  -- perf mounts tracefs, so it gets a mount namespace of its own.
  local listing = support.shell(environment .. " unshare -m perf list")
  local ours = "\n" .. support.lua([[
    for _, row in ipairs(require("perfbpf").list()) do print(row.name, row.name:match("/(.*)/")) end
  ]], "env " .. environment)
  local known, missing, count = {}, {}, 0
  for name in ours:gmatch("%S+") do
    known[name:lower()] = true
  end
  for line in listing:gmatch("\n  (%w[^\n]*)") do
    local is_template = line:find("descriptor]", 1, true) or line:find("breakpoint]", 1, true)
    for name in (is_template and "" or line:gsub("%[.*", ""):gsub(" OR ", " ")):gmatch("%S+") do
      count = count + 1
      local is_known = known[name:lower()] or known[name:match("^cpu/(.*%..*)/")]
      missing[#missing + 1] = not is_known and not line:find("[SDT", 1, true) and name or nil
    end
  end
  return missing, count
end

describe("pb.list", function()
  it("covers all that perf list shows on this machine", function()
    needs.tracepoints()
    needs.program("perf")
    local missing, count = missing_from_list("")
    assert.same({}, missing)
    assert.is_true(count > 100)
  end)

  it("covers all that perf list shows for a Skylake", function()
    needs.tracepoints()
    needs.program("perf")
    local tree = needs.shared_data("sysfs/skylake")
    assert.same({}, (missing_from_list("PERF_CPUID=GenuineIntel-6-5E-3 SYSFS_PATH=" .. tree)))
  end)

  it("gives names that resolve", function()
    local _ <close> = events.machine(events.HYBRID)
    for _, kind in ipairs { "hardware", "software", "tool", "cache", "pmu" } do
      local rows = pb.list(kind)
      support.contains(table.concat(events.column(rows, "kind"), " "), kind)
      for _, row in ipairs(rows) do
        assert.is_true(row.kind ~= kind or event.parse(row.name) ~= nil, row.name)
        assert.is_true(#row.description > 0, row.name)
      end
    end
  end)

  it("selects by part of a name, a glob, a kind or a Lua pattern", function()
    assert.same({ "minor-faults" }, names "MINOR_FAULTS")
    assert.same({ "minor-faults", "major-faults" }, names "m??or-faults")
    assert.same({ "minor-faults", "major-faults" }, names "^m%a+%-faults$")
    assert.equal(15, #names "sw")
    support.raises(function() pb.list("^[") end, "malformed pattern")
    support.raises(function() pb.list(5) end, "must be a string")
  end)

  it("describes a tracepoint by its fields", function()
    needs.tracepoints()
    assert.same({
      name = "sched:sched_process_exec", kind = "tracepoint",
      description = "Fields: filename, pid, old_pid",
      arguments = { "char filename[]", "pid_t pid", "pid_t old_pid" },
    }, pb.list("sched:*_process_exec")[1])
  end)

  it("shows what a system call's exit has of its entry", function()
    needs.tracepoints()
    local rows = pb.list "syscalls:sys_exit_fchdir"
    assert.equal("Fields: __syscall_nr, ret", rows[1].description)
    assert.same({ "unsigned int fd" }, rows[1].entry_arguments)
    support.contains(rows, "long ret; for pb.probe, also the entry's: unsigned int fd")
    assert.same({ "unsigned long args[6]" }, pb.list("raw_syscalls:sys_exit")[1].entry_arguments)
    assert.is_nil(tostring(pb.list "syscalls:sys_exit_getppid"):find("entry"))
    assert.is_nil(pb.list("syscalls:sys_enter_fchdir")[1].entry_arguments)
  end)

  it("prints as a table", function()
    assert.equal("NAME          KIND      DESCRIPTION\n"
      .. "major-faults  software  Page faults that needed I/O", tostring(pb.list "major-faults"))
    assert.equal("no event matches", tostring(pb.list "nothing-like-this"))
  end)
end)
