-- What an installed perf knows: the vendors' tables of events and metrics, from `perf list`. No
-- text of the user's ever reaches its command line.
local Listing = require "perfbpf.event.listing"
local command = require "perfbpf.system.command"
local core = require "perfbpf.native"
local linux = require "perfbpf.system.linux"
local machine = require "perfbpf.system.machine"
local sysfs = require "perfbpf.event.sysfs"
local user_cache = require "perfbpf.system.user_cache"

local perf_tool = {}

local NOT_FOUND, BAD_USAGE = 127, 129
local NOT_INSTALLED = "perf is not installed (Debian: linux-perf)"

-- Its text has metrics by group only in answer to a pattern, and ":" is one that matches no event.
local TEXT_SECTIONS = { pmu = "pmu", metric = ": metric" }

--- Run by root, perf would mount tracefs for the whole machine, unless it is told where that is.
---@param arguments string
---@return string output
---@return integer status negative for a signal
local function run(arguments)
  local pipe <close> =
    io.popen("export LC_ALL=C TRACEFS_PATH=/dev/null; exec perf " .. arguments .. " </dev/null")
  if not pipe then
    return "", NOT_FOUND
  end
  local output = pipe:read("a") or ""
  -- A host that ignores SIGCHLD gets no status.
  local _, how, status = pipe:close()
  if how == "signal" then
    return output, -status
  end
  return output, how == "exit" and status or 0
end

--- What a perf that was cut short has printed is not believed, as that would be kept.
---@param arguments string
---@return string? output empty if this perf does not take the arguments
---@return string? problem
local function run_list(arguments)
  local output, status = run(("list %s 2>/dev/null"):format(arguments))
  if status == 0 then
    return output
  elseif status == BAD_USAGE then
    return ""
  elseif status == NOT_FOUND then
    return nil, NOT_INSTALLED
  elseif status < 0 then
    return nil, ("`perf list` was killed by signal %d"):format(-status)
  end
  return nil, ("the perf on PATH does not work (`perf list` ends with status %d; Ubuntu's needs "
    .. "linux-tools for the running kernel)"):format(status)
end

--- Its JSON leaves out deprecated events, even when asked for them, and yet its metrics use some.
---@param entries perfbpf.event.Listed[]
---@param from_text perfbpf.event.Listed[]
local function add_missing(entries, from_text)
  local is_listed = {}
  for _, entry in ipairs(entries) do
    is_listed[entry.name] = true
  end
  for _, entry in ipairs(from_text) do
    -- perf 7 also calls its odd spellings of the generic events deprecated. Those have no code.
    if not is_listed[entry.name] and (entry.terms or ""):find("event=", 1, true) then
      entries[#entries + 1] = entry
    end
  end
end

--- Where Intel's core types both have a metric, perf's JSON lists only one's formula. It shows each type's
--- own as it sets out to count them.
---@param entries perfbpf.event.Listed[]
---@return perfbpf.event.Listed[]? entries
---@return string? problem
local function complete_core_types(entries)
  local perf_output, types = require "perfbpf.event.perf_output", {}
  for _, pmu in ipairs(sysfs.names()) do
    if pmu:find("^cpu_%l+$") then
      local output, status = run(("stat -v --cputype %s -M all true 2>&1"):format(pmu:sub(#"cpu_" + 1)))
      if status < 0 then
        return nil, ("`perf stat` was killed by signal %d"):format(-status)
      end
      types[#types + 1] = { pmu = pmu, formulas = perf_output.shown_formulas(output) }
    end
  end
  return perf_output.for_each_core_type(entries, types)
end

---@param section "pmu"|"metric"
---@return string? listing
---@return string? problem
local function ask(section)
  local perf_output = require "perfbpf.event.perf_output"
  local output, problem = run_list("--json --details --deprecated " .. section)
  local entries = output and perf_output.json_listing(output) -- which came with perf 6.2
  if entries and section == "metric" then
    entries, problem = complete_core_types(entries)
  elseif output then
    output, problem = run_list("--details --deprecated " .. TEXT_SECTIONS[section])
    local from_text = perf_output.text_listing(output or "")
    if entries then
      add_missing(entries, from_text)
    end
    entries = entries or from_text
  end
  if problem or not entries then
    return nil, problem
  end
  return Listing.encode(section == "metric" and perf_output.with_groups(entries) or entries)
end

--- perf's answers depend on its binary, the processor and the PMUs. Some distributions' perf is a script
--- that chooses a binary by the kernel's release.
---@param question string
---@param answer fun(): string?, string?
---@return string? text
---@return string? problem
local function remember(question, answer)
  local path = command.search("perf", { as_shell = true })
  local status = path and core.stat(path)
  if not status then
    return nil, NOT_INSTALLED
  end
  local key = { question, path, os.getenv("PERF_CPUID") or machine.processor_id() }
  local stamp = {
    Listing.FORMAT, status.inode, status.size, status.changed, linux.release(), table.unpack(sysfs.names()),
  }
  return user_cache.remember(table.concat(key, " "), table.concat(stamp, " "), answer)
end

-- Each is read once for each machine that the environment names.
---@type table<string, perfbpf.event.Listing>
local listings = {}

---@param section "pmu"|"metric"
---@return perfbpf.event.Listing
function perf_tool.list(section)
  local key = section
  for _, variable in ipairs { "PATH", "SYSFS_PATH", "PERF_CPUID" } do
    key = key .. "\0" .. (os.getenv(variable) or "")
  end
  local listing = listings[key] or Listing.new(remember(section, function() return ask(section) end))
  listings[key] = not listing.problem and listing or nil
  return listing
end

--- An event's terms as perf itself opens it on `true`.
---@param name string from perf's own list
---@param pmu perfbpf.event.Pmu
---@return string? terms
function perf_tool.config_terms(name, pmu)
  local written = ("%s/%s/"):format(pmu.name, name)
  if not written:find("^[%w_./-]+$") then
    return nil
  end
  return (remember(written, function()
    local output, status = run("stat -vv -e " .. written .. " true 2>&1")
    return status >= 0 and require("perfbpf.event.perf_output").opened_terms(output, pmu.type) or nil
  end))
end

return perf_tool
