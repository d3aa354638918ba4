-- Words the refusals that any bpf(2) command may give. It names only a cause that a setting, a
-- capability or a trial bears out.
local core = require "perfbpf.native"
local empty_program = require "perfbpf.bpf.empty_program"
local errno = require "perfbpf.util.errno"
local linux = require "perfbpf.system.linux"

local refusal = {}

---@return boolean
local function loads_plainest_program()
  local program <close> = empty_program.load("perf_event")
  return program ~= nil
end

--- No capability is needed to be told that a pin is missing.
---@return boolean
local function denies_every_command()
  local pin <close>, _, code = core.bpf_open_pinned("/proc/self/no-such-pin")
  return not pin and code == errno.EPERM
end

---@return string
local function why_not_permitted()
  local machine = require "perfbpf.system.machine"
  local has_bpf, has_perfmon = machine.is_capable("bpf"), machine.is_capable("perfmon")
  local lockable = core.limit("memlock")
  if not (has_bpf and has_perfmon) then
    return ("BPF needs root, or the capabilities CAP_BPF and CAP_PERFMON, and this process %s"):format(
      machine.in_user_namespace() and "is in a user namespace, where they do not count"
      or has_bpf and "lacks CAP_PERFMON" or has_perfmon and "lacks CAP_BPF" or "has neither")
  elseif machine.has_seccomp_filter() and denies_every_command() then
    return "a seccomp filter, such as a container's, forbids bpf(2); allow that system call"
  elseif linux.is_older_than("5.11") and math.ult(lockable, math.maxinteger) then
    return ("before Linux 5.11 maps and programs must fit in `ulimit -l`, which is %d KiB; raise it")
      :format(lockable // 1024)
  elseif not loads_plainest_program() then
    return "the kernel loads no program at all, and does not say why; look for a denial by a security "
      .. "module, such as SELinux or AppArmor, in the audit log"
  elseif not machine.is_capable("sys_admin") then
    return "other programs load, and the kernel does not say why it forbids this; some uses of BPF take "
      .. "CAP_NET_ADMIN or CAP_SYS_ADMIN too"
  end
  return "other programs load, so this kernel or its security policy forbids this use of BPF in particular; "
    .. "use another kind of program, or ask the machine's administrator"
end

---@alias perfbpf.bpf.Remedy string|fun(): string

---@type table<integer, perfbpf.bpf.Remedy>
local REMEDIES = {
  [errno.EPERM] = why_not_permitted,
  [errno.ENOSYS] = function()
    return linux.sysctl("unprivileged_bpf_disabled")
      and "this kernel has BPF, but the sandbox round this process hides bpf(2); allow that system call"
      or "this kernel was built without CONFIG_BPF_SYSCALL"
  end,
  [errno.EMFILE] = "close some handles, or raise `ulimit -n`",
  [errno.ENOMEM] = "the kernel lacks the memory, or this process's cgroup does: use smaller maps",
}

local BPFFS = "the path must be in a bpf file system: mount -t bpf bpf /sys/fs/bpf"
refusal.PIN_REMEDIES = {
  [errno.EPERM] = BPFFS .. ", and its name must have no dot", [errno.ENOENT] = BPFFS,
  [errno.EEXIST] = "remove the old pin first",
}

--- Gives nil, message, errno.
---@param subject string what could not be done
---@param code integer?
---@param remedies? table<integer, perfbpf.bpf.Remedy> by errno; these win over the general ones
---@return nil, string, integer
function refusal.of(subject, code, remedies)
  code = code or errno.EINVAL
  local remedy = remedies and remedies[code] or REMEDIES[code]
  if type(remedy) == "function" then
    remedy = remedy()
  end
  return nil, subject .. ": " .. core.strerror(code) .. (remedy and "; " .. remedy or ""), code
end

local ON_EVENTS = "use program:attach_perf_event"
local OR_AIM = ", or give pb.load its attach_target"
local WAYS_TO_ATTACH = {
  perf_event = ON_EVENTS, tracepoint = ON_EVENTS .. OR_AIM, kprobe = ON_EVENTS .. OR_AIM,
  raw_tracepoint = "use program:attach_raw_tracepoint" .. OR_AIM,
  tracing = "name its place in SEC() or as its attach_target, and use program:attach()",
}

--- The call that takes a program of this type, as a remedy.
---@param program perfbpf.Program
---@return string
function refusal.way_to_attach(program)
  return WAYS_TO_ATTACH[program.type]
    or ("perfbpf attaches no %s programs; hand program:fileno() to what does"):format(program.type)
end

return refusal
