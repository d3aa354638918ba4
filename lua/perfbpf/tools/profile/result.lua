-- A finished profile, and the forms that it can be written in.
local call_tree = require "perfbpf.report.call_tree"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local csv = require "perfbpf.util.csv"
local folded = require "perfbpf.report.folded"
local format = require "perfbpf.util.format"
local handle = require "perfbpf.util.handle"
local json = require "perfbpf.util.json"
local main_program = require "perfbpf.tools.profile.main_program"
local notes = require "perfbpf.util.notes"
local pprof = require "perfbpf.report.pprof"
local ranking = require "perfbpf.tools.profile.ranking"
local saving = require "perfbpf.tools.profile.saving"
local schemes = require "perfbpf.report.flame_schemes"
local session = require "perfbpf.tools.session"
local source_lines = require "perfbpf.tools.profile.source_lines"
local states = require "perfbpf.tools.profile.states"
local text = require "perfbpf.util.text"
local top = require "perfbpf.tools.profile.top"

local result = {}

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
---@field events integer the sum of the samples' periods; nanoseconds in "off-cpu" and "wall" profiles

--- One distinct stack of a profile: the samples that have the same thread name and the same functions.
---@class perfbpf.Stack
---@field frames perfbpf.Frame[] the thread's name, then the functions from the outermost call inwards
---@field samples integer
---@field weight integer in the profile's `unit`
---@field state "running"|"blocked"|"preempted"|"lost"|nil the thread's state, in "off-cpu" and "wall"
--- profiles; see docs/blocked.md

--- One function's part of a profile, in the profile's `unit`.
---@class perfbpf.ProfiledFunction: perfbpf.Frame
---@field self integer the weight in the function itself, including the calls that were inlined into it; 0 if
--- `inlined`
---@field total integer the weight in the function and in all that it called; a recursive call counts once
---@field running integer? in a "wall" profile, the part of `total` spent on a CPU
---@field blocked integer? in a "wall" profile, the part of `total` spent blocked
---@field preempted integer? in a "wall" profile, the part of `total` spent waiting for a CPU after being
--- preempted

--- What the reports are made from.
---@class perfbpf.tools.Measured
---@field tree perfbpf.tools.SampleTree
---@field weighed_by "samples"|"events" a field of the tree, and of each thread
---@field weights perfbpf.tools.Weights
---@field lines perfbpf.tools.SourceLines
---@field real_functions perfbpf.ProfiledFunction[]
---@field program { path: string, build_id: string? }?

--- Sampled stacks, with their functions named. It prints its top functions, and needs no closing.
---@class perfbpf.Profile: perfbpf.RunResult
---@field event string the event that was sampled
---@field target string a description of the target
---@field samples integer
---@field lost integer records that the kernel had to drop
---@field unit "samples"|"events"|"nanoseconds" the unit of the weights. It is "events" when the period
--- varied, so that samples weigh differently, and "nanoseconds" in "off-cpu" and "wall" profiles.
---@field weight integer the total weight of all the stacks
---@field stacks perfbpf.Stack[] the heaviest first
---@field functions perfbpf.ProfiledFunction[] by `self`, the largest first
---@field threads perfbpf.ProfiledThread[] the heaviest first
---@field time { running: integer, blocked: integer, preempted: integer, lost: integer }? in "off-cpu" and
--- "wall" profiles, the nanoseconds that all threads spent in each state. `preempted` is waiting for a CPU,
--- and `lost` is time whose state is unknown because records were lost.
---@field method string? in a profile with Lua frames, a text that explains how they were found
---@field recording perfbpf.Recording? the recording that the samples came from, if any
---@field notes string[]
---@field package measured perfbpf.tools.Measured
---@field package rate string
---@field package is_clock boolean
---@field package started integer seconds since 1970
local Profile = { __name = "perfbpf.profile" }

---@type fun(self: any): perfbpf.Profile
local check_self = check.instance_of(Profile, "profile")

