-- A tracepoint's own arguments, with no perf event between. It detaches at once, where closing a
-- tracepoint event takes a tenth of a second.
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local refusal = require "perfbpf.bpf.refusal"

local MOST_ARGUMENTS = 12

local REMEDIES = {
  [errno.ENOENT] = "this kernel has no such tracepoint; give its name without the group",
  [errno.EINVAL] = "it takes a raw_tracepoint program that reads only the arguments it has",
}

---@param job perfbpf.bpf.AttachJob
---@return perfbpf.bpf.Attached?, string?, integer?
local function attach(job)
  for _, spec in ipairs(job.specs) do
    local program, name = job.program_of[spec.variants[1]], spec.probe_name
    local attachment, _, code = job.guard:hold(core.bpf_attach_raw_tracepoint(program.fd, name))
    if not attachment then
      local subject = ("cannot attach program '%s' to raw tracepoint %s"):format(program.name, name)
      return refusal.of(subject, code, REMEDIES)
    end
  end
  return {}
end

---@type perfbpf.bpf.Provider
return {
  kind = "raw_tracepoint",
  program_type = "raw_tracepoint",
  context = function(contexts) return contexts.words(MOST_ARGUMENTS) end,
  sees_every_task = true,
  attach = attach,
}
