-- What an installed perf knows: the vendors' tables of events and metrics, from `perf list`. No
-- text of the user's ever reaches its command line.
local specs = require "perfbpf.event.spec"

local perf_tool = {}

---@class perfbpf.event.Listed
---@field name string
---@field description string
---@field pmu? string
---@field terms? string nil where perf lists no encoding
---@field formula? string a metric's

---@class perfbpf.event.Listing
---@field entries perfbpf.event.Listed[]
---@field by_name table<string, perfbpf.event.Listed[]> by folded name; one entry for each core type
---@field is_installed boolean

local NAME = "[%w_][%w_.-]*"
local NOT_FOUND = 127

---@param arguments string
---@return string output
---@return boolean is_installed
local function run(arguments)
  local pipe <close> = io.popen("LC_ALL=C perf " .. arguments .. " </dev/null")
  if not pipe then
    return "", false
  end
  local output = pipe:read("a") or ""
  return output, select(3, pipe:close()) ~= NOT_FOUND
end

--- `body` is what stands indented under a name: "[description]", then "pmu/terms/" or "[formula]".
---@param name string
---@param body string
---@return perfbpf.event.Listed
local function entry_of(name, body)
  body = body:gsub("%s+", " ")
  local before, pmu, terms = body:match("^(.*) (" .. NAME .. ")/(%S*)/ ?$")
  if terms then
    return { name = name, description = before:match("%[(.*)%]") or "", pmu = pmu, terms = terms }
  end
  local description, formula = body:match("^ %[(.-)%] %[(.-)%]")
  description = description or body:match("%[(.*)%]") or ""
  return { name = name, description = description, formula = formula }
end

--- Reads the output of `perf list --details`.
---@param output string
---@return perfbpf.event.Listed[]
function perf_tool.parse(output)
  local entries, heading, body = {}, nil, {}
  for line in (output .. "\n."):gmatch("[^\n]+") do
    if line:find("^   ") then
      body[#body + 1] = line
    else
      local name = heading and heading:match("^  (" .. NAME .. ")%f[%s\0]")
      local entry = name and entry_of(name, table.concat(body))
      if entry then
        entry.pmu = entry.pmu or heading:match(" OR (" .. NAME .. ")/")
        entries[#entries + 1] = entry
      end
      heading, body = line, {}
    end
  end
  return entries
end

-- The tables are built into perf, so each is read once for each machine that the environment names.
---@type table<string, perfbpf.event.Listing>
local listings = {}

---@param section "pmu"|"metric"
---@return perfbpf.event.Listing
function perf_tool.list(section)
  local key = section
  for _, variable in ipairs { "PATH", "SYSFS_PATH", "PERF_CPUID" } do
    key = key .. "\0" .. (os.getenv(variable) or "")
  end
  if listings[key] then
    return listings[key]
  end
  local output, is_installed = run("list --details --deprecated " .. section .. " 2>/dev/null")
  local listing = { entries = perf_tool.parse(output), by_name = {}, is_installed = is_installed }
  for _, entry in ipairs(listing.entries) do
    local folded = specs.fold(entry.name)
    listing.by_name[folded] = listing.by_name[folded] or {}
    table.insert(listing.by_name[folded], entry)
  end
  listings[key] = is_installed and listing or nil
  return listing
end

--- Before 6.2 perf lists no encoding for an event that has no description, but shows its attr.
---@param entry perfbpf.event.Listed
---@return string? terms
function perf_tool.terms(entry)
  if not entry.terms and entry.pmu then
    local output = run(("stat -vv -e %s/%s/ true 2>&1"):format(entry.pmu, entry.name))
    local attr, terms = output:match("perf_event_attr:(.-)%-%-%-"), {}
    for field, value in (attr or ""):gmatch("(config%d?)[ }]+(0x%x+)") do
      terms[#terms + 1] = field .. "=" .. value
    end
    entry.terms = attr and table.concat(terms, ",")
  end
  return entry.terms
end

return perf_tool
