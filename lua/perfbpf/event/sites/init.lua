-- Probe events: "uprobe:", "uretprobe:", "usdt:", "kprobe:" and "kretprobe:" strings.
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"

local probe_event = {}

---@class perfbpf.event.Probe
---@field pmu "uprobe"|"kprobe"
---@field finder string the module whose `find` gives the sites
---@field usage string
---@field returns? boolean

---@type table<string, perfbpf.event.Probe>
probe_event.KINDS = {
  uprobe = { pmu = "uprobe", finder = "functions", usage = "FILE:FUNCTION" },
  uretprobe = { pmu = "uprobe", finder = "functions", usage = "FILE:FUNCTION", returns = true },
  usdt = { pmu = "uprobe", finder = "usdt", usage = "FILE:PROVIDER:NAME" },
  kprobe = { pmu = "kprobe", finder = "kernel_functions", usage = "FUNCTION" },
  kretprobe = { pmu = "kprobe", finder = "kernel_functions", usage = "FUNCTION", returns = true },
}

local RETURN_BIT, SEMAPHORE_SHIFT = 1, 32

--- One place to put a breakpoint.
---@class perfbpf.event.Site
---@field offset integer in the file; from `symbol`, or else an address, for the kernel
---@field symbol? string a kernel function
---@field semaphore? integer a file offset
---@field arguments? string a USDT site's argument specification

---@class perfbpf.event.Request
---@field name string what follows the file, or all that follows the kind for the kernel
---@field returns? boolean
---@field notes string[]
---@field path? string
---@field provider? string set by the finder of USDT sites

---@param request perfbpf.event.Request
---@param kind perfbpf.event.Probe
---@param pid integer?
---@return perfbpf.event.Site[]?, string?, integer?
local function find_in_file(request, kind, pid)
  local path, name, code = require("perfbpf.event.sites.library").split(request.name, pid)
  if not path then
    return nil, name, code
  end
  request.path, request.name = path, name --[[@as string]]
  local root = path:match("^/proc/%d+/root%f[/]")
  local elf <close>, message, open_code = require("perfbpf.symbols.elf").open(path, { root = root })
  if not elf then
    return nil, message, open_code
  end
  local machine = select(2, core.uname())
  if elf.kind ~= "executable" and elf.kind ~= "shared" then
    return nil, ("%s is neither a program nor a shared library"):format(path), errno.ENOEXEC
  elseif elf.machine ~= machine then
    return nil, ("%s is built for %s, not for %s"):format(path, elf.machine, machine), errno.ENOEXEC
  end
  return require("perfbpf.event.sites." .. kind.finder).find(elf, request)
end

---@param site perfbpf.event.Site
---@param pmu_type integer
---@param request perfbpf.event.Request
---@return table variant
local function variant_of(site, pmu_type, request)
  local attr = core.attr()
  attr.type = pmu_type
  attr.config = (request.returns and RETURN_BIT or 0) | (site.semaphore or 0) << SEMAPHORE_SHIFT
  attr.config2 = site.offset
  if request.path then
    attr.uprobe_path = request.path
  elseif site.symbol then
    attr.kprobe_func = site.symbol
  end
  return { attr = attr, usdt_arguments = site.arguments }
end

---@param kind_name string
---@param rest string
---@param pid integer?
---@return table?, string?, integer?
local function parse(kind_name, rest, pid)
  local kind = probe_event.KINDS[kind_name]
  local shape = kind.pmu == "uprobe" and "^[^:].*:.*[^:]$" or "^%S+$"
  if not rest:find(shape) or rest:find("\0", 1, true) then
    return nil, ("write it as %s:%s"):format(kind_name, kind.usage), errno.EINVAL
  end
  local sysfs = os.getenv("SYSFS_PATH") or "/sys"
  local pmu_type = file.integer(("%s/bus/event_source/devices/%s/type"):format(sysfs, kind.pmu))
  if not pmu_type then
    return nil, ("this kernel has no %ss; use a tracepoint, or a kernel with CONFIG_%s_EVENTS")
      :format(kind.pmu, kind.pmu:upper()), errno.EOPNOTSUPP
  end
  local request = { name = rest, returns = kind.returns, notes = {} }
  local sites, message, code
  if kind.pmu == "uprobe" then
    sites, message, code = find_in_file(request, kind, pid)
  else
    sites, message, code = require("perfbpf.event.sites." .. kind.finder).find(request)
  end
  if not sites then
    return nil, message, code
  end
  local variants = {}
  for index, site in ipairs(sites) do
    variants[index] = variant_of(site, pmu_type, request)
  end
  return {
    kind = kind_name, variants = variants, notes = request.notes,
    probe = {
      path = request.path, provider = request.provider, name = request.name, sites = sites,
    },
  }
end

--- Gives the `kind`, `variants`, `notes` and `probe` of an event spec, with one variant per site.
---@param text string
---@param pid? integer a process whose own libraries a short name means first
---@return table?, string?, integer?
function probe_event.parse(text, pid)
  local kind, rest = text:match("^(%l+):(.*)$")
  if not probe_event.KINDS[kind] then
    return nil, ("'%s' is not a probe"):format(text), errno.EINVAL
  end
  local parsed, message, code = parse(kind, rest, pid)
  if not parsed then
    return nil, ("%s: %s"):format(text, message), code
  end
  return parsed
end

--- Why the kernel refused to open a probe, where the cause is peculiar to probes.
---@param spec table
---@param code integer
---@return string? cause with its remedy
function probe_event.explain(spec, code)
  local kind = probe_event.KINDS[spec.kind]
  if not kind or not spec.probe then
    return nil
  elseif kind.pmu == "kprobe" then
    return require("perfbpf.event.sites.kernel_functions").explain(spec.probe.sites[1], code)
  elseif code == errno.ENOTSUPP or code == errno.ENOEXEC then
    return "the kernel cannot probe the instruction there; try the next one, with FUNCTION+OFFSET"
  end
  return nil
end

return probe_event
