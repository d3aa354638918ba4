-- Attaches a program to an attr exactly as the script made it.
local Link = require "perfbpf.bpf.link"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local cpus = require "perfbpf.system.cpus"
local errno = require "perfbpf.util.errno"
local events = require "perfbpf.event"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local raw_event = require "perfbpf.perf.raw_event"
local rules = require "perfbpf.bpf.attach_rules"

local attach_raw = {}

--- The other arguments of perf_event_open.
---@class perfbpf.RawAttachOptions
---@field pid? integer A thread's id, 0 for the calling thread, or -1 (the default) for all.
---@field cpu? integer -1, the default, opens one event on every online CPU.
---@field group? perfbpf.RawEvent The group's leader, which needs an explicit `cpu`.
---@field flags? integer|string|string[] As for `pb.perf_event_open`.
---@field pages? integer The size of each CPU's ring, for `link:reader()`.
---@field strict? boolean Turns fallbacks into refusals.

local ID = check.range(-1, (1 << 31) - 1)
local RULES = {
  pid = ID, cpu = ID, group = "any", flags = raw_event.flags, pages = check.range(1),
  strict = "boolean",
}
local PID_CGROUP = 4

---@param given any
---@return table
local function read_options(given)
  local options = check.options(given, "attach_perf_event_raw", RULES)
  options.pid, options.cpu, options.flags = options.pid or -1, options.cpu or -1, options.flags or 0
  if options.group ~= nil and options.group ~= -1 then
    options.leader = raw_event.unwrap(options.group)
      or check.wrong_type(options.group, "group", "an event from pb.perf_event_open")
    if options.cpu == -1 then
      check.raise("attach_perf_event_raw: group needs an explicit cpu, the one of its leader")
    end
  end
  return options
end

---@param program perfbpf.Program
---@param spec perfbpf.event.Spec
---@param options table
---@return string? reason
---@return integer? errno
local function find_fault(program, spec, options)
  local attr, reason = spec.attr, rules.wrong_type(program, spec)
  if reason then
    return reason
  elseif not rules.is_tracing(spec) then
    local has_no_task = options.pid == -1 or options.flags & PID_CGROUP ~= 0
    return rules.never_fires(attr) or attr.enable_on_exec and attr.disabled and has_no_task
      and "the event would never fire: enable_on_exec waits for a task to exec; give a pid" or nil
  elseif options.pid ~= -1 and spec.kind:find("^[tk]") then
    return rules.unhonoured(spec, "pid " .. options.pid), errno.EOPNOTSUPP
  elseif attr.inherit and options.pid ~= -1 then
    return "inherit on a probe makes the task's fork fail; clear it"
  end
end

--- Each event on a probe is a probe of its own, so there one must do.
---@param spec perfbpf.event.Spec
---@param options table
---@return integer[]
local function cpus_of(spec, options)
  if options.cpu ~= -1 then
    return { options.cpu }
  elseif rules.is_tracing(spec) and spec.kind ~= "tracepoint" then
    return { options.pid == -1 and cpus.online()[1] or -1 }
  end
  return spec.variants[1].cpus or cpus.online()
end

---@param spec perfbpf.event.Spec
---@param options table
---@param guard perfbpf.Guard
---@return table[]?, string?, integer?
local function open_events(spec, options, guard)
  local descriptors, attr, pid = {}, spec.attr, options.pid
  for index, cpu in ipairs(cpus_of(spec, options)) do
    local event, _, code = guard:hold(
      core.perf_event_open(attr, pid, cpu, options.leader, options.flags))
    if not event then
      local explain = require("perfbpf.perf.diagnose").explain
      return nil, explain(spec, attr, pid, cpu, options.leader, code, options.flags), code
    end
    descriptors[index] = {
      event = event, attr = attr, spec = spec, variant = spec.variants[1], cpu = cpu,
      tid = options.flags & PID_CGROUP ~= 0 and -1 or pid == 0 and core.gettid() or pid,
    }
  end
  return descriptors
