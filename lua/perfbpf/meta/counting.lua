---@meta
-- The C core's functions from src/sys/child.c, src/perf/event.c and src/perf/counter.c.

---@class perfbpf.core
local core = {}

---@class perfbpf.core.Process: perfbpf.core.Handle
---@field pid fun(self): integer
---@field fileno fun(self): integer a pidfd
---@field open_gate fun(self, when_orphaned?: boolean) lets it exec
---@field report fun(self, milliseconds: integer): string?, integer? a step and its errno, if any came
---@field reap fun(self): string|false|nil, any, integer?, integer? how, status, user and system time
---@field kill fun(self, signal: integer): true?, string?, integer?

---@class perfbpf.core.Event: perfbpf.core.Handle
---@field read fun(self): integer?, any, integer? the count and a perfbpf.Reading, or a refusal
---@field fileno fun(self): integer
---@field id fun(self): integer?, string?, integer?
---@field enable fun(self, group?: boolean): true?, string?, integer?
---@field disable fun(self, group?: boolean): true?, string?, integer?
---@field reset fun(self, group?: boolean): true?, string?, integer?
---@field refresh fun(self, overflows: integer): true?, string?, integer?
---@field period fun(self, period: integer): true?, string?, integer?
---@field set_output fun(self, output: perfbpf.core.Event?): true?, string?, integer?
---@field set_filter fun(self, filter: string): true?, string?, integer?
---@field set_bpf fun(self, fd: integer): true?, string?, integer?
---@field pause_output fun(self, paused?: boolean): true?, string?, integer?
---@field query_bpf fun(self): integer[]?, string?, integer?
---@field modify_attributes fun(self, attr: perfbpf.Attr): true?, string?, integer?

---@class perfbpf.core.Counter: perfbpf.core.Handle
---@field values fun(self, since?: userdata): ...
---@field bind_values fun(self, explain: function): function `explain` hears of the first missing count
---@field snapshot fun(self): userdata?, string?, integer?
---@field reset fun(self): true?, string?, integer?
---@field freeze fun(self, frozen: boolean) while frozen, nothing is added to the baseline
---@field details fun(self, from?: userdata, to?: userdata): table[]?, string?, integer? between snapshots
---@field switch fun(self, on: boolean): true?, string?, integer? enables or disables the leaders
---@field map fun(self, index: integer): boolean whether that event can now be read from user space
---@field unmap fun(self)

--- Forks a child that waits before exec, or with `at_once` one that has exec'd or failed by the return.
---@param path string
---@param arguments string[]
---@param environment string[]?
---@param cwd string?
---@param stdin string?
---@param stdout string?
---@param stderr string?
---@param at_once boolean? no stream may then be a named pipe
---@return perfbpf.core.Process?, string?, integer?
function core.spawn(path, arguments, environment, cwd, stdin, stdout, stderr, at_once) end

---@return string[] entries as "NAME=value"
function core.environment() end

---@param pid integer
---@return perfbpf.core.Fd?, string?, integer?
function core.pidfd_open(pid) end

--- Returns early, with false, when a signal arrives.
---@param fd integer -1 only waits
---@param milliseconds integer
---@return boolean
function core.wait_readable(fd, milliseconds) end

---@return integer user nanoseconds of CPU that the calling thread has used
---@return integer system
function core.thread_times() end

---@param attr perfbpf.Attr
---@param pid integer
---@param cpu integer
---@param group perfbpf.core.Event?
---@param flags integer?
---@return perfbpf.core.Event?, string?, integer?
function core.perf_event_open(attr, pid, cpu, group, flags) end

--- What about a program would make a child of this process undumpable.
---@param path string
---@return "setuid"|"setgid"|"capabilities"|"unreadable"|nil
function core.exec_privilege(path) end

---@param soft integer
---@return true?, string?, integer?
function core.set_descriptor_limit(soft) end

---@param events perfbpf.core.Event[]
---@param leaders integer[] for each event its leader's index, from 0
---@param positions integer[] for each event its place in its leader's reads, from 0
---@param terms integer[] as src/perf/counter_sum.h describes
---@return perfbpf.core.Counter
function core.counter(events, leaders, positions, terms) end
