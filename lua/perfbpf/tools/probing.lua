-- Runs a kernel function on a target from start to end, for pb.trace and for the aggregations' one call.
local BUILTINS = require "perfbpf.compiler.builtins"
local Link = require "perfbpf.bpf.link"
local Map = require "perfbpf.bpf.map"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local probe = require "perfbpf.bpf.probe"
local session = require "perfbpf.tools.session"
local source = require "perfbpf.compiler.source"

local probing = {}

--- The options that `pb.trace`, `pb.count`, `pb.sum` and `pb.hist` share. Of the inherited options, they do
--- not take `count` or `pages`.
---@class perfbpf.ProbingOptions: perfbpf.ProbeOptions
---@field duration? number Seconds after which the run ends.

probing.OPTIONS = check.join_rules(probe.OPTIONS, { duration = check.seconds })
probing.OPTIONS.count, probing.OPTIONS.pages = nil, nil -- these are for a link that the script holds

--- How a run of `pb.trace`, `pb.count`, `pb.sum` or `pb.hist` went.
---@class perfbpf.ProbingResult: perfbpf.RunResult
---@field stats perfbpf.LinkStats The errors, dropped writes and missed runs of the kernel-side function.
---@field notes string[]

local MMAPABLE = 1 << 10

local NEVER_ADDS = "the function gives nil for every hit, so nothing can be added; have it return the keys, "
  .. "as in 'return k.comm()'"

--- The function that is attached. Messages about it name the line of the script's call.
---@param request perfbpf.tools.Probing
---@param gate any a map, or nil
---@return function
local function wrap(request, gate)
  local fn, aggregation, caller = request.fn, request.aggregation, check.caller()
  local site, takes_ctx = { source = caller.source, line = caller.currentline }, not BUILTINS[fn]
  local pass = source.attribute(function(first, ...)
    if aggregation and first ~= nil then
      aggregation:add(first, ...)
    end
  end, site)
  return source.attribute(function(ctx)
    if gate and gate:get(0) == 0 then
      return
    elseif not fn then
      assert(aggregation):add()
    elseif takes_ctx then
      pass(fn(ctx))
    else
      pass(fn())
    end
  end, site)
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
    if link and request.aggregation and not request.aggregation.kept.key_types then
      notes.add(link.notes, NEVER_ADDS)
    end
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
