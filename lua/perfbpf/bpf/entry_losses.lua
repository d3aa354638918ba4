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
    maps[1] = maps[1] or program:map_for(calls.calls)
    maps[2] = maps[2] or program:map_for(calls.spare)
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
---@param entries perfbpf.Link which shares its notes, and is to close with it
---@param calls perfbpf.compiler.CallTable
function entry_losses.watch(link, entries, calls)
  link:include_losses(entries, calls.plan.pairing.unreturned and watch_unreturned(link, calls))
end

return entry_losses
