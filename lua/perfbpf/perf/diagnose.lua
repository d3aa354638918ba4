-- Says why the kernel refused an event, and what to do about it.
local abi = require "perfbpf.event.abi"
local cgroup = require "perfbpf.system.cgroup"
local companions = require "perfbpf.perf.companions"
local core = require "perfbpf.native"
local cpus = require "perfbpf.system.cpus"
local culprit = require "perfbpf.perf.culprit"
local denial = require "perfbpf.perf.denial"
local errno = require "perfbpf.util.errno"
local linux = require "perfbpf.system.linux"
local machine = require "perfbpf.system.machine"
local plan = require "perfbpf.perf.plan"
local precision = require "perfbpf.perf.precision"
local processor = require "perfbpf.event.processor"
local specs = require "perfbpf.event.spec"
local targets = require "perfbpf.system.target"

local diagnose = {}

--- A refused call to perf_event_open.
---@class perfbpf.perf.Call
---@field spec perfbpf.event.Spec
---@field attr perfbpf.Attr
---@field pid integer
---@field cpu integer
---@field group perfbpf.core.Event?
---@field errno integer
---@field processor perfbpf.event.Processor
---@field pmu string?
---@field is_cgroup boolean
---@field is_too_big boolean the attr has a field that the kernel does not know
---@field needs_split boolean? the event opens, but not in its group
---@field has_task_exited boolean? which may not be what the errno says
---@field opens fun(change?: fun(attr: perfbpf.Attr), how?: table): boolean tries it changed, and
--- with no group but the leader that it needs

---@alias perfbpf.perf.Rule fun(call: perfbpf.perf.Call): string|false|nil

local WATCHED_LENGTHS = { [1] = true, [2] = true, [4] = true, [8] = true }
local SHORTEST_IBS_PERIOD = 144
local IBS_PERIOD = 0xffff -- bits of config, which may stand in for sample_period

---@type table<integer, perfbpf.perf.Rule>
local BY_ERRNO = {
  [errno.EACCES] = function(call) return denial.explain(call) end,
  [errno.EMFILE] = function()
    return ("this process has used up its limit of %d descriptors; close some, or raise it with "
      .. "`ulimit -n`"):format((core.limit("nofile")))
  end,
  [errno.ENFILE] = function() return "the system is out of file handles; raise fs.file-max" end,
  [errno.ENOSYS] = function()
    if machine.paranoid() then
      return "this kernel has perf events, but the sandbox round this process hides perf_event_open; "
        .. "allow that system call"
    end
    return "this kernel has no perf events; it takes Linux built with CONFIG_PERF_EVENTS"
  end,
  [errno.ENOMEM] = function() return "the kernel lacks the memory for it; open fewer events" end,
  [errno.EBUSY] = function(call)
    return specs.needs_counter(call.spec)
      and "another user has this PMU to itself; stop the other profiler or tracer"
  end,
  [errno.ENOSPC] = function(call)
    return call.spec.kind == "breakpoint"
      and "all of the CPU's breakpoint registers (usually 4) are taken; watch fewer addresses at once"
  end,
  [errno.EOVERFLOW] = function(call)
    local most = linux.sysctl("perf_event_max_stack")
    return most and call.attr.sample_max_stack > most
      and ("sample_max_stack is %d, above kernel.perf_event_max_stack (%d); ask for less, or raise "
        .. "that sysctl"):format(call.attr.sample_max_stack, most)
  end,
}
BY_ERRNO[errno.EPERM] = BY_ERRNO[errno.EACCES]

---@type perfbpf.perf.Rule
local function by_errno(call)
  return BY_ERRNO[call.errno] and BY_ERRNO[call.errno](call)
end

---@type perfbpf.perf.Rule
local function by_probe(call)
  return call.spec.probe and require("perfbpf.event.sites").explain(call.spec, call.errno)
end

---@type perfbpf.perf.Rule
local function by_place(call)
  if call.cpu == -1 then
    return (call.pid == -1 or call.is_cgroup)
      and "all tasks, or a cgroup, can be watched only on one CPU at a time; give a cpu"
  elseif call.pid == -1 or call.is_cgroup or call.cpu > math.max(table.unpack(cpus.possible())) then
    return select(2, targets.resolve { cpu = call.cpu })
  end
end

---@type perfbpf.perf.Rule
local function by_frequency(call)
  local most, frequency = linux.sysctl("perf_event_max_sample_rate"), call.attr.sample_freq
  return call.attr.freq and most and math.ult(most, frequency)
    and ("%d Hz is above kernel.perf_event_max_sample_rate, which is %d; ask for less, or raise that "
      .. "sysctl"):format(frequency, most)
end

---@type perfbpf.perf.Rule
local function why_no_counters(call)
  if call.processor.cores[1] then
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

