-- Rations the re-reading that an unknown address sets off. Broken stacks are full of such addresses.
local core = require "perfbpf.native"

local ALLOWANCE_NS = 20000000
local SHARE_OF_TIME = 10

--- Gives a function that runs its argument, unless such runs have taken a tenth of the time so far.
---@return fun(work: function)
return function()
  local began, spent = core.now(), 0
  return function(work)
    local now = core.now()
    if spent <= ALLOWANCE_NS + (now - began) // SHARE_OF_TIME then
      work()
      spent = spent + core.now() - now
    end
  end
end
