-- From the names of functions to their probes, and to the way in which entries and returns are paired.
local errno = require "perfbpf.util.errno"
local glob = require "perfbpf.event.glob"
local library = require "perfbpf.event.sites.library"
local return_sites = require "perfbpf.event.sites.returns"
local sites = require "perfbpf.event.sites"
local specs = require "perfbpf.event.spec"
local text = require "perfbpf.util.text"

local pairings = {}

--- Those of a name's functions that are paired in one way.
---@class perfbpf.tools.Pairing
---@field entries perfbpf.event.Spec
---@field returns perfbpf.event.Spec
---@field stacks? perfbpf.event.Stacks for returns that are probed in place
---@field size integer of the largest function

--- A name that was given, or one match of a glob.
---@class perfbpf.tools.Measured
---@field name string
---@field glob? string that it is a match of
---@field entries perfbpf.event.Spec
---@field returns perfbpf.event.Spec
---@field pairings? perfbpf.tools.Pairing[]
---@field is_probed? boolean once it is; the kernel may refuse a match

--- The pairings of one way, of all the functions.
---@class perfbpf.tools.Batch
---@field entries perfbpf.event.Spec[]
---@field returns perfbpf.event.Spec[]
---@field index_of table<perfbpf.event.Spec, integer> its function's place in the list, from 1
---@field sizes integer[] by that place
---@field stacks? perfbpf.event.Stacks
---@field in_kernel boolean

