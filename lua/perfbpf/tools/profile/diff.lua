-- What changed from one profile to another.
local call_tree = require "perfbpf.report.call_tree"
local check = require "perfbpf.util.check"
local csv = require "perfbpf.util.csv"
local flame_schemes = require "perfbpf.report.flame_schemes"
local flamegraph = require "perfbpf.report.flamegraph"
local folded = require "perfbpf.report.folded"
local format = require "perfbpf.util.format"
local handle = require "perfbpf.util.handle"
local json = require "perfbpf.util.json"
local labels = require "perfbpf.report.labels"
local matching = require "perfbpf.tools.profile.matching"
local notes = require "perfbpf.util.notes"
local ranking = require "perfbpf.tools.profile.ranking"
local saving = require "perfbpf.tools.profile.saving"
local text = require "perfbpf.util.text"
local top = require "perfbpf.tools.profile.top"

local diff = {}

-- Each profile's whole width in the flame graph, in units so fine that rounding does not show.
local WHOLE_WIDTH = 1 << 40

--- How one function's share of a profile changed. A change is a difference of shares: from 10% to 35% is
--- 0.25.
---@class perfbpf.ChangedFunction
---@field name string
---@field kind "user"|"kernel"|"jit"|"lua"
---@field module string? the function's module in the later profile, if that profile has the function
---@field before { self: integer, total: integer } the weights in the earlier profile, in its `unit`; zeros
--- for a new function
---@field after { self: integer, total: integer } the weights in the later profile; zeros for a function that
--- is gone
---@field self_change number the change in the share of `self`
---@field total_change number the change in the share of `total`

--- The difference between two profiles. It prints the largest changes.
---@class perfbpf.ProfileDiff
---@field event string
---@field unit "samples"|"events"|"nanoseconds"
---@field before { target: string, weight: integer } the earlier profile's target and total weight
---@field after { target: string, weight: integer } the later profile's target and total weight
---@field functions perfbpf.ChangedFunction[] by the size of `self_change`, the largest first
---@field notes string[] the notes of both profiles
---@field package calls perfbpf.report.CallTree
---@field package weights { before: integer[], after: integer[] } each node's own
local Diff = { __name = "perfbpf.profile_diff" }
Diff.__index = Diff

---@type fun(self: any): perfbpf.ProfileDiff
local check_self = check.instance_of(Diff, "diff")

---@param part integer
---@param whole integer
---@return number
local function share(part, whole)
  return whole > 0 and part / whole or 0.0
end

---@param a perfbpf.ChangedFunction
---@param b perfbpf.ChangedFunction
---@return boolean
local function has_changed_more(a, b)
  for _, field in ipairs { "self_change", "total_change" } do
    if math.abs(a[field]) ~= math.abs(b[field]) then
      return math.abs(a[field]) > math.abs(b[field])
    end
  end
  return a.name < b.name
end

--- Adds one profile's stacks and functions, and gives the node that each of its own has become.
---@param self perfbpf.ProfileDiff
---@param side "before"|"after"
---@param measured perfbpf.tools.Measured
---@param match fun(frame: perfbpf.Frame, binary: perfbpf.symbols.Binary?): perfbpf.Frame
---@param changes table<perfbpf.Frame, table>
---@return integer[]
local function add_side(self, side, measured, match, changes)
  local function frames_of(location)
    local frames = measured.lines:frames_at(location)
    for index, frame in ipairs(frames) do
      frames[index] = match(frame, location.binary)
    end
    return frames
  end
  local weights = { all = measured.weights.all, by_state = {} }
  for _, row in ipairs(ranking.rank(measured.tree, weights, frames_of)) do
    if not changes[row] then
      changes[row] = {
        name = row.name, kind = row.kind, module = row.module,
        before = { self = 0, total = 0 }, after = { self = 0, total = 0 },
      }
      table.insert(self.functions, changes[row])
    end
    changes[row][side] = { self = row.self, total = row.total }
  end
  return self.calls:graft(measured.tree, measured.tree.location, frames_of)
end

