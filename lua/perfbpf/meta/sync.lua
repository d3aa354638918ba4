---@meta
-- src/bpf/flag.c and await_runs.c

---@class perfbpf.core
local core = {}

--- The first word of an array that was made with BPF_F_MMAPABLE.
---@class perfbpf.core.Flag
---@field set fun(self, is_on: boolean) makes no system call
---@field close fun(self): true

---@param fd integer
---@return perfbpf.core.Flag?, string?, integer?
function core.bpf_map_flag(fd) end

--- Returns once every run of a program that had begun has ended.
---@return true?, string?, integer?
function core.bpf_await_runs() end