---@param target perfbpf.system.Target
---@return perfbpf.system.CodeFile[]
local function programs_of(target)
  local programs = {}
  for _, file in ipairs(library.files_of(target)) do
    if file.is_program then
      programs[#programs + 1] = file
    end
  end
  return programs
end

--- A name is "FILE:FUNCTION", "kprobe:FUNCTION", or a bare function of the target's program. Each side is
--- a spec, or for a glob a list of them.
---@param name string
---@param options perfbpf.event.SiteOptions
---@return { entries: table, returns: table, pattern: string }?, string?, integer?
local function parse(name, options)
  local space, place = name:gsub("^([ku])retprobe:", "%1probe:"):match("^([ku])probe:(.*)$")
  space, place = space or "u", place or name
  local pattern = place
  if space == "u" and not place:gsub("::", ""):find(":") then
    options.files = programs_of(options.target)
    if not options.files[1] then
      return nil, ("'%s' names no file; write FILE:FUNCTION, as in './app:parse' or 'libc:malloc', "
        .. "or kprobe:FUNCTION for the kernel's"):format(name), errno.EINVAL
    end
    place = options.files[1].name:match("[^/:]*$") .. ":" .. place
  elseif space == "u" and glob.is_pattern(place) then
    pattern = select(2, library.split(place))
  end
  local parser = glob.is_pattern(place) and require("perfbpf.event.sites.globs") or sites
  -- The note on what a glob leaves out comes with its returns, which have more to leave out.
  local quiet = {
    target = options.target, files = options.files, returns = options.returns, omits_quietly = true,
  }
  local entries, message, code = parser.parse(space .. "probe:" .. place, quiet)
  if not entries then
    return nil, message, code
  end
  local returns, reason, returns_code = parser.parse(space .. "retprobe:" .. place, options)
  return returns and { entries = entries, returns = returns, pattern = pattern }, reason, returns_code
end

---@param spec perfbpf.event.Spec
---@return perfbpf.event.Spec
local function without_sites(spec)
  local copy = {}
  for field, value in pairs(spec) do
    copy[field] = value
  end
  copy.variants = {}
  return copy
end

---@param site perfbpf.event.Site
---@return string
local function function_of(site)
  return ("%s %s"):format(site.path, site.start)
end

--- One name may stand for several functions, of which only some can be probed in place.
---@param name string
---@param entries perfbpf.event.Spec
---@param returns perfbpf.event.Spec
---@return perfbpf.tools.Pairing[]?, string?, integer?
local function pair(name, entries, returns)
  local list, by_stacks, by_function = {}, {}, {}
  for _, variant in ipairs(returns.variants) do
    local stacks, problem = return_sites.stacks_at(variant.site)
    if problem then
      return nil, ("%s: %s"):format(text.printable(name), problem), errno.EOPNOTSUPP
    end
    local pairing = by_stacks[stacks or false]
    if not pairing then
      pairing = {
        entries = without_sites(entries), returns = without_sites(returns), stacks = stacks, size = 0,
      }
      list[#list + 1], by_stacks[stacks or false] = pairing, pairing
    end
    table.insert(pairing.returns.variants, variant)
    by_function[function_of(variant.site)] = pairing
    pairing.size = math.max(pairing.size, variant.site.size or 0)
  end
  for _, variant in ipairs(entries.variants) do
    -- A function that never returns has entries alone.
    table.insert((by_function[function_of(variant.site)] or list[1]).entries.variants, variant)
  end
  return list
end

--- A glob's matches are those whose returns can be probed.
---@param name string
---@param parsed { entries: perfbpf.event.Spec[], returns: perfbpf.event.Spec[], pattern: string }
---@return perfbpf.tools.Measured[]
local function matches_of(name, parsed)
  local prefix, entries_of, list = name:sub(1, -#parsed.pattern - 1), {}, {}
  for _, spec in ipairs(parsed.entries) do
    entries_of[spec.probe.name] = spec
  end
  for index, spec in ipairs(parsed.returns) do
    local match = spec.probe.name
    list[index] = { name = prefix .. match, glob = name, entries = entries_of[match], returns = spec }
  end
  return list
end

--- Drops the matches of globs that are measured already, under any name.
---@param list perfbpf.tools.Measured[]
---@return perfbpf.tools.Measured[]
local function without_overlaps(list)
  local entries, by_entries, kept = {}, {}, {}
  for index, measured in ipairs(list) do
    entries[index], by_entries[measured.entries] = measured.entries, measured
  end
  for index, spec in ipairs(specs.without_overlaps(entries)) do
    kept[index] = by_entries[spec]
    kept[index].returns.is_glob_shared = spec.is_glob_shared
  end
  return kept
end

--- The functions that some names and globs mean.
---@param names string[]
---@param target perfbpf.system.Target
---@param returns perfbpf.Returns?
---@return perfbpf.tools.Measured[]?, string?, integer?
function pairings.of(names, target, returns)
  local list = {}
  for _, name in ipairs(names) do
    local parsed, message, code = parse(name, { target = target, returns = returns })
    if not parsed then
      return nil, message, code
    end
    local found = parsed.returns[1] and matches_of(name, parsed)
      or { { name = name, entries = parsed.entries, returns = parsed.returns } }
    table.move(found, 1, #found, #list + 1, list)
  end
  list = without_overlaps(list)
  for _, measured in ipairs(list) do
    local paired, message, code = pair(measured.name, measured.entries, measured.returns)
    if not paired then
      return nil, message, code
    end
    measured.pairings = paired
  end
  return list
end

--- Gathers the pairings that the same two programs can serve.
---@param list perfbpf.tools.Measured[]
---@return perfbpf.tools.Batch[]
function pairings.batches(list)
  local batches, by_way = {}, {}
  for index, measured in ipairs(list) do
    for _, pairing in ipairs(measured.pairings) do
      local in_kernel = pairing.entries.kind == "kprobe"
      local way = in_kernel and "kernel" or pairing.stacks or "thread"
      local batch = by_way[way]
      if not batch then
        batch = {
          entries = {}, returns = {}, index_of = {}, sizes = {}, stacks = pairing.stacks,
          in_kernel = in_kernel,
        }
        for other = 1, #list do
          batch.sizes[other] = 0
        end
        batches[#batches + 1], by_way[way] = batch, batch
      end
      table.insert(batch.entries, pairing.entries)
      table.insert(batch.returns, pairing.returns)
      batch.index_of[pairing.entries], batch.index_of[pairing.returns] = index, index
      batch.sizes[index] = pairing.size
    end
  end
  return batches
end

--- The entries of the functions that a link has sites in. The kernel may refuse some matches of a glob.
---@param batch perfbpf.tools.Batch
---@param attached perfbpf.event.Spec[]
---@return perfbpf.event.Spec[]
function pairings.entries_among(batch, attached)
  local is_attached, entries = {}, {}
  for _, spec in ipairs(attached) do
    is_attached[batch.index_of[spec]] = true
  end
  for _, spec in ipairs(batch.entries) do
    if is_attached[batch.index_of[spec]] then
      entries[#entries + 1] = spec
    end
  end
  return entries
end

return pairings