--- Merges the stacks that differ only in their addresses, and adds the inlined calls.
---@param measured perfbpf.tools.Measured
---@return perfbpf.report.CallTree calls
---@return integer[] weights
---@return integer[] places
local function merge_calls(measured)
  local calls, tree = call_tree.new(), measured.tree
  local places = calls:graft(tree, tree.location, function(location)
    return measured.lines:frames_at(location)
  end)
  return calls, calls:gather(places, measured.weights.all), places
end

---@param self perfbpf.Profile
---@return perfbpf.ProfiledFunction[]
local function list_functions(self)
  local measured = self.measured
  return ranking.rank(measured.tree, measured.weights, function(location)
    return measured.lines:frames_at(location)
  end)
end

---@param self perfbpf.Profile
---@return perfbpf.Stack[]
local function list_stacks(self)
  assert(self.functions) -- which gives the stacks' frames their `self` and `total`
  local calls, weights, places = merge_calls(self.measured)
  local stacks, samples = {}, calls:gather(places, self.measured.tree.samples)
  for node, weight in ipairs(weights) do
    if weight > 0 or samples[node] > 0 then
      stacks[#stacks + 1] = {
        frames = call_tree.path(calls, calls.frame, node), samples = samples[node], weight = weight,
        state = states.of(self, calls.frame[node]),
      }
    end
  end
  table.sort(stacks, function(a, b) return a.weight > b.weight end)
  return stacks
end

-- Fields that are made when first read, since printing needs neither.
local DEFERRED = {
  functions = handle.enclose_function(list_functions), stacks = handle.enclose_function(list_stacks),
}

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

--- Completes a table of the fields that were measured, while the run's files are still open. It takes
--- `tree`, `processes` and `inline` out of it.
---@param fields table
---@return perfbpf.Profile
function result.new(fields)
  local tree, field = fields.tree, fields.unit == "samples" and "samples" or "events"
  local weights = { all = tree[field], by_state = states.split(fields, tree) }
  table.sort(fields.threads, function(a, b)
    return a[field] > b[field] or a[field] == b[field] and a.tid < b.tid
  end)
  fields.weight = call_tree.sum(tree, weights.all)
  fields.measured = {
    tree = tree, weighed_by = field, weights = weights,
    real_functions = ranking.rank(tree, weights, function(location) return { location.frame } end),
    lines = source_lines.new(tree, fields.notes, fields.inline ~= false),
    program = fields.processes
      and main_program.find(fields.processes, fields.threads, field, fields.time ~= nil),
  }
  fields.tree, fields.processes, fields.inline = nil, nil, nil
  return setmetatable(fields, Profile)
end

---@param self perfbpf.Profile
---@return string
local function summary(self)
  return ("%s sample%s of %s %s in %s"):format(format.number(self.samples), self.samples == 1 and "" or "s",
    text.printable(self.event), self.rate, format.duration(self.elapsed * 1e9))
end

--- The options of `profile:top`.
---@class perfbpf.TopOptions
---@field by "function"|"line"|"address"|"thread"|nil what each row stands for; by default, the functions that
--- were not inlined

