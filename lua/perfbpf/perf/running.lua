-- Opens events on processes that already run, so that each of their tasks has them exactly once.
--
-- Nothing tells whether a task that started meanwhile has inherited the events. Opening them for it might
-- count it twice, so a process is opened afresh until it starts none meanwhile.
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local forks = require "perfbpf.perf.forks"
local handle = require "perfbpf.util.handle"
local lineage = require "perfbpf.system.lineage"
local notes = require "perfbpf.util.notes"
local proc = require "perfbpf.system.proc"
local targets = require "perfbpf.system.target"

local running = {}

local MOST_RACES, LONGEST_RACE_NS = 200, 2000000000
local PATCHES_KERNEL = { tracepoint = true, software = true }

--- Opens one group on some threads, and passes over those that have exited.
---@alias perfbpf.perf.ThreadOpener fun(tids: integer[]): perfbpf.perf.Descriptor[]?, perfbpf.perf.Failure?

---@class perfbpf.perf.Race
---@field target perfbpf.system.Target
---@field open perfbpf.perf.ThreadOpener
---@field wasted integer nanoseconds, on attempts that were discarded
---@field fallbacks string[]
---@field keepers table<perfbpf.event.Spec, perfbpf.core.Event>
---@field guard perfbpf.Guard holds the keepers

---@param pid integer
---@return integer[] tids at least one
function running.threads(pid)
  local tids = proc.threads(pid)
  return tids[1] and tids or { pid }
end

--- The kernel patches its code for the first and the last event of a kind, which takes up to a tenth of a
--- second, so one of each stays for now.
---@param race perfbpf.perf.Race
---@param descriptors perfbpf.perf.Descriptor[]
local function discard(race, descriptors)
  for _, descriptor in ipairs(descriptors) do
    if PATCHES_KERNEL[descriptor.spec.kind] and not race.keepers[descriptor.spec] then
      descriptor.event:disable() -- a member would run by itself once its leader has closed
      race.keepers[descriptor.spec] = race.guard:hold(descriptor.event)
    else
      descriptor.event:close()
    end
  end
end

---@param race perfbpf.perf.Race
---@param outcome string
---@return string
local function sentence_on(race, outcome)
  return ("%s kept starting threads while its events were opened, and %s; stop it for a moment (SIGSTOP), "
    .. "or start it with pb.spawn"):format(race.target, outcome)
end

--- Whether nothing was started since the listing, nor was being started during it.
---@param race perfbpf.perf.Race
---@param pid integer
---@param tids integer[]
---@param children integer[]
---@param wait? integer nanoseconds at most, for forks that are under way
---@return boolean
local function was_quiet(race, pid, tids, children, wait)
  local function has_raced()
    return forks.has_newcomers(tids, running.threads(pid))
      or forks.has_newcomers(children, targets.children_of(race.target, pid))
  end
  if wait then
    forks.await(tids, wait, has_raced)
  end
  -- A listing skips the task after one that exits meanwhile, so it may take two.
  return not (has_raced() or wait and has_raced())
end

--- After half of its attempts it settles, with a note, for one that is not plainly wrong.
---@param race perfbpf.perf.Race
---@param pid integer
---@param all perfbpf.perf.Descriptor[] gains its descriptors
---@return integer[]? children those that the target takes in, and that are older than the descriptors
---@return perfbpf.perf.Failure? failure
local function open_process(race, pid, all)
  local doubt = sentence_on(race, "some of those may go uncounted")
  local wait = forks.are_recent(pid) and forks.BRIEFLY_NS or nil
  for attempt = 1, MOST_RACES do
    local began = core.now()
    local children, tids = targets.children_of(race.target, pid), running.threads(pid)
    local opened, failure = race.open(tids)
    if not opened then
      return nil, failure
    end
    local spent = math.max(attempt / MOST_RACES, race.wasted / LONGEST_RACE_NS)
    local is_thorough = spent < 0.5 and race.fallbacks[#race.fallbacks] ~= doubt
    local is_quiet = opened[1] and not opened[1].attr.inherit -- and so nothing can come between
      or was_quiet(race, pid, tids, children, is_thorough and wait or nil)
    if not is_quiet and spent >= 1 and not opened[1] then
      return nil, { message = sentence_on(race, "none lived long enough"), errno = errno.EAGAIN }
    elseif is_quiet or spent >= 1 then
      if not (is_quiet and is_thorough) then
        notes.adopt(race.fallbacks, doubt)
      end
      table.move(opened, 1, #opened, #all + 1, all)
      return children
    end
    discard(race, opened)
    race.wasted, wait = race.wasted + core.now() - began, forks.PATIENTLY_NS
  end
end

--- A child that is younger than its parent's descriptors has inherited them, and is not opened.
---@param target perfbpf.system.Target
---@param open perfbpf.perf.ThreadOpener
---@param fallbacks string[] gains a sentence if some tasks may be missed
---@return perfbpf.perf.Descriptor[]? descriptors
---@return perfbpf.perf.Failure? failure
function running.open(target, open, fallbacks)
  local guard <close> = handle.guard()
  local race = {
    target = target, open = open, wasted = 0, fallbacks = fallbacks, keepers = {}, guard = guard,
  }
  local all, failure = {}, nil
  lineage.walk(targets.processes(target), function(pid)
    local children
    children, failure = open_process(race, pid, all)
    return children
  end)
  if failure then
    discard(race, all)
    return nil, failure
  end
  return all
end

return running
