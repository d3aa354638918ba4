-- perf's modifier letters, as in "cycles:upp".
local check = require "perfbpf.util.check"
local specs = require "perfbpf.event.spec"

local modifiers = {}

--- How often each letter was written.
---@alias perfbpf.event.Modifiers table<string, integer>

local LETTERS = "ukhIGHpPSDWebRX"
local MOST_PRECISE = 3

-- Naming any of a family's letters excludes the rest of that family.
local FAMILIES = {
  { u = "exclude_user", k = "exclude_kernel", h = "exclude_hv" },
  { G = "exclude_guest", H = "exclude_host" },
}

---@type table<string, fun(spec: perfbpf.event.Spec, count: integer)>
local EFFECTS = {
  I = function(spec) specs.set(spec, "exclude_idle", true) end,
  D = function(spec) specs.set(spec, "pinned", true) end,
  e = function(spec) specs.set(spec, "exclusive", true) end,
  p = function(spec, count) specs.set(spec, "precise_ip", math.min(count, MOST_PRECISE)) end,
  P = function(spec) spec.max_precise = true end,
  W = function(spec) spec.weak = true end,
  X = function(spec) spec.stays_apart = true end,
  S = function(spec) specs.add_samples(spec, "read") end,
  b = function(spec)
    specs.note(spec, "the modifier 'b' shares counters between perf stat sessions; "
      .. "this event gets a counter of its own")
  end,
}

--- Whether the text is made of modifier letters, however often repeated.
---@param text string
---@return boolean
function modifiers.resemble(text)
  return text:find("^[" .. LETTERS .. "]+$") ~= nil
end

---@param text string
---@return perfbpf.event.Modifiers? modifiers
---@return string? problem
function modifiers.parse(text)
  local counts = {}
  for letter in text:gmatch(".") do
    counts[letter] = (counts[letter] or 0) + 1
    if not LETTERS:find(letter, 1, true) then
      local known = LETTERS:gsub(".", " %0")
      local problem = "unknown modifier %s; the modifiers, whose case matters, are%s"
      return nil, problem:format(check.describe(letter), known)
    elseif letter == "R" then
      return nil, "with the modifier 'R' perf stat runs perf record, for a mean retire latency; sample "
        .. "the event with :p and sample_type weight_struct, whose var3_w is that latency"
    elseif letter == "p" and counts.p > MOST_PRECISE then
      return nil, "the most precise level is 'ppp'"
    elseif letter ~= "p" and counts[letter] > 1 then
      return nil, ("the modifier '%s' is repeated"):format(letter)
    end
  end
  return counts
end

--- A group's modifiers without those that the kernel takes from its leader only.
---@param inherited perfbpf.event.Modifiers
---@return perfbpf.event.Modifiers
function modifiers.for_followers(inherited)
  if not inherited.D and not inherited.e then
    return inherited
  end
  local rest = {}
  for letter, count in pairs(inherited) do
    rest[letter] = count
  end
  rest.D, rest.e = nil, nil
  return rest
end

---@param spec perfbpf.event.Spec
---@param family table<string, string>
---@param counts perfbpf.event.Modifiers
local function apply_family(spec, family, counts)
  local is_named = false
  for letter in pairs(family) do
    is_named = is_named or counts[letter] ~= nil
  end
  if not is_named then
    return
  end
  for letter, field in pairs(family) do
    specs.set(spec, field, not counts[letter])
  end
end

--- As in perf, a group's modifiers add to a member's own: "{a:k}:u" counts in both.
---@param spec perfbpf.event.Spec
---@param own perfbpf.event.Modifiers
---@param inherited perfbpf.event.Modifiers
function modifiers.apply(spec, own, inherited)
  if not (next(own) or next(inherited)) then
    return
  end
  local counts = {}
  for _, written in ipairs { own, inherited } do
    for letter, count in pairs(written) do
      counts[letter] = (counts[letter] or 0) + count
    end
  end
  for _, family in ipairs(FAMILIES) do
    apply_family(spec, family, counts)
  end
  for letter, count in pairs(counts) do
    if EFFECTS[letter] then
      EFFECTS[letter](spec, count)
    end
  end
end

return modifiers
