-- Chooses the one event of a recording that a tool takes.
local check = require "perfbpf.util.check"
local format = require "perfbpf.util.format"
local generic = require "perfbpf.event.generic"
local handle = require "perfbpf.util.handle"
local recording = require "perfbpf.recording"
local traits = require "perfbpf.event.traits"

local choice = {}

choice.MOST_NAMED = 6

--- The events that count as one: the same event on each type of core, or at each site of a probe.
---@class perfbpf.tools.Played
---@field name string
---@field attr perfbpf.Attr the first one's
---@field indices table<integer, true>

--- "cpu_core/cycles/P" is "cycles:P".
---@param name string
---@return string
local function without_core_type(name)
  local pmu, event, modifiers = name:match("^([%w_]+)/(.*)/(%a*)$")
  local is_of_core = pmu and (pmu:find("^cpu_%l+$") or pmu:find("^armv%d_"))
  return is_of_core and event .. (modifiers ~= "" and ":" .. modifiers or "") or name
end

---@param header perfbpf.recording.Header
---@return perfbpf.tools.Played[]
local function list_events(header)
  local list, by_name = {}, {}
  for index, event in ipairs(header.events) do
    local name = without_core_type(event.name --[[@as string]])
    if not traits.is_dummy(event.attr) then
      if not by_name[name] then
        by_name[name] = { name = name, attr = event.attr, indices = {} }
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

--- Whether a name is that of a recorded event without the modifiers and terms that perf adds, or is another
--- name for that, as "faults" is for "page-faults".
---@param name string
---@param recorded string
---@return boolean
local function stands_for(name, recorded)
  if recorded:sub(1, #name) == name and recorded:find("^[:/]", #name + 1) then
    return true
  end
  local type, config = generic.encode(name)
  local recorded_type, recorded_config = generic.encode(recorded:match("^[^:/]*"))
  return type ~= nil and type == recorded_type and config == recorded_config
end

--- The one with that full name, or else those that it stands for.
---@param header perfbpf.recording.Header
---@param list perfbpf.tools.Played[]
---@param name string
---@return perfbpf.tools.Played[]
local function find_named(header, list, name)
  local meant = {}
  for _, played in ipairs(list) do
    if played.name == name then
      return { played }
    elseif stands_for(name, played.name) then
      meant[#meant + 1] = played
    end
  end
  for index, event in ipairs(header.events) do
    if event.name == name then -- of one type of core
      return { { name = name, attr = event.attr, indices = { [index] = true } } }
    end
  end
  return meant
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
