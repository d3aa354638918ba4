-- Says which permission an EACCES or an EPERM from perf_event_open was about. It names only a
-- cause that a setting, a capability or a trial bears out.
local PROBE_KINDS = require "perfbpf.event.probe_kinds"
local abi = require "perfbpf.event.abi"
local core = require "perfbpf.native"
local culprit = require "perfbpf.perf.culprit"
local errno = require "perfbpf.util.errno"
local machine = require "perfbpf.system.machine"
local precision = require "perfbpf.perf.precision"
local proc = require "perfbpf.system.proc"
local traits = require "perfbpf.event.traits"

local denial = {}

local BRANCH_KERNEL_OR_HV = abi.BRANCH.kernel | abi.BRANCH.hv
local PRIVILEGE = "run as root or with CAP_PERFMON"
local POLICY = "look for a denial by a security module, such as SELinux or AppArmor, in the audit log"
local NO_SUCH_FLAG = 1 << 30

--- The errnos of a denial.
denial.CODES = { [errno.EACCES] = true, [errno.EPERM] = true }

--- Makes an attr ask for no more than any user may have.
---@param attr perfbpf.Attr
local function in_user_space(attr)
  attr.exclude_kernel, attr.exclude_callchain_kernel = true, true
end
denial.in_user_space = in_user_space

--- What needs which level of kernel.perf_event_paranoid, the most demanding first.
---@type { level: integer, what: string, otherwise: string?, applies: fun(call: perfbpf.perf.Call): any }[]
local LEVELS = {
  { level = -1, what = "reading a tracepoint's data", applies = function(call)
    -- Those of system calls are open to all.
    return call.spec.kind == "tracepoint" and traits.samples(call.attr, "raw")
      and not call.opens(in_user_space)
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

--- The kernel checks the flags before any permission, so only a filter can deny a call with wrong ones.
---@param call perfbpf.perf.Call
---@return string?
local function by_seccomp(call)
  if machine.has_seccomp_filter()
    and select(3, core.perf_event_open(call.attr, 0, -1, nil, NO_SUCH_FLAG)) ~= errno.EINVAL then
    return "a seccomp filter, such as a container's, forbids perf_event_open; start the container with "
      .. "--cap-add PERFMON, or allow that system call"
  end
end

--- Above level 2, Debian's kernels forbid everything, also with CAP_PERFMON.
---@param call perfbpf.perf.Call
---@return string?
local function by_distribution(call)
  local paranoid = machine.paranoid() or 2
  if paranoid > 2 and not machine.is_capable("sys_admin")
    and not call.opens(in_user_space, { pid = 0 }) then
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
  local status = call.pid > 0 and not call.is_cgroup and proc.status(call.pid)
  if not (status and call.opens(nil, { pid = 0 })) then
    return nil
  end
  local remedy = "as root, or with CAP_PERFMON or CAP_SYS_PTRACE"
  if status.user == core.geteuid() then
    return ("process %d is your own but may not be traced, as when it has changed its user or group, has "
      .. "capabilities, or is not dumpable; run %s"):format(call.pid, remedy)
  end
  return ("process %d, of user %d, may not be traced by you (user %d); run as its user, or %s"):format(
    call.pid, status.user, core.geteuid(), remedy)
end

---@param call perfbpf.perf.Call
---@return string?
local function by_capability(call)
  local probe = PROBE_KINDS[call.spec.kind]
  local what, capability
  if probe then
    what, capability = probe.pmu .. "s need", probe.in_kernel and "perfmon" or "sys_admin"
  elseif call.spec.kind == "breakpoint" and call.attr.bp_addr < 0 then
    what, capability = "a breakpoint in the kernel needs", "sys_admin"
  elseif call.attr.namespaces then
    what, capability = "the attr field namespaces needs", "perfmon"
  end
  if what and not machine.is_capable(capability) then
    return ("%s root or CAP_%s, whatever kernel.perf_event_paranoid is"):format(
      what, capability == "perfmon" and "PERFMON" or "SYS_ADMIN")
  end
end

--- For a denial that no known rule accounts for: says what the event opens without.
---@param call perfbpf.perf.Call
---@return string?
local function by_trial(call)
  if traits.samples(call.attr, "callchain")
    and call.opens(function(attr) attr.exclude_callchain_kernel = true end) then
    return "this process is denied the kernel's part of call chains; set exclude_callchain_kernel"
  end
  local fields = culprit.names(call)
  return fields and ("the kernel denies the attr's %s for this event, and opens it without; leave that out")
    :format(fields)
end

---@param call perfbpf.perf.Call
---@return string?
local function by_lockdown(call)
  local probe = PROBE_KINDS[call.spec.kind]
  if (probe and probe.in_kernel or traits.samples(call.attr, "regs_intr")) and machine.is_locked_down() then
    return "the kernel is locked down for confidentiality, which hides its registers even from root; boot "
      .. "it with lockdown=integrity"
  end
end

---@return string
local function unexplained()
  if machine.is_capable("perfmon") then
    return "the kernel denies it although this process is privileged, and does not say why; " .. POLICY
  end
  return ("the kernel denies it although kernel.perf_event_paranoid (%s) allows it, and does not say why; "
    .. "%s, or %s"):format(machine.paranoid(), PRIVILEGE, POLICY)
end

---@param call perfbpf.perf.Call
---@return string cause
function denial.explain(call)
  local filtered = by_seccomp(call)
  if filtered then
    return filtered
  end
  local cause = by_capability(call) or by_distribution(call)
  if not cause and not machine.is_capable("perfmon") then
    cause = by_owner(call) or by_level(call)
  end
  if cause and machine.in_user_namespace() then
    return cause .. " (root in a user namespace, as here, does not count)"
  end
  return cause or by_lockdown(call) or by_trial(call) or unexplained()
end

--- Why an event was denied until it left the kernel out.
---@return string cause with its remedy
function denial.of_kernel_mode()
  if not machine.may_watch_kernel() then
    return ("kernel.perf_event_paranoid is %d; to include the kernel, %s, or set it to 1"):format(
      machine.paranoid() or 2, PRIVILEGE)
  end
  return "the kernel denies the rest, although kernel.perf_event_paranoid allows it; " .. POLICY
end

return denial
