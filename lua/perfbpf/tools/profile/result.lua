-- A finished profile, and the forms that it can be written in.
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local format = require "perfbpf.util.format"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local pprof = require "perfbpf.report.pprof"
local session = require "perfbpf.tools.session"
local text = require "perfbpf.util.text"

local result = {}

local PRINTED_FUNCTIONS = 20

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
---@field unit "samples"|"events" "events" when the period varied, so that samples weigh differently
---@field weight integer of all the stacks
---@field stacks perfbpf.Stack[] the heaviest first
---@field functions perfbpf.ProfiledFunction[] by `self`, the largest first
---@field method string? how Lua functions were found, if they were
---@field notes string[]
---@field package traces perfbpf.tools.Trace[]
---@field package rate string
---@field package is_clock boolean
---@field package started integer seconds since 1970
---@field package debug_directories string[]?
local Profile = { __name = "perfbpf.profile" }
Profile.__index = Profile

---@type fun(self: any): perfbpf.Profile
local check_self = check.instance_of(Profile, "profile")

--- Merges the traces that differ only in their addresses.
---@param traces perfbpf.tools.Trace[]
---@param unit "samples"|"events"
---@return perfbpf.Stack[]
local function merge_stacks(traces, unit)
  local tree, stacks = {}, {}
  for _, trace in ipairs(traces) do
    local node, locations = tree, trace.locations
    for index = 1, #locations do
      local frame = locations[index].frame
      node[frame] = node[frame] or {}
      node = node[frame]
    end
    if not node.stack then
      node.stack = { frames = {}, samples = 0, weight = 0 }
      stacks[#stacks + 1] = node.stack
      for index = 1, #locations do
        node.stack.frames[index] = locations[index].frame
      end
    end
    node.stack.samples = node.stack.samples + trace.samples
    node.stack.weight = node.stack.weight + trace[unit]
  end
  table.sort(stacks, function(a, b) return a.weight > b.weight end)
  return stacks
end

---@param stacks perfbpf.Stack[]
---@return perfbpf.ProfiledFunction[]
local function rank_functions(stacks)
  local functions, counted_in = {}, {}
  for _, stack in ipairs(stacks) do
    local frames = stack.frames --[[@as perfbpf.ProfiledFunction[] ]]
    for index = 2, #frames do
      local frame = frames[index]
      if not counted_in[frame] then
        functions[#functions + 1] = frame
        frame.self, frame.total = 0, 0
      end
      if counted_in[frame] ~= stack then -- a recursive function counts once in each stack
        counted_in[frame] = stack
        frame.total = frame.total + stack.weight
      end
    end
    frames[#frames].self = frames[#frames].self + stack.weight
  end
  table.sort(functions, function(a, b)
    if a.self ~= b.self then
      return a.self > b.self
    end
    return a.total > b.total or a.total == b.total and a.name < b.name
  end)
  return functions
end

--- Completes a table of the fields that were measured.
---@param fields table
---@return perfbpf.Profile
function result.new(fields)
  fields.stacks = merge_stacks(fields.traces, fields.unit)
  fields.functions = rank_functions(fields.stacks)
  fields.weight = 0
  for _, stack in ipairs(fields.stacks) do
    fields.weight = fields.weight + stack.weight
  end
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
  local rows = { { "self", "total", self.unit, "module", "function" } }
  for index = 1, math.min(count, #self.functions) do
    local entry = self.functions[index]
    rows[index + 1] = {
      format.percent(entry.self, self.weight), format.percent(entry.total, self.weight), entry.self,
      text.abridge((entry.module or ""):match("[^/]*$")), text.abridge(entry.name),
    }
  end
  local lines = { ("Profile of %s: %s"):format(text.abridge(self.target), summary(self)) }
  lines[#lines + 1] = session.failure_of(self)
  lines[#lines + 1] = self.method
  if self.samples > 0 then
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
  local names, weights, lines = {}, {}, {}
  for _, stack in ipairs(check_self(self).stacks) do
    local parts = {}
    for index, frame in ipairs(stack.frames) do
      names[frame] = names[frame] or text.printable(frame.name):gsub(";", "\\x3b")
      parts[index] = names[frame]
    end
    local line = table.concat(parts, ";")
    if not weights[line] then
      lines[#lines + 1] = line
    end
    weights[line] = (weights[line] or 0) + stack.weight
  end
  table.sort(lines)
  for index, line in ipairs(lines) do
    lines[index] = line .. " " .. weights[line] .. "\n"
  end
  return table.concat(lines)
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
  return require("perfbpf.report.flamegraph").render(self.stacks, {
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
  local events = 0
  for _, trace in ipairs(self.traces) do
    events = events + trace.events
  end
  return core.gzip(pprof.encode {
    traces = self.traces, comments = comments, period = events // math.max(self.samples, 1),
    value_type = self.is_clock and "cpu" or self.event,
    value_unit = self.is_clock and "nanoseconds" or "count",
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

handle.enclose(Profile)

return result
