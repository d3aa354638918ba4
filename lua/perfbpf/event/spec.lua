-- Specs: events once their names are resolved.
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"

local specs = {}

--- A probe's kind is the word that starts its name.
---@alias perfbpf.event.Kind "hardware"|"software"|"tracepoint"|"breakpoint"|"pmu"|"tool"|string

--- An event on one PMU, or a probe at one site.
---@class perfbpf.event.Variant
---@field attr perfbpf.Attr
---@field pmu? string
---@field cpus? integer[] the PMU's cpumask, or the CPUs of its core type
---@field is_core? boolean its PMU is a core type's
---@field per_socket? boolean it counts for a whole socket, or other scope, and cannot follow a task
---@field site? perfbpf.event.Site a probe's

---@class perfbpf.event.Spec
---@field name string the key of its result
---@field probe_name? string a probe's name, even if the script has labelled it with another
---@field glob? string the pattern that it is a match of; nil if it was named outright
---@field is_glob_shared? boolean some of that glob's matches are in the list for another reason
---@field kind perfbpf.event.Kind
---@field variants perfbpf.event.Variant[]
---@field attr perfbpf.Attr the first variant's; a tool event has none
---@field given table<string, boolean?> the attr fields that the user set
---@field group? integer shared by the members of a group, whose leader comes first
---@field weak? boolean `:W`: the group may be split if it does not fit
---@field max_precise? boolean `:P`: the highest precise_ip that opens
---@field stays_apart? boolean `:X`: it is not put in one group with other top-down events
---@field cpus? integer[] from its `cpu=` terms
---@field processor? perfbpf.event.Processor for the kinds "hardware" and "pmu"
---@field on_one_core_type? boolean it counts only on whichever of several the kernel picks
---@field serves? perfbpf.event.Spec the event that it was added to lead
---@field unit? string
---@field scale? number
---@field snapshot? boolean the value is a level, such as a temperature, and not a running total
---@field tool? "duration_time"|"user_time"|"system_time"
---@field tracepoint? string its own spelling, as "system:name"
---@field lacks_id? boolean its attr's config waits for `event.read_ids`
---@field probe? perfbpf.event.Request
---@field notes? string[]
---@field fallbacks? string[] notes that `strict` refuses
---@field sample_bits? integer what modifiers and terms add to any sample_type
---@field is_unnamed? boolean its name was made up from its attr
---@field is_from_fields? boolean it came from a table with no name or attr in it
---@field is_operand? boolean the script did not name it: it is there for metrics, or for a tool
---@field is_confined? boolean its metric is about one core type, so it is meant to leave out the others
---@field error? string why it failed, under `keep_going`
---@field errno? integer

--- Some events, and the metrics that are made of them.
---@class perfbpf.event.Specs
---@field [integer] perfbpf.event.Spec
---@field metrics? perfbpf.metrics.Metric[]

--- Letter case, and "_" for "-", make no difference to a name.
---@param name string
---@return string
function specs.fold(name)
  return (name:lower():gsub("_", "-"))
end

--- Whether it takes one of a PMU's counters, so that the kernel may take turns between it and others.
---@param spec perfbpf.event.Spec
---@return boolean
function specs.needs_counter(spec)
  return spec.kind == "hardware" or spec.kind == "pmu"
end

---@param type integer
---@param config integer
---@return perfbpf.Attr
function specs.attr(type, config)
  local attr = core.attr()
  attr.type, attr.config = type, config
  return attr
end

---@param kind perfbpf.event.Kind
---@param variants perfbpf.event.Variant[]
---@return perfbpf.event.Spec
function specs.new(kind, variants)
  local attr = variants[1] and variants[1].attr
  return { name = "", kind = kind, variants = variants, attr = attr, given = {} }
end

--- An event that is no perf event, such as a raw tracepoint: only its provider can attach to it.
---@param kind string
---@param name string
---@return perfbpf.event.Spec
function specs.without_attr(kind, name)
  local site = {} ---@type any
  local spec = specs.new(kind, { site })
  spec.name, spec.probe_name = name, name
  return spec
end

--- Raises for a probe that is no perf event, on which a modifier or an attr field would do nothing.
---@param spec perfbpf.event.Spec
function specs.check_takes_fields(spec)
  if spec.probe_name and not spec.attr then
    check.raise("%s is no perf event, so it takes no modifiers or attr fields", check.describe(spec.name))
  end
end

--- Sets a field on every variant, as the user's own choice.
---@param spec perfbpf.event.Spec
---@param field string
---@param value any
function specs.set(spec, field, value)
  specs.check_takes_fields(spec)
  for _, variant in ipairs(spec.variants) do
    variant.attr[field] = value
  end
  spec.given[field] = true
end

--- Adds to sample_type in a way that survives a table's own sample_type.
---@param spec perfbpf.event.Spec
---@param names? string
function specs.add_samples(spec, names)
  specs.check_takes_fields(spec)
  local scratch = core.attr()
  scratch.sample_type = names --[[@as integer?]] or 0
  spec.sample_bits = (spec.sample_bits or 0) | scratch.sample_type
  for _, variant in ipairs(spec.variants) do
    variant.attr.sample_type = variant.attr.sample_type | spec.sample_bits
  end
end

---@param spec perfbpf.event.Spec
---@param sentence string
function specs.note(spec, sentence)
  spec.notes = spec.notes or {}
  table.insert(spec.notes, sentence)
end

--- The keys by which a tracepoint or a probe is known for a repeat: its name, and a probe's places. A member
--- of a group, and one with settings of its own, is like no other.
---@param spec perfbpf.event.Spec
---@return string[]
local function identities_of(spec)
  local own_name, keys = spec.tracepoint or spec.probe_name or spec.probe and spec.name, {}
  if not own_name or spec.group or spec.cpus then
    return keys
  elseif spec.name == own_name and not next(spec.given) then
    keys[1] = own_name
  end
  if not spec.tracepoint then
    local parts = { spec.kind, spec.attr and tostring(spec.attr) or own_name }
    for _, site in ipairs(spec.probe and spec.probe.sites or {}) do
      parts[#parts + 1] = ("%s %d"):format(site.path or site.symbol, site.offset)
    end
    keys[#keys + 1] = table.concat(parts, "\n")
  end
  return keys
end

--- One glob's matches all differ, so there is nothing to compare unless something else is listed too.
---@param list perfbpf.event.Spec[]
---@return boolean
local function may_overlap(list)
  local has_name = {}
  for _, spec in ipairs(list) do
    if spec.glob ~= list[1].glob or spec.glob and has_name[spec.name] then
      return true
    end
    has_name[spec.name] = true
  end
  return false
end

--- Drops the matches of globs that the list has already, so that no hit counts twice. What is named outright
--- stays, however often.
---@param list perfbpf.event.Spec[]
---@return perfbpf.event.Spec[]
function specs.without_overlaps(list)
  if not may_overlap(list) then
    return list
  end
  local kept, is_taken, is_shared = {}, {}, {}
  local function take(spec)
    local is_new = true
    for _, key in ipairs(identities_of(spec)) do
      is_new = is_new and not is_taken[key]
      is_taken[key] = true
    end
    return is_new
  end
  for _, spec in ipairs(list) do
    if not spec.glob then
      take(spec)
    end
  end
  for _, spec in ipairs(list) do
    if not spec.glob or take(spec) then
      kept[#kept + 1] = spec
    else
      is_shared[spec.glob] = true
    end
  end
  for _, spec in ipairs(kept) do
    spec.is_glob_shared = is_shared[spec.glob]
  end
  return kept
end

return specs
