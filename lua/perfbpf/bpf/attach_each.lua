-- Attaches programs that need a link of the kernel's for each event, and no perf event.
local refused_sites = require "perfbpf.bpf.refused_sites"
local text = require "perfbpf.util.text"

local attach_each = {}

--- Gives the kernel's link, or nil, the reason without the event's name, and the errno.
---@alias perfbpf.bpf.AttachOne
---| fun(program: perfbpf.Program, spec: perfbpf.event.Spec): any, string?, integer?

---@param job perfbpf.bpf.AttachJob
---@param attach perfbpf.bpf.AttachOne
---@return perfbpf.bpf.Attached?, string?, integer?
function attach_each.attach(job, attach)
  local list = {}
  for _, spec in ipairs(job.specs) do
    local variant = spec.variants[1]
    local link, reason, code = job.guard:hold(attach(job.program_of[variant], spec))
    if not link then
      local message = text.printable(("%s: %s"):format(spec.probe_name, reason))
      local refused = {
        spec = spec, variant = variant, errno = code, reason = reason,
        explain = function() return message end,
      }
      if not refused_sites.can_be_left_out(refused) then
        return nil, message, code
      end
      list[#list + 1] = refused
    end
  end
  local left_out, message, code = refused_sites.conclude(job, list)
  return left_out and { left_out = left_out }, message, code
end

return attach_each
