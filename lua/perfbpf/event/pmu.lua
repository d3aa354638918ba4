-- Events of the PMUs in sysfs: "cpu/event=0xd1,umask=0x20/", "msr/tsc/", and bare aliases.
local abi = require "perfbpf.event.abi"
local check = require "perfbpf.util.check"
local errno = require "perfbpf.util.errno"
local generic = require "perfbpf.event.generic"
local numbers = require "perfbpf.util.numbers"
local specs = require "perfbpf.event.spec"
local sysfs = require "perfbpf.event.sysfs"
local terms = require "perfbpf.event.terms"
local vendor = require "perfbpf.event.vendor"

local pmus = {}

local KINDS = {
  software = "software", tracepoint = "tracepoint", breakpoint = "breakpoint",
  uprobe = "uprobe", kprobe = "kprobe",
}

--- A PMU to put an event on, and the alias that names the event there, if any.
---@alias perfbpf.event.Placement { pmu: perfbpf.event.Pmu, alias: perfbpf.event.Alias? }

--- An event being put together on one PMU.
---@class perfbpf.event.Draft
---@field pmu perfbpf.event.Pmu
---@field attr perfbpf.Attr
---@field alias? perfbpf.event.Alias
---@field has_event? boolean a name has chosen the event
---@field is_generic? boolean its config is the kernel's number, not the PMU's code
---@field missing table<string, boolean> the terms that its alias leaves to the user

---@param pmu perfbpf.event.Pmu
---@return perfbpf.event.Kind
function pmus.kind(pmu)
  return pmu.is_core and "hardware" or KINDS[pmu.name] or "pmu"
end

