-- A finished profile, and the forms that it can be written in.
local call_tree = require "perfbpf.report.call_tree"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local folded = require "perfbpf.report.folded"
local format = require "perfbpf.util.format"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local pprof = require "perfbpf.report.pprof"
local ranking = require "perfbpf.tools.profile.ranking"
local session = require "perfbpf.tools.session"
local text = require "perfbpf.util.text"

local result = {}

local PRINTED_FUNCTIONS = 20

--- The samples, folded by address. A thread's node has its name as its location.
---@class perfbpf.tools.SampleTree: perfbpf.report.Tree
---@field location perfbpf.symbols.Location[]
---@field samples integer[] each node's own
---@field events integer[] the sum of their periods, or their nanoseconds

--- One thread's part of a profile.
---@class perfbpf.ProfiledThread
---@field pid integer
---@field tid integer
---@field name string
---@field samples integer
---@field events integer the sum of their periods, or their nanoseconds

--- The samples that share their thread name and their functions.
---@class perfbpf.Stack
---@field frames perfbpf.Frame[] the thread's name, then from the outermost call inwards
---@field samples integer
---@field weight integer in the profile's `unit`

--- One function's part of a profile, in the profile's `unit`.
---@class perfbpf.ProfiledFunction: perfbpf.Frame
---@field self integer in the function itself
---@field total integer in it and in what it called; a recursive call counts once

--- Sampled stacks with their names. It prints its top functions, and holds nothing open.
---@class perfbpf.Profile: perfbpf.RunResult
---@field event string
---@field target string a description of it
---@field samples integer
---@field lost integer records that the kernel had to drop
---@field unit "samples"|"events"|"nanoseconds" "events" when the period varied, so that samples weigh
--- differently; "nanoseconds" for blocked and wall-clock time
---@field weight integer of all the stacks
---@field stacks perfbpf.Stack[] the heaviest first
---@field functions perfbpf.ProfiledFunction[] by `self`, the largest first
---@field threads perfbpf.ProfiledThread[] the heaviest first
---@field method string? how Lua functions were found, if they were
---@field notes string[]
---@field package tree perfbpf.tools.SampleTree
---@field package rate string
---@field package is_clock boolean
---@field package started integer seconds since 1970
---@field package debug_directories string[]?
local Profile = { __name = "perfbpf.profile" }

---@type fun(self: any): perfbpf.Profile
local check_self = check.instance_of(Profile, "profile")

---@param self perfbpf.Profile
---@return "samples"|"events" field of the tree and of each thread
local function weighed_by(self)
  return self.unit == "samples" and "samples" or "events"
end

---@param location perfbpf.symbols.Location
---@return perfbpf.Frame[]
local function frames_of(location)
  return { location.frame }
end

--- Merges the stacks that differ only in their addresses.
---@param self perfbpf.Profile
---@return perfbpf.report.CallTree calls
---@return integer[] weights
---@return integer[] places
local function merge_calls(self)
  local calls = call_tree.new()
  local places = calls:graft(self.tree, self.tree.location, frames_of)
  return calls, calls:gather(places, self.tree[weighed_by(self)]), places
end

