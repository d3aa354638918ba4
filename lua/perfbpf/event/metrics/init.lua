-- From the name of a metric or a group to formulas over specs.
local constants = require "perfbpf.event.metrics.constants"
local definitions = require "perfbpf.event.metrics.definitions"
local formula = require "perfbpf.event.metrics.formula"
local generic = require "perfbpf.event.generic"
local grammar = require "perfbpf.event.grammar"
local modifiers = require "perfbpf.event.modifiers"
local resolve = require "perfbpf.event.resolve"
local specs = require "perfbpf.event.spec"
local sysfs = require "perfbpf.event.sysfs"

local metrics = {}

local NO_TOPDOWN = "no top-down events are known for this processor; Intel has them from Sandy Bridge on, "
  .. "AMD from Zen 4 (with perf 6.2 or later), and Arm from Neoverse N2 and V1. Try IPC, "
  .. "frontend_cycles_idle and cache_miss_rate"

---@class perfbpf.metrics.Metric
---@field name string the key of its value
---@field plain_name? string the same without its core type, if it is about one
---@field modifiers string as they were written after the name, with their colon
---@field request? string the name, its own or a group's, that brought it; nil if its events alone did
---@field definition perfbpf.metrics.Definition
---@field tree? perfbpf.metrics.Node
---@field threshold? perfbpf.metrics.Node
---@field problem? string why it has no tree

--- Binds the formulas of one request on one core type, and remembers what their names mean.
---@class perfbpf.metrics.Binder
---@field context perfbpf.event.Context
---@field pmu? string
---@field letters string the request's modifiers
---@field inherited perfbpf.event.Modifiers
---@field bound table<string, { tree: perfbpf.metrics.Node?, problem: string? }> by name
local Binder = {}
Binder.__index = Binder

---@param context perfbpf.event.Context
---@return string?
local function why_no_counters(context)
  return not sysfs.core_types(context)[1] and sysfs.NO_COUNTERS or nil
end

--- An event of every core type is kept to the one that the formula is about.
---@param spec perfbpf.event.Spec
function Binder:confine(spec)
  for _, variant in ipairs(spec.variants) do
    if self.pmu and variant.pmu == self.pmu then
      spec.name = spec.name:find("/") and spec.name or ("%s/%s/"):format(self.pmu, spec.name)
      spec.variants, spec.attr, spec.is_confined = { variant }, variant.attr, true
    end
  end
end

---@param name string
---@return perfbpf.metrics.Node? event
---@return string? problem
function Binder:event(name)
  local items = grammar.split(name, function() return false, false end)
  local member = items and items[1].members[1] or { text = name, head = name }
  member.is_perfs = true
  local found, problem, code = resolve.member(member, self.context)
  if code then
    return nil, problem
  elseif not found then
    return nil, ("it needs the event '%s', and %s"):format(name,
      why_no_counters(self.context) or "this machine has none of that name")
  end
  local spec = found.specs[1]
  self:confine(spec)
  if next(found.modifiers) then -- a formula's cycles:k means the kernel's, even in "NAME:u"
    modifiers.apply(spec, found.modifiers, {})
  else
    modifiers.apply(spec, modifiers.parse(self.letters) or {}, self.inherited)
  end
  if self.letters ~= "" and spec.attr and not next(found.modifiers) then
    spec.name = spec.name .. (spec.name:find("/$") and "" or ":") .. self.letters
  end
  spec.is_operand = true
  return { op = "event", spec = spec }
end

---@param key string
---@param bind fun(): perfbpf.metrics.Node?, string?
---@return perfbpf.metrics.Node? tree
---@return string? problem
function Binder:once(key, bind)
  local known = self.bound[key]
  if not known then
    known = { problem = ("its formula goes round in a circle, through %s"):format(key) }
    self.bound[key] = known
    known.tree, known.problem = bind()
  end
  return known.tree, known.problem
end

