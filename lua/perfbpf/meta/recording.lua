---@meta
-- The C core's functions from src/recording.

---@class perfbpf.core
local core = {}

---@class perfbpf.core.ReplayTally
---@field ending "whole"|"cut"|"damaged"|"unreadable"|"without zstd"|"new event"|nil once all is read ahead
---@field position integer how far it has been read
---@field error integer the errno of a read that failed, or 0
---@field late integer records that came after a later one
---@field unjoined integer samples whose deferred call chain never came
---@field trace_bytes integer of AUX data
---@field uncounted integer members' counts that are left out, as there are too many to follow
---@field lost_in_all integer what perf's totals at the end add up to
---@field first_time integer of the samples so far
---@field last_time integer

---@alias perfbpf.core.ReplayState "fed"|"busy"|"starved"|"of perf"|"needs events"|"ended"

--- Reads a recording, and feeds its records to a ring in order of time. It never blocks.
---@class perfbpf.core.Replay: perfbpf.core.Handle
---@field fileno fun(self): integer
---@field read fun(self, offset: integer, size: integer): string of a file
---@field confine fun(self, start: integer, stop: integer?) says where a file's records lie
---@field take fun(self, most: integer): string? the next bytes; "" if there are none yet, nil at the end
---@field begin fun(self, ring: perfbpf.core.Ring, attrs: perfbpf.Attr[], ids: integer[], events: integer[])
---@field leave_out fun(self, event: integer) its samples are then only counted
---@field samples_of fun(self, event: integer): integer so far
---@field advance fun(self): perfbpf.core.ReplayState, string? with "of perf", one of perf's own records
---@field tally fun(self): perfbpf.core.ReplayTally

---@param path string "-" for standard input
---@return perfbpf.core.Replay? replay
---@return integer|string|nil size of a regular file; or the message
---@return integer? errno
function core.open_replay(path) end

---@return boolean
function core.has_zstd() end

--- Appends records to a perf.data file. After a failure it takes no more.
---@class perfbpf.core.Writer: perfbpf.core.Handle
---@field put fun(self, offset: integer, bytes: string): true?, string?, integer?
---@field begin fun(self, data_start: integer, feature_table: string, cursor: perfbpf.core.Cursor)
---@field add fun(self, record: string)
---@field flush fun(self, ends_round: boolean): true?, string?, integer?
---@field tally fun(self): size: integer, samples: integer, first_time: integer, last_time: integer

---@param path string
---@return perfbpf.core.Writer?, string?, integer?
function core.open_writer(path) end
