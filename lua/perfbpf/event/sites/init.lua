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
local notes = require "perfbpf.util.notes"
local specs = require "perfbpf.event.spec"
local sysfs = require "perfbpf.event.sysfs"
local text = require "perfbpf.util.text"
local usdt = require "perfbpf.event.sites.usdt"

local sites = {}

--- One place to put a breakpoint.
---@class perfbpf.event.Site
---@field path? string of the file, unless it is in the kernel
---@field offset integer in the file; from `symbol`, or else an address, for the kernel
---@field symbol? string a kernel function
---@field semaphore? integer a file offset
---@field arguments? string a USDT site's argument specification

--- What a finder of sites is asked for. It ends up as the spec's `probe`.
---@class perfbpf.event.Request
---@field name string what follows the file, or all that follows the kind for the kernel
---@field returns? boolean
---@field notes string[]
---@field path? string of the file that is searched; in the end, of the first site's
---@field provider? string set by the finder of USDT sites
---@field sites? perfbpf.event.Site[] what was found

local IN_FILES = { functions = functions.find, usdt = usdt.find }

---@param kind perfbpf.event.ProbeKind
---@param request perfbpf.event.Request
---@param code_file perfbpf.system.CodeFile
---@return perfbpf.event.Site[]?, string?, integer?
local function find_in_file(kind, request, code_file)
  local path = code_file.path
  local file <close>, reason, open_code = elf.open(path, { root = code_file.root })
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

--- Puts a file's name for messages in place of the path that reaches it.
---@param message string
---@param file perfbpf.system.CodeFile
---@return string
local function with_name(message, file)
  local start, stop = message:find(file.path, 1, true)
  return start and message:sub(1, start - 1) .. file.name .. message:sub(stop + 1) or message
end

--- A copy of the file that lacks the sites is left out with a note, unless all do.
---@param kind perfbpf.event.ProbeKind
---@param request perfbpf.event.Request
---@param files perfbpf.system.CodeFile[]
---@return perfbpf.event.Site[]?, string?, integer?
local function find_in_files(kind, request, files)
  local all, name, first_message, first_code = {}, request.name, nil, nil
  for _, file in ipairs(files) do
    local own = { name = name, returns = request.returns, notes = {}, path = file.path }
    local found, message, code = find_in_file(kind, own, file)
    if found and not all[1] then
      request.path, request.name, request.provider = own.path, own.name, own.provider
    elseif not found and not (file.is_spare and (all[1] or first_message)) then
      message = with_name(message --[[@as string]], file)
      first_message, first_code = first_message or message, first_code or code
      own.notes = { text.printable(("%s is not probed: %s"):format(file.name, message)) }
    end
    for _, site in ipairs(found or {}) do
      all[#all + 1], site.path = site, file.path
    end
    notes.adopt_all(request.notes, own.notes)
  end
  if not all[1] then
    return nil, first_message, first_code
  end
  return all
end

---@param site perfbpf.event.Site
---@param pmu_type integer
---@param request perfbpf.event.Request
---@return perfbpf.event.Variant
local function variant_of(site, pmu_type, request)
  local semaphore = (site.semaphore or 0) << abi.SEMAPHORE_SHIFT
  local attr = specs.attr(pmu_type, semaphore | (request.returns and abi.RETURN_PROBE or 0))
  attr.probe_offset = site.offset
  if site.path then
    attr.uprobe_path = site.path
  elseif site.symbol then
    attr.kprobe_func = site.symbol
  end
  return { attr = attr, usdt_arguments = site.arguments }
end

---@param kind_name perfbpf.event.Kind
---@param rest string what follows the kind
---@param target perfbpf.system.Target?
---@param files perfbpf.system.CodeFile[]?
---@return perfbpf.event.Spec?, string?, integer?
local function find(kind_name, rest, target, files)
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
    local file_name
    file_name, request.name = library.split(rest)
    if not files then
      files, message, code = library.find(file_name, target, request.notes)
    end
    if files then
      request.sites, message, code = find_in_files(kind, request, files)
    end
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
---@param target? perfbpf.system.Target whose files the name means
---@param files? perfbpf.system.CodeFile[] to search in place of those that it names
---@return perfbpf.event.Spec?, string?, integer?
function sites.parse(name, target, files)
  local kind, rest = name:match("^([^:]*):(.*)$")
  local spec, message, code = find(kind, rest, target, files)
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
  end
  for _, site in ipairs(spec.probe.sites) do
    if (code == errno.ENOENT or code == errno.ESRCH) and not core.stat(site.path) then
      local pid = site.path:match("^/proc/(%d+)/")
      return pid and ("process %s, through which its file was reached, has exited meanwhile"):format(pid)
        or ("%s has been removed meanwhile"):format(site.path)
    end
  end
  return nil
end

return sites
