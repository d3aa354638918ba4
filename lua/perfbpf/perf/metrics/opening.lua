-- Opens the events of a set that has metrics. A group of metrics survives the loss of a member.
local Formulas = require "perfbpf.perf.metrics.formulas"
local assemble = require "perfbpf.perf.assemble"
local errno = require "perfbpf.util.errno"
local formula = require "perfbpf.event.metrics.formula"
local handle = require "perfbpf.util.handle"
local groups = require "perfbpf.perf.metrics.groups"
local notes = require "perfbpf.util.notes"

local opening = {}

---@param metric perfbpf.metrics.Metric
---@param failed table<perfbpf.event.Spec, perfbpf.perf.Failure>
---@return perfbpf.perf.Failure?
local function failure_of(metric, failed)
  if metric.problem then
    return { message = metric.problem, errno = errno.ENOENT }
  end
  for _, leaf in ipairs(formula.events(metric.tree)) do
    if failed[leaf.spec] then
      return failed[leaf.spec]
    end
  end
  return nil
end

--- The first name of the script's that gives no metric at all; under `strict`, that gives any less.
---@param metrics perfbpf.metrics.Metric[]
---@param unmeasured table<perfbpf.metrics.Metric, perfbpf.perf.Failure>
---@param strict boolean?
---@return perfbpf.perf.Failure?
local function find_refusal(metrics, unmeasured, strict)
  local is_served = {}
  for _, metric in ipairs(metrics) do
    is_served[metric.request] = is_served[metric.request] or not (unmeasured[metric] or strict)
  end
  for _, metric in ipairs(metrics) do
    local failure = unmeasured[metric]
    if failure and not is_served[metric.request] then
      local message = ("cannot measure '%s': %s")
        :format(strict and metric.name or metric.request, failure.message)
      return { message = message, errno = failure.errno }
    end
  end
  return nil
end

--- Whether the script gets anything that it named.
---@param assembly perfbpf.perf.Assembly
---@param metrics perfbpf.metrics.Metric[]
---@param unmeasured table<perfbpf.metrics.Metric, perfbpf.perf.Failure>
---@return boolean
local function gives_anything(assembly, metrics, unmeasured)
  for _, metric in ipairs(metrics) do
    if not unmeasured[metric] then
      return true
    end
  end
  return assembly.specs[1] ~= nil and not assembly.specs[1].is_operand
end

--- With `options.failed` the caller takes whatever opens. Without, each event that it named must.
---@param specs perfbpf.event.Spec[]
---@param assembly perfbpf.perf.Assembly
---@param unmeasured table<perfbpf.metrics.Metric, perfbpf.perf.Failure>
---@param options perfbpf.perf.SetOptions
---@return perfbpf.perf.Failure?
local function judge(specs, assembly, unmeasured, options)
  local metrics, failed = assert(options.metrics), assert(assembly.settings.failed)
  local takes_what_opens = options.failed ~= nil
  if takes_what_opens and gives_anything(assembly, metrics, unmeasured) then
    return nil
  end
  for _, spec in ipairs(specs) do
    if failed[spec] and not spec.is_operand then
      return failed[spec]
    end
  end
  return find_refusal(metrics, unmeasured, options.strict)
end

--- As `assemble.open`, and the assembly has `formulas`.
---@param specs perfbpf.event.Spec[]
---@param target perfbpf.system.Target
---@param options perfbpf.perf.SetOptions
---@param guard perfbpf.Guard
---@return perfbpf.perf.Assembly?, string?, integer?
function opening.open(specs, target, options, guard)
  local metrics, failed = assert(options.metrics), options.failed or {}
  local trials <close> = handle.guard()
  groups.assign(metrics, specs, trials)
  local lenient = setmetatable({ failed = failed }, { __index = options })
  local assembly, message, code = assemble.open(specs, target, lenient, guard)
  if not assembly then
    return nil, message, code
  end
  local unmeasured = {}
  for _, metric in ipairs(metrics) do
    unmeasured[metric] = failure_of(metric, failed)
  end
  local refusal = judge(specs, assembly, unmeasured, options)
  if refusal then
    return nil, refusal.message, refusal.errno
  end
  assembly.formulas = Formulas.new(metrics, unmeasured)
  notes.add_all(assembly.notes, assembly.formulas:explain_unmeasured())
  return assembly
end

return opening
