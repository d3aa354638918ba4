-- Attaches programs that need a link of the kernel's for each event, and no perf event.
local matches = require "perfbpf.event.sites.matches"
local notes = require "perfbpf.util.notes"
local text = require "perfbpf.util.text"

local attach_each = {}

--- Gives the kernel's link, or nil, the reason without the event's name, and the errno.
---@alias perfbpf.bpf.AttachOne
---| fun(program: perfbpf.Program, spec: perfbpf.event.Spec): any, string?, integer?

--- Those of a glob that the kernel refuses are left out with a note, unless it refuses all.
---@param job perfbpf.bpf.AttachJob
---@param attach perfbpf.bpf.AttachOne
---@return perfbpf.bpf.Attached?, string?, integer?
function attach_each.attach(job, attach)
  local left_out, globs, by_pattern = {}, {}, {}
  for _, spec in ipairs(job.specs) do
    local link, reason, code = job.guard:hold(attach(job.program_of[spec.variants[1]], spec))
    local message = not link and text.printable(("%s: %s"):format(spec.probe_name, reason)) or nil
    if spec.glob and not by_pattern[spec.glob] then
      by_pattern[spec.glob] = { pattern = spec.glob, omissions = {}, message = message, code = code }
      table.insert(globs, by_pattern[spec.glob])
    end
    if link and spec.glob then
      by_pattern[spec.glob].message = nil
    elseif spec.glob then
      left_out[spec] = true
      local omission = { name = spec.probe_name:match(":(.*)"), reason = reason }
      table.insert(by_pattern[spec.glob].omissions, omission)
    elseif not link then
      return nil, message, code
    end
  end
  for _, glob in ipairs(globs) do
    if glob.message then
      return nil, glob.message, glob.code
    end
    local allowed, message, code =
      notes.fallbacks(job.notes, job.options.strict, { matches.note(glob.pattern, glob.omissions) })
    if not allowed then
      return nil, message, code
    end
  end
  return { left_out = left_out, uncounted = "attach it with count = true" }
end

return attach_each
