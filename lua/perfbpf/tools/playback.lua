-- Plays a recording to a tool, as session.lua drives a live run.
local abi = require "perfbpf.event.abi"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local flaws = require "perfbpf.recording.flaws"
local format = require "perfbpf.util.format"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local progress = require "perfbpf.report.progress"
local recorded_symbols = require "perfbpf.symbols.recorded"
local recording = require "perfbpf.recording"
local suggest = require "perfbpf.util.suggest"
local traits = require "perfbpf.event.traits"

local playback = {}

local MOST_NAMED, WAIT_SECONDS = 6, 0.05

-- The options that decide how samples are taken, which is too late for a recording.
local FOR_LIVE_RUNS = { "frequency", "period", "duration", "inherit", "pages", "stack_size", "lua", "levels" }

--- What a tool wants of a recording.
---@class perfbpf.tools.PlaybackRequest
---@field tool string its name
---@field target table with `file`
---@field event any the name of one of its events; nil for the first that suits
---@field options table
---@field why_unfit fun(attr: perfbpf.Attr): string?
---@field notes string[]
---@field guard perfbpf.Guard

--- The events that count as one: the same event on each type of core, or at each site of a probe.
---@class perfbpf.tools.Played
---@field name string
---@field attr perfbpf.Attr the first one's
---@field indices table<integer, true>

---@class perfbpf.tools.Playback
---@field reader perfbpf.Reader
---@field event perfbpf.tools.Played
---@field symbols perfbpf.symbols.Recorded
---@field name string
---@field private request perfbpf.tools.PlaybackRequest
---@field private header perfbpf.recording.Header
---@field private others perfbpf.tools.Played[]
local Playback = {}
Playback.__index = Playback

--- "cpu_core/cycles/P" is "cycles:P".
---@param name string
---@return string
local function without_core_type(name)
  local event, modifiers = name:match("^cpu_%l+/(.*)/(%a*)$")
  return event and event .. (modifiers ~= "" and ":" .. modifiers or "") or name
end

---@param header perfbpf.recording.Header
---@return perfbpf.tools.Played[]
local function list_events(header)
  local list, by_name = {}, {}
  for index, event in ipairs(header.events) do
    local name = without_core_type(event.name --[[@as string]])
    if event.attr.type ~= abi.TYPE.software or event.attr.config ~= abi.SOFTWARE.dummy then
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

