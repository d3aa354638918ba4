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
