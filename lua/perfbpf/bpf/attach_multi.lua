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
---@param job perfbpf.bpf.AttachJob
---@return perfbpf.core.Fd[] links those that are added close with the job's guard
local function new_links(job)
  return (job.guard:hold { close = core.close_together })
end

--- The kernel refuses a whole link for one site, and does not say which. So the sites are tried in ever
--- smaller parts, and each part that it accepts stays a link.
---@param batch perfbpf.bpf.Batch
---@param sites perfbpf.bpf.MultiSite[]
---@param outcome { parts: integer, links: perfbpf.core.Fd[], refused: perfbpf.bpf.Refused[] }
---@return perfbpf.bpf.Refused? fatal
local function attach_in_parts(batch, sites, outcome)
  local link, _, code = batch.link(sites)
  local spec, variant = sites[1].spec, sites[1].variant
  if link then
    table.insert(outcome.links, link)
    return nil
  elseif not sites[2] or not refused_sites.is_about_site(variant, code) then
    local refused = { spec = spec, variant = variant, errno = code }
    function refused.explain()
      local cpu = batch.tid == -1 and cpus.online()[1] or -1
      return (require("perfbpf.perf.diagnose").explain(spec, variant.attr, batch.tid, cpu, nil, code))
    end
    table.insert(outcome.refused, refused)
    return not refused_sites.can_be_left_out(refused) and refused or nil
  end
  local size = (#sites + outcome.parts - 1) // outcome.parts
  for first = 1, #sites, size do
    local part = table.move(sites, first, math.min(first + size - 1, #sites), 1, {})
    local fatal = attach_in_parts(batch, part, outcome)
    if fatal then
      return fatal
    end
  end
  return nil
end

---@param job perfbpf.bpf.AttachJob
---@param batches perfbpf.bpf.Batch[]
---@param parts integer into which a refused link is split
---@return perfbpf.bpf.Attached?, string?, integer?
local function attach_batches(job, batches, parts)
  local _ <close> = refused_sites.expose(job)
  local outcome = { parts = parts, links = new_links(job), refused = {} }
  for _, batch in ipairs(batches) do
    local fatal = attach_in_parts(batch, batch, outcome)
    if fatal then
      return nil, fatal.explain(), fatal.errno
    end
  end
  return attach_traced.finish(job, outcome.refused)
end

--- Sorts the job's sites into batches.
---@param job perfbpf.bpf.AttachJob
---@param describe fun(site: table, program: perfbpf.core.Fd, tid: integer): string, function
---@return perfbpf.bpf.Batch[]
local function batches_of(job, describe)
  local batches, by_key = {}, {}
  for _, spec in ipairs(job.specs) do
    for _, variant in ipairs(spec.variants) do
      for _, tid in ipairs(job.tasks_of[spec]) do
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

-- A link of uprobes costs a wait if it is refused, and next to nothing if it is not. For kprobes each costs.
local UPROBE_PARTS, KPROBE_PARTS = 16, 2

---@param job perfbpf.bpf.AttachJob
---@return perfbpf.bpf.Attached?, string?, integer?
function attach_multi.uprobes(job)
  return attach_batches(job, batches_of(job, function(site, program, tid)
    local attr = site.variant.attr
    local path, on_return = attr.uprobe_path, attr.config & abi.RETURN_PROBE ~= 0
    site.offset, site.semaphore = attr.probe_offset, attr.config >> abi.SEMAPHORE_SHIFT
    return ("%s %s"):format(on_return, path), function(sites)
      local pid = tid == -1 and 0 or (proc.status(tid) or { pid = tid }).pid
      return core.bpf_attach_uprobes(program, sites, on_return, path, pid)
    end
  end), UPROBE_PARTS)
end

---@param job perfbpf.bpf.AttachJob
---@return perfbpf.bpf.Attached?, string?, integer?
function attach_multi.kprobes(job)
  return attach_batches(job, batches_of(job, function(site, program)
    local place, on_return = site.variant.site, site.variant.attr.config & abi.RETURN_PROBE ~= 0
    local by_symbol = place.symbol ~= nil and not place.address
    site.symbol, site.offset = place.symbol, place.address or place.offset
    return ("%s %s"):format(on_return, by_symbol), function(sites)
      return core.bpf_attach_kprobes(program, sites, on_return, by_symbol)
    end
  end), KPROBE_PARTS)
end

return attach_multi
