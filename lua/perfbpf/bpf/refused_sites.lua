-- The sites that the kernel refuses. Those of a glob are left out with a note; any other fails the link.
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local rules = require "perfbpf.bpf.attach_rules"

local refused_sites = {}

--- A site, and what the kernel said of it.
---@class perfbpf.bpf.Refused
---@field spec perfbpf.event.Spec
---@field variant perfbpf.event.Variant
---@field errno integer
---@field explain fun(): string the whole refusal, which may take a while to work out

---@param ... integer
---@return table<integer, true>
local function set_of(...)
  local set = {}
  for _, code in ipairs { ... } do
    set[code] = true
  end
  return set
end

local IN_FILE = set_of(errno.ENOTSUPP, errno.EOPNOTSUPP, errno.ENOEXEC, errno.EINVAL, errno.EILSEQ)
local IN_KERNEL = set_of(errno.ENOTSUPP, errno.EOPNOTSUPP, errno.EINVAL, errno.EILSEQ, errno.ENOENT,
  errno.ESRCH, errno.EADDRNOTAVAIL, errno.EBUSY)

--- Has the kernel tell at once of an instruction that it cannot probe, until the guard is closed. In a file
--- that nothing runs yet, the probe would be accepted and never fire.
---@param job perfbpf.bpf.AttachJob
---@return perfbpf.Guard
function refused_sites.expose(job)
  local guard, is_mapped = handle.guard(), {}
  for _, spec in ipairs(job.specs) do
    for _, variant in ipairs(spec.variants) do
      local path = spec.kind ~= "usdt" and variant.site and variant.site.path
      if path and not is_mapped[path] then
        is_mapped[path] = true
        guard:hold(core.map_probed_file(path)) -- if it cannot be mapped, it cannot be probed either
      end
    end
  end
  return guard
end

--- Whether an errno may be about one site alone, unlike a lack of memory or of rights.
---@param variant perfbpf.event.Variant
---@param code integer?
---@return boolean
function refused_sites.is_about_site(variant, code)
  local is_in_file = variant.site and variant.site.path
  return (is_in_file and IN_FILE or IN_KERNEL)[code] == true
end

--- Whether the link can do without the site.
---@param refused perfbpf.bpf.Refused
---@return boolean
function refused_sites.can_be_left_out(refused)
  return refused.spec.glob ~= nil and refused_sites.is_about_site(refused.variant, refused.errno)
end

--- Leaves the note, or refuses under `strict` and if nothing is left.
---@param job perfbpf.bpf.AttachJob
---@param list perfbpf.bpf.Refused[] each of which can be left out
---@return table<perfbpf.event.Spec, true>? left_out the events that have no site left
---@return string? message
---@return integer? errno
function refused_sites.conclude(job, list)
  local is_refused, left_out, affected, has_any = {}, {}, {}, false
  for _, refused in ipairs(list) do
    is_refused[refused.variant] = true
  end
  for _, spec in ipairs(list[1] and job.specs or {}) do
    local count = 0
    for _, variant in ipairs(spec.variants) do
      count = count + (is_refused[variant] and 1 or 0)
    end
    left_out[spec], has_any = count == #spec.variants or nil, has_any or count < #spec.variants
    if count > 0 then
      local part = left_out[spec] and "" or (" (at %d of its %d sites)"):format(count, #spec.variants)
      affected[#affected + 1] = { name = spec.name .. part }
    end
  end
  if not list[1] then
    return left_out
  elseif not has_any then
    return nil, list[1].explain(), list[1].errno
  end
  local allowed, message, code = notes.fallback(job.notes, job.options.strict,
    ("left out, as the kernel cannot probe there: %s"):format(rules.brief_names(affected)))
  return allowed and left_out, message, code
end

return refused_sites
