-- How tools/prompt.lua changes the library for code that is typed. A script has none of these.

---@class perfbpf.Hooks
---@field to_raise? fun(message: string): any turns a mistake's message into the value to raise
---@field watch_function? fun(fn: function): function wraps each function of `pb`
---@field watch_method? fun(method: function): function wraps each method of every handle
local hooks = {}

return hooks
