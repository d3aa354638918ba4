-- Whether the name that a script gives means an event of a recording. perf adds modifiers, terms and a type
-- of core to the names that it was given, and the recording's machine is not here to parse them by.
local abi = require "perfbpf.event.abi"
local generic = require "perfbpf.event.generic"
local modifiers = require "perfbpf.event.modifiers"
local specs = require "perfbpf.event.spec"

local spelling = {}

--- The parts of a name such as "cpu_core/mem-loads,ldlat=30/Pu".
---@class perfbpf.tools.Spelling
---@field core string?
---@field stem string the same for all of an event's aliases
---@field terms string
---@field modifiers string

--- "cpu_core/cycles/P" is "cycles:P".
---@param name string
---@return string
---@return string? core_type
function spelling.without_core_type(name)
  local pmu, event, letters = name:match("^([%w_]+)/(.*)/(%a*)$")
  if pmu and (pmu:find("^cpu_%l+$") or pmu:find("^armv%d_")) then
    return event .. (letters ~= "" and ":" .. letters or ""), pmu
  end
  return name
end

---@param name string
---@param is_tracepoint boolean its stem then holds a colon
---@return perfbpf.tools.Spelling
local function take_apart(name, is_tracepoint)
  local plain, core = spelling.without_core_type(name)
  local stem_and_rest = is_tracepoint and "^([^:/]*:?[^:/]*)(.*)" or "^([^:/,]*)(.*)"
  local stem, rest = plain:gsub("^cpu/", ""):match(stem_and_rest)
  local terms, letters = rest:match("^(.*)[:/](%a*)$")
  if not (letters == "" or letters and modifiers.resemble(letters)) then
    terms, letters = rest, ""
  end
  local type, config = generic.encode(stem)
  return {
    core = core, stem = type and ("%d=%d"):format(type, config) or specs.fold(stem), terms = terms,
    modifiers = letters,
  }
end

--- "u" and "k" go by the attr, since perf leaves a group's modifiers out of its members' names.
---@param wanted string
---@param recorded string
---@param attr perfbpf.Attr
---@return boolean
local function has_modifiers(wanted, recorded, attr)
  for letter in wanted:gmatch("[^uk]") do
    if not recorded:find(letter, 1, true) then
      return false
    end
  end
  local in_user, in_kernel = wanted:find("u") ~= nil, wanted:find("k") ~= nil
  return not (in_user or in_kernel) or attr.exclude_user ~= in_user and attr.exclude_kernel ~= in_kernel
end

--- "same" if only an alias or the type of core sets them apart; "part" if the name leaves more out.
---@param name string
---@param event perfbpf.recording.Event
---@return "same"|"part"|nil
function spelling.compare(name, event)
  local is_tracepoint = event.attr.type == abi.TYPE.tracepoint
  local given, own = take_apart(name, is_tracepoint), take_apart(event.name --[[@as string]], is_tracepoint)
  if given.stem ~= own.stem or given.core and given.core ~= own.core then
    return nil
  elseif given.terms == own.terms and given.modifiers == own.modifiers then
    return "same"
  end
  local has_terms = given.terms == "" or given.terms == own.terms
  return has_terms and has_modifiers(given.modifiers, own.modifiers, event.attr) and "part" or nil
end

return spelling
