-- Whether a stack was running or waiting. In a "wall" profile, one that waited ends in a marker.
local format = require "perfbpf.util.format"
local schemes = require "perfbpf.report.flame_schemes"

local states = {}

local PHRASES = {
  { "running", "running" }, { "blocked", "blocked" }, { "preempted", "waiting for a CPU" },
  { "lost", "unaccounted for, because records were lost," },
}

--- The state of a stack; nil in a profile of an ordinary event.
---@param profile perfbpf.Profile
---@param innermost perfbpf.Frame
---@return string?
function states.of(profile, innermost)
  if innermost.kind == "state" then
    return innermost.name:match("%l+")
  end
  return profile.time and (states.are_mixed(profile) and "running" or "blocked")
end

---@param profile perfbpf.Profile
---@return boolean
function states.are_mixed(profile)
  return profile.time ~= nil and profile.event == "wall"
end

--- The states that are shown apart: none unless the profile mixes them.
---@param profile perfbpf.Profile
---@return string[]
function states.shown_in(profile)
  return states.are_mixed(profile) and schemes.SHOWN_STATES or {}
end

--- Each node's own weight in each of those.
---@param profile perfbpf.Profile
---@param tree perfbpf.tools.SampleTree
---@return table<string, integer[]>
function states.split(profile, tree)
  local by_state = {}
  for _, state in ipairs(states.shown_in(profile)) do
    by_state[state] = {}
  end
  for node = 1, next(by_state) and tree.size or 0 do
    local own_state = states.of(profile, tree.location[node].frame)
    for state, weights in pairs(by_state) do
      weights[node] = state == own_state and tree.events[node] or 0
    end
  end
  return by_state
end

---@param time table<string, integer>?
---@return string?
function states.sentence(time)
  local parts = {}
  for _, phrase in ipairs(PHRASES) do
    local nanoseconds = time and time[phrase[1]] or 0
    parts[#parts + 1] = nanoseconds > 0 and phrase[2] .. " for " .. format.duration(nanoseconds) or nil
  end
  local last = table.remove(parts)
  local others = parts[1] and table.concat(parts, ", ") .. " and " or ""
  return last and ("The threads were %s%s."):format(others, last)
end

return states
