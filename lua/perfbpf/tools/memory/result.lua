-- What pb.memory found, as rows, as text and as a picture.
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local csv = require "perfbpf.util.csv"
local errno = require "perfbpf.util.errno"
local format = require "perfbpf.util.format"
local handle = require "perfbpf.util.handle"
local json = require "perfbpf.util.json"
local notes = require "perfbpf.util.notes"
local pretty = require "perfbpf.util.pretty"
local session = require "perfbpf.tools.session"
local text = require "perfbpf.util.text"

local result = {}

--- What `pb.memory` sampled. It prints the regions with the most samples, and needs no closing.
---@class perfbpf.Memory: perfbpf.RunResult
---@field event string the event that was sampled; on a hybrid CPU, one for each core type, separated by
--- commas
---@field precise boolean false if the samples are page faults, which say nothing about the cache
---@field period integer? events between samples; nil in a recording that was sampled at a frequency
---@field in_kernel boolean whether a BPF program added up the samples, rather than the script
---@field target string a description of the target
---@field samples integer the number of samples; the rows of each kind add up to it
---@field lost integer records that the kernel had to drop
---@field granularity integer the smallest block size that `memory:rows` takes, in bytes
---@field notes string[] a note about missing names is added only when rows that need the names are asked for
---@field package run_notes string[] those that hold for every kind of rows
---@field recording perfbpf.Recording? the recording that the samples came from, if any
---@field package rate string
---@field package subject string
---@field package table perfbpf.memory.Rows
local Memory = { __name = "perfbpf.memory" }
Memory.__index = Memory

--- How `memory:rows` groups samples: by "region" (a mapping), "symbol" (a global variable), "function" (the
--- one that made the access), "thread", "level" (the cache or memory where the data was found), or by blocks
--- of this many bytes.
---@alias perfbpf.MemoryBy "region"|"symbol"|"function"|"thread"|"level"|integer

local PRINTED_ROWS = 12
local HEADINGS = {
  region = "region", symbol = "variable", ["function"] = "function", thread = "thread", level = "level",
}

---@type fun(self: any): perfbpf.Memory
local check_self = check.instance_of(Memory, "memory")

---@param self perfbpf.Memory
---@param by any
---@return perfbpf.MemoryBy
local function check_by(self, by)
  if type(by) ~= "number" then
    by = by == nil and "region" or by
    check.choice(by, "kind of rows", HEADINGS)
    return by
  end
  local size = check.integer(by, "the size of a block", 1)
  if size % self.table.granularity ~= 0 then
    check.raise("the size of a block must be a multiple of the granularity, %d; for %d, give that "
      .. "option to pb.memory", self.table.granularity, size)
  end
  return size
end

