-- Facts about this machine and this user that decide what may be opened.
local file = require "perfbpf.system.file"

local machine = {}

local CAPABILITIES = { sys_ptrace = 19, sys_admin = 21, perfmon = 38, bpf = 39 }

---@param name string under /proc/sys/kernel
---@return integer?
function machine.sysctl(name)
  return file.integer("/proc/sys/kernel/" .. name)
end

---@return integer? level nil if the kernel has no perf events
function machine.paranoid()
  return machine.sysctl("perf_event_paranoid")
end

---@param name string
---@return string?
local function status(name)
  return (file.read("/proc/thread-self/status") or ""):match("\n" .. name .. ":%s*(%S+)")
end

--- Capabilities that were gained in a user namespace count for nothing with perf events and BPF.
---@return boolean
function machine.in_user_namespace()
  local map = file.read("/proc/self/uid_map")
  return map ~= nil and not map:find("^%s*0%s+0%s+4294967295%s*$")
end

--- CAP_SYS_ADMIN stands in for CAP_PERFMON and CAP_BPF.
---@param name "sys_ptrace"|"sys_admin"|"perfmon"|"bpf"
---@return boolean
function machine.is_capable(name)
  local effective = tonumber(status("CapEff") or "0", 16)
  local bits = 1 << CAPABILITIES[name] | (name ~= "sys_ptrace" and 1 << CAPABILITIES.sys_admin or 0)
  return effective & bits ~= 0 and not machine.in_user_namespace()
end

---@return boolean
function machine.has_seccomp_filter()
  return status("Seccomp") == "2"
end

---@return boolean
function machine.is_virtual()
  local firmware = (file.line("/sys/class/dmi/id/sys_vendor") or "")
    .. (file.line("/proc/device-tree/compatible") or "")
  return firmware:find("QEMU") ~= nil or firmware:find("dummy-virt", 1, true) ~= nil
    or file.line("/sys/hypervisor/type") ~= nil
    or (file.read("/proc/cpuinfo") or ""):find(" hypervisor[ \n]") ~= nil
end

---@return perfbpf.event.Processor
function machine.processor()
  return require("perfbpf.event.processor").of()
end

---@param type integer
---@return string? name
function machine.pmu_of_type(type)
  for name, pmu in pairs(machine.processor().pmus) do
    if pmu.type == type then
      return name
    end
  end
end

---@return boolean
function machine.has_counters()
  return machine.processor().cores[1] ~= nil
end

--- Why there are no hardware events; nil if there is a PMU for them.
---@return string?
function machine.missing_pmu()
  if machine.has_counters() then
    return nil
  end
  local instead = "or use software events such as cpu-clock and page-faults"
  if machine.is_virtual() then
    return "this virtual machine has no hardware PMU; give it one (QEMU: -cpu host,pmu=on; in a "
      .. "cloud, an instance type that has counters), " .. instead
  end
  return "the kernel found no hardware PMU, as in most virtual machines; see `dmesg | grep -i -e pmu "
    .. "-e 'performance events'`, " .. instead
end

return machine
