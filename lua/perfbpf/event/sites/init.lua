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
local view = require "perfbpf.system.view"

local sites = {}

--- One place to put a breakpoint.
---@class perfbpf.event.Site
---@field path? string of the file, unless it is in the kernel
---@field offset integer in the file; from `symbol`, or else an address, for the kernel
---@field symbol? string a kernel function
---@field address? integer of `symbol`, if a glob has found it
---@field semaphore? integer a file offset
---@field arguments? string a USDT site's argument specification
---@field start? integer the offset that was named, which for a return is its function's
---@field is_inner? boolean it lies inside a function, and not at its entry
---@field is_return? boolean it is a return instruction, probed in place
---@field entry? integer for a return in place: the offset of the breakpoint for its function's entry
---@field size? integer of a return's function, if that is known
---@field has_many_stacks? boolean for a return: one thread may have calls under way on several stacks
---@field go? perfbpf.symbols.GoFunction|{} if it is in Go code; empty if no more is known

--- How a `uretprobe` detects its function's return. "kernel" uses the kernel's return probe, which replaces
--- the return address on the stack. "in_place" sets a plain uprobe on each return instruction. "auto", the
--- default, probes in place only where the kernel's probe would do harm, as in Go or in a program that throws
--- exceptions. See docs/probes.md.
---@alias perfbpf.Returns "auto"|"in_place"|"kernel"

---@class perfbpf.event.SiteOptions
---@field target? perfbpf.system.Target whose files the name means
---@field files? perfbpf.system.CodeFile[] to search in place of those that it names
---@field returns? perfbpf.Returns
---@field omits_quietly? boolean the caller has its own word on what a glob leaves out

--- What a finder of sites is asked for. It ends up as the spec's `probe`.
---@class perfbpf.event.Request
---@field name string what follows the file, or all that follows the kind for the kernel
---@field returns? boolean
---@field glob? string the probe's name as written, if this is one of its matches
---@field left_out? integer how many matches that glob leaves out
---@field is_attr? boolean the script chose the place and the kind of probe itself
---@field options perfbpf.event.SiteOptions
---@field notes string[]
---@field fallbacks string[] notes that `strict` refuses
---@field path? string of the file that is searched; in the end, of the first site's
---@field provider? string set by the finder of USDT sites
---@field sites? perfbpf.event.Site[] what was found

local IN_FILES = { functions = functions.find, usdt = usdt.find }

--- Calls a function with a file, if that is code for this machine.
---@generic T
---@param finder fun(file: perfbpf.symbols.Elf, request: any): T?, string?, integer?
---@param request any
---@param code_file { path: string, root: string? }
---@return T?, string?, integer?
function sites.find_in_file(finder, request, code_file)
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
  elseif file:is_debug_file() then
    return nil, ("%s is a debug file, and holds no code; name the program or the library that it "
      .. "belongs to"):format(path), errno.ENOEXEC
  end
  return finder(file, request)
end

--- Puts a file's name for messages in place of the path that reaches it.
---@param message string
---@param file perfbpf.system.CodeFile
---@return string
function sites.with_name(message, file)
  local start, stop = message:find(file.path, 1, true)
  return start and message:sub(1, start - 1) .. file.name .. message:sub(stop + 1) or message
end

--- Adds the sites that were found in one file.
---@param request perfbpf.event.Request
---@param found perfbpf.event.Site[]
---@param file perfbpf.system.CodeFile
---@param name string what was asked for
function sites.add(request, found, file, name)
  for _, site in ipairs(found) do
    site.path = file.path
    table.insert(request.sites, site)
    if view.is_copied(file, site.offset) then
      table.insert(request.fallbacks, ("process %d runs '%s' from a copy in anonymous memory, where no "
        .. "probe fires; start it without moving its code to huge pages"):format(file.view.pid, name))
    end
  end
end

--- Calls `visit` with each copy of a file. One for which it fails is left out with a note, unless all are.
--- Too many sites (E2BIG) fail the whole.
---@param files perfbpf.system.CodeFile[]
---@param visit fun(elf: perfbpf.symbols.Elf, file: perfbpf.system.CodeFile): any, string?, integer?
---@param fallbacks string[] gains the notes
---@param verb? string what is not done to a copy that is left out; by default "probed"
---@return true?, string?, integer?
function sites.each_file(files, visit, fallbacks, verb)
  local has_any, first_message, first_code = false, nil, nil
  for _, file in ipairs(files) do
    local is_done, message, code = sites.find_in_file(visit, file, file)
    if is_done then
      has_any = true
    elseif code == errno.E2BIG then
      return nil, message, code
    elseif not (file.is_spare and (has_any or first_message)) then
      message = sites.with_name(assert(message), file)
      first_message, first_code = first_message or message, first_code or code
      local sentence = ("%s is not %s: %s"):format(file.name, verb or "probed", message)
      table.insert(fallbacks, text.printable(sentence))
    end
  end
  if not has_any then
    return nil, first_message, first_code
  end
  return true
end

