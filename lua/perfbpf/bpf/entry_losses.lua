-- What the entries of a link on returns lose is that link's loss.
local core = require "perfbpf.native"
local notes = require "perfbpf.util.notes"
local source = require "perfbpf.compiler.source"
local text = require "perfbpf.util.text"

local entry_losses = {}

local WORD = 8

--- The calls that are still in the table although their threads have ended. The entry's program counts the
--- other missed returns, when it finds their place taken.
---@param maps perfbpf.Map[]
---@return integer
local function count_unreturned(maps)
  local count = 0
  for _, map in ipairs(maps) do
    for key, value in pairs(map.closed and {} or map) do
      local tid = ("=i8"):unpack(value, -WORD)
      -- The thread may have returned and ended since the value was read.
      if tid ~= 0 and not core.stat("/proc/" .. tid) and map:get(key) == value then
        count = count + 1
      end
    end
  end
  return count
end

---@param link perfbpf.Link
---@param calls perfbpf.compiler.CallTable
---@return fun(): integer count which also leaves the note
local function watch_unreturned(link, calls)
  local maps, plan = {}, calls.plan
  for _, program in ipairs(link.programs) do
    maps[1], maps[2] = maps[1] or program.keep[calls.calls], maps[2] or program.keep[calls.spare]
  end
  local function count()
    local lost = count_unreturned(maps)
    if lost > 0 and not link.programs[1].quiet then
      notes.add(link.notes, text.printable(("%s: runs were dropped: %s (link:stats().dropped counts them)")
        :format(source.where(plan.site), plan.pairing.unreturned)))
    end
    return lost
  end
  table.insert(link.checks, count)
  return count
end

---@param link perfbpf.Link
---@param entries perfbpf.Link which shares its notes
---@param calls perfbpf.compiler.CallTable
function entry_losses.watch(link, entries, calls)
  local own_statistics = assert(link.statistics)
  local unreturned = calls.plan.pairing.unreturned and watch_unreturned(link, calls)
  for _, program in ipairs(entries.programs) do
    program.is_all_turned_away = nil -- the link says that itself
  end
  function link.statistics()
    local totals, lost = own_statistics(), entries:stats()
    for _, name in ipairs { "errors", "dropped", "missed" } do
      totals[name] = (totals[name] or 0) + lost[name]
    end
    totals.dropped = totals.dropped + (unreturned and unreturned() or 0)
    return totals
  end
end

return entry_losses
