-- Words the refusals that any bpf(2) command may give.
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"

local refusal = {}

local REMEDIES = {
  [errno.EPERM] = "BPF needs root, or the capabilities CAP_BPF and CAP_PERFMON "
    .. "(before Linux 5.11, also room under `ulimit -l`)",
  [errno.ENOSYS] = "this kernel was built without CONFIG_BPF_SYSCALL",
  [errno.EMFILE] = "close some handles, or raise `ulimit -n`",
  [errno.ENOMEM] = "the kernel lacks the memory: use smaller maps",
}

--- Gives nil, message, errno.
---@param subject string what could not be done
---@param code integer?
---@param remedies? table<integer, string> by errno; these win over the general ones
---@return nil, string, integer
function refusal.of(subject, code, remedies)
  code = code or errno.EINVAL
  local remedy = remedies and remedies[code] or REMEDIES[code]
  return nil, subject .. ": " .. core.strerror(code) .. (remedy and "; " .. remedy or ""), code
end

return refusal
