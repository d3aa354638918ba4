-- What a test needs. Called inside a test, each skips it with the reason when that is missing.
-- None asks the library under test, so that a fault in it cannot turn failures into skips.
local support = require "spec.support"

local needs = {}

local function exists(path)
  local stream <close> = io.open(path)
  return stream ~= nil
end

local function first_line(path)
  local stream <close> = assert(io.open(path))
  return stream:read("l")
end

-- helper.lua replaces this with the running test's `pending`.
needs.skip = error

function needs.that(condition, what)
  if not condition then
    needs.skip("needs " .. what)
  end
end

function needs.root()
  local status <close> = assert(io.open("/proc/self/status"))
  needs.that(status:read("a"):match("\nUid:%s+%d+%s+(%d+)") == "0", "root")
end

function needs.bpf()
  needs.root()
  needs.that(exists("/proc/sys/kernel/unprivileged_bpf_disabled"), "a kernel with BPF")
end

function needs.btf()
  needs.that(exists("/sys/kernel/btf/vmlinux"), "a kernel with BTF")
end

--- A PMU by its sysfs name, such as "kprobe" or "msr".
function needs.pmu(name)
  needs.that(exists("/sys/bus/event_source/devices/" .. name), "the " .. name .. " PMU")
end

function needs.tracepoints()
  needs.root()
  needs.pmu("tracepoint")
end

function needs.has_hardware_counters()
  return support.shell("ls /sys/bus/event_source/devices"):find("%f[%w]cpu%f[%W]") ~= nil
    or support.shell("ls /sys/bus/event_source/devices"):find("armv%d") ~= nil
end

function needs.hardware_counters()
  needs.that(needs.has_hardware_counters(), "hardware counters")
end

function needs.no_hardware_counters()
  needs.that(not needs.has_hardware_counters(), "a machine without hardware counters")
end

function needs.has_kernel(major, minor)
  local own_major, own_minor = first_line("/proc/sys/kernel/osrelease"):match("(%d+)%.(%d+)")
  return tonumber(own_major) * 1000 + tonumber(own_minor) >= major * 1000 + minor
end

function needs.kernel(major, minor)
  needs.that(needs.has_kernel(major, minor), ("Linux %d.%d"):format(major, minor))
end

function needs.cpus(count)
  needs.that(tonumber((support.shell("nproc"))) >= count, count .. " CPUs")
end

--- Makes a control group of version 2, and gives its directory, which the test is to remove.
function needs.new_cgroup(name)
  local mounts <close> = assert(io.open("/proc/self/mounts"))
  local mount = mounts:read("a"):match("%S+ (%S+) cgroup2 rw")
  needs.that(mount, "cgroup v2")
  local output, status = support.shell(("mktemp -d %s/%s-XXXXXX"):format(mount, name))
  needs.that(status == 0, "a new cgroup")
  return output:match("[^\n]+")
end

local found_programs = {}

function needs.program(name)
  if found_programs[name] == nil then
    found_programs[name] = select(2, support.shell("command -v " .. support.quote(name))) == 0
  end
  needs.that(found_programs[name], "the program " .. name)
end

--- Gives the path of a workload that is built only where its compiler is installed.
function needs.workload(name, compiler)
  needs.that(exists(support.workload(name)), "a workload that " .. compiler .. " builds")
  return support.workload(name)
end

function needs.is_x86()
  return support.shell("uname -m") == "x86_64\n"
end

--- On x86-64 only a library can tell where instructions start.
function needs.decoder()
  local function has(version)
    return package.loadlib("libcapstone.so." .. version, "cs_open") ~= nil
  end
  needs.that(not needs.is_x86() or has(4) or has(5), "libcapstone")
end

function needs.libdw()
  needs.that(require("perfbpf.native").has_libdw(), "libdw")
end

--- Gives the Lua module.
function needs.module(name)
  local found, module = pcall(require, name)
  needs.that(found, "the Lua module " .. name)
  return module
end

--- Gives the path of a file or directory of the reference data, by default in its folder "data".
function needs.shared_data(name, folder)
  local path = ("../shared/%s/%s"):format(folder or "data", name)
  needs.that(exists(path), path)
  return path
end

function needs.no_sanitizers()
  needs.that(not os.getenv("PERFBPF_SANITIZED"), "a build without sanitizers")
end

--- For tests whose deadlines assume a real CPU.
function needs.real_speed()
  needs.that(not os.getenv("PERFBPF_EMULATED"), "a CPU that is not emulated")
end

return needs
