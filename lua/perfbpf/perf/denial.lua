-- Says which permission an EACCES or an EPERM from perf_event_open was about.
local PROBE_KINDS = require "perfbpf.event.probe_kinds"
local abi = require "perfbpf.event.abi"
local core = require "perfbpf.native"
local machine = require "perfbpf.system.machine"
local precision = require "perfbpf.perf.precision"
local traits = require "perfbpf.event.traits"

local denial = {}

local BRANCH_KERNEL_OR_HV = abi.BRANCH.kernel | abi.BRANCH.hv
local PRIVILEGE = "run as root or with CAP_PERFMON"

--- What needs which level of kernel.perf_event_paranoid, the most demanding first.
---@type { level: integer, what: string, otherwise: string?, applies: fun(call: perfbpf.perf.Call): any }[]
local LEVELS = {
  { level = -1, what = "reading a tracepoint's data", applies = function(call)
    return call.spec.kind == "tracepoint" and traits.samples(call.attr, "raw")
  end },
  { level = 0, what = "watching whole CPUs or a cgroup", otherwise = "measure a process of your own",
    applies = function(call) return call.pid == -1 or call.is_cgroup end },
  { level = 1, what = "sampling physical addresses",
    applies = function(call) return traits.samples(call.attr, "phys_addr") end },
  { level = 1, what = "sampling the kernel's branches",
    applies = function(call) return call.attr.branch_sample_type & BRANCH_KERNEL_OR_HV ~= 0 end },
  { level = 1, what = "counting on a PMU that cannot leave the kernel out",
    applies = function(call)
      local is_ibs = precision.goes_to_ibs(call.spec, call.attr)
      return (call.spec.kind == "pmu" or is_ibs) and not call.attr.exclude_kernel
    end },
  { level = 1, what = "counting in the kernel", otherwise = "leave the kernel out (:u, exclude_kernel)",
    applies = function(call) return not call.attr.exclude_kernel end },
}

--- Above level 2, Debian's kernels forbid everything, also with CAP_PERFMON.
---@param call perfbpf.perf.Call
---@return string?
local function by_distribution(call)
  local paranoid = machine.paranoid() or 2
  if paranoid > 2 and not machine.is_capable("sys_admin")
    and not call.opens(function(attr) attr.exclude_kernel = true end, { pid = 0 }) then
    return ("any use of perf events needs kernel.perf_event_paranoid <= 2, and it is %d; run as root or "
      .. "with CAP_SYS_ADMIN, or run `sysctl kernel.perf_event_paranoid=2`"):format(paranoid)
  end
end

---@param call perfbpf.perf.Call
---@return string?
local function by_level(call)
  local paranoid = machine.paranoid() or 2
  for _, need in ipairs(LEVELS) do
    if paranoid > need.level and need.applies(call) then
      return ("%s needs kernel.perf_event_paranoid <= %d, and it is %d; %s, or run `sysctl "
        .. "kernel.perf_event_paranoid=%d`%s"):format(need.what, need.level, paranoid, PRIVILEGE,
        need.level, need.otherwise and ", or " .. need.otherwise or "")
    end
  end
end

---@param call perfbpf.perf.Call
---@return string?
local function by_owner(call)
  if call.pid > 0 and not call.is_cgroup and call.opens(nil, { pid = 0 }) then
    local status = core.stat("/proc/" .. call.pid)
    return ("process %d%s may not be traced by you (user %d); run as its user, or as root, or with "
      .. "CAP_PERFMON or CAP_SYS_PTRACE"):format(
      call.pid, status and ", of user " .. status.uid .. "," or "", core.geteuid())
  end
end

---@param call perfbpf.perf.Call
---@return string?
local function by_capability(call)
  local kind = call.spec.kind
  local is_probe = PROBE_KINDS[kind] ~= nil
  local in_kernel = kind == "breakpoint" and call.attr.bp_addr < 0
  if (is_probe or in_kernel) and not machine.is_capable("sys_admin") then
    return ("%s root or CAP_SYS_ADMIN, whatever kernel.perf_event_paranoid is%s"):format(
      is_probe and "probes need" or "a breakpoint in the kernel needs",
      is_probe and " (for kprobes CAP_PERFMON will do)" or "")
  elseif call.attr.namespaces and not machine.is_capable("perfmon") then
    return "the attr field namespaces needs privilege; " .. PRIVILEGE
  end
end

---@param call perfbpf.perf.Call
---@return string
local function by_policy(call)
  if machine.has_seccomp_filter() then
    return "a seccomp filter, such as a container's, probably forbids perf_event_open; start the "
      .. "container with --cap-add PERFMON, or allow that system call"
  elseif call.spec.kind == "tracepoint" then
    return "the kernel does not allow this use of this tracepoint, even to root; count it without "
      .. "sampling, or choose another"
  end
  return "the kernel denies it although this process is privileged; check SELinux or AppArmor "
    .. "(`dmesg`) and /sys/kernel/security/lockdown"
end

---@param call perfbpf.perf.Call
---@return string cause
function denial.explain(call)
  local cause = by_capability(call) or by_distribution(call)
  if not cause and not machine.is_capable("perfmon") then
    cause = by_owner(call) or by_level(call)
  end
  if cause and machine.in_user_namespace() then
    return cause .. " (root in a user namespace, as here, does not count)"
  end
  return cause or by_policy(call)
end

return denial
