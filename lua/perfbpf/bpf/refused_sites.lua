-- The sites that the kernel refuses. Those of a glob are left out with a note; any other fails the link.
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local handle = require "perfbpf.util.handle"
local matches = require "perfbpf.event.sites.matches"
local notes = require "perfbpf.util.notes"

local refused_sites = {}

--- A site, and what the kernel said of it.
---@class perfbpf.bpf.Refused
---@field spec perfbpf.event.Spec
---@field variant perfbpf.event.Variant
---@field errno integer
---@field reason? string in a few words, if more is known than that it cannot be probed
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
  errno.ESRCH, errno.EADDRNOTAVAIL, errno.EBUSY, errno.E2BIG)

--- Has the kernel tell at once of an instruction that it cannot probe, until the guard is closed. In a file
--- that nothing runs yet, the probe would be accepted and never fire.
---@param job perfbpf.bpf.AttachJob
---@return perfbpf.Guard
function refused_sites.expose(job)
  local guard, is_mapped = handle.guard(), {}
  for _, spec in ipairs(job.specs) do
    for _, variant in ipairs(spec.variants) do
      local path = (spec.kind == "uprobe" or spec.kind == "uretprobe") and variant.attr.uprobe_path
      if type(path) == "string" and not is_mapped[path] then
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

--- `expose` does nothing for a probe that is bound to another process, so such sites are tried beforehand.
--- Those that fail are put in the job's `is_refused`.
---@param job perfbpf.bpf.AttachJob
---@return perfbpf.bpf.Refused[]? list each of which can be left out
---@return string? message
---@return integer? errno
function refused_sites.foresee(job)
  local bound = {}
  for _, spec in ipairs(job.specs) do
    if job.tasks_of[spec][1] ~= -1 then
      bound[#bound + 1] = spec
    end
  end
  local list = bound[1] and require("perfbpf.bpf.site_trials").find_refused(job, bound) or {}
  for _, refused in ipairs(list) do
    if not refused_sites.can_be_left_out(refused) then
      return nil, refused.explain(), refused.errno
    end
    job.is_refused[refused.variant] = true
  end
  return list
end

--- What the kernel has refused of one glob.
---@class perfbpf.bpf.RefusedGlob
---@field pattern string
---@field omissions perfbpf.event.Omission[]
---@field first? perfbpf.bpf.Refused
---@field has_any? boolean some site of it is probed

--- Adds one of its matches to what is known of a glob.
---@param glob perfbpf.bpf.RefusedGlob
---@param spec perfbpf.event.Spec
---@param refused_at table<perfbpf.event.Variant, perfbpf.bpf.Refused>
---@return boolean has_sites some of them are left
local function add_match(glob, spec, refused_at)
  local count, first = 0, nil
  for _, variant in ipairs(spec.variants) do
    if refused_at[variant] then
      count, first = count + 1, first or refused_at[variant]
    end
  end
  local has_sites = count < #spec.variants
  glob.has_any = glob.has_any or has_sites or spec.is_glob_shared
  if first then
    local name = spec.probe and spec.probe.name or spec.name:match(":(.*)") or spec.name
    if has_sites then
      name = ("%d of the %d sites of %s"):format(count, #spec.variants, name)
    end
    glob.first = glob.first or first
    table.insert(glob.omissions, { name = name, reason = first.reason or "the kernel cannot probe there" })
  end
  return has_sites
end

--- Leaves a note for each glob, or refuses under `strict` and if nothing is left of one.
---@param job perfbpf.bpf.AttachJob
---@param list perfbpf.bpf.Refused[] each of which can be left out
---@return table<perfbpf.event.Spec, true>? left_out the events that have no site left
---@return string? message
---@return integer? errno
function refused_sites.conclude(job, list)
  local refused_at, globs, by_pattern, left_out = {}, {}, {}, {}
  for _, refused in ipairs(list) do
    local pattern = assert(refused.spec.glob)
    refused_at[refused.variant] = refused
    if not by_pattern[pattern] then
      by_pattern[pattern] = { pattern = pattern, omissions = {} }
      table.insert(globs, by_pattern[pattern])
    end
  end
  for _, spec in ipairs(job.specs) do
    if by_pattern[spec.glob] and not add_match(by_pattern[spec.glob], spec, refused_at) then
      left_out[spec] = true
    end
  end
  for _, glob in ipairs(globs) do
    if not glob.has_any then
      return nil, glob.first.explain(), glob.first.errno
    end
    local sentence = matches.note(glob.pattern, glob.omissions)
    local allowed, message, code = notes.fallback(job.notes, job.options.strict, assert(sentence))
    if not allowed then
      return nil, message, code
    end
  end
  return left_out
end

return refused_sites
