-- From a probe's name, such as "uprobe:libc:malloc", to its sites: the places for its breakpoints.
local KINDS = require "perfbpf.event.probe_kinds"
local abi = require "perfbpf.event.abi"
local core = require "perfbpf.native"
local elf = require "perfbpf.symbols.elf"
local errno = require "perfbpf.util.errno"
local functions = require "perfbpf.event.sites.functions"
local kernel_functions = require "perfbpf.event.sites.kernel_functions"
local library = require "perfbpf.event.sites.library"
local linux = require "perfbpf.system.linux"
local specs = require "perfbpf.event.spec"
local sysfs = require "perfbpf.event.sysfs"
local targets = require "perfbpf.system.target"
local text = require "perfbpf.util.text"
local usdt = require "perfbpf.event.sites.usdt"

local sites = {}

--- One place to put a breakpoint.
---@class perfbpf.event.Site
---@field offset integer in the file; from `symbol`, or else an address, for the kernel
---@field symbol? string a kernel function
---@field semaphore? integer a file offset
---@field arguments? string a USDT site's argument specification

--- What a finder of sites is asked for. It ends up as the spec's `probe`.
---@class perfbpf.event.Request
---@field name string what follows the file, or all that follows the kind for the kernel
---@field returns? boolean
---@field notes string[]
---@field path? string
---@field provider? string set by the finder of USDT sites
---@field sites? perfbpf.event.Site[] what was found

local IN_FILES = { functions = functions.find, usdt = usdt.find }

---@param kind perfbpf.event.ProbeKind
---@param request perfbpf.event.Request
---@param target perfbpf.system.Target?
---@return perfbpf.event.Site[]?, string?, integer?
local function find_in_file(kind, request, target)
  local file_name, name = library.split(request.name)
  local path, message, code = library.find(file_name, target and targets.running_pid(target))
  if not path then
    return nil, message, code
  end
  request.path, request.name = path, name
  local file <close>, reason, open_code = elf.open(path, { root = path:match("^/proc/%d+/root%f[/]") })
  if not file then
    return nil, reason, open_code
  end
  local machine = linux.architecture()
  if file.kind ~= "executable" and file.kind ~= "shared" then
    return nil, ("%s is neither a program nor a shared library"):format(path), errno.ENOEXEC
  elseif file.machine ~= machine then
    return nil, ("%s is built for %s, not for %s"):format(path, file.machine, machine), errno.ENOEXEC
  end
  return IN_FILES[kind.sites](file, request)
end

---@param site perfbpf.event.Site
---@param pmu_type integer
---@param request perfbpf.event.Request
---@return perfbpf.event.Variant
local function variant_of(site, pmu_type, request)
  local semaphore = (site.semaphore or 0) << abi.SEMAPHORE_SHIFT
  local attr = specs.attr(pmu_type, semaphore | (request.returns and abi.RETURN_PROBE or 0))
  attr.probe_offset = site.offset
  if request.path then
    attr.uprobe_path = request.path
  elseif site.symbol then
    attr.kprobe_func = site.symbol
  end
  return { attr = attr, usdt_arguments = site.arguments }
end

---@param kind_name perfbpf.event.Kind
---@param rest string what follows the kind
---@param target perfbpf.system.Target?
---@return perfbpf.event.Spec?, string?, integer?
local function find(kind_name, rest, target)
  local kind = KINDS[kind_name]
  local is_in_file = IN_FILES[kind.sites] ~= nil
  if not rest:find(is_in_file and "^[^:].*:.*[^:]$" or "^%S+$") or rest:find("\0", 1, true) then
    return nil, ("write it as %s:%s"):format(kind_name, kind.usage), errno.EINVAL
  end
  local pmu_type = sysfs.type_of(kind.pmu)
  if not pmu_type then
    return nil, ("this kernel has no %ss; use a tracepoint, or a kernel with CONFIG_%s_EVENTS")
      :format(kind.pmu, kind.pmu:upper()), errno.EOPNOTSUPP
  end
  local request = { name = rest, returns = kind.returns, notes = {} }
  local message, code
  if is_in_file then
    request.sites, message, code = find_in_file(kind, request, target)
  else
    request.sites, message, code = kernel_functions.find(request)
  end
  if not request.sites then
    return nil, message, code
  end
  local variants = {}
  for index, site in ipairs(request.sites) do
    variants[index] = variant_of(site, pmu_type, request)
  end
  local spec = specs.new(kind_name, variants)
  spec.probe, spec.notes = request, request.notes
  return spec
end

--- Gives a spec with one variant for each site.
---@param name string starts with a kind of probe and a colon
---@param target? perfbpf.system.Target whose own files a short name means first
---@return perfbpf.event.Spec?, string?, integer?
function sites.parse(name, target)
  local kind, rest = name:match("^([^:]*):(.*)$")
  local spec, message, code = find(kind, rest, target)
  if not spec then
    return nil, text.printable(("%s: %s"):format(name, message)), code
  end
  spec.name = name
  return spec
end

--- Why the kernel refused to open a probe, where the cause is peculiar to probes.
---@param spec perfbpf.event.Spec that has a `probe`
---@param code integer
---@return string? cause with its remedy
function sites.explain(spec, code)
  if KINDS[spec.kind].in_kernel then
    return kernel_functions.explain(spec.probe.sites[1], code)
  elseif code == errno.ENOTSUPP or code == errno.ENOEXEC then
    return "the kernel cannot probe the instruction there; try the next one, with FUNCTION+OFFSET"
  elseif code == errno.ENOENT and not core.stat(spec.probe.path) then
    return ("%s is gone: it was removed, or the process that mapped it has exited"):format(spec.probe.path)
  end
  return nil
end

return sites