--- Its full name, or else that name without the modifiers and terms that perf has added.
---@param header perfbpf.recording.Header
---@param list perfbpf.tools.Played[]
---@param name string
---@return perfbpf.tools.Played?
local function find_named(header, list, name)
  local by_start
  for _, played in ipairs(list) do
    if played.name == name then
      return played
    elseif played.name:sub(1, #name) == name and played.name:find("^[:/]", #name + 1) then
      by_start = by_start or played
    end
  end
  for index, event in ipairs(header.events) do
    if event.name == name then -- of one type of core
      return { name = name, attr = event.attr, indices = { [index] = true } }
    end
  end
  return by_start
end

---@param header perfbpf.recording.Header
---@param played perfbpf.tools.Played
---@return integer
local function samples_of(header, played)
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
  while samples_of(opened.header, list[1]) == 0 and not reader:done() do
    reader:poll()
  end
  for _, played in ipairs(list) do
    if samples_of(opened.header, played) > 0 then
      return played
    end
  end
  return nil
end

---@param request perfbpf.tools.PlaybackRequest
---@param opened perfbpf.recording.Opened
---@param list perfbpf.tools.Played[]
---@return perfbpf.tools.Played? chosen
---@return string? why_not
local function choose(request, opened, list)
  local candidates, fit, reason = list, {}, "it has no event that takes samples"
  if request.event then
    candidates = { (find_named(opened.header, list, request.event)) }
    reason = ("it has no event %s, but %s"):format(check.describe(request.event),
      list[1] and format.some_of(names_of(list), MOST_NAMED) or "none at all")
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
  return can_read_twice and first_with_samples(request, opened.path, fit) or fit[1], reason
end

---@param request perfbpf.tools.PlaybackRequest
---@return string path
local function check_request(request)
  for _, key in ipairs(suggest.keys(request.target)) do
    if key ~= "file" then
      check.raise("target: a recording is read whole, so 'file' goes with no '%s'", key)
    end
  end
  for _, name in ipairs(FOR_LIVE_RUNS) do
    if request.options[name] ~= nil then
      check.raise("%s: '%s' is for a live target, and not for a recording", request.tool, name)
    end
  end
  if request.event ~= nil then
    check.type(request.event, request.tool .. ": the event of a recording", "string")
  end
  return check.text(request.target.file, "target: file")
end

--- Opens the recording, with a reader for the samples of one event.
---@param request perfbpf.tools.PlaybackRequest
---@return perfbpf.tools.Playback?, string?, integer?
function playback.open(request)
  local opened, message, code = recording.open(check_request(request), request.guard)
  if not opened then
    return nil, message, code
  end
  local list = list_events(opened.header)
  local chosen, why_not = choose(request, opened, list)
  if not chosen then
    return nil, ("pb.%s cannot use %s: %s"):format(request.tool, opened.name, why_not), errno.ENODATA
  end
  local reader, refusal, refusal_code = request.guard:hold(recording.reader(opened, {
    notes = request.notes, strict = request.options.strict, wanted = chosen.indices, is_for_tool = true,
  }))
  if not reader then
    return nil, refusal, refusal_code
  end
  reader:pollfd() -- so that each step takes one batch
  return setmetatable({
    request = request, header = opened.header, name = opened.name, reader = reader, event = chosen,
    others = request.event and {} or list,
    symbols = recorded_symbols.new(reader.recording, request.options.debug_directories),
  }, Playback)
end

---@private
function Playback:note_other_events()
  local names = {}
  for _, played in ipairs(self.others) do
    local samples = played ~= self.event and samples_of(self.header, played) or 0
    names[#names + 1] = samples > 0 and ("%s (%s)"):format(played.name, format.number(samples)) or nil
  end
  if names[1] then
    notes.add(self.request.notes, ("this is %s alone; %s also has samples of %s. Name an event before the "
      .. "target to choose it"):format(self.event.name, self.name, format.some_of(names, MOST_NAMED)))
  end
end

--- How the run went, with the time from its first sample to its last.
---@private
---@param ended string
---@return table?, string?, integer?
function Playback:conclude(ended)
  local list, tally, clock = self.request.notes, self.header.replay:tally(), self.header.facts.clock
  local flaw = self.request.options.strict and flaws.of_ending(self.name, self.header)
  if flaw then
    return nil, select(2, notes.fallback(list, true, flaw, errno.EPROTO))
  end
  local lost = self.reader:stats().lost or 0
  if lost > 0 then
    notes.add(list, ("%s lost while %s was recorded, so the shares may be off; %s"):format(
      lost == 1 and "1 record was" or format.number(lost) .. " records were", self.name,
      flaws.AGAINST_LOSSES))
  end
  if ended == "interrupt" then
    notes.add(list, ("Ctrl-C came before the end of %s, so its later samples are left out"):format(self.name))
  end
  self:note_other_events()
  return {
    ended = ended, elapsed = math.max(tally.last_time - tally.first_time, 0) / 1e9, lost = lost,
    recording = self.reader.recording,
    started = clock and (clock.wall_time + tally.first_time - clock.time) // 1000000000 or 0,
  }
end

--- Calls `step` for each batch of records, until the end or Ctrl-C.
---@param step fun()
---@return table? outcome the fields of a `RunResult`, with `lost`, `recording` and `started`
---@return string? message
---@return integer? errno
function Playback:run(step)
  local watch <close> = core.watch_interrupt()
  local line <close> = progress.new(self.request.options.progress)
  local function describe()
    return ("perfbpf: reading, %s samples (Ctrl-C ends it)")
      :format(format.number(samples_of(self.header, self.event)))
  end
  local ended = "end"
  repeat
    self.reader:wait(WAIT_SECONDS)
    step()
    line:update(describe)
    if watch:pressed() then
      ended = "interrupt"
    end
  until ended == "interrupt" or self.reader:done()
  line:close()
  return self:conclude(ended)
end

--- Says which field an event's samples lack, if any.
---@param attr perfbpf.Attr
---@param ... string the fields that they need
---@return string?
function playback.lacking(attr, ...)
  for _, field in ipairs { ... } do
    if not traits.samples(attr, field) then
      return "have no " .. field
    end
  end
  return nil
end

return playback
