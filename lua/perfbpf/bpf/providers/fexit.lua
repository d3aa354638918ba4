-- A kernel function's return, through a BPF trampoline. That keeps the arguments as they came.
local fentry = require "perfbpf.bpf.providers.fentry"

---@type perfbpf.bpf.Provider
return setmetatable({ kind = "fexit", entry_kind = "fentry" }, { __index = fentry })
