-- Attaches a program to an attr exactly as the script made it.
local Link = require "perfbpf.bpf.link"
local PROBE_KINDS = require "perfbpf.event.probe_kinds"
local Set = require "perfbpf.perf.set"
local abi = require "perfbpf.event.abi"
local attach_rings = require "perfbpf.bpf.attach_rings"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local cpus = require "perfbpf.system.cpus"
local errno = require "perfbpf.util.errno"
local events = require "perfbpf.event"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local precision = require "perfbpf.perf.precision"
local providers = require "perfbpf.bpf.providers"
local raw_event = require "perfbpf.perf.raw_event"
local rules = require "perfbpf.bpf.attach_rules"
local sampling = require "perfbpf.perf.sampling"

local attach_raw = {}

--- How `program:attach_perf_event_raw` opens its attr: mostly the other arguments of perf_event_open(2).
---@class perfbpf.RawAttachOptions
---@field pid? integer A thread's id, 0 for the calling thread, or -1 (the default) for all.
---@field cpu? integer A CPU's number. The default, -1, opens one event on every online CPU.
---@field group? perfbpf.RawEvent The group's leader. With it, `cpu` must be given too.
---@field flags? integer|string|string[] As for `pb.perf_event_open`.
---@field pages? integer The size of each CPU's ring in pages, for `link:reader()`.
---@field strict? boolean Refuse instead of falling back.

local ID = check.range(-1, (1 << 31) - 1)
local RULES = {
  pid = ID, cpu = ID, group = "any", flags = raw_event.flags, pages = check.range(1),
  strict = "boolean",
}

--- The checked options, with their defaults.
---@class perfbpf.bpf.RawOptions: perfbpf.RawAttachOptions
---@field pid integer
---@field cpu integer
---@field flags integer
---@field leader? perfbpf.core.Event of `group`
---@field is_cgroup boolean `pid` is the file descriptor of a control group

---@param given any
---@return perfbpf.bpf.RawOptions
local function read_options(given)
  local options = check.options(given, "attach_perf_event_raw", RULES)
  options.pid, options.cpu, options.flags = options.pid or -1, options.cpu or -1, options.flags or 0
  options.is_cgroup = options.flags & abi.OPEN_FLAG.pid_cgroup ~= 0
  if options.group ~= nil and options.group ~= -1 then
    local leader = raw_event.descriptor_of(options.group)
    if not leader then
      check.wrong_type(options.group, "group", "an event from pb.perf_event_open")
    elseif options.cpu == -1 then
      check.raise("attach_perf_event_raw: group needs an explicit cpu, the one of its leader")
    else
      options.leader = leader.event
    end
  end
  return options
end

---@param attr perfbpf.Attr
---@param options perfbpf.bpf.RawOptions
---@return string? reason
local function never_fires(attr, options)
  local waits_in_vain = attr.enable_on_exec and attr.disabled and (options.pid == -1 or options.is_cgroup)
  local reason = rules.never_fires(attr)
  if not reason and waits_in_vain then
    return "the event would never fire: enable_on_exec waits for a task to exec; give a pid"
  end
  return reason
end

---@param program perfbpf.Program
---@param spec perfbpf.event.Spec
---@param provider perfbpf.bpf.Provider
---@param options perfbpf.bpf.RawOptions
---@return string? reason
---@return integer? errno
local function find_fault(program, spec, provider, options)
  local reason = rules.mismatch(program, spec, provider)
  if reason then
    return reason
  elseif not provider.sees_every_task then
    return never_fires(spec.attr, options)
  elseif options.pid ~= -1 and not provider.binds_to_process then
    return rules.unhonoured(spec, "pid " .. options.pid), errno.EOPNOTSUPP
  elseif options.pid ~= -1 and spec.attr.inherit then
    return "inherit on a probe makes the task's fork fail; clear it"
  end
end

--- Each event on a probe is a probe of its own, so there one must do.
---@param spec perfbpf.event.Spec
---@param options perfbpf.bpf.RawOptions
---@return integer[]
local function cpus_of(spec, options)
  if options.cpu ~= -1 then
    return { options.cpu }
  elseif PROBE_KINDS[spec.kind] then
    return { options.pid == -1 and cpus.online()[1] or -1 }
  end
  return spec.variants[1].cpus or cpus.online()
end

