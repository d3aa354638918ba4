-- Runs one contender again and again, as pb.stat would. It works for any target and any event.
local check = require "perfbpf.util.check"
local counting = require "perfbpf.tools.counting"
local session = require "perfbpf.tools.session"

--- One run. `details` are of the events of `set`.
---@class perfbpf.tools.Trial
---@field outcome perfbpf.RunResult
---@field error? string what a function raised
---@field set perfbpf.Set
---@field details perfbpf.Details

---@class perfbpf.tools.Runner
---@field private options perfbpf.perf.SetOptions
---@field private set? perfbpf.Set
local Runner = {}
Runner.__index = Runner

---@param options perfbpf.perf.SetOptions for `counting.open`
---@return perfbpf.tools.Runner
function Runner.new(options)
  return setmetatable({ options = options }, Runner)
end

function Runner:close()
  if self.set then
    self.set:close()
  end
end

--- A command is a new process each time. Its set opens before the last one closes, since the kernel takes
--- long over the first and the last event of a kind.
---@param specs perfbpf.event.Specs
---@param target perfbpf.system.Target
---@param while_idle fun()
---@return perfbpf.tools.Hooks?, string?, integer?
function Runner:prepare(specs, target, while_idle)
  local ready, message, code
  if self.set and not target.child then
    ready, message, code = self.set:reset()
  else
    ready, message, code = counting.open(specs, target, self.options)
    if ready then
      self:close()
      self.set = ready
    end
  end
  if not ready then
    return nil, message, code
  end
  local hooks = counting.hooks(self.set)
  hooks.while_idle = while_idle
  return hooks
end

---@param contender perfbpf.tools.Contender
---@param while_idle fun()
---@return perfbpf.tools.Trial?, string?, integer?
function Runner:run(contender, while_idle)
  local plan, message, code = session.plan(contender.target)
  if not plan then
    return nil, message, code
  end
  local fn = plan.fn
  if fn then
    plan.fn = function() return pcall(fn) end
    if collectgarbage("isrunning") then
      collectgarbage() -- or this function would pay for the garbage of the last
    end
  end
  local outcome, details
  outcome, message, code = session.run(plan, function(target)
    return self:prepare(contender.specs, target, while_idle)
  end)
  if outcome then
    details, message, code = self.set:details()
  end
  if not (outcome and details) then
    return nil, message, code
  end
  local trial = { outcome = outcome, set = self.set, details = details }
  if fn and not outcome.returned[1] then
    local raised = outcome.returned[2]
    local has_text, spelt = pcall(tostring, raised)
    trial.error = has_text and spelt or check.describe(raised)
  end
  return trial
end

return Runner
