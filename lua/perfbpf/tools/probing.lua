-- Runs a kernel function on a target from start to end, for pb.trace and for the aggregations' one call.
local BUILTINS = require "perfbpf.compiler.builtins"
local Link = require "perfbpf.bpf.link"
local Map = require "perfbpf.bpf.map"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local handle = require "perfbpf.util.handle"
local probe = require "perfbpf.bpf.probe"
local session = require "perfbpf.tools.session"

local probing = {}

--- The options of the calls that run a kernel function to the end.
---@class perfbpf.ProbingOptions: perfbpf.ProbeOptions
---@field duration? number Seconds after which the run ends.

probing.OPTIONS = check.join_rules(probe.OPTIONS, { duration = check.seconds })
probing.OPTIONS.count, probing.OPTIONS.pages = nil, nil -- these are for a link that the script holds

--- How the run of a kernel function went.
---@class perfbpf.ProbingResult: perfbpf.RunResult
---@field stats perfbpf.LinkStats What went wrong in the kernel.
---@field notes string[]

local MMAPABLE = 1 << 10

-- The function that is attached. It is compiled on the line of the script's call, which messages then name.
local WRAPPER = "local fn, aggregation, gate = ... "
  .. "local function pass(_, ...) if _ ~= nil then aggregation:add(_, ...) end end "
  .. "return function(ctx) if not gate or gate:get(0) ~= 0 then %s end end"

---@param request perfbpf.tools.Probing
---@param gate perfbpf.Map?
---@return function
local function wrap(request, gate)
  local fn, body, caller = request.fn, "aggregation:add()", check.caller()
  if fn then
    local call = BUILTINS[fn] and "fn()" or "fn(ctx)"
    body = request.aggregation and "pass(" .. call .. ")" or call
  end
  local code = ("\n"):rep(caller.currentline - 1) .. WRAPPER:format(body)
  return assert(load(code, caller.source, "t", {}))(fn, request.aggregation, gate)
end

--- A function of the script's runs on the thread that attaches and detaches, whose own events must not count.
---@param guard perfbpf.Guard
---@return { map: perfbpf.Map, flag: perfbpf.core.Flag }?, string?, integer?
local function open_gate(guard)
  local map, message, code = guard:hold(Map.open {
    type = "array", name = "pb_gate", value = "u64", max_entries = 1, flags = MMAPABLE,
  })
  if not map then
    return nil, message, code
  end
  local flag, reason, flag_code = guard:hold(core.bpf_map_flag(map:fileno()))
  return flag and { map = map, flag = flag }, reason, flag_code
end

--- What is to be run.
---@class perfbpf.tools.Probing
---@field events perfbpf.Events
---@field fn? function
---@field aggregation? perfbpf.Aggregation takes the function's results, or else each hit
---@field target any
---@field options table checked

---@param request perfbpf.tools.Probing
---@return perfbpf.ProbingResult?, string?, integer?
function probing.run(request)
  local options = request.options
  local run, message, code = session.plan(request.target, options.duration, "cpus")
  if not run then
    return nil, message, code
  end
  local guard <close> = handle.guard()
  local gate, link, stats
  if run.fn then
    gate, message, code = open_gate(guard)
    if not gate then
      return nil, message, code
    end
  end
  local fn, hooks, loan = wrap(request, gate and gate.map), {}, nil
  hooks.start = gate and function() gate.flag:set(true) end
  function hooks.stop()
    if gate then
      gate.flag:set(false)
    end
    hooks.items, stats = nil, link:stats()
    handle.close_all { link, loan } -- which delivers the last lines
  end
  local function open(target)
    local reason, attach_code
    options.count = false
    link, reason, attach_code =
      guard:hold(Link.publish(probe.attach_events(request.events, fn, target, options)))
    loan = link and not request.aggregation and guard:hold(require("perfbpf.bpf.printer").lend()) or nil
    hooks.items = loan and { loan.reader }
    return link and hooks, reason, attach_code
  end
  local result
  result, message, code = session.run(run, open)
  if not result then
    return nil, message, code
  end
  ---@cast result perfbpf.ProbingResult
  result.stats, result.notes = stats, link.notes
  return result
end

return probing
