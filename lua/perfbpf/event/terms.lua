-- Terms: what stands between the slashes of "cpu/event=0x3c,period=1000/". This file has their
-- syntax and the terms that any event takes; pmu.lua has those that a PMU defines.
local check = require "perfbpf.util.check"
local cpus = require "perfbpf.system.cpus"
local grammar = require "perfbpf.event.grammar"
local numbers = require "perfbpf.util.numbers"
local specs = require "perfbpf.event.spec"
local suggest = require "perfbpf.util.suggest"

local terms = {}

---@class perfbpf.event.Term
---@field name string as written
---@field key string folded
---@field value? string nil for a bare name
---@field keeps_bits? boolean its value is ORed into what a name has set, and does not replace that

---@alias perfbpf.event.TermEffect fun(spec: perfbpf.event.Spec, term: perfbpf.event.Term): string?

---@param text string
---@return perfbpf.event.Term[]? terms
---@return string? problem
function terms.parse(text)
  local list, position = {}, 1
  while position <= #text + 1 and (list[1] or text:find("%S")) do
    local stop = grammar.find_unquoted(text, "[,']", position) or #text + 1
    local name, equals, value = text:sub(position, stop - 1):match("^([^=]*)(=?)(.*)$")
    name, value = name:gsub("%s", ""), grammar.trim(value)
    if name == "" then
      return nil, "a term's name is missing"
    elseif equals ~= "" and value == "" then
      return nil, ("the term %s has no value after its '='"):format(check.describe(name))
    end
    local term = { name = name, key = specs.fold(name) }
    if equals ~= "" then
      term.value = value:match("^'(.+)'$") or value
    end
    list[#list + 1] = term
    position = stop + 1
  end
  return list
end

--- A bare name stands for 1.
---@param term perfbpf.event.Term
---@param largest integer compared without sign
---@return integer? value
---@return string? problem
function terms.number(term, largest)
  local value = numbers.unsigned(term.value or "1")
  if not value then
    local problem = "the term '%s' needs a decimal or 0x number of at most 64 bits, got %s"
    return nil, problem:format(term.name, check.describe(term.value))
  elseif math.ult(largest, value) then
    local problem = "%s is too large for the term '%s', whose maximum is %d (0x%x)"
    return nil, problem:format(check.describe(term.value), term.name, largest, largest)
  end
  return value
end

---@param field string
---@param largest integer
---@return perfbpf.event.TermEffect
local function number_field(field, largest)
  return function(spec, term)
    local value, problem = terms.number(term, largest)
    if not term.value and not field:find("^config") then
      return ("the term '%s' needs a value"):format(term.name)
    elseif value then
      specs.set(spec, field, value)
    end
    return problem
  end
end

---@param field string
---@param when_set boolean
---@return perfbpf.event.TermEffect
local function flag_field(field, when_set)
  return function(spec, term)
    local value, problem = terms.number(term, 1)
    if value then
      specs.set(spec, field, (value == 1) == when_set)
    end
    return problem
  end
end

-- Where perf's words differ from the kernel's.
local BRANCH_NAMES = {
  u = "user", k = "kernel", any_ret = "any_return", ind_jmp = "ind_jump", stack = "call_stack",
  save_type = "type_save", priv = "priv_save", counter = "counters",
}

---@type perfbpf.event.TermEffect
local function set_branch_type(spec, term)
  local names = (term.value or ""):gsub("[%w_]+", BRANCH_NAMES)
  if names == "no" then
    return nil
  elseif names == "" or not pcall(specs.set, spec, "branch_sample_type", names) then
    return "the term 'branch_type' takes a kind of branch, such as any, any_call, any_ret or cond"
  end
  specs.add_samples(spec, "branch_stack")
  return nil
end

---@type perfbpf.event.TermEffect
local function set_call_graph(spec, term)
  if term.value == "fp" then
    specs.add_samples(spec, "callchain")
  elseif term.value == "lbr" then
    specs.add_samples(spec, "callchain|branch_stack")
    specs.set(spec, "branch_sample_type", "user|call_stack|no_cycles|no_flags")
  elseif term.value ~= "no" then
    return "the term 'call-graph' takes fp, lbr or no; for DWARF unwinding, sample regs_user and "
      .. "stack_user through the attr's own fields"
  end
  return nil
end

--- Each such term adds a CPU, a range of them, or those of a PMU.
---@type perfbpf.event.TermEffect
local function add_cpus(spec, term)
  local written = term.value or ""
  local pmu = require("perfbpf.event.processor").of().pmus[written]
  local list = cpus.parse(pmu and (pmu.cpus or pmu.cpumask) or written)
  if not list or not written:find("^[^,%s]+$") then
    return "the term 'cpu' takes a CPU, a range such as 0-3, or a PMU that has CPUs, such as cpu_core"
  end
  spec.cpus = cpus.union(spec.cpus or {}, list)
  return nil
end

local AUX_ACTIONS = { ["start-paused"] = "aux_start_paused", pause = "aux_pause", resume = "aux_resume" }

---@type perfbpf.event.TermEffect
local function set_aux_action(spec, term)
  if not AUX_ACTIONS[term.value] then
    return "the term 'aux-action' takes start-paused, pause or resume"
  end
  specs.set(spec, AUX_ACTIONS[term.value], true)
  return nil
end

---@type perfbpf.event.TermEffect
local function refuse(_, term)
  return ("the term '%s' steers the perf tool's own reports: leave it out"):format(term.name)
end

local ANY, U32, U16 = -1, 0xffffffff, 0xffff

---@type table<string, perfbpf.event.TermEffect>
terms.COMMON = {
  config = number_field("config", ANY),
  config1 = number_field("config1", ANY),
  config2 = number_field("config2", ANY),
  config3 = number_field("config3", ANY),
  config4 = number_field("config4", ANY),
  period = number_field("sample_period", math.maxinteger),
  freq = number_field("sample_freq", math.maxinteger),
  ["stack-size"] = number_field("sample_stack_user", U32),
  ["max-stack"] = number_field("sample_max_stack", U16),
  ["aux-sample-size"] = number_field("aux_sample_size", U32),
  ["aux-output"] = flag_field("aux_output", true),
  inherit = flag_field("inherit", true),
  ["no-inherit"] = flag_field("inherit", false),
  overwrite = flag_field("write_backward", true),
  ["no-overwrite"] = flag_field("write_backward", false),
  ["branch-type"] = set_branch_type,
  ["call-graph"] = set_call_graph,
  ["aux-action"] = set_aux_action,
  cpu = add_cpus,
  ["ratio-to-prev"] = function()
    return "the term 'ratio-to-prev' is not supported; give each event its own period and acr_mask"
  end,
  percore = refuse,
  nr = refuse,
  ["metric-id"] = refuse,
  time = function(spec, term)
    local value, problem = terms.number(term, 1)
    specs.add_samples(spec, value == 1 and "time" or nil)
    return problem
  end,
  name = function(spec, term)
    spec.name = term.value or spec.name
    return not term.value and "the term 'name' needs a value" or nil
  end,
}

---@param term perfbpf.event.Term
---@param others? string[] the further names that would have been valid
---@return string problem
function terms.unknown(term, others)
  local names = suggest.keys(terms.COMMON)
  table.move(others or {}, 1, #(others or {}), #names + 1, names)
  return ("unknown term %s%s"):format(check.describe(term.name), suggest.hint(term.name, names))
end

--- Applies terms that any event takes.
---@param spec perfbpf.event.Spec
---@param list perfbpf.event.Term[]
---@return string? problem
function terms.apply(spec, list)
  for _, term in ipairs(list) do
    local effect = terms.COMMON[term.key]
    local problem = not effect and terms.unknown(term) or effect(spec, term)
    if problem then
      return problem
    end
  end
  if spec.given.sample_period and spec.given.sample_freq then
    return "give the term 'period' or the term 'freq', not both"
  end
  return nil
end

return terms