---@type perfbpf.perf.Rule
local function by_missing_pmu(call)
  if call.spec.kind == "hardware" then
    return why_no_counters(call)
  elseif call.spec.kind == "pmu" and not call.pmu then
    return ("this machine has no PMU of type %d; those that it has are in "
      .. "/sys/bus/event_source/devices"):format(call.attr.type)
  end
end

---@type perfbpf.perf.Rule
local function by_socket(call)
  local variant = call.spec.variants[1]
  return variant and variant.per_socket and (call.pid ~= -1 or call.is_cgroup)
    and plan.cannot_follow(variant)
end

---@type perfbpf.perf.Rule
local function by_companion(call)
  local companion = companions.needed_by(call.spec, call.attr)
  if companions.is_share_of_slots(call.spec, call.attr) and call.attr.sample_period ~= 0 then
    return "a topdown-* event is a share of slots, and cannot be sampled; count it, or sample cycles"
  elseif companion and (not call.group or call.errno == errno.ENODATA) and call.opens() then
    return ("this CPU takes it only in a group that %s leads; open that first, or use pb.open or "
      .. "attach_perf_event, which add it"):format(companion.name)
  end
end

---@type perfbpf.perf.Rule
local function by_ibs(call)
  if not precision.goes_to_ibs(call.spec, call.attr) then
    return nil
  end
  local attr = call.attr
  local function in_all_modes(changed)
    changed.exclude_user, changed.exclude_kernel, changed.exclude_hv = false, false, false
  end
  local any_cpu = { pid = -1, cpu = cpus.online()[1], flags = 0 }
  if attr.sample_period == 0 and attr.config & IBS_PERIOD == 0 then
    return "AMD's IBS only samples; give a sample_period, or count another event"
  elseif not attr.freq and attr.sample_period > 0 and attr.sample_period < SHORTEST_IBS_PERIOD then
    return ("AMD's IBS takes no period below %d; give a larger period"):format(SHORTEST_IBS_PERIOD)
  elseif (attr.exclude_user or attr.exclude_kernel or attr.exclude_hv) and call.opens(in_all_modes) then
    return "AMD's IBS, which takes its precise samples, tells modes apart only with the term swfilt "
      .. "(Linux 6.14); leave out modifiers such as :u"
  elseif linux.is_older_than("6.2") and (call.pid ~= -1 or call.is_cgroup)
    and call.opens(in_all_modes, any_cpu) then
    return "before Linux 6.2 AMD's IBS, which takes its precise samples, cannot follow a task or a "
      .. 'cgroup; give the target { cpu = "all" }'
  end
end

---@type perfbpf.perf.Rule
local function by_group(call)
  call.needs_split = call.group ~= nil and call.opens()
  if not call.needs_split then
    return nil
  elseif call.errno == errno.ENODEV then
    return "its group's leader has ended, with its task or at an exec; open the group afresh"
  elseif call.attr.pinned or call.attr.exclusive then
    return "only a group's leader may be pinned or exclusive; set that on the leader"
  elseif call.errno == errno.E2BIG then
    return "its group is too large to be read at once; split it into smaller groups"
  elseif companions.is_share_of_slots(call.spec, call.attr) then
    return "its group must be led by slots, which must not be sampled, and may hold each topdown-* "
      .. "event once"
  elseif specs.needs_counter(call.spec) then
    return "its group is too large for the PMU's counters, or mixes PMUs; split it into smaller "
      .. "groups, or add :W to have that done when needed"
  end
  return "it opens alone but not in this group; members must share their leader's task, CPU, inherit "
    .. "and clock, and the group given must be a leader"
end

---@type perfbpf.perf.Rule
local function by_cgroup(call)
  return call.is_cgroup and call.opens(nil, { pid = -1, flags = 0 })
    and ("the perf_event controller is not in that cgroup's hierarchy, or the kernel lacks "
      .. "CONFIG_CGROUP_PERF; use a cgroup under %s"):format(
      cgroup.mounts()[1] or "a cgroup2 mount")
end

---@type perfbpf.perf.Rule
local function by_field(call)
  return culprit.explain(call)
end

---@type perfbpf.perf.Rule
local function by_breakpoint(call)
  local attr = call.attr
  if call.spec.kind ~= "breakpoint" then
    return nil
  elseif attr.bp_type == abi.ACCESS.r and linux.architecture() == "x86_64" then
    return "an x86 CPU cannot watch reads alone; use rw"
  elseif attr.bp_addr < 0 and attr.exclude_kernel then
    return "that address is the kernel's, which the event leaves out; count it without :u, as root"
  end
  local is_code = attr.bp_type & abi.ACCESS.x ~= 0
  local code_length = linux.architecture() == "x86_64" and 8 or 4
  if is_code and (attr.bp_type ~= abi.ACCESS.x or attr.bp_len ~= code_length) then
    return "an execute breakpoint takes the access x alone, and a length of 8 (4 on arm64)"
  elseif not is_code
    and (attr.bp_type == 0 or not WATCHED_LENGTHS[attr.bp_len] or attr.bp_addr % attr.bp_len ~= 0) then
    return "a breakpoint needs an access (w, rw or x), a length of 1, 2, 4 or 8, and an address that is "
      .. "a multiple of its length"
  end
  return "the kernel allows no such breakpoint at that address; watch another"
