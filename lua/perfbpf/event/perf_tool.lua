-- What an installed perf knows: the vendors' tables of events and metrics, from `perf list`. No
-- text of the user's ever reaches its command line.
local perf_output = require "perfbpf.event.perf_output"
local specs = require "perfbpf.event.spec"

local perf_tool = {}

---@class perfbpf.event.Listing
---@field entries perfbpf.event.Listed[]
---@field by_name table<string, perfbpf.event.Listed[]> by folded name; one entry for each core type
---@field problem? string why perf gave no tables, with the remedy

local NOT_FOUND = 127

---@param arguments string
---@return string output
---@return integer status
local function run(arguments)
  local pipe <close> = io.popen("LC_ALL=C perf " .. arguments .. " </dev/null")
  if not pipe then
    return "", NOT_FOUND
  end
  local output = pipe:read("a") or ""
  -- A host that ignores SIGCHLD gets no status.
  local _, how, status = pipe:close()
  return output, (how == "exit" or how == "signal") and status or 0
end

---@param section string
---@return perfbpf.event.Listed[]? entries
---@return string? problem
local function ask(section)
  local arguments = "--details --deprecated " .. section .. " 2>/dev/null"
  local output, status = run("list --json " .. arguments)
  local entries = status == 0 and perf_output.json_listing(output)
  if entries then
    return entries
  elseif status == NOT_FOUND then
    return nil, "perf is not installed (Debian: linux-perf)"
  end
  -- JSON came with perf 6.2.
  output, status = run("list " .. arguments)
  if status ~= 0 then
    return nil, ("the perf on PATH does not work (`perf list` ends with status %d; Ubuntu's needs "
      .. "linux-tools for the running kernel)"):format(status)
  end
  return perf_output.text_listing(output)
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
  local entries, problem = ask(section)
  local listing = { entries = entries or {}, by_name = {}, problem = problem }
  for _, entry in ipairs(listing.entries) do
    local folded = specs.fold(entry.name)
    listing.by_name[folded] = listing.by_name[folded] or {}
    table.insert(listing.by_name[folded], entry)
  end
  listings[key] = entries and listing
  return listing
end

--- An event's terms as perf itself opens it on `true`.
---@param name string from perf's own list
---@param pmu perfbpf.event.Pmu
---@return string? terms
function perf_tool.config_terms(name, pmu)
  local written = ("%s/%s/"):format(pmu.name, name)
  local output = written:find("^[%w_./-]+$") and run("stat -vv -e " .. written .. " true 2>&1") or ""
  return perf_output.opened_terms(output, pmu.type)
end

return perf_tool
