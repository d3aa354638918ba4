-- Attaches programs to uprobes and kprobes through links that cover many sites each.
local abi = require "perfbpf.event.abi"
local attach_traced = require "perfbpf.bpf.attach_traced"
local core = require "perfbpf.native"
local cpus = require "perfbpf.system.cpus"
local proc = require "perfbpf.system.proc"
local refused_sites = require "perfbpf.bpf.refused_sites"

local attach_multi = {}

--- A site in the form that the core takes.
---@class perfbpf.bpf.MultiSite
---@field spec perfbpf.event.Spec
---@field variant perfbpf.event.Variant
---@field cookie integer
---@field offset integer
---@field semaphore? integer
---@field symbol? string

--- The sites that one link of the kernel's can cover.
---@class perfbpf.bpf.Batch
---@field [integer] perfbpf.bpf.MultiSite
---@field tid integer the thread to whose process it is bound, or -1
---@field link fun(sites: perfbpf.bpf.MultiSite[]): perfbpf.core.Fd?, string?, integer?

--- Closing a link waits for the kernel, but several can wait at once.
local Links = { __close = core.close_together, __gc = core.close_together }
Links.__index = { close = core.close_together }

---@param batch perfbpf.bpf.Batch
---@param site perfbpf.bpf.MultiSite
---@param code integer
---@return perfbpf.bpf.Refused
local function refusal_of(batch, site, code)
  local spec, variant, cpu = site.spec, site.variant, batch.tid == -1 and cpus.online()[1] or -1
  local function explain()
    return (require("perfbpf.perf.diagnose").explain(spec, variant.attr, batch.tid, cpu, nil, code))
  end
  return { spec = spec, variant = variant, errno = code, explain = explain }
end

--- A search for the sites that the kernel refuses.
---@class perfbpf.bpf.SiteSearch
---@field batch perfbpf.bpf.Batch
---@field parts integer into which refused sites are split
---@field trials perfbpf.core.Fd[] the links that were accepted
---@field accepted perfbpf.bpf.MultiSite[]
---@field refused perfbpf.bpf.Refused[]

--- The kernel refuses a whole link for one site, and does not say which. So the sites of a refused link are
--- tried in ever smaller parts.
---@param search perfbpf.bpf.SiteSearch
---@param sites perfbpf.bpf.MultiSite[]
---@param code integer with which they were refused
---@return perfbpf.bpf.Refused? fatal
local function sift(search, sites, code)
  if not sites[2] or not refused_sites.is_about_site(sites[1].variant, code) then
    local refused = refusal_of(search.batch, sites[1], code)
    table.insert(search.refused, refused)
    return not refused_sites.can_be_left_out(refused) and refused or nil
  end
  local size = (#sites + search.parts - 1) // search.parts
  for first = 1, #sites, size do
    local part = table.move(sites, first, math.min(first + size - 1, #sites), 1, {})
    local link, _, part_code = search.batch.link(part)
    local fatal = part_code and sift(search, part, part_code)
    if fatal then
      return fatal
    elseif link then
      table.insert(search.trials, link)
      table.move(part, 1, #part, #search.accepted + 1, search.accepted)
    end
  end
  return nil
end

--- Makes one link for those of a batch's sites that the kernel accepts, if there are any.
---@param batch perfbpf.bpf.Batch
---@param parts integer
---@param refused perfbpf.bpf.Refused[] takes the sites that are left out
---@return perfbpf.core.Fd? link
---@return perfbpf.bpf.Refused? fatal
local function attach_batch(batch, parts, refused)
  local link, _, code = batch.link(batch)
  if not code then
    return link
  end
  local trials <close> = setmetatable({}, Links)
  local search = { batch = batch, parts = parts, trials = trials, accepted = {}, refused = refused }
  local fatal = sift(search, batch, code)
  if fatal or not search.accepted[1] then
    return nil, fatal
  end
  trials:close() -- first, or hits would count twice
  link, _, code = batch.link(search.accepted)
  return link, code and refusal_of(batch, search.accepted[1], code)
end

--- Completes a site. Gives what the sites of its batch have in common, and the batch's `link`.
---@alias perfbpf.bpf.SiteDescriber fun(site: table, program: perfbpf.core.Fd, tid: integer): string, function

--- Sorts the job's sites into batches.
---@param job perfbpf.bpf.AttachJob
---@param describe perfbpf.bpf.SiteDescriber
---@return perfbpf.bpf.Batch[]
local function batches_of(job, describe)
  local batches, by_key = {}, {}
  for _, spec in ipairs(job.specs) do
    for _, variant in ipairs(spec.variants) do
      for _, tid in ipairs(job.is_refused[variant] and {} or job.tasks_of[spec]) do
        local program = job.program_of[variant]
        local site = { spec = spec, variant = variant, cookie = job.cookie_of[spec] }
        local place, link = describe(site, program.fd, tid)
        local key = ("%p %d %s"):format(program, tid, place)
        if not by_key[key] then
          by_key[key] = { tid = tid, link = link }
          batches[#batches + 1] = by_key[key]
        end
        table.insert(by_key[key], site)
      end
    end
  end
  return batches
end

---@param job perfbpf.bpf.AttachJob
---@param describe perfbpf.bpf.SiteDescriber
---@param parts integer into which a refused link is split
---@return perfbpf.bpf.Attached?, string?, integer?
local function attach_batches(job, describe, parts)
  local _ <close> = refused_sites.expose(job)
  local refused, message, code = refused_sites.foresee(job)
  if not refused then
    return nil, message, code
  end
  local links = job.guard:hold { close = core.close_together }
  for _, batch in ipairs(batches_of(job, describe)) do
    local link, fatal = attach_batch(batch, parts, refused)
    if fatal then
      return nil, fatal.explain(), fatal.errno
    end
    links[#links + 1] = link
  end
  setmetatable(links, Links) -- only now, so that it is finalized before the links in it
  return attach_traced.finish(job, refused)
end

-- A link of uprobes costs a wait if it is refused, and next to nothing if it is not. For kprobes each costs.
local UPROBE_PARTS, KPROBE_PARTS = 16, 2

---@param job perfbpf.bpf.AttachJob
---@return perfbpf.bpf.Attached?, string?, integer?
function attach_multi.uprobes(job)
  return attach_batches(job, function(site, program, tid)
    local attr = site.variant.attr
    local path, on_return = attr.uprobe_path, attr.config & abi.RETURN_PROBE ~= 0
    site.offset, site.semaphore = attr.probe_offset, attr.config >> abi.SEMAPHORE_SHIFT
    return ("%s %s"):format(on_return, path), function(sites)
      local pid = tid == -1 and 0 or (proc.status(tid) or { pid = tid }).pid
      return core.bpf_attach_uprobes(program, sites, on_return, path, pid)
    end
  end, UPROBE_PARTS)
end

---@param job perfbpf.bpf.AttachJob
---@return perfbpf.bpf.Attached?, string?, integer?
function attach_multi.kprobes(job)
  return attach_batches(job, function(site, program)
    local place, on_return = site.variant.site, site.variant.attr.config & abi.RETURN_PROBE ~= 0
    local by_symbol = place.symbol ~= nil and not place.address
    site.symbol, site.offset = place.symbol, place.address or place.offset
    return ("%s %s"):format(on_return, by_symbol), function(sites)
      return core.bpf_attach_kprobes(program, sites, on_return, by_symbol)
    end
  end, KPROBE_PARTS)
end

return attach_multi
