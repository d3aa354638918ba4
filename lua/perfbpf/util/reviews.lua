-- The open handles that can lose something while the script looks elsewhere. A review has each of
-- them leave its notes.
local registry = require "perfbpf.util.registry"

--- Once a run has ended, what has not happened by then is worth a note too.
---@alias perfbpf.Review fun(subject: any, has_run_ended: boolean?)

return registry.new()
