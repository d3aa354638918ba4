---@meta
-- The C core's functions from src/report.

---@class perfbpf.core
local core = {}

---@param bytes string
---@return string
function core.gzip(bytes) end

--- Writes a file atomically. Links are followed, and devices and pipes are written in place.
---@param path string
---@param contents string
---@return true?, string?, integer?
function core.replace_file(path, contents) end

--- Until the handle is closed, calls `callback` at the first Lua call or return after any of the
--- rings has grown. Gives nil if this coroutine has a hook already, or its state a watch.
---@param rings perfbpf.core.Ring[]
---@param callback fun(written: integer, has_entered: boolean, replaced: function?)
---@return perfbpf.core.Handle?
function core.watch_lua(rings, callback) end

---@return integer address of some code in the Lua interpreter
function core.interpreter_address() end
