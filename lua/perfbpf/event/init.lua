-- Events, from any of their forms to Specs: the one form that the rest of the library takes.
local Context = require "perfbpf.event.context"
local PROBE_KINDS = require "perfbpf.event.probe_kinds"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local forms = require "perfbpf.event.forms"
local specs = require "perfbpf.event.spec"

local event = {}

--- One event: a name in perf's syntax, an `Attr`, or a table of attr fields. The table may have an event's
--- name at `[1]`, and in `name` the key for its result:
--- `{ "page-faults", exclude_kernel = true, name = "faults" }`. See docs/events.md.
---@alias perfbpf.OneEvent string|perfbpf.Attr|table

--- One or more events: a string such as "a,b" or "{a,b}:u", or a list. A list's named keys apply to every
--- member, as in `{ "cycles", "instructions", exclude_kernel = true }`. The events are scheduled
--- independently, unless they are written in braces or the list has `group = true`.
---@alias perfbpf.Events perfbpf.OneEvent|perfbpf.OneEvent[]

-- The kernel ignores each of these fields unless its bit is set too.
local ENABLING_BITS = { clockid = "use_clockid", wakeup_watermark = "watermark" }

local RETURNS = { auto = "auto", in_place = "in_place", kernel = "kernel" }

--- The rule for the option `returns`.
---@param value any
---@return perfbpf.Returns
function event.check_returns(value)
  return check.choice(value, "value of returns", RETURNS)
end

---@param spec perfbpf.event.Spec
local function set_enabling_bits(spec)
  for field, bit in pairs(ENABLING_BITS) do
    if spec.given[field] and not spec.given[bit] then
      specs.set(spec, bit, true)
    end
  end
end

--- A repeated name gets "#2", "#3", but never a key that another event was given.
---@param list perfbpf.event.Spec[]
local function make_names_unique(list)
  local taken, repeats = {}, {}
  for _, spec in ipairs(list) do
    taken[spec.name] = true
  end
  for _, spec in ipairs(list) do
    local name = spec.name
    if repeats[name] then
      repeat
        repeats[name] = repeats[name] + 1
        spec.name = name .. "#" .. repeats[name]
      until not taken[spec.name]
    else
      repeats[name] = 1
    end
  end
end

---@param spec perfbpf.event.Spec
---@param context perfbpf.event.Context
---@return perfbpf.event.Spec
local function with_processor(spec, context)
  if specs.needs_counter(spec) then
    spec.processor = require("perfbpf.event.processor").of(context)
  end
  return spec
end

--- Refuses a uprobe that would harm the program, if the script has chosen its place by attr fields.
---@param spec perfbpf.event.Spec
---@param options? perfbpf.event.Options
---@return true?, string?, integer?
function event.vet(spec, options)
  local given, kind = spec.given, PROBE_KINDS[spec.kind]
  local is_changed = given and (given.config or given.config2 or given.probe_offset or given.uprobe_path)
  if kind and kind.pmu == "uprobe" and (is_changed or not spec.probe) then
    return require("perfbpf.event.sites").vet(spec, options or {})
  end
  return true
end

---@param events any
---@param options? perfbpf.event.Options
---@return perfbpf.event.Specs?, string?, integer?
local function expand(events, options)
  local context <close> = Context.new(options)
  local list, message, code = forms.expand(events, context)
  for _, spec in ipairs(list or {}) do
    with_processor(spec, context)
  end
  if list and context.metrics[1] then
    return require("perfbpf.event.metrics.sharing").share(list, context.metrics)
  end
  return list, message, code
end

---@param events any
---@param list perfbpf.event.Spec[]?
---@param message string?
---@param code integer?
---@return perfbpf.event.Spec?, string?, integer?
local function only(events, list, message, code)
  if list and #list > 1 then
    local text = "%s names %d events ('%s', '%s'%s), but one is needed here"
    local what = type(events) == "string" and check.describe(events) or "the list"
    local more = #list > 2 and ", ..." or ""
    return nil, text:format(what, #list, list[1].name, list[2].name, more), errno.EINVAL
  end
  return list and list[1], message, code
end

---@param events perfbpf.Events
---@param options? perfbpf.event.Options
---@return perfbpf.event.Specs? specs
---@return string? message
---@return integer? errno
function event.parse(events, options)
  local list, message, code = expand(events, options)
  if not list then
    return nil, message, code
  end
  for _, spec in ipairs(list) do
    if spec.is_from_fields and not (spec.given.type or spec.given.config) then
      check.raise("the table names no event: give a name at [1], or type and config")
    end
    set_enabling_bits(spec)
    local is_safe, refusal, vet_code = event.vet(spec, options)
    if not is_safe then
      return nil, refusal, vet_code
    end
  end
  local kept = specs.without_overlaps(list) --[[@as perfbpf.event.Specs]]
  make_names_unique(kept)
  kept.metrics = list.metrics
  return kept
end

--- As `parse`, but refuses a list, and a glob with several matches.
---@param given perfbpf.OneEvent
---@param options? perfbpf.event.Options
---@return perfbpf.event.Spec? spec
---@return string? message
---@return integer? errno
function event.parse_one(given, options)
  return only(given, event.parse(given, options))
end

--- Encodes an event as a `perf_event_attr`. Only the fields that the event itself specifies are set: no
--- defaults are added. For a name that spans several PMUs, it gives the attr for the first PMU.
---@param given perfbpf.OneEvent
---@return perfbpf.Attr? attr
---@return string? message
---@return integer? errno
function event.attr(given)
  local spec, message, code = only(given, expand(given, { returns = "kernel" }))
  if not spec then
    return nil, message, code
  elseif not spec.attr then
    local text = "'%s' has no attr: it is not a kernel event, and only pb.stat measures it"
    return nil, text:format(spec.name), errno.EINVAL
  elseif spec.cpus then
    local text = "an attr cannot hold the term 'cpu' of '%s'; give the CPU to the call that opens it"
    return nil, text:format(spec.name), errno.EINVAL
  end
  return spec.attr
end

--- A Spec round that very attr, with a readable name.
---@param attr perfbpf.Attr
---@return perfbpf.event.Spec
function event.from_attr(attr)
  if not core.is_attr(attr) then
    check.wrong_type(attr, "attr", "a perfbpf.attr (see pb.attr)")
  end
  local context <close> = Context.new()
  return (with_processor(require("perfbpf.event.describe").spec_of(attr, context), context))
end

--- The format of the tracepoint with this id: common_* fields included, offsets from the record's
--- start.
---@param id integer
---@return perfbpf.Type? payload
---@return string? message
---@return integer? errno
function event.payload_of_id(id)
  local context <close> = Context.new()
  return require("perfbpf.event.tracepoint").payload(id, context)
end

--- Completes what was parsed with `defers_ids`, before perf events are opened for it.
---@param list perfbpf.event.Spec[]
---@return true?, string?, integer?
function event.read_ids(list)
  local context <close> = Context.new()
  for _, spec in ipairs(list) do
    if spec.lacks_id then
      local is_read, message, code = require("perfbpf.event.tracepoint").read_id(spec, context)
      if not is_read then
        return nil, message, code
      end
    end
  end
  return true
end

return event
