-- What a flame graph's colours and tooltips say: the kind of code, the state of the thread, or a change.
local format = require "perfbpf.util.format"

local flame_schemes = {}

--- Each colour lies between its palette's two ends.
---@class perfbpf.report.Palette
---@field label string
---@field from integer[]
---@field to integer[]

--- A frame's totals, by the names of the graph's series.
---@alias perfbpf.report.Amounts table<string, integer>

---@class perfbpf.report.Scheme
---@field legend perfbpf.report.Palette[]
---@field describe fun(amounts: perfbpf.report.Amounts, whole: perfbpf.report.Amounts): string
---@field paint perfbpf.report.Painter

--- Gives a palette, and a position in it unless the name is to choose that.
---@alias perfbpf.report.Painter fun(frame: perfbpf.Frame, amounts: table, whole: table): table, number?

---@param label string
---@param from integer[]
---@param to integer[]?
---@return perfbpf.report.Palette
local function palette(label, from, to)
  return { label = label, from = from, to = to or from }
end

local WARM, BLUE = { { 250, 146, 100 }, { 255, 208, 112 } }, { { 116, 178, 238 }, { 156, 216, 236 } }
local KINDS = {
  user = palette("native", WARM[1], WARM[2]),
  lua = palette("Lua", { 178, 160, 245 }, { 216, 190, 250 }),
  jit = palette("JIT", { 122, 204, 140 }, { 184, 226, 140 }),
  kernel = palette("kernel", BLUE[1], BLUE[2]),
  thread = palette("thread", { 208, 215, 222 }),
}
local INLINED = palette("inlined", { 252, 212, 186 }, { 255, 234, 190 })
local STATES = {
  running = palette("running", WARM[1], WARM[2]),
  blocked = palette("blocked", BLUE[1], BLUE[2]),
  preempted = palette("preempted", { 168, 176, 186 }, { 192, 198, 206 }),
  lost = palette("lost", { 226, 200, 226 }),
}
local BLOCKED_IN_KERNEL = palette("in the kernel", { 150, 164, 240 }, { 184, 194, 248 })
local NEUTRAL = { 232, 234, 238 }
local GREW, SHRANK = palette("grew", NEUTRAL, { 250, 104, 92 }), palette("shrank", NEUTRAL, { 92, 156, 244 })

--- Such as "1,200 samples" or "1.25 ms".
---@param weight integer
---@param unit string
---@return string
function flame_schemes.amount(weight, unit)
  return unit == "nanoseconds" and format.duration(weight) or format.number(weight) .. " " .. unit
end

--- A difference of shares, such as "+2.50%".
---@param difference number
---@return string
function flame_schemes.change(difference)
  local size = format.percent(math.abs(difference), 1)
  return (size == "0.00%" and "" or difference > 0 and "+" or "-") .. size
end

---@param amounts perfbpf.report.Amounts
---@param whole perfbpf.report.Amounts
---@param series string
---@param unit string
---@return string
local function amount_and_share(amounts, whole, series, unit)
  return flame_schemes.amount(amounts[series], unit) .. ", " .. format.percent(amounts[series], whole[series])
end

---@param unit string
---@return perfbpf.report.Scheme
function flame_schemes.kinds(unit)
  return {
    legend = { KINDS.user, INLINED, KINDS.lua, KINDS.jit, KINDS.kernel, KINDS.thread },
    describe = function(amounts, whole) return amount_and_share(amounts, whole, "width", unit) end,
    paint = function(frame) return frame.inlined and INLINED or KINDS[frame.kind] end,
  }
end

--- For an aggregation, whose plain keys stand where a profile has its threads.
---@param unit string
---@return perfbpf.report.Scheme
function flame_schemes.keys(unit)
  local key = palette("key", KINDS.thread.from)
  return {
    legend = { KINDS.user, KINDS.kernel, key }, describe = flame_schemes.kinds(unit).describe,
    paint = function(frame) return frame.kind == "thread" and key or KINDS[frame.kind] end,
  }
end

--- For time that was all spent blocked.
---@type perfbpf.report.Scheme
flame_schemes.BLOCKED = {
  legend = { STATES.blocked, BLOCKED_IN_KERNEL, KINDS.thread },
  describe = flame_schemes.kinds("nanoseconds").describe,
  paint = function(frame)
    return frame.kind == "thread" and KINDS.thread or frame.kind == "kernel" and BLOCKED_IN_KERNEL
      or STATES.blocked
  end,
}

--- The states whose time is shown for each function.
flame_schemes.SHOWN_STATES = { "running", "blocked", "preempted" }

--- For a series for each of those. A frame has the colour of the largest.
---@type perfbpf.report.Scheme
flame_schemes.STATES = {
  legend = { STATES.running, STATES.blocked, STATES.preempted, STATES.lost, KINDS.thread },
  describe = function(amounts, whole)
    local parts = {}
    for _, state in ipairs(flame_schemes.SHOWN_STATES) do
      parts[#parts + 1] = amounts[state] > 0 and state .. " " .. format.duration(amounts[state]) or nil
    end
    return amount_and_share(amounts, whole, "width", "nanoseconds")
      .. (parts[1] and " (" .. table.concat(parts, ", ") .. ")" or "")
  end,
  paint = function(frame, amounts)
    local chief, most = "lost", amounts.width - amounts.running - amounts.blocked - amounts.preempted
    for _, state in ipairs(flame_schemes.SHOWN_STATES) do
      if amounts[state] > most then
        chief, most = state, amounts[state]
      end
    end
    return frame.kind == "thread" and KINDS.thread or STATES[chief]
  end,
}

---@param amounts perfbpf.report.Amounts
---@param whole perfbpf.report.Amounts
---@return number before
---@return number after
local function shares(amounts, whole)
  return amounts.before / math.max(whole.before, 1), amounts.after / math.max(whole.after, 1)
end

--- For the series "before" and "after". The colour is full where a share is all new, or all gone.
---@param unit string
---@return perfbpf.report.Scheme
function flame_schemes.difference(unit)
  return {
    legend = { GREW, SHRANK },
    describe = function(amounts, whole)
      local before, after = shares(amounts, whole)
      return ("%s (before: %s; after: %s)"):format(flame_schemes.change(after - before),
        amount_and_share(amounts, whole, "before", unit), amount_and_share(amounts, whole, "after", unit))
    end,
    paint = function(_, amounts, whole)
      local before, after = shares(amounts, whole)
      return after > before and GREW or SHRANK, math.abs(after - before) / math.max(before, after)
    end,
  }
end

return flame_schemes
