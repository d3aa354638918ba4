-- Opens the descriptors of a plan, all disabled, for every thread and CPU of the target.
local abi = require "perfbpf.event.abi"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local fallbacks = require "perfbpf.perf.fallbacks"
local plan = require "perfbpf.perf.plan"
local targets = require "perfbpf.system.target"

local opener = {}

---@class perfbpf.perf.Descriptor
---@field event perfbpf.core.Event
---@field attr perfbpf.Attr as it was opened
---@field spec perfbpf.event.Spec
---@field variant perfbpf.event.Variant
---@field cpu integer -1 for any
---@field tid integer -1 for all
---@field lane perfbpf.perf.Lane? unless it was opened elsewhere
---@field leader perfbpf.perf.Descriptor? unless it leads its group
---@field owner perfbpf.RawEvent? kept alive while a map holds the event
---@field position integer? among the values of its reads, if it was opened elsewhere

---@class perfbpf.perf.Opening
---@field settings perfbpf.perf.Settings
---@field fallbacks string[] the sentences of those taken
---@field guard perfbpf.Guard holds every event that was opened
---@field is_running boolean the target may start threads meanwhile
---@field cgroup perfbpf.core.Fd?

local SPARE_DESCRIPTORS = 64
local GROUP_RETRIES = 3
local AFFECTS_ALL = { [errno.EMFILE] = true, [errno.ENFILE] = true, [errno.ENOMEM] = true }
local THREAD_EXITED = { message = "", errno = errno.ESRCH }

---@param opening perfbpf.perf.Opening
---@return integer at least 1
local function count_threads(opening)
  local count = 0
  for _, pid in ipairs(opening.is_running and targets.processes(opening.settings.target) or {}) do
    count = count + #require("perfbpf.perf.running").threads(pid)
  end
  return math.max(count, 1)
end

---@param descriptors perfbpf.perf.Descriptor[]
---@param kept integer how many to leave
local function close_beyond(descriptors, kept)
  for _ = kept + 1, #descriptors do
    table.remove(descriptors).event:close()
  end
end

---@param opening perfbpf.perf.Opening
---@param member perfbpf.perf.Member
---@param tid integer
---@param cpu integer
---@param leader perfbpf.perf.Descriptor?
---@return perfbpf.perf.Descriptor? descriptor
---@return perfbpf.perf.Failure? failure
local function open_member(opening, member, tid, cpu, leader)
  local pid, flags = tid, 0
  if opening.cgroup then
    pid, flags = opening.cgroup:fileno(), abi.OPEN_FLAG.pid_cgroup
  end
  local spec, group = member.spec, leader and leader.event
  local event, code, refused = fallbacks.open(member, opening.fallbacks, pid, cpu, group, flags)
  if event then
    opening.guard:hold(event)
    return {
      event = event, attr = member.attr, spec = spec, variant = member.variant,
      cpu = cpu, tid = tid, leader = leader,
    }
  elseif code == errno.ESRCH then
    return nil, THREAD_EXITED
  end
  ---@cast refused -nil
  ---@cast code -nil
  local explain = require("perfbpf.perf.diagnose").explain
  local message, call = explain(spec, refused, pid, cpu, group, code, flags)
  if call.has_task_exited then
    return nil, THREAD_EXITED
  end
  local failure = { message = message, errno = code, needs_split = call.needs_split }
  if not AFFECTS_ALL[code] then
    failure.spec = spec.serves or spec
  end
  return nil, failure
end

