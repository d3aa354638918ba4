-- Facts about this machine and this user that decide what may be opened.
local file = require "perfbpf.system.file"
local linux = require "perfbpf.system.linux"
local proc = require "perfbpf.system.proc"

local machine = {}

local CAPABILITIES = { ipc_lock = 1 << 14, sys_admin = 1 << 21, perfmon = 1 << 38, bpf = 1 << 39 }

---@return integer? level nil if the kernel has no perf events
function machine.paranoid()
  return linux.sysctl("perf_event_paranoid")
end

--- Capabilities that were gained in a user namespace count for nothing with perf events and BPF.
---@return boolean
function machine.in_user_namespace()
  local map = file.read("/proc/self/uid_map")
  return map ~= nil and not map:find("^%s*0%s+0%s+4294967295%s*$")
end

--- CAP_SYS_ADMIN stands in for CAP_PERFMON and CAP_BPF.
---@param name "sys_admin"|"perfmon"|"bpf"|"ipc_lock"
---@return boolean
function machine.is_capable(name)
  local status = proc.status("thread-self")
  local sufficient = CAPABILITIES[name] | (name == "ipc_lock" and 0 or CAPABILITIES.sys_admin)
  return status ~= nil and status.capabilities & sufficient ~= 0 and not machine.in_user_namespace()
end

--- Whether kernel.perf_event_paranoid lets this process's events include the kernel.
---@return boolean
function machine.may_watch_kernel()
  return (machine.paranoid() or 2) <= 1 or machine.is_capable("perfmon")
end

---@return boolean
function machine.has_seccomp_filter()
  local status = proc.status("thread-self")
  return status ~= nil and status.has_seccomp_filter
end

--- Whether lockdown forbids whatever could read the kernel's memory.
---@return boolean
function machine.is_locked_down()
  return (file.line("/sys/kernel/security/lockdown") or ""):find("[confidentiality]", 1, true) ~= nil
end

--- What /proc/cpuinfo says of the first CPU. The kernel describes no more than is read.
---@return table<string, string>
function machine.first_cpu()
  local stream <close> = io.open("/proc/cpuinfo")
  local facts, line = {}, stream and stream:read()
  while stream and line and line ~= "" do
    local key, value = line:match("^([^:]*[^%s:])%s*: ?(.*)")
    facts[key or ""], line = value, stream:read()
  end
  return facts
end

local MODEL_FACTS = {
  "vendor_id", "cpu family", "model", "stepping",
  "CPU implementer", "CPU variant", "CPU part", "CPU revision",
}

--- Text that differs between any two models of processor.
---@return string
function machine.processor_id()
  local facts, parts = machine.first_cpu(), {}
  for _, key in ipairs(MODEL_FACTS) do
    parts[#parts + 1] = facts[key]
  end
  return table.concat(parts, "-")
end

---@return boolean
function machine.is_virtual()
  local firmware = (file.line("/sys/class/dmi/id/sys_vendor") or "")
    .. (file.line("/proc/device-tree/compatible") or "")
  return firmware:find("QEMU") ~= nil or firmware:find("dummy-virt", 1, true) ~= nil
    or file.line("/sys/hypervisor/type") ~= nil
    or (file.read("/proc/cpuinfo") or ""):find(" hypervisor[ \n]") ~= nil
end

return machine
