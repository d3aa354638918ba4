-- A profile's tables: by function, line, address and thread.
local check = require "perfbpf.util.check"
local format = require "perfbpf.util.format"
local labels = require "perfbpf.report.labels"
local nameless = require "perfbpf.symbols.nameless"
local ranking = require "perfbpf.tools.profile.ranking"
local states = require "perfbpf.tools.profile.states"
local text = require "perfbpf.util.text"

local top = {}

local PRINTED_ROWS = 20
local WITHOUT_LINES = "%s of the profile has no source lines, and is shown by address or by function: %s. "
  .. "Native code gets lines from -g, or from its debug file."

--- The rows of a table, and how to show one.
---@class perfbpf.tools.Listing
---@field rows table[] the heaviest first
---@field heading string[]
---@field alignment string
---@field cells fun(row: table): any[] texts and numbers
---@field remark string?

---@param path string?
---@return string
local function base_name(path)
  return text.abridge(text.base_name(path or ""))
end

---@param profile perfbpf.Profile
---@return string heading
---@return fun(weight: integer): string|integer show
local function weight_column(profile)
  if profile.unit == "nanoseconds" then
    return "time", format.duration
  end
  return profile.unit, function(weight) return weight end
end

--- Rows of code start with the same columns, and end with their own.
---@param profile perfbpf.Profile
---@param rows table[]
---@param names string[] of the last columns
---@param describe fun(row: table): string[]
---@return perfbpf.tools.Listing
local function code_listing(profile, rows, names, describe)
  local unit, show = weight_column(profile)
  local parts = states.shown_in(profile)
  local heading = { "self", "total", unit, table.unpack(parts) }
  local alignment = ("r"):rep(#heading)
  return {
    rows = rows, heading = table.move(names, 1, #names, #heading + 1, heading), alignment = alignment,
    cells = function(row)
      local whole = profile.weight
      local cells = { format.percent(row.self, whole), format.percent(row.total, whole), show(row.self) }
      for _, state in ipairs(parts) do
        cells[#cells + 1] = format.percent(row[state], whole)
      end
      for _, cell in ipairs(describe(row)) do
        cells[#cells + 1] = cell
      end
      return cells
    end,
  }
end

---@param location perfbpf.symbols.Location
---@return string
local function address_of(location)
  return location.address and ("0x%x"):format(location.address) or "-"
end

--- Such as "parse+0x1c".
---@param location perfbpf.symbols.Location
---@return string
local function function_and_offset(location)
  local name, start = labels.in_table(location.frame.name), not location.frame.unnamed and location.start
  return start and ("%s+0x%x"):format(name, location.address - start) or name
end

--- Gives a function that finds the one row for a frame and a key.
---@return fun(frame: perfbpf.Frame, key: any, row: table): table
local function row_finder()
  local by_frame = {}
  return function(frame, key, row)
    by_frame[frame] = by_frame[frame] or {}
    by_frame[frame][key] = by_frame[frame][key] or row
    return by_frame[frame][key]
  end
end

---@param find fun(frame: perfbpf.Frame, key: any, row: table): table
---@param location perfbpf.symbols.Location
---@return table
local function address_row(find, location)
  local frame, address = location.frame, address_of(location)
  return find(frame, address, { name = frame.name .. address, frame = frame, location = location })
end

---@type table<string, fun(profile: perfbpf.Profile, measured: perfbpf.tools.Measured): perfbpf.tools.Listing>
top.LISTINGS = {}

top.LISTINGS["function"] = function(profile, measured)
  return code_listing(profile, measured.real_functions, { "module", "function" }, function(frame)
    return { base_name(frame.module), labels.in_table(frame.name) }
  end)
end

function top.LISTINGS.address(profile, measured)
  local find = row_finder()
  local rows = ranking.rank(measured.tree, measured.weights, function(location)
    return { address_row(find, location) }
  end)
  return code_listing(profile, rows, { "module", "address", "function" }, function(row)
    return { base_name(row.frame.module), address_of(row.location), function_and_offset(row.location) }
  end)
end

function top.LISTINGS.line(profile, measured)
  local find = row_finder()
  local rows = ranking.rank(measured.tree, measured.weights, function(location)
    local here = {}
    for index, source in ipairs(measured.lines:at(location)) do
      local frame, line = source.frame, source.line and source.file .. ":" .. source.line
      here[#here + 1] = line and find(frame, line, { name = line .. frame.name, frame = frame, line = line })
        or index == 1 and address_row(find, location) or nil
    end
    return here
  end)
  local listing = code_listing(profile, rows, { "module", "line", "function" }, function(row)
    local module = base_name(row.frame.module)
    if row.line then
      local name = labels.in_table(row.frame.name) .. (row.frame.inlined and " (inlined)" or "")
      return { module, base_name(row.line), name }
    end
    return { module, address_of(row.location), function_and_offset(row.location) }
  end)
  local without_lines = {}
  for _, row in ipairs(rows) do
    if not row.line and row.self > 0 then
      local module = base_name(row.frame.module or row.frame.name)
      without_lines[module] = (without_lines[module] or 0) + row.self
    end
  end
  listing.remark = nameless.summarise(WITHOUT_LINES, without_lines, profile.weight, 0)
  return listing
end

function top.LISTINGS.thread(profile, measured)
  local unit, show = weight_column(profile)
  return {
    rows = profile.threads, heading = { "share", unit, "pid", "tid", "thread" }, alignment = "rrrr",
    cells = function(thread)
      local weight = thread[measured.weighed_by]
      return {
        format.percent(weight, profile.weight), show(weight), tostring(thread.pid), tostring(thread.tid),
        text.abridge(thread.name),
      }
    end,
  }
end

---@param count any
---@param what string
---@return integer
function top.check_count(count, what)
  return count == nil and PRINTED_ROWS or check.integer(count, what, 0)
end

--- Adds the first rows of a listing to some lines of text.
---@param lines string[]
---@param listing perfbpf.tools.Listing
---@param count integer
function top.append(lines, listing, count)
  local rows = { listing.heading }
  for index = 1, math.min(count, #listing.rows) do
    rows[index + 1] = listing.cells(listing.rows[index])
  end
  if listing.rows[1] then
    lines[#lines + 1] = "\n" .. format.table(rows, listing.alignment)
  end
  if #listing.rows > count then
    lines[#lines + 1] = ("(and %s more)"):format(format.number(#listing.rows - count))
  end
  lines[#lines + 1] = listing.remark
end

return top
