---@meta
-- The C core's functions from src/stack, and the rules that they unwind by.

---@class perfbpf.core
local core = {}

--- How to get from a frame to its caller.
---@class perfbpf.core.FrameRule

---@alias perfbpf.core.FrameKind "call"|"signal"|"outermost"

--- Registers have DWARF's numbers. Offsets count from the frame's end, and a register's own number is
--- the key for the offset at which it is saved.
---@class perfbpf.core.FrameLayout
---@field base integer the register that the frame's end is reckoned from
---@field size integer
---@field return_at integer? the return address's offset
---@field return_in integer? or its register
---@field is_signal boolean?
---@field [integer] integer

---@param layout perfbpf.core.FrameLayout
---@return perfbpf.core.FrameRule
---@return perfbpf.core.FrameKind
function core.frame_rule(layout) end

--- False if, under the rule, the frame pointer does not lead to the frame's own caller.
---@param machine string as uname gives it
---@param rule perfbpf.core.FrameRule
---@return boolean
function core.keeps_frame_pointer(machine, rule) end

--- Walks the stacks of samples, and counts them in a tree. A spot is its number for a location.
---
--- `pending`, `answer` and `take` tell what the sample in hand needs:
--- nothing, if it has been counted;
--- "kernel", "user", "interrupted" (by the kernel or a signal) or "caller", with the address, the tid and the
--- pid, if that address needs a spot;
--- "thread", with the same values, if the thread's name does;
--- "node", with the node, the tid, the time, the period and the stream, if Lua is to count it.
---@class perfbpf.core.StackFolder: perfbpf.core.Handle
---@field follow fun(self, cursor: perfbpf.core.Cursor, hands_over: boolean)
---@field take fun(self, stream: perfbpf.core.Stream, sample: string): string, ...
---@field pending fun(self): string?, ...
---@field answer fun(self, spot: integer?, remember: boolean): string?, ...
---@field add_spot fun(self, rule: perfbpf.core.FrameRule?, is_entry: any, for_leaves: boolean?): integer
---@field forget_addresses fun(self, pid: integer?) of a process, or else of the kernel
---@field forget_thread fun(self, tid: integer)
---@field child fun(self, node: integer, spot: integer): integer
---@field node fun(self, node: integer): parent: integer, spot: integer
---@field add fun(self, node: integer, tid: integer, samples: integer, events: integer)
---@field tally fun(self): seen: integer, full_chains: integer, period_varies: boolean
---@field tree fun(self, locations: table): integer[], table, integer[], integer[]
---@field thread fun(self, number: integer): integer?, integer, integer, integer, integer

--- Spot 1 stands for frames that are unknown, and spot 2 for those that lay past the copy.
---@param machine string as uname gives it
---@param chain_limit integer
---@param fixed_period integer
---@return perfbpf.core.StackFolder
function core.stack_folder(machine, chain_limit, fixed_period) end
