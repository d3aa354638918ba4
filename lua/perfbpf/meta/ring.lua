---@meta
-- The C core's functions from src/ring, src/sys/poller.c and src/sys/signal.c.

---@class perfbpf.core
local core = {}

--- The description of one event's records.
---@class perfbpf.core.Stream
---@field decode fun(self, bytes: string): perfbpf.Record, boolean
---@field field_names fun(self): string[]

---@class perfbpf.core.RingTally
---@field records integer
---@field samples integer
---@field lost integer what the kernel's LOST records add up to
---@field lost_samples integer
---@field throttled integer
---@field overwritten integer bytes
---@field was_full boolean at any time
---@field full_at integer the kernel's position when it was last seen full; 0 if it never was
---@field ended_full boolean nothing was written since it was full, so losses may be unreported

---@class perfbpf.core.Ring: perfbpf.core.Handle
---@field tally fun(self): perfbpf.core.RingTally
---@field announce fun(self, total: integer): integer the losses that the script has not heard of
---@field throttles fun(self): integer its throttle records, the unread ones too

--- Walks over rings in passes.
---@class perfbpf.core.Cursor: perfbpf.core.Handle
---@field begin fun(self, patient: boolean)
---@field survey fun(self): fullest: integer, holds: boolean, produced: integer, taken: integer
---@field news fun(self): integer
---@field tally fun(self): unhandled: integer, late: integer
---@field set_handled fun(self, types: integer)
---@field set_deadline fun(self, nanoseconds: integer)
---@field start_keeper fun(self): boolean starts a thread that empties the rings while Lua is busy
---@field leave fun(self) leaves the rings to that thread, as calling back does too
---@field records fun(self, builders: table, at_end: function): fun(): perfbpf.Record?
---@field handled fun(self, builders: table, callbacks: table): fun(): perfbpf.Record|false|nil, function
---@field fields fun(self, at_end: function, pass_on: function, ...: string): function?, string?

---@class perfbpf.core.InterruptWatch: perfbpf.core.Handle
---@field pressed fun(self): boolean whether Ctrl-C was pressed since the last call

---@param name string?
---@param attr table|perfbpf.Attr|nil nil for a BPF ring buffer
---@param layout userdata|table|nil
---@param machine string? whose registers the samples have; this one unless given
---@param shows_padding_below integer? a smaller payload ends in a list that padding can lengthen
---@return perfbpf.core.Stream
function core.record_stream(name, attr, layout, machine, shows_padding_below) end

---@return table<string, integer> types by kind
function core.record_types() end

--- The named parts of a sample's `data_src` word.
---@param word integer
---@return table
function core.data_source(word) end

---@param fd integer
---@param size integer in bytes, without the control page
---@param cpu integer
---@param overwrite boolean
---@return perfbpf.core.Ring?, string?, integer?
function core.map_perf_ring(fd, size, cpu, overwrite) end

---@param fd integer
---@param size integer
---@return perfbpf.core.Ring?, string?, integer?
function core.map_bpf_ring(fd, size) end

--- A ring that a replay feeds.
---@return perfbpf.core.Ring
function core.fed_ring() end

---@param streams perfbpf.core.Stream[]
---@param rings perfbpf.core.Ring[]
---@param ring_streams integer[] each ring's only stream, or 0 if its records carry identifiers
---@param ids integer[]
---@param id_streams integer[]
---@param ordered boolean?
---@param settled boolean? no record can turn up late
---@return perfbpf.core.Cursor
function core.ring_cursor(streams, rings, ring_streams, ids, id_streams, ordered, settled) end

---@return perfbpf.core.Fd?, string?, integer?
function core.epoll() end

---@param epoll perfbpf.core.Fd
---@param fd integer
---@param key integer? makes it edge-triggered
---@return true?, string?, integer?
function core.epoll_add(epoll, fd, key) end

---@param epoll perfbpf.core.Fd
---@param fd integer
---@return true?, string?, integer?
function core.epoll_remove(epoll, fd) end

---@param epoll perfbpf.core.Fd
---@param hung_up table<integer, boolean> gains the keys of those that have hung up
---@return boolean any
function core.epoll_clear(epoll, hung_up) end

---@return perfbpf.core.Fd?, string?, integer?
function core.alarm() end

---@param alarm perfbpf.core.Fd
---@param nanoseconds integer
function core.alarm_set(alarm, nanoseconds) end

---@param fds integer[]
---@param nanoseconds integer
---@return boolean readable false at the timeout, or after a signal
function core.wait(fds, nanoseconds) end

--- Catches Ctrl-C until it is closed.
---@return perfbpf.core.InterruptWatch
function core.watch_interrupt() end

--- Until the handle is closed, calls `callback` at the first Lua call or return after any of the
--- rings has grown. Gives nil if this coroutine has a hook already, or its state a watch.
---@param rings perfbpf.core.Ring[]
---@param callback fun(written: integer, has_entered: boolean, replaced: function?)
---@return perfbpf.core.Handle?
function core.watch_lua(rings, callback) end

--- What the closures of one Lua function share, and no other function has while they live.
---@param fn function
---@return integer
function core.prototype_of(fn) end

---@return integer address of some code in the Lua interpreter
function core.interpreter_address() end
