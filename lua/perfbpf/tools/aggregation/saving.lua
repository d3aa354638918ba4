-- Writes an aggregation's rows as a profile does: as a flame graph, folded stacks or a pprof file.
local call_tree = require "perfbpf.report.call_tree"
local core = require "perfbpf.native"
local folded = require "perfbpf.report.folded"
local notes = require "perfbpf.util.notes"
local profile_saving = require "perfbpf.tools.profile.saving"
local schemes = require "perfbpf.report.flame_schemes"
local stacks = require "perfbpf.bpf.decoders.stacks"

local saving = {}

--- What an aggregation says of itself.
---@class perfbpf.tools.AboutRows
---@field title? string unless the script gives one
---@field unit? string of the values, such as "nanoseconds" or "bytes"; "hits" by default
---@field notes? string[] which may gain one

---@class perfbpf.tools.StackedRows
---@field calls perfbpf.report.CallTree
---@field weights integer[]
---@field title string
---@field unit string
---@field notes string[]

local NEGATIVE = "rows with a negative value are left out of the saved stacks, which can show none"
local KEY = "thread" -- the kind of frame that is no function

--- A row's frames from the root: its plain keys, then its user stacks, then its kernel stacks.
---@param row table
---@param visit fun(kind: string, name: string)
local function each_frame(row, visit)
  for _, kind in ipairs { KEY, "user", "kernel" } do
    for _, key in ipairs(row) do
      local space = type(key) == "table" and (stacks.space_of(key) or "user")
      if space == kind then
        for depth = #key, 1, -1 do
          visit(kind, key[depth])
        end
      elseif not space and kind == KEY then
        visit(kind, key == "" and '""' or tostring(key))
      end
    end
  end
end

---@param rows table[]
---@param about perfbpf.tools.AboutRows
---@return perfbpf.tools.StackedRows
local function stack_rows(rows, about)
  local calls, frames, places, values, list = call_tree.new(), {}, {}, {}, about.notes or {}
  local node
  local function descend(kind, name)
    local key = kind .. " " .. name
    frames[key] = frames[key] or { kind = kind, name = name }
    node = calls:child(node, frames[key])
  end
  for _, row in ipairs(rows) do
    if row.value < 0 then
      notes.add(list, NEGATIVE)
    elseif row.value > 0 then
      node = 0
      each_frame(row, descend)
      if node == 0 then
        descend(KEY, "[no stack]")
      end
      places[#places + 1], values[#values + 1] = node, row.value
    end
  end
  return {
    calls = calls, weights = calls:gather(places, values), title = about.title or "Aggregation",
    unit = about.unit or "hits", notes = list,
  }
end

---@type table<string, fun(stacked: perfbpf.tools.StackedRows, options: perfbpf.SaveOptions): string>
local WRITERS = {}

function WRITERS.folded(stacked)
  return folded.render(stacked.calls, stacked.weights)
end

function WRITERS.svg(stacked, options)
  local total = call_tree.sum(stacked.calls, stacked.weights)
  return require("perfbpf.report.flamegraph").render(stacked.calls, { width = stacked.weights },
    schemes.keys(stacked.unit), {
      title = options.title or stacked.title, subtitle = schemes.amount(total, stacked.unit),
      notes = stacked.notes,
    })
end

local PPROF_UNITS = { nanoseconds = "nanoseconds", bytes = "bytes" }

-- pprof takes a tree's roots for threads, so all goes below one that has no name.
function WRITERS.pprof(stacked)
  local calls, locations = stacked.calls, {}
  local tree = {
    size = calls.size + 1, parent = { 0 }, location = { { frame = {} } }, samples = { 0 }, events = { 0 },
  }
  for node = 1, calls.size do
    local frame, weight = calls.frame[node], stacked.weights[node]
    locations[frame] = locations[frame] or { frame = frame }
    tree.parent[node + 1], tree.location[node + 1] = calls.parent[node] + 1, locations[frame]
    tree.samples[node + 1], tree.events[node + 1] = stacked.unit == "hits" and weight or 0, weight
  end
  return core.gzip(require("perfbpf.report.pprof").encode {
    tree = tree, notes = stacked.notes, period = 1, started = core.wall_time(), duration = 0,
    value_type = stacked.unit, value_unit = PPROF_UNITS[stacked.unit] or "count",
    state_of = function() return nil end,
    sources_at = function(location) return { { frame = location.frame } } end,
  })
end

--- The file is replaced atomically.
---@param rows { [integer]: any, value: integer }[]
---@param path any
---@param options any the script's, as for `profile:save`
---@param about? perfbpf.tools.AboutRows
---@return true?, string?, integer?
function saving.save(rows, path, options, about)
  return profile_saving.save(stack_rows(rows, about or {}), "aggregation", WRITERS, path, options)
end

return saving
