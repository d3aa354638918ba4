-- pb.stat: counts events over one run.
local Set = require "perfbpf.perf.set"
local check = require "perfbpf.util.check"
local count_table = require "perfbpf.perf.count_table"
local counts = require "perfbpf.perf.counts"
local event = require "perfbpf.event"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local privileged = require "perfbpf.perf.privileged"
local probe_counter = require "perfbpf.bpf.probe_counter"
local session = require "perfbpf.tools.session"
local targets = require "perfbpf.system.target"
local text = require "perfbpf.util.text"

local stat = {}

--- What `pb.stat` measured. It prints as `perf stat` does.
---@class perfbpf.StatResult: perfbpf.RunResult
---@field counts table<string, integer> by name; an event that never ran has none
---@field details perfbpf.Detail[] in order, and by name
---@field unsupported table<string, string> why each of the other events did not open
---@field notes string[]
---@field package names string[] of all the events, in order
---@field package subject string
---@field package descriptors perfbpf.perf.Descriptor[]

--- How `pb.stat` counts.
---@class perfbpf.StatOptions
---@field strict? boolean refuse instead of falling back or leaving an event out
---@field group? boolean make one group of all the events
---@field inherit? boolean whether later threads and children count; true for a process or a command
---@field duration? number seconds; it may also stand in the target
---@field returns? perfbpf.Returns how a `uretprobe` sees its function return

local OPTIONS = {
  strict = "boolean", group = "boolean", inherit = "boolean", duration = check.seconds,
  returns = event.check_returns,
}

-- As perf stat's, which on whole CPUs has cpu-clock in place of task-clock.
local DEFAULT_EVENTS = "context-switches,cpu-migrations,page-faults,cycles,instructions,branches,"
  .. "branch-misses"

local Result = { __name = "perfbpf.stat" }

---@param result perfbpf.StatResult
---@return string
local function render_footer(result)
  local lines = { ("%18.9f seconds time elapsed"):format(result.elapsed) }
  if result.user_time then
    lines[2] = ("\n%18.9f seconds user\n%18.9f seconds sys"):format(result.user_time, result.system_time)
  end
  local failure = session.failure_of(result)
  lines[#lines + 1] = failure and "\n" .. failure
  return table.concat(lines, "\n")
end

---@param result perfbpf.StatResult
---@return string
function Result.__tostring(result)
  local rows, reasons, shared = {}, {}, {}
  for index, name in ipairs(result.names) do
    rows[index] = result.details[name] or { name = name }
    local reason = result.unsupported[name]
    local cause = reason and reason:gsub("^cannot open '.-': ", "")
    if cause and shared[cause] then
      reasons[shared[cause]] = ("%s\n      the same for '%s'"):format(reasons[shared[cause]], name)
    elseif cause then
      reasons[#reasons + 1] = reason
      shared[cause] = #reasons
    end
  end
  local remarks = notes.render(reasons) .. notes.render(result.notes)
  return ("\n Performance counter stats for %s:\n\n%s\n\n%s\n%s"):format(
    text.printable(text.message(result.subject)),
    count_table.render(rows, result.descriptors, result.elapsed),
    render_footer(result), remarks)
end
handle.enclose(Result)

--- Opens those that open. It refuses only if none does, with the first one's reason.
---@param specs perfbpf.event.Spec[]
---@param target perfbpf.system.Target
---@param options perfbpf.StatOptions
---@param failed table<perfbpf.event.Spec, perfbpf.perf.Failure>
---@return perfbpf.Set?, string?, integer?
local function open_what_opens(specs, target, options, failed)
  local known = {}
  for _, spec in ipairs(specs) do
    if spec.error then
      failed[spec] = { message = spec.error, errno = spec.errno }
    else
      known[#known + 1] = spec
    end
    spec.group = options.group and 1 or spec.group
  end
  local set, message, code = Set.open(known, target, {
    rings = false, enabled = false, user_reads = false, strict = options.strict,
    inherit = options.inherit, failed = not options.strict and failed or nil, probe_counter = probe_counter,
  })
  if set and #set.names == 0 then
    set:close()
    return nil, failed[specs[1]].message, failed[specs[1]].errno
  end
  return set, message, code
end

--- Enabling may take a while in a process that is starting threads, and that is no part of the run.
---@param set perfbpf.Set
---@return true?, string?, integer?
local function start(set)
  local done, message, code = set:enable()
  if done and set.target.kind == "process" then
    return set:reset()
  end
  return done, message, code
end

--- Compares the CPU time of a command that has run to its end with the time for which it had events.
---@param result table
---@param set perfbpf.Set
local function note_coverage(result, set)
  local covered
  for _, descriptor in ipairs(set.descriptors) do
    if descriptor.attr.enable_on_exec and descriptor.attr.inherit and descriptor.cpu == -1 then
      covered = math.max(covered or 0, result.details[descriptor.spec.name].time_enabled)
    end
  end
  if covered and result.ended == "exit" and result.user_time then
    local used = math.floor(result.user_time * 1e9)
    notes.add_all(set.notes, { privileged.note_on_coverage(covered, used) })
  end
end

---@param result table what the session gave
---@param set perfbpf.Set
---@param specs perfbpf.event.Spec[]
---@param failed table<perfbpf.event.Spec, perfbpf.perf.Failure>
---@return perfbpf.StatResult?, string?, integer?
local function complete(result, set, specs, failed)
  local details, message, code = set:details()
  if not details then
    return nil, message, code
  end
  result.details, result.notes, result.descriptors = details, set.notes, set.descriptors
  result.counts, result.unsupported, result.names = {}, {}, {}
  result.subject = tostring(set.target)
  for index, spec in ipairs(specs) do
    result.names[index] = spec.name
    result.counts[spec.name] = details[spec.name] and details[spec.name].count
    result.unsupported[spec.name] = failed[spec] and failed[spec].message
  end
  note_coverage(result, set)
  setmetatable(result.counts, counts.metatable(result.names))
  return setmetatable(result, Result)
end

--- Counts events while a command or a function runs, for a duration, or until a process exits or
--- Ctrl-C. Events that do not open go in `result.unsupported`, and the rest are counted.
---@param events? perfbpf.Events may be left out, for those that perf stat counts by default
---@param target function|perfbpf.Child|perfbpf.RunTarget
---@param options? perfbpf.StatOptions
---@return perfbpf.StatResult? result
---@return string? message
---@return integer? errno
function stat.stat(events, target, options)
  events, target, options = session.arguments(events, target, options)
  options = check.options(options, "stat", OPTIONS)
  local plan, reason, target_code = session.plan(target, options.duration)
  local measured = plan and plan.target
  if events == nil then
    local is_wide = measured and not targets.follows_tasks(measured)
    events = (is_wide and "cpu-clock," or "task-clock,") .. DEFAULT_EVENTS
  end
  local specs, message, code = event.parse(events, {
    keep_going = not options.strict, target = plan and plan.subject, returns = options.returns,
  })
  if not specs then
    return nil, message, code
  elseif not plan then
    return nil, reason, target_code
  end
  local guard <close> = handle.guard()
  local failed, set = {}, nil
  local result
  result, message, code = session.run(plan, function(place)
    set, message, code = guard:hold(open_what_opens(specs, place, options, failed))
    return set and {
      start = function() return start(set) end,
      stop = function() return set:disable() end,
    }, message, code
  end)
  if not (result and set) then
    return nil, message, code
  end
  return complete(result, set, specs, failed)
end

return stat
