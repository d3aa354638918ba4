-- Work that the library must do now and then while the script waits, such as emptying its own rings.
local registry = require "perfbpf.util.registry"

---@class perfbpf.Chores: perfbpf.Registry
local chores = registry.new()

--- How long a wait may last while there are chores.
chores.INTERVAL_MILLISECONDS = 25

return chores