---@param leaf perfbpf.metrics.Node
---@return perfbpf.metrics.Node? tree
---@return string? problem
function Binder:answer(leaf)
  if leaf.query == "strcmp_cpuid_str" then
    return formula.number(constants.is_processor(leaf.name) and 1 or 0)
  end
  local event, problem = self:once("event " .. leaf.name, function() return self:event(leaf.name) end)
  if leaf.query == "has_event" then
    return formula.number(event and 1 or 0)
  elseif event and leaf.query == "source_count" then
    return formula.number(math.max(#event.spec.variants, 1))
  elseif event and leaf.query == "aggr_nr" then
    return formula.number(constants.count_counters(event.spec, self.context))
  end
  return event, problem
end

---@param text string
---@param definition perfbpf.metrics.Definition whose formula or threshold it is
---@return perfbpf.metrics.Node? tree
---@return string? problem
function Binder:formula(text, definition)
  local parsed, problem = formula.parse(text)
  if not parsed then
    return nil, ("perf's formula for %s is not understood: %s"):format(definition.name, problem)
  end
  return formula.bind(parsed, function(leaf)
    if leaf.op == "constant" then
      local value, reason = constants.value(leaf.name, self.context)
      return value and formula.number(value), reason
    end
    local other = leaf.op == "name" and definition.is_listed
      and definitions.referred_to(leaf.name, self.pmu, self.context)
    if other then
      return self:metric(other)
    end
    return self:answer(leaf)
  end)
end

---@param definition perfbpf.metrics.Definition
---@return perfbpf.metrics.Node? tree
---@return string? problem
function Binder:metric(definition)
  return self:once(definition.name, function() return self:formula(definition.formula, definition) end)
end

--- A metric that was named itself keeps the script's spelling, as an event does.
---@param binder perfbpf.metrics.Binder
---@param definition perfbpf.metrics.Definition
---@param name string without modifiers
---@return perfbpf.metrics.Metric
local function new_metric(binder, definition, name)
  local suffix = binder.letters ~= "" and ":" .. binder.letters or ""
  local own = specs.fold(name) == specs.fold(definition.name) and name or definition.name
  local metric =
    { name = own .. suffix, modifiers = suffix, request = name .. suffix, definition = definition }
  if definition.pmu then
    metric.name, metric.plain_name = ("%s/%s/%s"):format(definition.pmu, own, binder.letters), metric.name
  end
  metric.tree, metric.problem = binder:metric(definition)
  if metric.tree and definition.threshold then
    metric.threshold = binder:formula(definition.threshold, definition)
  end
  return metric
end

---@param name string
---@param context perfbpf.event.Context
---@return perfbpf.metrics.Metric
local function missing_topdown(name, context)
  return {
    name = name, modifiers = "", request = name, definition = { name = name, formula = "", description = "" },
    problem = why_no_counters(context) or NO_TOPDOWN,
  }
end

--- The events of some metrics. A list of events is never empty, so it has a stand-in if they need none.
---@param list perfbpf.metrics.Metric[]
---@param context perfbpf.event.Context
---@return perfbpf.event.Spec[]
local function operands_of(list, context)
  local operands, is_taken = {}, {}
  for _, metric in ipairs(list) do
    for _, event in ipairs(formula.events(metric.tree, metric.threshold)) do
      if not is_taken[event] then
        operands[#operands + 1], is_taken[event] = event.spec, true
      end
    end
  end
  if not operands[1] then
    operands[1] = assert(generic.find("duration_time", context))
    operands[1].name, operands[1].is_operand = "duration_time", true
  end
  return operands
end

--- As in "cpu_atom/IPC/": the definitions for that core type, and those for none, made to be about it.
---@param found perfbpf.metrics.Definition[]
---@param pmu string
---@return perfbpf.metrics.Definition[]
local function on_core_type(found, pmu)
  local kept = {}
  for _, definition in ipairs(found) do
    if (definition.pmu or pmu) == pmu then
      kept[#kept + 1] = setmetatable({ pmu = pmu }, { __index = definition })
    end
  end
  return kept
end

--- "metric:" may lead a name, and must if that is an event's too.
---@param member perfbpf.event.Member
---@param context perfbpf.event.Context
---@return perfbpf.metrics.Definition[] found
---@return string name
---@return string letters its modifiers
local function look_up(member, context)
  local name, letters = member.head:gsub("%s", ""):gsub("^metric:", ""):match("^([^:]*):?(.*)$")
  if not member.terms then
    return definitions.find(name, context), name, letters
  end
  local pmu = sysfs.core_types(context)[2] and sysfs.find(name, context)
  name, letters = grammar.trim(member.terms), (member.tail or ""):gsub("[%s:]", "")
  return pmu and pmu.is_core and on_core_type(definitions.find(name, context), pmu.name) or {}, name, letters
end

--- Adds the metrics that a member names to `context.metrics`. Gives nothing if it names none.
---@param member perfbpf.event.Member
---@param inherited perfbpf.event.Modifiers its group's
---@param context perfbpf.event.Context
---@return perfbpf.event.Spec[]? operands
---@return string? problem with its modifiers
function metrics.expand(member, inherited, context)
  local found, name, letters = look_up(member, context)
  local list, binders, are_valid, problem = {}, {}, modifiers.parse(letters)
  if not (found[1] or specs.fold(name) == definitions.TOPDOWN) then
    return nil
  elseif not are_valid then
    return nil, problem
  end
  for index, definition in ipairs(found) do
    local key = definition.pmu or ""
    binders[key] = binders[key] or setmetatable({
      context = context, pmu = definition.pmu, letters = letters, inherited = inherited, bound = {},
    }, Binder)
    list[index] = new_metric(binders[key], definition, name)
    if member.terms then
      list[index].plain_name = nil
    end
  end
  list[1] = list[1] or missing_topdown(member.text, context)
  table.move(list, 1, #list, #context.metrics + 1, context.metrics)
  return operands_of(list, context)
end

return metrics
