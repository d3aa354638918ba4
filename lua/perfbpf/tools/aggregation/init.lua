-- pb.count, pb.sum and pb.hist: numbers by key, added up in the kernel.
local Aggregation = require "perfbpf.tools.aggregation.result"
local Kept = require "perfbpf.tools.aggregation.kept"
local buckets = require "perfbpf.tools.aggregation.buckets"
local check = require "perfbpf.util.check"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local probing = require "perfbpf.tools.probing"

local aggregation = {}

--- The options of `pb.count`, `pb.sum` and `pb.hist`. A call that is given events also takes all of
--- `ProbingOptions`.
---@class perfbpf.AggregationOptions
---@field max_keys? integer The most keys that the aggregation can hold: 16,384 by default, and 2,048 for a
--- histogram.
---@field keys? string[] A name for each key, which heads its column and is its label in `pb.metrics`.
---@field unit? string What the values measure. "ns" and "bytes" are also printed in larger units.
---@field min? integer For `pb.hist` with linear buckets: where the first bucket starts; 0 by default.
---@field max? integer For `pb.hist`: makes the buckets linear, and says where the last one ends. The values
--- below `min` share one more bucket, and so do those from `max` up.
---@field step? integer For `pb.hist` with linear buckets: the width of each; 1 by default.

---@param given any
---@param what string
---@return string[]
local function check_names(given, what)
  local names, is_taken = check.texts(given, what, "a name"), {}
  for _, name in ipairs(names) do
    if is_taken[name] then
      check.raise("%s has the name %s twice", what, check.describe(name))
    end
    is_taken[name] = true
  end
  return names
end

local MOST_KEYS, MOST_HISTOGRAMS, MOST_LINEAR_BUCKETS = 1 << 24, 1 << 18, 4096
local BOUND = check.range(-(1 << 61), 1 << 61)
local SHARED_RULES = {
  max_keys = check.range(1, MOST_KEYS), unit = check.text,
  keys = check_names,
}
local KINDS = {
  count = { rules = SHARED_RULES, max_keys = 16384 },
  sum = { rules = SHARED_RULES, max_keys = 16384 },
  hist = {
    rules = check.join_rules(SHARED_RULES, {
      max_keys = check.range(1, MOST_HISTOGRAMS), min = BOUND, max = BOUND, step = check.range(1, 1 << 61),
    }),
    max_keys = 2048,
  },
}

---@param options table checked
---@return perfbpf.tools.Steps?
local function steps_of(options)
  if not (options.min or options.max or options.step) then
    return nil
  end
  local steps = { min = options.min or 0, max = options.max, step = options.step or 1 }
  if not steps.max or steps.max <= steps.min then
    check.raise("hist: linear buckets need a max above their min, as in { min = 0, max = 100, step = 10 }")
  elseif buckets.count(steps) > MOST_LINEAR_BUCKETS then
    check.raise("hist: that makes %d buckets, and the limit is %d; raise step", buckets.count(steps),
      MOST_LINEAR_BUCKETS)
  end
  return steps
end

---@param kind "count"|"sum"|"hist"
---@param options table checked
---@return perfbpf.tools.Settings
local function settings_of(kind, options)
  return {
    kind = kind, max_keys = options.max_keys or KINDS[kind].max_keys, unit = options.unit,
    keys = options.keys,
    steps = steps_of(options),
  }
end

--- Whether what stands in the place of the events is a table of options.
---@param value any
---@return boolean
local function is_options(value)
  return value == nil
    or type(value) == "table" and not getmetatable(value) and not (value[1] or value.type or value.config)
end

---@param kind "count"|"sum"|"hist"
---@param request perfbpf.tools.Probing without its aggregation
---@return perfbpf.Aggregation?, string?, integer?
local function fill(kind, request)
  local kept = Kept.new(settings_of(kind, request.options), 1)
  local _ <close> = handle.finally(function() kept:close() end)
  request.aggregation = Aggregation.new(kept)
  local result, message, code = probing.run(request)
  if not result then
    return nil, message, code
  end
  kept:settle()
  notes.adopt_all(kept.notes, result.notes)
  result.notes = nil
  for name, value in pairs(result) do
    request.aggregation[name] = value
  end
  return request.aggregation
end

---@param kind "count"|"sum"|"hist"
---@param events any
---@param fn any
---@param target any
---@param options any
---@return perfbpf.Aggregation?, string?, integer?
local function make(kind, events, fn, target, options)
  local rules = KINDS[kind].rules
  if fn == nil and target == nil and options == nil and is_options(events) then
    return (Aggregation.new(Kept.new(settings_of(kind, check.options(events, kind, rules)), 2)))
  elseif kind == "count" and type(fn) ~= "function" and fn ~= nil and options == nil then
    fn, target, options = nil, fn, target
  elseif kind ~= "count" or fn ~= nil then
    check.type(fn, kind .. ": the second argument, which gives the keys and the value,", "function")
  end
  options = check.options(options, kind, check.join_rules(probing.OPTIONS, rules))
  return fill(kind, { events = events, fn = fn, target = target, options = options })
end

--- Counts events by key, in the kernel. The call returns when the target ends, the duration is up or Ctrl-C
--- is pressed. `pb.count(events, target)` counts with no keys. Given only options, or nothing, it returns an
--- empty aggregation at once, for probes to fill with `aggregation:add`.
---@param events? perfbpf.Events|perfbpf.AggregationOptions
---@param fn? fun(ctx: table): ... A kernel-side function that returns the keys. If its first result is `nil`,
--- the event is skipped. It may be a builtin such as `k.comm`, which is called with no arguments.
---@param target? perfbpf.RunTarget|perfbpf.Child|function All CPUs by default, until Ctrl-C.
---@param options? perfbpf.AggregationOptions
---@return perfbpf.Aggregation? aggregation
---@return string? message
---@return integer? errno
function aggregation.count(events, fn, target, options)
  return make("count", events, fn, target, options)
end

--- Adds up an integer by key, in the kernel. In all else it is like `pb.count`.
---@param events? perfbpf.Events|perfbpf.AggregationOptions
---@param fn? fun(ctx: table): ... A kernel-side function that returns the keys, and then the integer.
---@param target? perfbpf.RunTarget|perfbpf.Child|function All CPUs by default, until Ctrl-C.
---@param options? perfbpf.AggregationOptions
---@return perfbpf.Aggregation? aggregation
---@return string? message
---@return integer? errno
function aggregation.sum(events, fn, target, options)
  return make("sum", events, fn, target, options)
end

--- Makes a histogram of an integer for each key, in the kernel. In all else it is like `pb.count`.
---@param events? perfbpf.Events|perfbpf.AggregationOptions
---@param fn? fun(ctx: table): ... A kernel-side function that returns the keys, and then the integer.
---@param target? perfbpf.RunTarget|perfbpf.Child|function All CPUs by default, until Ctrl-C.
---@param options? perfbpf.AggregationOptions
---@return perfbpf.Aggregation? aggregation
---@return string? message
---@return integer? errno
function aggregation.hist(events, fn, target, options)
  return make("hist", events, fn, target, options)
end

return aggregation
