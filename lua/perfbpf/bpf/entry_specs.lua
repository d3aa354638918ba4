-- From the events of returns to the events of their entries.
local abi = require "perfbpf.event.abi"
local event = require "perfbpf.event"
local providers = require "perfbpf.bpf.providers"
local specs = require "perfbpf.event.spec"

local entry_specs = {}

--- Some of one event's sites.
---@alias perfbpf.bpf.ReturnSites { spec: perfbpf.event.Spec, [integer]: perfbpf.event.Variant }

---@generic T: table
---@param original T
---@return T
local function copy_of(original)
  return setmetatable({}, { __index = original })
end

--- The first instruction of a return's function. Go may run it twice in one call, which does no harm here.
---@param variant perfbpf.event.Variant
---@return perfbpf.event.Variant
local function at_start(variant)
  if not variant.attr then
    return copy_of(variant)
  end
  local attr, site = variant.attr:clone(), copy_of(variant.site or {})
  attr.config = attr.config & ~abi.RETURN_PROBE
  if site.is_return then
    attr.probe_offset, site.offset, site.is_return = site.entry, site.entry, false
  end
  return { attr = attr, site = site }
end

---@param returning perfbpf.bpf.ReturnSites
---@return perfbpf.event.Spec
local function of_function(returning)
  local original, variants, is_listed = returning.spec, {}, {}
  for _, variant in ipairs(returning) do
    local site = variant.site or {}
    local place = site.is_return and ("%s %d"):format(site.path, site.start) or variant
    if not is_listed[place] then
      is_listed[place] = true
      variants[#variants + 1] = at_start(variant)
    end
  end
  local spec = specs.new(assert(providers.of(original)).entry_kind, variants)
  spec.name = (original.probe_name or original.name):gsub("^" .. original.kind, spec.kind)
  spec.probe_name, spec.glob, spec.is_glob_shared = spec.name, original.glob, original.is_glob_shared
  if original.probe then
    spec.probe = copy_of(original.probe)
    spec.probe.returns = false
  end
  return spec
end

---@param list perfbpf.bpf.ReturnSites[]
---@return perfbpf.event.Spec[]?, string?, integer?
local function of_system_calls(list)
  local entries, parsed, by_name = {}, {}, {}
  for index, returning in ipairs(list) do
    local name = require("perfbpf.bpf.syscall_arguments").entry_name(returning.spec)
    -- A glob spares the reading of each one's id.
    local written = returning.spec.glob and name:find("^syscalls:") and "syscalls:sys_enter_*" or name
    if not parsed[written] then
      local message, code
      parsed[written], message, code = event.parse(written, { defers_ids = true })
      if message then
        return nil, message, code
      end
      for _, spec in ipairs(parsed[written]) do
        by_name[spec.tracepoint] = spec
      end
    end
    entries[index] = copy_of(by_name[name]) -- a list may name one call twice
    entries[index].variants = { copy_of(by_name[name].variants[1]) }
  end
  return entries
end

--- Gives one spec for each item, which are all of one kind.
---@param list perfbpf.bpf.ReturnSites[]
---@return perfbpf.event.Spec[]?, string?, integer?
function entry_specs.of(list)
  if list[1].spec.tracepoint then
    return of_system_calls(list)
  end
  local entries = {}
  for index, returning in ipairs(list) do
    entries[index] = of_function(returning)
  end
  return entries
end

return entry_specs