---@param self perfbpf.Profile
---@return perfbpf.Stack[]
local function list_stacks(self)
  local calls, weights, places = merge_calls(self)
  local stacks, samples = {}, calls:gather(places, self.tree.samples)
  for node, weight in ipairs(weights) do
    if weight > 0 or samples[node] > 0 then
      local frames = call_tree.path(calls, calls.frame, node)
      stacks[#stacks + 1] = { frames = frames, samples = samples[node], weight = weight }
    end
  end
  table.sort(stacks, function(a, b) return a.weight > b.weight end)
  return stacks
end

-- Fields that are made when first read, since printing needs none of them.
local DEFERRED = { stacks = handle.enclose_function(list_stacks) }

---@param self perfbpf.Profile
---@param key any
---@return any
function Profile.__index(self, key)
  if not DEFERRED[key] then
    return Profile[key]
  end
  self[key] = DEFERRED[key](self)
  return self[key]
end

---@param self perfbpf.Profile
---@return function, perfbpf.Profile
function Profile.__pairs(self)
  for key in pairs(DEFERRED) do
    self[key] = self[key]
  end
  return next, self
end

--- Completes a table of the fields that were measured.
---@param fields table
---@return perfbpf.Profile
function result.new(fields)
  local field = weighed_by(fields)
  local weights, weight = fields.tree[field], 0
  for node = 1, fields.tree.size do
    weight = weight + weights[node]
  end
  fields.weight, fields.functions = weight, ranking.rank(fields.tree, weights, frames_of)
  table.sort(fields.threads, function(a, b)
    return a[field] > b[field] or a[field] == b[field] and a.tid < b.tid
  end)
  return setmetatable(fields, Profile)
end

---@param self perfbpf.Profile
---@return string
local function summary(self)
  return ("%s sample%s of %s %s in %s"):format(format.number(self.samples), self.samples == 1 and "" or "s",
    text.printable(self.event), self.rate, format.duration(self.elapsed * 1e9))
end

--- The table that printing shows, with as many functions as asked for.
---@param count? integer 20 if nil
---@return string
function Profile:top(count)
  check_self(self)
  count = count == nil and PRINTED_FUNCTIONS or check.integer(count, "profile:top: count", 0)
  local is_time = self.unit == "nanoseconds"
  local rows = { { "self", "total", is_time and "time" or self.unit, "module", "function" } }
  for index = 1, math.min(count, #self.functions) do
    local entry = self.functions[index]
    rows[index + 1] = {
      format.percent(entry.self, self.weight), format.percent(entry.total, self.weight),
      is_time and format.duration(entry.self) or entry.self,
      text.abridge((entry.module or ""):match("[^/]*$")), text.abridge(entry.name),
    }
  end
  local lines = { ("Profile of %s: %s"):format(text.abridge(self.target), summary(self)) }
  lines[#lines + 1] = session.failure_of(self)
  lines[#lines + 1] = self.method
  if self.functions[1] then
    lines[#lines + 1] = "\n" .. format.table(rows, "rrrll")
  end
  if #self.functions > count then
    lines[#lines + 1] = ("(and %s more)"):format(format.number(#self.functions - count))
  end
  return table.concat(lines, "\n") .. notes.render(self.notes)
end

---@param self perfbpf.Profile
---@return string
function Profile.__tostring(self)
  return self:top()
end

--- One line for each stack, as flamegraph.pl and speedscope read: "thread;outer;inner weight".
---@return string
function Profile:folded()
  local calls, weights = merge_calls(check_self(self))
  return folded.render(calls, weights)
end

--- How a profile is written.
---@class perfbpf.SaveOptions
---@field format "svg"|"folded"|"pprof"|nil by default from the path's ending
---@field title string? of a flame graph
---@field lines boolean? false leaves the source lines of native code out of a pprof file

local SAVE_RULES = { format = "string", title = "string", lines = "boolean" }

--- A flame graph, as one SVG document with hover, click to zoom and search.
---@param options? perfbpf.SaveOptions
---@return string
function Profile:svg(options)
  check_self(self)
  options = check.options(options, "profile:svg", SAVE_RULES)
  local calls, weights = merge_calls(self)
  return require("perfbpf.report.flamegraph").render(calls, weights, {
    title = options.title or ("Profile of " .. self.target), subtitle = summary(self),
    unit = self.unit, notes = self.notes,
  })
end

--- The contents of a gzipped pprof file.
---@param options? perfbpf.SaveOptions
---@return string
function Profile:pprof(options)
  check_self(self)
  options = check.options(options, "profile:pprof", SAVE_RULES)
  local has_lines, reason = options.lines ~= false, nil
  if has_lines then
    has_lines, reason = core.has_libdw()
  end
  if reason then
    notes.add(self.notes, "the pprof file has no lines for native code: " .. reason)
  end
  local lines <close> = require("perfbpf.tools.profile.lines").new(has_lines, self.debug_directories)
  local comments = table.move(self.notes, 1, #self.notes, 1, {})
  comments[#comments + 1] = self.method
  local events, is_time = call_tree.totals(self.tree, self.tree.events)[0], self.unit == "nanoseconds"
  return core.gzip(pprof.encode {
    tree = self.tree, comments = comments, period = events // math.max(self.samples, 1),
    value_type = self.is_clock and not is_time and "cpu" or self.event,
    value_unit = (self.is_clock or is_time) and "nanoseconds" or "count",
    started = self.started * 1000000000, duration = math.floor(self.elapsed * 1e9),
    line_of = function(location) return lines:of(location) end,
  })
end

local WRITERS = { svg = Profile.svg, folded = Profile.folded, pprof = Profile.pprof }
local ENDINGS = { svg = "svg", folded = "folded", collapsed = "folded", pprof = "pprof" }

--- Writes a flame graph (`.svg`), folded stacks (`.folded`) or a pprof file (`.pb.gz`). The file
--- is replaced atomically.
---@param path string
---@param options? perfbpf.SaveOptions
---@return true?, string?, integer?
function Profile:save(path, options)
  check_self(self)
  local ending = check.text(path, "profile:save: path"):lower():gsub("%.pb%.gz$", ".pprof")
  options = check.options(options, "profile:save", SAVE_RULES)
  local name = options.format or ENDINGS[ending:match("%.(%l+)$")]
  if not name then
    check.raise("profile:save: cannot tell the format of %s; end it in .svg, .folded or .pb.gz, "
      .. "or give the option format", check.describe(path))
  end
  return core.replace_file(path, check.choice(name, "profile format", WRITERS)(self, options))
end

handle.enclose(Profile, "__tostring", "top", "folded", "svg", "pprof", "save")

return result
