-- The quickest way that this kernel has to run a Lua function on each event. A shortcut is a provider that
-- stands in for the kind's own, and gives the function the same values.
local PROBE_KINDS = require "perfbpf.event.probe_kinds"
local attach_traced = require "perfbpf.bpf.attach_traced"
local linux = require "perfbpf.system.linux"

local shortcuts = {}

---@class perfbpf.bpf.Provider
---@field original? perfbpf.bpf.Provider the one that a shortcut stands in for
---@field can_run? fun(compiled: perfbpf.compiler.Compiled): boolean it reads nothing that the shortcut lacks

--- The fields in which a shortcut differs from the kind's provider.
---@alias perfbpf.bpf.Overrides table<string, any>
---@alias perfbpf.bpf.Overrider fun(original: perfbpf.bpf.Provider): perfbpf.bpf.Overrides

--- What is being attached.
---@class perfbpf.bpf.Situation
---@field specs perfbpf.event.Spec[]
---@field target perfbpf.system.Target
---@field options perfbpf.bpf.ProbeOptions

---@type perfbpf.bpf.Overrider
local function give_cookies()
  return { has_cookies = not linux.is_older_than("5.15") }
end

--- Gives the function that picks a provider for each of a link's events. Events with the same one may share
--- a program. `plainly` asks for perf events, and takes the place of an earlier choice.
---@param situation perfbpf.bpf.Situation
---@return fun(spec: table, provider: perfbpf.bpf.Provider, plainly: boolean?): perfbpf.bpf.Provider
function shortcuts.chooser(situation)
  local made, is_taken = {}, {}

  ---@return string? name
  ---@return perfbpf.bpf.Overrider?
  local function find(spec)
    local name = spec.tracepoint
    if next(spec.given) then -- it asks for something of a perf event's
      return nil
    elseif PROBE_KINDS[spec.kind] then
      return require("perfbpf.bpf.multi_shortcut").find(spec, situation)
    elseif name and name:gsub("^raw_", ""):find("^syscalls:") and not is_taken[name] then
      is_taken[name] = true -- a call's number leads to only one event
      return require("perfbpf.bpf.syscall_shortcut").find(spec)
    end
    return nil
  end

  return function(spec, provider, plainly)
    if provider.attach ~= attach_traced.attach then
      return provider
    end
    local name, override
    if not plainly then
      name, override = find(spec)
    end
    local key = ("%s %s"):format(provider.kind, name)
    if not made[key] then
      made[key] = setmetatable((override or give_cookies)(provider), { __index = provider })
      made[key].original = provider
    end
    return made[key]
  end
end

return shortcuts