---@param list perfbpf.MemoryRow[]
---@param by perfbpf.MemoryBy
---@param count integer
---@return string
local function render(list, by, count)
  local heading = HEADINGS[by] or ("block of " .. format.bytes(by --[[@as integer]]):gsub("%.00", ""))
  local lines = { { "samples", "share", by == "level" and "cycles" or "process", heading } }
  for index = 1, math.min(count, #list) do
    local row = list[index]
    local detail = "-"
    if row.pid then
      detail = ("%d %s"):format(row.pid, text.printable(row.process or "?"))
    elseif row.latency then
      detail = format.number(row.latency, 0)
    end
    local place ---@type integer|string|nil
    if row.tid then
      place = row.tid
    elseif row.module and not row.unnamed then
      place = text.base_name(row.module)
    end
    lines[index + 1] = {
      row.samples, format.percent(row.share, 1), detail,
      text.abridge(row.name) .. (place and text.printable((" (%s)"):format(place)) or ""),
    }
  end
  local more = #list > count and ("\n(and %s more)"):format(format.number(#list - count)) or ""
  return format.table(lines, by == "level" and "rrrl" or "rrll") .. more
end

---@param self perfbpf.Memory
---@param by perfbpf.MemoryBy
---@return string? reason
local function why_no_rows(self, by)
  if by ~= "level" or self.table.has_levels then
    return nil
  end
  local remedy = "that takes a precise event, on Intel or AMD"
  if self.precise then
    remedy = self.recording and "record with perf mem record"
      or "give pb.memory the option levels = true, and no event"
  end
  return ("the samples of '%s' do not say where their data was found; %s"):format(self.event, remedy)
end

---@param self perfbpf.Memory
---@param by perfbpf.MemoryBy
---@return perfbpf.MemoryRow[] rows
---@return string[] caveats which are now among the notes
local function make_rows(self, by)
  local list, caveats = self.table:by(by)
  for _, sentence in ipairs(caveats) do
    notes.add(self.notes, sentence)
  end
  return list, caveats
end

--- The samples, grouped into rows. Rows by "level" are refused if the event does not report where the data
--- was found.
---@param by? perfbpf.MemoryBy "region" if nil; a block size must be a multiple of `granularity`
---@return perfbpf.MemoryRow[]? rows the largest first
---@return string? message
---@return integer? errno
function Memory:rows(by)
  by = check_by(check_self(self), by)
  local reason = why_no_rows(self, by)
  if reason then
    return nil, reason, errno.ENODATA
  end
  local list = make_rows(self, by)
  for _, row in ipairs(list) do
    pretty(row)
  end
  return (setmetatable(list, { __tostring = function(all) return render(all, by, #all) end }))
end

---@param self perfbpf.Memory
---@return string
local function summary(self)
  return ("%s sample%s of %s %s in %s, %s lost"):format(format.number(self.samples),
    self.samples == 1 and "" or "s", text.printable(self.event), self.rate,
    format.duration(self.elapsed * 1e9), format.number(self.lost))
end

--- The report that `print` shows, with `count` rows.
---@param count? integer 12 if nil
---@param by? perfbpf.MemoryBy "region" if nil
---@return string? text
---@return string? message
---@return integer? errno
function Memory:top(count, by)
  by = check_by(check_self(self), by)
  count = count == nil and PRINTED_ROWS or check.integer(count, "memory:top: count", 0)
  local reason = why_no_rows(self, by)
  if reason then
    return nil, reason, errno.ENODATA
  end
  local list, caveats = make_rows(self, by)
  local lines = { "Memory of " .. text.abridge(self.target), summary(self) }
  if self.subject ~= "" then
    lines[#lines + 1] = ("These are %s."):format(self.subject)
  end
  lines[#lines + 1] = session.failure_of(self)
  if #list > 0 then
    lines[#lines + 1] = "\n" .. render(list, by, count)
  end
  return table.concat(lines, "\n") .. notes.render(self.run_notes) .. notes.render(caveats)
end

---@param self perfbpf.Memory
---@return string
function Memory.__tostring(self)
  return (assert(self:top()))
end

local ROW_FIELDS = "name samples share pid process address size module unnamed tid latency"

--- The fields as JSON, with `by`, and with the result of `memory:rows` in `rows`.
---@param by? perfbpf.MemoryBy "region" if nil
---@return string? text
---@return string? message
---@return integer? errno
function Memory:json(by)
  local list, message, code = Memory.rows(self, by)
  return list and json.encode(json.object(self, "event precise period in_kernel target " .. session.FIELDS
    .. " samples lost granularity by rows notes", {
    by = check_by(self, by),
    rows = json.objects(list, ROW_FIELDS .. " slices",
      function(row) return { address = json.unsigned(row.address) } end),
  })), message, code
end

--- The result of `memory:rows`, as CSV. Addresses are written in hexadecimal, since a spreadsheet would round
--- the last digits of a decimal one.
---@param by? perfbpf.MemoryBy "region" if nil
---@return string? text
---@return string? message
---@return integer? errno
function Memory:csv(by)
  local list, message, code = Memory.rows(self, by)
  local rows = {}
  for index, row in ipairs(list or {}) do
    rows[index] = setmetatable({ address = row.address and ("0x%x"):format(row.address) }, { __index = row })
  end
  return list and csv.encode(ROW_FIELDS, rows), message, code
end

--- A heat map of the hottest regions over time, as one SVG document.
---@param options? { title: string? }
---@return string
function Memory:svg(options)
  options = check.options(options, "memory:svg", { title = "string" })
  return require("perfbpf.report.heatmap").render(check_self(self).table:by("region"), {
    title = options.title or ("Memory of " .. self.target), subtitle = summary(self),
    elapsed = self.table.elapsed, notes = self.run_notes,
  })
end

--- Writes the heat map of `memory:svg` to a file, which is replaced atomically.
---@param path string must end in .svg
---@param options? { title: string? }
---@return true?, string?, integer?
function Memory:save(path, options)
  check_self(self)
  if not check.text(path, "memory:save: path"):lower():find("%.svg$") then
    check.raise("memory:save writes SVG, so the path must end in .svg, and %s does not", check.describe(path))
  end
  return core.replace_file(path, self:svg(options))
end

handle.enclose(Memory)

--- Completes a table of the fields that were measured.
---@param fields table
---@param rows perfbpf.memory.Rows
---@return perfbpf.Memory
function result.new(fields, rows)
  fields.table, fields.samples, fields.granularity = rows, rows.samples, rows.granularity
  fields.run_notes = table.move(fields.notes, 1, #fields.notes, 1, {})
  return setmetatable(fields, Memory)
end

return result
