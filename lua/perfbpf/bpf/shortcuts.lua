-- The quickest way that this kernel has to run a Lua function on each event. A shortcut is a provider that
-- stands in for the kind's own, and gives the function the same values.
local attach_traced = require "perfbpf.bpf.attach_traced"
local linux = require "perfbpf.system.linux"

local shortcuts = {}

--- Gives the function that picks a provider for each of a link's events. Events with the same one may share
--- a program.
---@param specs perfbpf.event.Spec[]
---@param target perfbpf.system.Target
---@param options perfbpf.bpf.ProbeOptions
---@return fun(spec: perfbpf.event.Spec, provider: perfbpf.bpf.Provider): perfbpf.bpf.Provider
function shortcuts.chooser(specs, target, options)
  local with_cookies = {}
  return function(spec, provider)
    if provider.attach ~= attach_traced.attach or linux.is_older_than("5.15") then
      return provider
    end
    with_cookies[provider] = with_cookies[provider] or setmetatable({ has_cookies = true }, { __index = provider })
    return with_cookies[provider]
  end
end

return shortcuts