end

---@param program perfbpf.Program
---@param spec perfbpf.event.Spec
---@param options table
---@param list string[]
---@return true?, string?, integer?
local function note_surprises(program, spec, options, list)
  for _, sentence in ipairs(spec.notes or {}) do
    notes.add(list, sentence)
  end
  local batches = require("perfbpf.perf.precision").note_on_batches(spec)
  if batches then
    return notes.fallback(list, options.strict, batches)
  end
  local reach = options.cpu ~= -1 and ("on every CPU, not only on CPU %d"):format(options.cpu)
    or options.pid ~= -1 and "in every thread of that process"
  if not reach or not rules.is_tracing(spec) then
    return true
  end
  return notes.fallback(list, options.strict, ("the kernel runs program '%s' on the %s %s %s")
    :format(program.name, spec.kind, spec.name, reach))
end

--- Rings are mapped before the events start, or their first samples would be gone.
---@param set perfbpf.Set
---@param pages integer?
local function map_rings(set, pages)
  local sampling = require "perfbpf.perf.sampling"
  local rings, message = sampling.map(set.descriptors, { pages = pages }, set.notes)
  set.rings = rings
  if not rings then
    notes.add(set.notes, "link:reader() will miss the samples from before its call, and link:stats() "
      .. "any throttling until then: " .. message)
  end
end

---@param program perfbpf.Program
---@param spec perfbpf.event.Spec
---@param options table
---@return perfbpf.Link?, string?, integer?
local function attach_spec(program, spec, options)
  local reason, fault = find_fault(program, spec, options)
  if reason then
    return rules.refuse(program, spec, reason, fault)
  end
  local guard <close>, list, is_tracing = handle.guard(), {}, rules.is_tracing(spec)
  local allowed, message, code = note_surprises(program, spec, options, list)
  local descriptors
  if allowed then
    descriptors, message, code = open_events(spec, options, guard)
  end
  if not descriptors then
    return nil, message, code
  end
  local set = guard:hold(require("perfbpf.perf.set").adopt(descriptors, {}))
  local has_records = rules.has_records(program, spec)
  if has_records or rules.can_be_throttled { spec } then
    map_rings(set, options.pages or rules.default_pages(program))
  end
  for index, descriptor in ipairs(descriptors) do
    local done = true ---@type boolean?
    if index == 1 or not is_tracing then
      done, message, code = rules.set_program(program, spec, descriptor.event)
    end
    if done and not spec.attr.enable_on_exec then
      done, message, code = descriptor.event:enable()
    end
    if not done then
      return nil, message, code
    end
  end
  local counts_one_cpu = is_tracing and spec.kind ~= "tracepoint" and options.cpu == -1
  return Link.new {
    name = spec.name, programs = { program }, owned = guard:release(), notes = list,
    set = not counts_one_cpu and set or nil, has_records = has_records, leader = options.group,
    uncounted = "use attach_perf_event with count = true",
  }
end

---@param program perfbpf.Program
---@param attr any
---@param given any
---@return perfbpf.Link?, string?, integer?
function attach_raw.attach(program, attr, given)
  local options = read_options(given)
  local own, message, code = attr, nil, nil ---@type perfbpf.Attr?, string?, integer?
  if not core.is_attr(attr) then
    own, message, code = events.attr(attr)
  end
  if not own then
    return nil, message, code
  end
  local spec = events.from_attr(own:clone())
  if program.descriptor then
    return attach_spec(program, spec, options)
  end
  -- A program that is compiled for its event also compiles its target in.
  local tid = options.pid == 0 and core.gettid() or options.pid > 0 and options.pid or nil
  local target = { tid = tid, cpu = options.cpu >= 0 and options.cpu or "all" }
  return program:attach_perf_event(own, target, { strict = options.strict })
end

return attach_raw
