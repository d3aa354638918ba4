-- One line on standard error that a long run keeps up to date.
local core = require "perfbpf.native"
local timer = require "perfbpf.records.timer"

local progress = {}

local QUIET_NS, INTERVAL_NS = 1000000000, 200000000
local TIMER_SECONDS = 0.25
local CLEAR_LINE = "\r\27[K"

---@class perfbpf.report.Progress
---@field enabled boolean
---@field began integer
---@field due integer
---@field shown boolean?
local Progress = {}
Progress.__index = Progress

--- For `local line <close> = progress.new(wanted)`. It stays quiet for the first second.
---@param wanted boolean? if nil, only on a terminal
---@return perfbpf.report.Progress
function progress.new(wanted)
  if wanted == nil then
    wanted = core.is_terminal(2) and os.getenv("TERM") ~= "dumb"
  end
  local now = core.now()
  return setmetatable({ enabled = wanted, began = now, due = now + QUIET_NS }, Progress)
end

---@param describe fun(seconds: number): string is called only when the line is due
function Progress:update(describe)
  local now = core.now()
  if self.enabled and now >= self.due then
    self.due, self.shown = now + INTERVAL_NS, true
    io.stderr:write(CLEAR_LINE .. describe((now - self.began) / 1e9))
  end
end

--- A timer for `pb.run` that keeps the line up to date; nil if nobody is watching.
---@param describe fun(seconds: number): string
---@return perfbpf.Timer?
function Progress:timer(describe)
  return self.enabled and timer.timer(TIMER_SECONDS, function()
    self:update(describe)
  end) or nil
end

function Progress:close()
  if self.shown then
    io.stderr:write(CLEAR_LINE)
  end
  self.enabled, self.shown = false, false
end
Progress.__close = Progress.close

return progress