--- The table that `print` shows, with `count` rows.
---@param count? integer 20 if nil
---@param options? perfbpf.TopOptions
---@return string
function Profile:top(count, options)
  check_self(self)
  count = top.check_count(count, "profile:top: count")
  options = check.options(options, "profile:top", { by = "string" })
  local list = check.choice(options.by or "function", "kind of row", top.LISTINGS)
  local lines = { ("Profile of %s: %s"):format(text.abridge(self.target), summary(self)) }
  lines[#lines + 1] = states.sentence(self.time)
  lines[#lines + 1] = session.failure_of(self)
  lines[#lines + 1] = self.method
  top.append(lines, list(self, self.measured), count)
  return table.concat(lines, "\n") .. notes.render(self.notes)
end

---@param self perfbpf.Profile
---@return string
function Profile.__tostring(self)
  return self:top()
end

--- Compares this profile with an earlier one of the same event. Functions are matched by name.
---@param before perfbpf.Profile
---@return perfbpf.ProfileDiff
function Profile:diff(before)
  check_self(self)
  if getmetatable(before) ~= Profile then
    check.wrong_type(before, "profile:diff: before", "a profile")
  end
  local measured = { before = before.measured, after = self.measured }
  return (require("perfbpf.tools.profile.diff").new(before, self, measured))
end

--- Folded stacks for flamegraph.pl and speedscope, with one line for each stack: "thread;outer;inner weight".
---@return string
function Profile:folded()
  local calls, weights = merge_calls(check_self(self).measured)
  return folded.render(calls, weights)
end

--- A flame graph, as one SVG document with hover, click to zoom and search.
---@param options? perfbpf.SaveOptions
---@return string
function Profile:svg(options)
  check_self(self)
  options = check.options(options, "profile:svg", saving.RULES)
  local calls, weights, places = merge_calls(self.measured)
  local series = { width = weights }
  for state, in_state in pairs(self.measured.weights.by_state) do
    series[state] = calls:gather(places, in_state)
  end
  local scheme = states.are_mixed(self) and schemes.STATES or self.time and schemes.BLOCKED
    or schemes.kinds(self.unit)
  return require("perfbpf.report.flamegraph").render(calls, series, scheme, {
    title = options.title or ("Profile of " .. self.target), subtitle = summary(self), notes = self.notes,
  })
end

--- The contents of a gzipped pprof file.
---@param options? perfbpf.SaveOptions
---@return string
function Profile:pprof(options)
  check_self(self)
  options = check.options(options, "profile:pprof", saving.RULES)
  local measured, is_time = self.measured, self.unit == "nanoseconds"
  return core.gzip(pprof.encode {
    tree = measured.tree, program = measured.program, notes = self.notes, method = self.method,
    period = call_tree.sum(measured.tree, measured.tree.events) // math.max(self.samples, 1),
    value_type = self.is_clock and not is_time and "cpu" or self.event,
    value_unit = (self.is_clock or is_time) and "nanoseconds" or "count",
    started = self.started * 1000000000, duration = math.floor(self.elapsed * 1e9),
    state_of = function(innermost) return states.of(self, innermost) end,
    sources_at = function(location)
      if options.lines ~= false then
        return measured.lines:at(location)
      end
      local list = {}
      for _, frame in ipairs(measured.lines:frames_at(location)) do
        table.insert(list, 1, { frame = frame })
      end
      return list
    end,
  })
end

local FUNCTION_FIELDS = "name kind module file line inlined unnamed self total running blocked preempted"

--- The fields, as JSON. Each stack's `frames` becomes a list of names.
---@return string
function Profile:json()
  check_self(self)
  return json.encode(json.object(self, "event target " .. session.FIELDS
    .. " samples lost unit weight time method threads functions stacks notes", {
    threads = json.objects(self.threads, "pid tid name samples events"),
    functions = json.objects(self.functions, FUNCTION_FIELDS),
    stacks = json.objects(self.stacks, "frames samples weight state", function(stack)
      local names = {}
      for index, frame in ipairs(stack.frames) do
        names[index] = frame.name
      end
      return { frames = names }
    end),
  }))
end

--- A row for each function, as CSV.
---@return string
function Profile:csv()
  return csv.encode(FUNCTION_FIELDS, check_self(self).functions)
end

local WRITERS = { svg = Profile.svg, folded = Profile.folded, pprof = Profile.pprof }

--- Writes a flame graph (`.svg`), folded stacks (`.folded`) or a pprof file (`.pb.gz`). The file
--- is replaced atomically.
---@param path string
---@param options? perfbpf.SaveOptions
---@return true?, string?, integer?
function Profile:save(path, options)
  return saving.save(check_self(self), "profile", WRITERS, path, options)
end

handle.enclose(Profile, "__tostring", "top", "diff", "folded", "svg", "pprof", "json", "csv", "save")

return result
