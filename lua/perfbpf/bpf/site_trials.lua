-- Finds the instructions that the kernel cannot probe, for uprobes that are bound to a process. The kernel
-- looks at one only when that process maps the file, and if that is later, it keeps a refusal to itself. So
-- each is first tried in this process, while refused_sites.expose has the file mapped.
local core = require "perfbpf.native"
local elf = require "perfbpf.symbols.elf"
local empty_program = require "perfbpf.bpf.empty_program"
local handle = require "perfbpf.util.handle"
local linux = require "perfbpf.system.linux"
local refused_sites = require "perfbpf.bpf.refused_sites"

local site_trials = {}

local UPROBE_MULTI = 48
local START_SIZE = 4

-- A trial costs a wait, so the instructions with which most functions start or end get none.
local COMMONPLACE = {
  x86_64 = {
    "^\xf3\x0f\x1e\xfa", -- endbr64
    "^[\x40-\x4f]?[\x50-\x57\x63\x89\x8b\x8d\xb8-\xbf\xc7]", -- push, mov, lea
    "^[\x40-\x4f]?[\x01\x29\x31\x39\x3b\x80\x81\x83\x85]", -- add, sub, xor, cmp, test
    "^[\xc3\xe8\xe9\xeb]", -- ret, call, jmp
  },
  aarch64 = {
    "^...[\xa9\xb9\xf9]", -- stp, ldp, str, ldr
    "^...[\x2a\x52\x71\x91\xaa\xd1\xd2\xf1]", -- mov, add, sub, cmp
    "^...[\x14\x17\x90\xb0\xd0\xf0]", "^\xc0\x03\x5f\xd6", -- b, adrp, ret
  },
}

---@param file perfbpf.symbols.Elf?
---@param offset integer
---@return boolean
local function is_commonplace(file, offset)
  local code = file and file:read(offset, START_SIZE) or ""
  for _, pattern in ipairs(COMMONPLACE[linux.architecture()] or {}) do
    if code:find(pattern) then
      return true
    end
  end
  return false
end

--- The sites that are bound to a process, and whose instructions the kernel might refuse.
---@param job perfbpf.bpf.AttachJob
---@return { spec: perfbpf.event.Spec, variant: perfbpf.event.Variant }[]
local function doubtful_sites(job)
  local guard <close> = handle.guard()
  local list, files = {}, {}
  for _, spec in ipairs(job.specs) do
    for _, variant in ipairs(job.tasks_of[spec][1] ~= -1 and spec.kind ~= "usdt" and spec.variants or {}) do
      local path = variant.attr.uprobe_path
      if type(path) == "string" then
        files[path] = files[path] or guard:hold(elf.open(path))
        if not is_commonplace(files[path], variant.attr.probe_offset) then
          list[#list + 1] = { spec = spec, variant = variant }
        end
      end
    end
  end
  return list
end

--- Puts a plain probe, which does nothing, on a site in this process.
---@param attr perfbpf.Attr the site's
---@param program perfbpf.core.Fd? an empty one, if the kernel has links of uprobes
---@return any attachment
---@return string? message
---@return integer? errno
local function try(attr, program)
  if program then
    local sites = { { offset = attr.probe_offset, semaphore = 0, cookie = 0 } }
    return core.bpf_attach_uprobes(program, sites, false, attr.uprobe_path, core.getpid())
  end
  local plain = attr:clone()
  plain.config, plain.disabled, plain.inherit = 0, true, false
  return core.perf_event_open(plain, 0, -1, nil, 0)
end

--- Any other failure is left for the real attachment to meet.
---@param job perfbpf.bpf.AttachJob
---@return perfbpf.bpf.Refused[]
function site_trials.find_refused(job)
  local sites, list, links = doubtful_sites(job), {}, {}
  local guard <close> = handle.guard()
  local program = sites[1] and not linux.is_older_than("6.6")
    and guard:hold(empty_program.load("kprobe", UPROBE_MULTI)) or nil
  for _, site in ipairs(sites) do
    local spec, attr = site.spec, site.variant.attr
    local attachment, _, code = guard:hold(try(attr, program))
    if attachment and program then
      links[#links + 1] = attachment
    elseif refused_sites.is_about_site(site.variant, code) then
      local function explain()
        return (require("perfbpf.perf.diagnose").explain(spec, attr, job.tasks_of[spec][1], -1, nil, code))
      end
      list[#list + 1] = { spec = spec, variant = site.variant, errno = code, explain = explain }
    end
  end
  core.close_together(links)
  return list
end

return site_trials