---@param spec perfbpf.event.Spec
---@param options perfbpf.bpf.RawOptions
---@param guard perfbpf.Guard
---@return table[]?, string?, integer?
local function open_events(spec, options, guard)
  local descriptors, attr, pid = {}, spec.attr, options.pid
  local tid = pid == 0 and core.gettid() or pid
  for index, cpu in ipairs(cpus_of(spec, options)) do
    local event, _, code = guard:hold(
      core.perf_event_open(attr, pid, cpu, options.leader, options.flags))
    if not event then
      local explain = require("perfbpf.perf.diagnose").explain
      return nil, explain(spec, attr, pid, cpu, options.leader, code, options.flags), code
    end
    descriptors[index] = {
      event = event, attr = attr, spec = spec, variant = spec.variants[1], cpu = cpu,
      tid = options.is_cgroup and -1 or tid,
    }
  end
  return descriptors
end

---@param program perfbpf.Program
---@param spec perfbpf.event.Spec
---@param provider perfbpf.bpf.Provider
---@param options perfbpf.bpf.RawOptions
---@return string? sentence on how the kernel will depart from what the attr and the options ask
local function find_surprise(program, spec, provider, options)
  if not provider.sees_every_task then
    return precision.note_on_batches(spec)
  end
  local runs = ("the kernel runs program '%s' on the %s %s"):format(program.name, spec.kind, spec.name)
  if options.cpu ~= -1 then
    return ("%s on every CPU, not only on CPU %d"):format(runs, options.cpu)
  elseif options.pid ~= -1 then
    return runs .. " in every thread of that process"
  end
  return nil
end

--- Rings are mapped before the events start, or their first samples would be gone.
---@param set perfbpf.Set
---@param pages integer?
local function map_rings(set, pages)
  local rings, message = sampling.map(set.descriptors, { pages = pages }, set.notes)
  set.rings = rings
  if not rings then
    notes.add(set.notes, "link:reader() will miss the samples from before its call, and link:stats() "
      .. "any throttling until then: " .. message)
  end
end

--- Gives the program to the events, and starts them.
---@param program perfbpf.Program
---@param descriptors perfbpf.perf.Descriptor[]
---@param provider perfbpf.bpf.Provider
---@return true?, string?, integer?
local function start(program, descriptors, provider)
  for index, descriptor in ipairs(descriptors) do
    -- The events of a tracepoint share its programs, so giving it to each would run it several times.
    if index == 1 or not provider.sees_every_task then
      local attached, message, code = rules.set_program(program, descriptor.spec, descriptor.event)
      if not attached then
        return nil, message, code
      end
    end
    if not descriptor.attr.enable_on_exec then
      local enabled, message, code = descriptor.event:enable()
      if not enabled then
        return nil, message, code
      end
    end
  end
  return true
end

---@param program perfbpf.Program
---@param spec perfbpf.event.Spec
---@param options perfbpf.bpf.RawOptions
---@return perfbpf.Link?, string?, integer?
local function attach_spec(program, spec, options)
  local provider = assert(providers.of(spec)) -- an attr is always a kernel event
  local reason, fault = find_fault(program, spec, provider, options)
  if reason then
    return rules.refuse(program, spec, reason, fault)
  end
  local list = {}
  notes.add_all(list, spec.notes or {})
  local fallbacks = spec.fallbacks or {}
  fallbacks[#fallbacks + 1] = find_surprise(program, spec, provider, options)
  local allowed, message, code = notes.fallbacks(list, options.strict, fallbacks)
  if not allowed then
    return nil, message, code
  end
  local guard <close> = handle.guard()
  local descriptors
  descriptors, message, code = open_events(spec, options, guard)
  if not descriptors then
    return nil, message, code
  end
  local set = guard:hold(Set.adopt(descriptors))
  local has_records = not provider.sees_every_task and attach_rings.has_records(program, spec)
  if has_records or attach_rings.can_be_throttled { spec } then
    map_rings(set, options.pages or attach_rings.default_pages(program))
  end
  local started
  started, message, code = start(program, descriptors, provider)
  if not started then
    return nil, message, code
  end
  -- Such a probe's one event counts only one of the CPUs that the program runs on.
  local is_count_whole = not (PROBE_KINDS[spec.kind] and options.cpu == -1)
  return Link.new {
    name = spec.name, programs = { program }, owned = guard:release(), notes = list,
    set = is_count_whole and set or nil, has_records = has_records, leader = options.group,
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
  local is_safe, refusal, vet_code = events.vet(spec)
  if not is_safe then
    return nil, refusal, vet_code
  end
  local suits_sites = not program.attach_spec or providers.has_plain_sites(assert(providers.of(spec)), spec)
  if program.fd and suits_sites then
    return attach_spec(program, spec, options)
  end
  -- A program that is compiled for its event also compiles its target in.
  local target = { cpu = options.cpu >= 0 and options.cpu or "all" }
  if options.pid ~= -1 then
    target.tid = options.pid == 0 and core.gettid() or options.pid
  end
  return program:attach_perf_event(own, target, { strict = options.strict })
end

return attach_raw
