-- Plays a recording to a tool, as session.lua drives a live run.
local check = require "perfbpf.util.check"
local choice = require "perfbpf.tools.playback.choice"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local flaws = require "perfbpf.recording.flaws"
local format = require "perfbpf.util.format"
local notes = require "perfbpf.util.notes"
local progress = require "perfbpf.report.progress"
local recorded_symbols = require "perfbpf.symbols.recorded"
local recording = require "perfbpf.recording"
local suggest = require "perfbpf.util.suggest"
local traits = require "perfbpf.event.traits"

local playback = {}

local WAIT_SECONDS = 0.05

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
  local chosen, why_not, candidates = choice.make(request, opened)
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
    others = candidates,
    symbols = recorded_symbols.new(reader.recording, request.options.debug_directories, request.notes),
  }, Playback)
end

---@private
function Playback:note_other_events()
  local names = {}
  for _, played in ipairs(self.others) do
    local samples = played ~= self.event and choice.samples_of(self.header, played) or 0
    names[#names + 1] = samples > 0 and ("%s (%s)"):format(played.name, format.number(samples)) or nil
  end
  if names[1] then
    notes.add(self.request.notes, ("this is %s alone; %s also has samples of %s. Name an event before the "
      .. "target to choose it"):format(self.event.name, self.name, format.some_of(names, choice.MOST_NAMED)))
  end
end

--- How the run went, with the time from its first sample to its last.
---@private
---@param ended string
---@return table?, string?, integer?
function Playback:conclude(ended)
  local list, tally = self.request.notes, self.header.replay:tally()
  local flaw = self.request.options.strict and flaws.of_ending(self.name, self.header, tally)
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
  }
end

--- When its first sample was taken, in seconds since 1970; 0 if it does not say.
---@return integer
function Playback:started()
  local clock, first_time = self.header.facts.clock, self.header.replay:tally().first_time
  return clock and (clock.wall_time + first_time - clock.time) // 1000000000 or 0
end

--- Calls `step` for each batch of records, until the end or Ctrl-C.
---@param step fun()
---@return table? outcome the fields of a `RunResult`, with `lost` and `recording`
---@return string? message
---@return integer? errno
function Playback:run(step)
  local watch <close> = core.watch_interrupt()
  local line <close> = progress.new(self.request.options.progress)
  local function describe()
    return ("perfbpf: reading, %s samples (Ctrl-C ends it)")
      :format(format.number(choice.samples_of(self.header, self.event)))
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