--- Appends a lane's group for one thread and CPU, or else nothing.
---@param opening perfbpf.perf.Opening
---@param lane perfbpf.perf.Lane
---@param tid integer
---@param cpu integer
---@param opened perfbpf.perf.Descriptor[]
---@return perfbpf.perf.Failure?
local function open_place(opening, lane, tid, cpu, opened)
  local before = #opened
  for _, member in ipairs(lane.members) do
    local descriptor, failure = open_member(opening, member, tid, cpu, opened[before + 1])
    if not descriptor then
      close_beyond(opened, before)
      return failure
    end
    descriptor.lane = lane
    opened[#opened + 1] = descriptor
  end
  if opening.is_running and #lane.members > 1
    and select(3, opened[before + 1].event:read()) == errno.ECHILD then
    close_beyond(opened, before)
    local cause = "the target kept forking while its group was opened; open the events ungrouped"
    local failure = plan.failure(lane.members[1].spec, cause, errno.ECHILD)
    failure.needs_split = true
    return failure
  end
end

--- Arm's driver checks a group's size without its leader, if that is disabled and waits for no exec.
--- A group that is one too large would open and never run, so we try one whose leader does wait.
---@param opening perfbpf.perf.Opening
---@param lane perfbpf.perf.Lane
---@param tid integer
---@return perfbpf.perf.Failure?
local function check_size_on_arm(opening, lane, tid)
  local leader = lane.members[1]
  local is_arm = leader.spec.processor and leader.spec.processor.is_arm
  if not is_arm or #lane.members == 1 or leader.attr.enable_on_exec then
    return nil
  end
  local members, opened = table.move(lane.members, 1, #lane.members, 1, {}), {}
  members[1] = { spec = leader.spec, variant = leader.variant, attr = leader.attr:clone() }
  members[1].attr.enable_on_exec, members[1].attr.remove_on_exec = true, false
  local failure = open_place(opening, { members = members, cpus = lane.cpus }, tid, lane.cpus[1], opened)
  close_beyond(opened, 0)
  if failure and failure.errno == errno.EINVAL then
    return failure
  end
  return nil
end

--- A fork in the midst of opening a group leaves the child a part of it, and may fail the rest.
---@param opening perfbpf.perf.Opening
---@param ... any as for open_place
---@return perfbpf.perf.Failure?
local function open_place_despite_forks(opening, ...)
  local failure = open_place(opening, ...)
  for _ = 1, GROUP_RETRIES do
    local may_be_a_race = opening.is_running and failure and failure.needs_split
    if not may_be_a_race then
      break
    end
    failure = open_place(opening, ...)
  end
  return failure
end

--- A new task copies its event's program, so that is set before the opening counts as done.
---@param opening perfbpf.perf.Opening
---@param opened perfbpf.perf.Descriptor[]
---@return perfbpf.perf.Failure?
local function prepare(opening, opened)
  for _, descriptor in ipairs(opening.settings.prepare and opened or {}) do
    if not descriptor.spec.serves then
      local done, message, code = opening.settings.prepare(descriptor)
      if not done then
        return { message = message, errno = code }
      end
    end
  end
  return nil
end

---@param opening perfbpf.perf.Opening
---@param lanes perfbpf.perf.Lane[]
---@param tids integer[]
---@return perfbpf.perf.Descriptor[]? descriptors
---@return perfbpf.perf.Failure? failure
local function open_threads(opening, lanes, tids)
  local opened = {}
  for _, tid in ipairs(tids) do
    for _, lane in ipairs(lanes) do
      for _, cpu in ipairs(lane.cpus) do
        local failure = open_place_despite_forks(opening, lane, tid, cpu, opened)
        if failure and failure ~= THREAD_EXITED then
          close_beyond(opened, 0)
          return nil, failure
        end
      end
    end
  end
  local failure = prepare(opening, opened)
  if failure then
    close_beyond(opened, 0)
    return nil, failure
  end
  return opened
end

---@param opening perfbpf.perf.Opening
---@param lanes perfbpf.perf.Lane[]
---@return perfbpf.perf.Descriptor[]? descriptors
---@return perfbpf.perf.Failure? failure
local function open_lanes(opening, lanes)
  local target = opening.settings.target
  local tid = target.tid or target.pids and target.pids[1] or -1
  local running = opening.is_running and require "perfbpf.perf.running"
  for _, lane in ipairs(lanes) do
    local failure = check_size_on_arm(opening, lane, running and running.threads(tid)[1] or tid)
    if failure then
      return nil, failure
    end
  end
  local opened, failure
  if running then
    opened, failure = running.open(target, function(tids)
      return open_threads(opening, lanes, tids)
    end, opening.fallbacks)
  else
    opened, failure = open_threads(opening, lanes, { tid })
  end
  if opened and not opened[1] then
    failure = plan.failure(lanes[1].members[1].spec, targets.gone(target), errno.ESRCH)
    failure.spec = nil
    return nil, failure
  end
  return opened, failure
end

--- Raises the soft limit on descriptors if the groups would pass it.
---@param opening perfbpf.perf.Opening
---@param planned { lanes: perfbpf.perf.Lane[]? }[]
---@return perfbpf.perf.Failure?
local function make_room(opening, planned)
  local each = 0
  for _, group in ipairs(planned) do
    for _, lane in ipairs(group.lanes or {}) do
      each = each + #lane.members * #lane.cpus
    end
  end
  local threads, soft, hard = count_threads(opening), core.limit("nofile")
  local in_use = core.list_directory("/proc/self/fd")
  local needed = each * threads + (in_use and #in_use or 0)
  local raised = math.min(hard, needed + SPARE_DESCRIPTORS)
  if needed > hard then
    local message = "cannot open the events: they take %d descriptors (%d for each of %d threads), "
      .. "so this process needs %d, but its limit is %d; raise it with `ulimit -n %d`"
    message = message:format(each * threads, each, threads, needed, hard, needed + SPARE_DESCRIPTORS)
    return { message = message:gsub(" %(%d+ for each of 1 threads%)", ""), errno = errno.EMFILE }
  elseif needed > soft then
    local sentence = ("raised this process's limit on descriptors (ulimit -n) from %d to %d, as it "
      .. "needs %d"):format(soft, raised, needed)
    if opening.settings.strict then
      return { message = "strict = true refuses this fallback: " .. sentence, errno = errno.EMFILE }
    elseif core.set_descriptor_limit(raised) then
      table.insert(opening.fallbacks, sentence)
    end
  end
end

---@param specs perfbpf.event.Spec[]
---@param settings perfbpf.perf.Settings
---@return { specs: perfbpf.event.Spec[], lanes: perfbpf.perf.Lane[]?, failure: perfbpf.perf.Failure? }
local function plan_group(specs, settings)
  local lanes, failure = plan.lanes(specs, settings)
  return { specs = specs, lanes = lanes, failure = failure }
end

--- What to try instead of a group that failed; nil if the failure stands.
---@param opening perfbpf.perf.Opening
---@param specs perfbpf.event.Spec[]
---@param failure perfbpf.perf.Failure
---@return perfbpf.event.Spec[][]?
local function regroup(opening, specs, failure)
  local failed, rest = opening.settings.failed, {}
  if failure.needs_split and specs[1].weak then
    table.insert(opening.fallbacks, ("the weak group of '%s' does not fit, so its events are counted "
      .. "separately"):format(specs[1].name))
    for index, spec in ipairs(specs) do
      rest[index] = { spec }
    end
    return rest
  elseif failed and failure.spec then
    failed[failure.spec] = failure
    for _, spec in ipairs(specs) do
      if spec ~= failure.spec then
        rest[#rest + 1] = spec
      end
    end
    return rest[1] and { rest } or {}
  end
end

---@param opening perfbpf.perf.Opening
---@param groups perfbpf.event.Spec[][]
---@param descriptors perfbpf.perf.Descriptor[]
---@return perfbpf.perf.Failure?
local function open_groups(opening, groups, descriptors)
  local planned = {}
  for index, specs in ipairs(groups) do
    planned[index] = plan_group(specs, opening.settings)
  end
  local no_room = make_room(opening, planned)
  if no_room then
    return no_room
  end
  for _, group in ipairs(planned) do
    local opened, failure = nil, group.failure
    if group.lanes then
      opened, failure = open_lanes(opening, group.lanes)
    end
    if opened then
      table.move(opened, 1, #opened, #descriptors + 1, descriptors)
    else
      local others = regroup(opening, group.specs, assert(failure))
      if others then
        failure = open_groups(opening, others, descriptors)
      end
      if failure then
        return failure
      end
    end
  end
  return nil
end

--- With `settings.failed`, an event that fails is recorded there and the rest are opened.
---@param specs perfbpf.event.Spec[]
---@param settings perfbpf.perf.Settings
---@param guard perfbpf.Guard holds the events
---@param taken string[] gains a sentence for each fallback
---@return perfbpf.perf.Descriptor[]? descriptors a group's members follow their leader
---@return string? message
---@return integer? errno
function opener.open(specs, settings, guard, taken)
  local target, descriptors = settings.target, {}
  local directory, message, code = nil, nil, nil
  if target.cgroup then
    directory, message, code = core.open_path(target.cgroup)
  end
  local cgroup <close> = directory
  if target.cgroup and not cgroup then
    return nil, "cannot open the cgroup " .. message, code
  end
  local failure = open_groups({
    settings = settings, fallbacks = taken, guard = guard, cgroup = cgroup,
    is_running = target.kind == "process" or target.kind == "child" and not target.child:is_held(),
  }, plan.groups(specs), descriptors)
  if failure then
    return nil, failure.message, failure.errno
  end
  return descriptors
end

return opener