--- Spreads a value over the bits that the term's format lists.
---@param draft perfbpf.event.Draft
---@param term perfbpf.event.Term
---@return string? problem
local function place(draft, term)
  local field, bits = sysfs.format(draft.pmu, term.name)
  if not field or not bits then
    return ("cannot read the format of the term '%s' in %s"):format(term.name, draft.pmu.path)
  elseif draft.is_generic and field == "config" then
    return ("a generic event cannot take the term '%s'; give a code instead"):format(term.name)
  end
  local value, problem = terms.number(term, (1 << #bits) - 1)
  if not value then
    return problem
  end
  local word = draft.attr[field]
  for index, bit in ipairs(bits) do
    word = (term.keeps_bits and word or word & ~(1 << bit)) | (value >> index - 1 & 1) << bit
  end
  draft.attr[field] = word
  draft.missing[term.key] = nil
  return nil
end

--- An alias's own period is advice for sampling, and must not turn a counter into a sampler.
---@param draft perfbpf.event.Draft
---@param alias perfbpf.event.Alias
---@return string? problem
local function apply_alias(draft, alias)
  if alias.problem then
    return alias.problem
  end
  local list, problem = terms.parse(alias.terms)
  for _, term in ipairs(list or {}) do
    if term.value == "?" then
      draft.missing[term.key] = true
    elseif sysfs.format(draft.pmu, term.name) then
      problem = problem or place(draft, term)
    elseif not terms.COMMON[term.key] and numbers.unsigned(term.value or "1") ~= 0 then
      local text = "'%s' needs the term '%s', which this kernel's PMU %s lacks"
      problem = problem or text:format(alias.name, term.name, draft.pmu.name)
    end
  end
  draft.alias = alias
  return problem
end

---@param pmu perfbpf.event.Pmu
---@param term perfbpf.event.Term
---@return string problem
local function unknown_term(pmu, term)
  local names = {}
  for _, directory in ipairs { "format", "events" } do
    for _, name in pairs(sysfs.listing(pmu, directory)) do
      names[#names + 1] = name
    end
  end
  local problem = terms.unknown(term, names)
  if not problem:find("?", 1, true) and names[1] then
    table.sort(names)
    local shown = table.concat(names, ", ", 1, math.min(#names, 24))
    problem = ("%s; %s has %s%s"):format(problem, pmu.name, shown, #names > 24 and ", ..." or "")
  end
  return problem
end

--- A term that names an event: an alias, a raw code, a generic event or a vendor's name.
---@param draft perfbpf.event.Draft
---@param name string
---@param context perfbpf.event.Context
---@return boolean found
---@return string? problem
local function apply_name(draft, name, context)
  local pmu = draft.pmu
  local alias = sysfs.alias(pmu, name)
  if alias then
    return true, apply_alias(draft, alias)
  end
  local type, config = generic.encode(name)
  local pmu_takes_it = type == pmu.type or pmu.is_core and type ~= abi.TYPE.software
  if config and type == abi.TYPE.raw then
    draft.attr.config = config
    return true
  elseif type and config and pmu_takes_it then
    local is_hybrid = pmu.is_core and #sysfs.core_types(context) > 1
    draft.attr = is_hybrid and generic.attr_on(type, config, pmu) or specs.attr(type, config)
    draft.is_generic = true
    return true
  end
  alias = vendor.alias(pmu, name, context)
  return alias ~= nil, alias and apply_alias(draft, alias)
end

--- A term's part in the event: names come first, then whole words, then the bits within them.
---@param pmu perfbpf.event.Pmu
---@param term perfbpf.event.Term
---@return "name"|"word"|"bits"|"common"
local function role_of(pmu, term)
  local is_named_event = term.key == "event" and term.value and term.value:find("^%a")
  if sysfs.WORDS[term.key] then
    return "word"
  elseif sysfs.listing(pmu, "format")[term.key] and not is_named_event then
    return "bits"
  end
  return terms.COMMON[term.key] and "common" or "name"
end

---@param draft perfbpf.event.Draft
---@param term perfbpf.event.Term
---@param context perfbpf.event.Context
---@return string? problem
---@return integer? errno
local function choose_event(draft, term, context)
  local name
  if term.key == "event" and term.value then
    name = term.value
  elseif not term.value or term.value == "1" then -- a bare name stands for name=1
    name = term.name
  end
  local found, problem = false, nil
  if name then
    found, problem = apply_name(draft, name, context)
  end
  if not found then
    return unknown_term(draft.pmu, { name = name or term.name, key = term.key }), errno.ENOENT
  elseif draft.has_event then
    return ("%s is a second event between the slashes"):format(check.describe(name))
  end
  draft.has_event = true
  return problem
end

---@param pmu perfbpf.event.Pmu
---@param list perfbpf.event.Term[]
---@param alias perfbpf.event.Alias?
---@param context perfbpf.event.Context
---@return perfbpf.event.Draft?, string?, integer?
local function build(pmu, list, alias, context)
  local draft = { pmu = pmu, attr = specs.attr(pmu.type, 0), missing = {} }
  draft.has_event = alias ~= nil
  local problem, code = alias and apply_alias(draft, alias), nil
  if problem then
    return nil, problem, errno.EINVAL
  end
  for _, role in ipairs { "name", "word", "bits" } do
    for _, term in ipairs(list) do
      if role_of(pmu, term) == role then
        if role == "name" then
          problem, code = choose_event(draft, term, context)
        else
          problem = place(draft, term)
        end
        if problem then
          return nil, problem, code or errno.EINVAL
        end
      end
    end
  end
  local missing = next(draft.missing)
  if missing then
    return nil, ("it needs a value for the term '%s'"):format(missing), errno.EINVAL
  end
  return draft
end

--- One event on several PMUs, with an alias of each or with terms alone. Of several core types,
--- those that do not know a name are left out.
---@param placements perfbpf.event.Placement[]
---@param list perfbpf.event.Term[]
---@param context perfbpf.event.Context
---@return perfbpf.event.Spec? spec
---@return string? problem
---@return integer? errno
function pmus.encode(placements, list, context)
  local variants, first, problem, code = {}, nil, nil, nil
  for _, placement in ipairs(placements) do
    local draft, reason, reason_code = build(placement.pmu, list, placement.alias, context)
    if draft then
      variants[#variants + 1] = sysfs.variant(placement.pmu, draft.attr)
      first = first or draft
    elseif reason_code ~= errno.ENOENT then
      return nil, reason, reason_code
    elseif not problem then
      problem, code = reason, reason_code
    end
  end
  if not first then
    return nil, problem, code
  end
  local spec = specs.new(pmus.kind(first.pmu), variants)
  local alias = first.alias or {}
  spec.unit, spec.scale, spec.snapshot = alias.unit, alias.scale, alias.snapshot
  local common = {}
  for _, term in ipairs(list) do
    if role_of(first.pmu, term) == "common" then
      common[#common + 1] = term
    end
  end
  problem = terms.apply(spec, common)
  if problem then
    return nil, problem, errno.EINVAL
  end
  return spec
end

--- The PMUs that "name/.../" means.
---@param name string
---@param context perfbpf.event.Context
---@return perfbpf.event.Placement[]
function pmus.named(name, context)
  local placements = {}
  for index, pmu in ipairs(context:once("match " .. name, sysfs.match, name, context)) do
    placements[index] = { pmu = pmu }
  end
  return placements
end

--- The PMUs that have an alias of this name.
---@param name string
---@param context perfbpf.event.Context
---@return perfbpf.event.Placement[]
function pmus.with_alias(name, context)
  local placements = {}
  for _, pmu in ipairs(sysfs.all(context)) do
    local alias = sysfs.alias(pmu, name)
    if alias then
      placements[#placements + 1] = { pmu = pmu, alias = alias }
    end
  end
  return placements
end

return pmus
