-- One of perf's tables, as a text with a line for each entry. A script needs few of the thousands that
-- there are, so only those that it names are taken apart.
local specs = require "perfbpf.event.spec"

---@class perfbpf.event.Listing
---@field problem? string why perf gave no tables, with the remedy
---@field private text string
---@field private found table<string, perfbpf.event.Listed[]> by folded name
local Listing = {}
Listing.__index = Listing

-- They follow the folded name, each after a tab.
local FIELDS = {
  "name", "description", "pmu", "unit", "terms", "formula", "threshold", "scale_unit", "groups", "members",
}

--- It changes whenever the lines would read differently.
Listing.FORMAT = "3 " .. table.concat(FIELDS, " ")

---@param entries perfbpf.event.Listed[]
---@return string
function Listing.encode(entries)
  local lines = {}
  for index, entry in ipairs(entries) do
    local cells = { "\n" .. specs.fold(entry.name) }
    for _, field in ipairs(FIELDS) do
      cells[#cells + 1] = (entry[field] or ""):gsub("[\t\n]", " ")
    end
    lines[index] = table.concat(cells, "\t")
  end
  return table.concat(lines)
end

---@param line string without its folded name
---@return perfbpf.event.Listed
local function decode(line)
  local entry, cells = {}, line:gmatch("\t([^\t]*)")
  for _, field in ipairs(FIELDS) do
    local cell = cells()
    entry[field] = cell ~= "" and cell or nil
  end
  entry.name, entry.description = entry.name or "", entry.description or ""
  return entry
end

---@param text string? from `encode`
---@param problem string?
---@return perfbpf.event.Listing
function Listing.new(text, problem)
  return setmetatable({ text = text or "", problem = problem, found = {} }, Listing)
end

--- One entry for each core type that has the name.
---@param name string
---@return perfbpf.event.Listed[]
function Listing:named(name)
  local folded = specs.fold(name)
  local entries = self.found[folded]
  if not entries then
    entries = {}
    local start = "\n" .. folded .. "\t"
    local _, tab = self.text:find(start, 1, true)
    while tab do
      entries[#entries + 1] = decode(self.text:match("[^\n]*", tab))
      _, tab = self.text:find(start, tab, true)
    end
    self.found[folded] = entries[1] and entries
  end
  return entries
end

---@return perfbpf.event.Listed[]
function Listing:all()
  local entries = {}
  for line in self.text:gmatch("\n[^\t\n]*([^\n]*)") do
    entries[#entries + 1] = decode(line)
  end
  return entries
end

return Listing