end

---@type perfbpf.perf.Rule
local function by_event(call)
  if specs.needs_counter(call.spec) and not call.opens() then
    return ("%s does not support this event; pb.list() shows those that it does"):format(
      call.spec.kind == "hardware" and "this CPU" or "the " .. call.pmu .. " PMU")
  elseif (call.spec.kind == "software" or call.spec.kind == "tracepoint") and not call.opens() then
    return ("Linux %s has no %s event with config %d that can be opened; pb.list() shows those that "
      .. "it has"):format(linux.release(), call.spec.kind, call.attr.config)
  end
end

--- Where x86-64 refuses an instruction with ENOTSUPP, arm64 gives the errno of most other faults. So this
--- comes after the trials of the attr's fields.
---@type perfbpf.perf.Rule
local function by_arm_instruction(call)
  local kind = call.spec.probe and call.spec.kind
  if (kind == "uprobe" or kind == "uretprobe") and call.errno == errno.EINVAL
    and linux.architecture() == "aarch64" then
    return require("perfbpf.event.sites").explain(call.spec, errno.ENOTSUPP)
  end
end

local RULES = {
  by_errno, by_probe, by_place, by_frequency, by_missing_pmu, by_socket, by_companion, by_ibs,
  by_group, by_cgroup, by_field, by_breakpoint, by_event, by_arm_instruction,
}

---@param call perfbpf.perf.Call
---@param flags integer?
---@return fun(change?: fun(attr: perfbpf.Attr), how?: table): boolean
local function trial(call, flags)
  return function(change, how)
    how = how or {}
    local attr = call.attr:clone()
    attr.disabled = true
    if change then
      change(attr)
    end
    local pid, cpu, open_flags = how.pid or call.pid, how.cpu or call.cpu, how.flags or flags
    if how.pid == 0 then
      cpu, open_flags = -1, 0
    end
    local function open(what, leader)
      local event, _, code = core.perf_event_open(what, pid, cpu, leader, open_flags)
      -- The kernel finds some faults before it looks at permissions, and a denial would hide them.
      if denial.CODES[code] and not denial.CODES[call.errno] then
        denial.in_user_space(what)
        event = core.perf_event_open(what, pid, cpu, leader, open_flags)
      end
      return event
    end
    local companion = companions.needed_by(call.spec, attr)
    local leader <close> = companion and open(companions.attr_for(companion, attr))
    local event = open(attr, leader)
    if event and how.guard then
      how.guard:hold(event)
    elseif event then
      event:close()
    end
    return event ~= nil
  end
end

--- /proc would still list a task that is exiting, so this asks the kernel for the plainest event.
---@param call perfbpf.perf.Call
---@return boolean
local function has_task_exited(call)
  if call.pid <= 0 or call.is_cgroup then
    return false
  elseif call.errno == errno.ESRCH then
    return true
  end
  local attr = specs.attr(abi.TYPE.software, abi.SOFTWARE.dummy)
  attr.disabled, attr.exclude_kernel = true, true
  local event <close>, _, code = core.perf_event_open(attr, call.pid, -1, nil, 0)
  return not event and code == errno.ESRCH
end

--- Takes the arguments of the refused call. It may try others, which it leaves disabled.
---@param spec perfbpf.event.Spec
---@param attr perfbpf.Attr
---@param pid integer
---@param cpu integer
---@param group perfbpf.core.Event?
---@param code integer the errno
---@param flags? integer
---@return string message
---@return perfbpf.perf.Call call with what was found out
function diagnose.explain(spec, attr, pid, cpu, group, code, flags)
  local call = {
    spec = spec, attr = attr, pid = pid, cpu = cpu, group = group, errno = code,
    processor = processor.of(), is_cgroup = (flags or 0) & abi.OPEN_FLAG.pid_cgroup ~= 0,
    is_too_big = code == errno.E2BIG,
  }
  for name, pmu in pairs(call.processor.pmus) do
    if pmu.type == attr.type then
      call.pmu = name
    end
  end
  call.opens = trial(call, flags)
  local cause
  for _, rule in ipairs(RULES) do
    cause = cause or rule(call)
  end
  -- An exit fails the rules' trials, and the next member of a group (ENODEV), so it is checked last.
  call.has_task_exited = has_task_exited(call)
  if call.has_task_exited then
    cause = targets.missing(pid, "process or thread")
  end
  cause = cause or "the kernel gives no reason; check the event, the flags and `dmesg`"
  return ("cannot open '%s': %s (%s)"):format(spec.name, cause, core.strerror(code)), call
end

return diagnose
