-- What an installed perf knows: the vendors' tables of events and metrics, from `perf list`. No
-- text of the user's ever reaches its command line.
local specs = require "perfbpf.event.spec"

local perf_tool = {}

---@class perfbpf.event.Listed
---@field name string
---@field description string
---@field pmu? string
---@field terms? string nil where perf lists no encoding
---@field exact_terms? string from `config_terms`, once asked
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
  local entries, heading, body = {}, "", {}
  for line in (output .. "\n."):gmatch("[^\n]+") do
    if line:find("^   ") then
      body[#body + 1] = line
    else
      local name = heading:match("^  (" .. NAME .. ")%f[%s\0]")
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

--- An event's config words as terms, from the attr that perf opens for it on `true`.
---@param name string from perf's own list
---@param pmu perfbpf.event.Pmu
---@return string? terms
function perf_tool.config_terms(name, pmu)
  local written = ("%s/%s/"):format(pmu.name, name)
  local output = written:find("^[%w_./-]+$") and run("stat -vv -e " .. written .. " true 2>&1") or ""
  for attr in output:gmatch("perf_event_attr:(.-)%-%-%-") do
    if attr:match("\n%s*type%s+(%d+)") == tostring(pmu.type) then
      local terms = {}
      for field, value in attr:gmatch("(config%d?)[ }]+(0x%x+)") do
        terms[#terms + 1] = field .. "=" .. value
      end
      return table.concat(terms, ",")
    end
  end
  return nil
end

return perf_tool