---@param before perfbpf.Profile
---@param after perfbpf.Profile
---@param measured { before: perfbpf.tools.Measured, after: perfbpf.tools.Measured }
---@return perfbpf.ProfileDiff
function diff.new(before, after, measured)
  if before.event ~= after.event then
    check.raise("profile:diff: cannot compare a profile of %s with one of %s; take both on one event",
      check.describe(after.event), check.describe(before.event))
  elseif before.unit ~= after.unit then
    check.raise("profile:diff: cannot compare a profile in %s with one in %s; take both with the same "
      .. "frequency or period", after.unit, before.unit)
  end
  local self = setmetatable({
    event = after.event, unit = after.unit, functions = {}, notes = {}, calls = call_tree.new(), weights = {},
    before = { target = before.target, weight = before.weight },
    after = { target = after.target, weight = after.weight },
  }, Diff)
  local match, changes, places = matching.new(measured.before.tree, measured.after.tree), {}, {}
  for _, side in ipairs { "after", "before" } do
    places[side] = add_side(self, side, measured[side], match, changes)
  end
  for side, profile in pairs { before = before, after = after } do
    self.weights[side] = self.calls:gather(places[side], measured[side].weights.all)
    for _, note in ipairs(profile.notes) do
      table.insert(self.notes, side .. ": " .. note)
    end
  end
  table.sort(self.notes)
  for _, entry in ipairs(self.functions) do
    entry.self_change = share(entry.after.self, after.weight) - share(entry.before.self, before.weight)
    entry.total_change = share(entry.after.total, after.weight) - share(entry.before.total, before.weight)
  end
  table.sort(self.functions, has_changed_more)
  return self
end

---@param self perfbpf.ProfileDiff
---@return string
local function title_of(self)
  return ("Change from %s to %s"):format(text.abridge(self.before.target), text.abridge(self.after.target))
end

---@param self perfbpf.ProfileDiff
---@return string
local function summary(self)
  return ("shares of %s and of %s of %s"):format(flame_schemes.amount(self.before.weight, self.unit),
    flame_schemes.amount(self.after.weight, self.unit), text.printable(self.event))
end

--- The table that `print` shows, with `count` functions.
---@param count? integer 20 if nil
---@param options? nil must be left out: the options of `profile:top` do not apply to a diff
---@return string
function Diff:top(count, options)
  check_self(self)
  if options ~= nil then
    check.raise("diff:top takes no options, as a diff lists only functions")
  end
  local lines = { title_of(self) .. ": " .. summary(self) }
  top.append(lines, {
    rows = self.functions, alignment = "rrrr",
    heading = { "change", "self before", "self after", "total change", "module", "function" },
    cells = function(entry)
      local fate = entry.before.total == 0 and " (new)" or entry.after.total == 0 and " (gone)" or ""
      return {
        flame_schemes.change(entry.self_change), format.percent(entry.before.self, self.before.weight),
        format.percent(entry.after.self, self.after.weight), flame_schemes.change(entry.total_change),
        text.abridge(text.base_name(entry.module or "")), labels.in_table(entry.name) .. fate,
      }
    end,
  }, top.check_count(count, "diff:top: count"))
  return table.concat(lines, "\n") .. notes.render(self.notes)
end

---@param self perfbpf.ProfileDiff
---@return string
function Diff.__tostring(self)
  return self:top()
end

--- One line for each stack, with its weight in each profile: "thread;outer;inner before after".
---@return string
function Diff:folded()
  return folded.render(check_self(self).calls, self.weights.before, self.weights.after)
end

--- A differential flame graph. A frame is red if its share grew, and blue if it shrank. Its width is the mean
--- of its two shares, so that a function that is gone still shows.
---@param options? perfbpf.SaveOptions
---@return string
function Diff:svg(options)
  check_self(self)
  options = check.options(options, "diff:svg", saving.RULES)
  local before, after, width = self.weights.before, self.weights.after, {}
  for node = 1, self.calls.size do
    local shares = share(before[node], self.before.weight) + share(after[node], self.after.weight)
    width[node] = math.ceil(shares * WHOLE_WIDTH)
  end
  return flamegraph.render(self.calls, { width = width, before = before, after = after },
    flame_schemes.difference(self.unit),
    { title = options.title or title_of(self), subtitle = summary(self), notes = self.notes })
end

--- The fields, as JSON.
---@return string
function Diff:json()
  return json.encode(json.object(check_self(self), "event unit before after functions notes", {
    functions = json.objects(self.functions, "name kind module before after self_change total_change"),
  }))
end

--- A row for each function, as CSV.
---@return string
function Diff:csv()
  local rows = {}
  for index, entry in ipairs(check_self(self).functions) do
    rows[index] = setmetatable({
      self_before = entry.before.self, self_after = entry.after.self,
      total_before = entry.before.total, total_after = entry.after.total,
    }, { __index = entry })
  end
  return csv.encode("name kind module self_before self_after self_change "
    .. "total_before total_after total_change", rows)
end

--- Writes a differential flame graph (`.svg`) or folded stacks (`.folded`). The file is replaced
--- atomically.
---@param path string
---@param options? perfbpf.SaveOptions
---@return true?, string?, integer?
function Diff:save(path, options)
  return saving.save(check_self(self), "diff", { svg = Diff.svg, folded = Diff.folded }, path, options)
end

handle.enclose(Diff)

return diff
