-- Chooses the one event of a recording that a tool takes.
local PROBE_KINDS = require "perfbpf.event.probe_kinds"
local check = require "perfbpf.util.check"
local format = require "perfbpf.util.format"
local handle = require "perfbpf.util.handle"
local recording = require "perfbpf.recording"
local spelling = require "perfbpf.tools.playback.spelling"
local traits = require "perfbpf.event.traits"

local choice = {}

choice.MOST_NAMED = 6

--- The events that count as one: the same event on each type of core, or at each site of a probe.
---@class perfbpf.tools.Played
---@field name string
---@field attr perfbpf.Attr the first one's
---@field indices table<integer, true>

--- An event that was recorded twice, as in two groups, must not count double, so its second is "NAME#2".
---@param header perfbpf.recording.Header
---@return perfbpf.tools.Played[]
local function list_events(header)
  local list, by_name, repeats, pmus = {}, {}, {}, header.facts.pmus or {}
  for index, event in ipairs(header.events) do
    local attr, name = event.attr, spelling.without_core_type(event.name --[[@as string]])
    local key = ("%d %d %s"):format(attr.type, attr.config, event.name)
    repeats[key] = (repeats[key] or 0) + 1
    if repeats[key] > 1 and not PROBE_KINDS[pmus[attr.type]] then -- a probe's repeats are its sites
      name = name .. "#" .. repeats[key]
    end
    if not traits.is_dummy(attr) then
      if not by_name[name] then
        by_name[name] = { name = name, attr = attr, indices = {} }
        list[#list + 1] = by_name[name]
      end
      by_name[name].indices[index] = true
    end
  end
  return list
end

---@param list perfbpf.tools.Played[]
---@return string[]
local function names_of(list)
  local names = {}
  for index, played in ipairs(list) do
    names[index] = played.name
  end
  return names
end

--- How well a name fits, and what it means: the whole of `played`, or its event on one type of core.
---@param header perfbpf.recording.Header
---@param played perfbpf.tools.Played
---@param name string
---@return "same"|"part"|nil fit
---@return perfbpf.tools.Played? meant
local function fit_of(header, played, name)
  if played.name == name then
    return "same", played
  end
  local _, core_type = spelling.without_core_type(name)
  for index in pairs(played.indices) do
    local event = header.events[index]
    local fit = spelling.compare(name, event)
    if fit and core_type then
      return fit, { name = event.name, attr = event.attr, indices = { [index] = true } }
    elseif fit then
      return fit, played
    end
  end
  return nil
end

--- Those that have the name, or else those that have it with more modifiers or terms.
---@param header perfbpf.recording.Header
---@param list perfbpf.tools.Played[]
---@param name string
---@return perfbpf.tools.Played[]
local function find_named(header, list, name)
  local found = { same = {}, part = {} }
  for _, played in ipairs(list) do
    local fit, meant = fit_of(header, played, name)
    if fit then
      table.insert(found[fit], meant)
    end
  end
  return found.same[1] and found.same or found.part
end

---@param header perfbpf.recording.Header
---@param played perfbpf.tools.Played
---@return integer
function choice.samples_of(header, played)
  local samples = 0
  for index in pairs(played.indices) do
    samples = samples + header.replay:samples_of(index)
  end
  return samples
end

--- Reads a file until the first of some events shows a sample, which is usually at once.
---@param request perfbpf.tools.PlaybackRequest
---@param path string
---@param list perfbpf.tools.Played[]
---@return perfbpf.tools.Played? first that has any
local function first_with_samples(request, path, list)
  local guard <close> = handle.guard()
  local opened = recording.open(path, guard)
  local reader = opened
    and guard:hold(recording.reader(opened, { notes = request.notes, is_for_tool = true }))
  if not (opened and reader) then
    return nil
  end
  reader:pollfd() -- so that each poll takes one batch
  while choice.samples_of(opened.header, list[1]) == 0 and not reader:done() do
    reader:poll()
  end
  for _, played in ipairs(list) do
    if choice.samples_of(opened.header, played) > 0 then
      return played
    end
  end
  return nil
end

---@param request perfbpf.tools.PlaybackRequest
---@param opened perfbpf.recording.Opened
---@return perfbpf.tools.Played? chosen
---@return string why_not
---@return perfbpf.tools.Played[] candidates all that the script may have meant
function choice.make(request, opened)
  local list = list_events(opened.header)
  local candidates, fit, reason = list, {}, "it has no event that takes samples"
  if request.event then
    candidates = find_named(opened.header, list, request.event)
    reason = ("it has no event %s, but %s"):format(check.describe(request.event),
      list[1] and format.some_of(names_of(list), choice.MOST_NAMED) or "none at all")
  end
  for index = #candidates, 1, -1 do
    local why_unfit = request.why_unfit(candidates[index].attr)
    if why_unfit then
      reason = ("the samples of %s %s"):format(candidates[index].name, why_unfit)
    else
      table.insert(fit, 1, candidates[index])
    end
  end
  local can_read_twice = fit[2] and opened.header.size
  return can_read_twice and first_with_samples(request, opened.path, fit) or fit[1], reason, fit
end

return choice
