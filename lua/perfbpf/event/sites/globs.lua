-- From a glob such as "uprobe:libc:*get*" to a spec for each match. Each file is opened once for them all.
local KINDS = require "perfbpf.event.probe_kinds"
local errno = require "perfbpf.util.errno"
local glob = require "perfbpf.event.glob"
local library = require "perfbpf.event.sites.library"
local matches = require "perfbpf.event.sites.matches"
local notes = require "perfbpf.util.notes"
local sites = require "perfbpf.event.sites"
local suggest = require "perfbpf.util.suggest"
local text = require "perfbpf.util.text"
local usdt_matches = require "perfbpf.event.sites.usdt_matches"

local globs = {}

--- Finds one kind of site in a file.
---@class perfbpf.event.Matcher
---@field is_name fun(elf: perfbpf.symbols.Elf, written: string): boolean it only looks like a pattern
---@field find fun(elf: perfbpf.symbols.Elf, pattern: string): perfbpf.event.Match[]
---@field refuse fun(elf: perfbpf.symbols.Elf, pattern: string): nil, string, integer when none is found
---@field sites fun(elf: table, match: table, request: table, taken: table): table?, string?, integer?

--- One glob, as it is expanded.
---@class perfbpf.event.Expansion
---@field written string
---@field kind perfbpf.event.ProbeKind
---@field options perfbpf.event.SiteOptions
---@field pattern string
---@field requests table<string, perfbpf.event.Request> by the matches' names
---@field count integer of sites
---@field omissions perfbpf.event.Omission[]
---@field notes string[] for all of the matches
---@field fallbacks string[] likewise
---@field is_name? boolean a file has a function of that very name

---@param kind perfbpf.event.ProbeKind one whose sites are in files
---@return perfbpf.event.Matcher
function globs.matcher_of(kind)
  if kind.sites == "usdt" then
    return usdt_matches
  end
  return (require "perfbpf.event.sites.function_matches")
end

---@param expansion perfbpf.event.Expansion
---@param name string
---@param path? string
---@return perfbpf.event.Request
local function new_request(expansion, name, path)
  return {
    name = name, glob = expansion.written, returns = expansion.kind.returns, options = expansion.options,
    notes = {}, fallbacks = {}, sites = {}, path = path,
  }
end

---@param expansion perfbpf.event.Expansion
---@param elf perfbpf.symbols.Elf
---@param file perfbpf.system.CodeFile
---@return true?, string?, integer?
local function add_file(expansion, elf, file)
  local matcher = globs.matcher_of(expansion.kind)
  if matcher.is_name(elf, expansion.pattern) then
    expansion.is_name = true
    return true
  end
  local found, taken = matcher.find(elf, expansion.pattern), {}
  if not found[1] then
    return matcher.refuse(elf, expansion.pattern)
  elseif expansion.count + #found > matches.MOST_SITES then
    return matches.refuse_many(expansion.count + #found)
  end
  for _, match in ipairs(found) do
    local request = expansion.requests[match.name] or new_request(expansion, match.name, file.path)
    local list, reason = matcher.sites(elf, match, request, taken)
    if not list then
      table.insert(expansion.omissions, { name = match.name, reason = sites.with_name(assert(reason), file) })
    elseif list[1] then
      sites.add(request, list, file, expansion.pattern)
      expansion.requests[match.name], expansion.count = request, expansion.count + #list
    end
    if expansion.count > matches.MOST_SITES then
      return matches.refuse_many(expansion.count)
    end
  end
  return true
end

---@param expansion perfbpf.event.Expansion
---@return true?, string?, integer?
local function add_kernel(expansion)
  local kernel_matches = require "perfbpf.event.sites.kernel_matches"
  local found, message, code = kernel_matches.find(expansion.pattern)
  if not found then
    return nil, message, code
  end
  for _, match in ipairs(found) do
    if match.obstacle then
      table.insert(expansion.omissions, { name = match.name, reason = match.obstacle })
    else
      local request = new_request(expansion, match.name)
      request.sites = kernel_matches.sites(match)
      expansion.requests[match.name], expansion.count = request, expansion.count + #request.sites
    end
    if expansion.count > matches.MOST_SITES then
      return matches.refuse_many(expansion.count)
    end
  end
  return true
end

---@param expansion perfbpf.event.Expansion
---@param file_name string
---@return true?, string?, integer?
local function add_named_files(expansion, file_name)
  local files, message, code = expansion.options.files, nil, nil
  if not files then
    files, message, code = library.find(file_name, expansion.options.target, expansion.notes)
  end
  if not files then
    return nil, message, code
  end
  return sites.each_file(files, function(elf, file) return add_file(expansion, elf, file) end,
    expansion.fallbacks)
end

---@param expansion perfbpf.event.Expansion
---@param kind_name string
---@param pmu_type integer
---@return perfbpf.event.Spec[]?, string?, integer?
local function specs_of(expansion, kind_name, pmu_type)
  local prefix, list = expansion.written:sub(1, -#expansion.pattern - 1), {}
  table.sort(expansion.omissions, function(a, b) return a.name < b.name end)
  local omitted = matches.note(expansion.written, expansion.omissions)
  if omitted and not expansion.options.omits_quietly then
    notes.adopt(expansion.fallbacks, omitted)
  end
  for index, name in ipairs(suggest.keys(expansion.requests)) do
    local spec = sites.spec_of(kind_name, pmu_type, expansion.requests[name])
    spec.name, spec.probe_name, spec.glob = prefix .. name, prefix .. name, expansion.written
    spec.probe.left_out = #expansion.omissions
    notes.adopt_all(spec.notes, expansion.notes)
    notes.adopt_all(spec.fallbacks, expansion.fallbacks)
    list[index] = spec
  end
  if not list[1] then
    return nil, "none of its matches can be probed: " .. matches.describe(expansion.omissions),
      errno.EOPNOTSUPP
  end
  return list
end

--- Gives a list of specs, sorted by name, or just one spec if the text turns out to be no glob.
---@param written string starts with a kind of probe and a colon
---@param options perfbpf.event.SiteOptions
---@return table?, string?, integer?
function globs.parse(written, options)
  local kind_name, rest = written:match("^([^:]*):(.*)$")
  local kind, pmu_type = KINDS[kind_name], sites.pmu_type(kind_name, rest)
  local file_name, pattern = nil, rest
  if pmu_type and not kind.in_kernel then
    file_name, pattern = library.split(rest)
  end
  if not (pmu_type and glob.is_pattern(pattern)) then
    return sites.parse(written, options)
  end
  ---@type perfbpf.event.Expansion
  local expansion = {
    written = written, kind = kind, options = options, pattern = pattern, requests = {}, count = 0,
    omissions = {}, notes = {}, fallbacks = {},
  }
  local found, message, code ---@type any, string?, integer?
  if file_name then
    found, message, code = add_named_files(expansion, file_name)
  else
    found, message, code = add_kernel(expansion)
  end
  if expansion.is_name then
    return sites.parse(written, options)
  elseif found then
    found, message, code = specs_of(expansion, kind_name, pmu_type)
  end
  return found, message and text.printable(("%s: %s"):format(written, message)), code
end

return globs