---@param kind perfbpf.event.ProbeKind
---@param request perfbpf.event.Request
---@param files perfbpf.system.CodeFile[]
---@return perfbpf.event.Site[]?, string?, integer?
local function find_in_files(kind, request, files)
  local all, name = {}, request.name
  request.sites = all
  local function add_file(opened, file)
    local own = {
      name = name, returns = request.returns, options = request.options, notes = {},
      fallbacks = request.fallbacks, path = file.path,
    }
    local found, message, code = IN_FILES[kind.sites](opened, own)
    if found and not all[1] then
      request.path, request.name, request.provider = own.path, own.name, own.provider
    end
    sites.add(request, found or {}, file, name)
    notes.adopt_all(request.notes, own.notes)
    return found, message, code
  end
  local has_any, message, code = sites.each_file(files, add_file, request.fallbacks)
  return has_any and all, message, code
end

---@param site perfbpf.event.Site
---@param pmu_type integer
---@param request perfbpf.event.Request
---@return perfbpf.event.Variant
local function variant_of(site, pmu_type, request)
  local semaphore = (site.semaphore or 0) << abi.SEMAPHORE_SHIFT
  local return_bit = request.returns and not site.is_return and abi.RETURN_PROBE or 0
  local attr = specs.attr(pmu_type, semaphore | return_bit)
  attr.probe_offset = site.offset
  if site.path then
    attr.uprobe_path = site.path
  elseif site.symbol then
    attr.kprobe_func = site.symbol
  end
  return { attr = attr, site = site }
end

--- The type of the PMU that serves a well-formed name.
---@param kind_name perfbpf.event.Kind
---@param rest string what follows the kind
---@return integer?, string?, integer?
function sites.pmu_type(kind_name, rest)
  local kind = KINDS[kind_name]
  if not rest:find(kind.in_kernel and "^%S+$" or "^[^:].*:.*[^:]$") or rest:find("\0", 1, true) then
    return nil, ("write it as %s:%s"):format(kind_name, kind.usage), errno.EINVAL
  end
  local pmu_type = sysfs.type_of(kind.pmu)
  if not pmu_type then
    return nil, ("this kernel has no %ss; use a tracepoint, or a kernel with CONFIG_%s_EVENTS")
      :format(kind.pmu, kind.pmu:upper()), errno.EOPNOTSUPP
  end
  return pmu_type
end

---@param kind_name perfbpf.event.Kind
---@param pmu_type integer
---@param request perfbpf.event.Request with its sites
---@return perfbpf.event.Spec
function sites.spec_of(kind_name, pmu_type, request)
  local variants = {}
  for index, site in ipairs(request.sites) do
    variants[index] = variant_of(site, pmu_type, request)
  end
  local spec = specs.new(kind_name, variants)
  spec.probe, spec.notes, spec.fallbacks = request, request.notes, {}
  for _, sentence in ipairs(request.fallbacks) do
    notes.adopt(spec.fallbacks, text.printable(sentence))
  end
  return spec
end

---@param kind_name perfbpf.event.Kind
---@param rest string what follows the kind
---@param options perfbpf.event.SiteOptions
---@return perfbpf.event.Spec?, string?, integer?
local function find(kind_name, rest, options)
  local kind, pmu_type, message, code = KINDS[kind_name], sites.pmu_type(kind_name, rest)
  if not pmu_type then
    return nil, message, code
  end
  local request = { name = rest, returns = kind.returns, options = options, notes = {}, fallbacks = {} }
  if not kind.in_kernel then
    local files, file_name, name = options.files, library.split(rest)
    request.name = name
    if not files then
      files, message, code = library.find(file_name, options.target, request.notes)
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
  return sites.spec_of(kind_name, pmu_type, request)
end

--- Gives a spec with one variant for each site.
---@param name string starts with a kind of probe and a colon
---@param options? perfbpf.event.SiteOptions
---@return perfbpf.event.Spec?, string?, integer?
function sites.parse(name, options)
  local kind, rest = name:match("^([^:]*):(.*)$")
  local spec, message, code = find(kind, rest, options or {})
  if not spec then
    return nil, text.printable(("%s: %s"):format(name, message)), code
  end
  spec.name = name
  return spec
end

--- Refuses a uprobe's attr that would harm the program, and marks one in Go code. A file that cannot be
--- read is left for the kernel to refuse.
---@param spec perfbpf.event.Spec whose attrs the script has made or changed
---@param options perfbpf.event.SiteOptions
---@return true?, string?, integer?
function sites.vet(spec, options)
  spec.fallbacks = spec.fallbacks or {}
  for _, variant in ipairs(spec.variants) do
    local attr = variant.attr
    local path, returns = attr.uprobe_path, attr.config & abi.RETURN_PROBE ~= 0
    local request = {
      name = ("%#x"):format(attr.probe_offset), returns = returns, is_attr = true, options = options,
      notes = {}, fallbacks = spec.fallbacks,
    }
    local found, message, code
    if type(path) == "string" then
      found, message, code = sites.find_in_file(functions.vet, request, { path = path })
    end
    if code == errno.EINVAL or code == errno.EOPNOTSUPP then
      return nil, text.printable(("%s: %s"):format(spec.name, message)), code
    end
    variant.site = variant.site or found and { go = found[1].go }
  end
  return true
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
