-- The bare system call: one descriptor, nothing added, no fallback.
local abi = require "perfbpf.event.abi"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local events = require "perfbpf.event"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local precision = require "perfbpf.perf.precision"
local pretty = require "perfbpf.util.pretty"

local raw_event = {}

--- One perf event file descriptor, with a method for each ioctl.
---@class perfbpf.RawEvent: perfbpf.Handle
---@field pid integer as given to `pb.perf_event_open`
---@field cpu integer as given to `pb.perf_event_open`
---@field notes string[]
---@field package event perfbpf.core.Event
---@field package attr perfbpf.Attr
---@field package leader perfbpf.RawEvent? kept alive, as closing it would break the group up
---@field package output perfbpf.RawEvent?
---@field package inputs table<perfbpf.RawEvent, true> the events that write to its ring
---@field package last_reader perfbpf.Reader?
local Event = {}
local check_open = handle.define(Event, "event")

--- What one read(2) of an event gives. Each field but `value` is there only if the attr's `read_format` asks
--- for it. With "group" in `read_format`, the table is also a list of the group's members, each with `value`,
--- `id` and `lost`.
---@class perfbpf.Reading
---@field value integer? the unscaled count
---@field time_enabled integer? nanoseconds for which the event was enabled
---@field time_running integer? nanoseconds for which the event was counting
---@field id integer? the kernel's id for the event
---@field lost integer? how many of the event's records were lost

local LARGEST_INT = (1 << 31) - 1

--- The bits of perf_event_open's last argument.
---@param flags any an integer, a name or a list of names
---@return integer
function raw_event.flags(flags)
  if type(flags) ~= "string" and type(flags) ~= "table" then
    return flags == nil and 0 or check.integer(flags, "flags", 0, LARGEST_INT)
  end
  local names = type(flags) == "string" and { flags } or check.list(flags, "flags")
  local bits = 0
  for _, name in ipairs(names) do
    bits = bits | check.choice(name, "flag", abi.OPEN_FLAG)
  end
  return bits
end

--- Gives the count as the kernel has it, unscaled, and then everything that `read_format` asks for.
---@return integer? count the leader's, when a whole group is read
---@return perfbpf.Reading|string reading or the message of a refusal
---@return integer? errno
function Event:read()
  local count, reading, code = check_open(self).event:read()
  return count, pretty(reading), code
end

--- The kernel's id for the event, as records and group reads give it.
---@return integer?, string?, integer?
function Event:id()
  return check_open(self).event:id()
end

--- The number of the file descriptor, which the event still owns.
---@return integer
function Event:fileno()
  return check_open(self).event:fileno()
end

--- Starts counting.
---@param group? boolean true enables every member of the event's group
---@return true?, string?, integer?
function Event:enable(group)
  return check_open(self).event:enable(group)
end

--- Stops counting.
---@param group? boolean true disables every member of the event's group
---@return true?, string?, integer?
function Event:disable(group)
  return check_open(self).event:disable(group)
end

--- Zeroes the count. It does not reset the times enabled and running, or what exited children have counted.
---@param group? boolean true resets every member of the event's group
---@return true?, string?, integer?
function Event:reset(group)
  return check_open(self).event:reset(group)
end

--- Enables a sampling event until it has overflowed `overflows` more times.
---@param overflows integer
---@return true?, string?, integer?
function Event:refresh(overflows)
  return check_open(self).event:refresh(overflows)
end

--- Changes the sample period, or the frequency if the attr has `freq`.
---@param period integer
---@return true?, string?, integer?
function Event:period(period)
  return check_open(self).event:period(period)
end

--- The system call and its ioctls take -1 for no event.
---@param value any
---@return perfbpf.RawEvent?
local function optional_event(value)
  if value == nil or value == -1 then
    return nil
  end
  return check_open(value)
end

---@param self perfbpf.RawEvent
---@param output perfbpf.RawEvent?
local function redirect(self, output)
  if self.output then
    self.output.inputs[self] = nil
  end
  self.output = output
  if output then
    output.inputs[self] = true
  end
end

--- Sends this event's records to the ring of `output`, which must be mapped; nil undoes that.
---@param output perfbpf.RawEvent?
---@return true?, string?, integer?
function Event:set_output(output)
  local other = optional_event(output)
  local done, message, code = check_open(self).event:set_output(other and other.event)
  if not done then
    return nil, message, code
  end
  redirect(self, other)
  return true
end

--- Sets a tracepoint's filter, such as `"count > 100"`, or a tracing PMU's address filter.
---@param filter string
---@return true?, string?, integer?
function Event:set_filter(filter)
  return check_open(self).event:set_filter(filter)
end

--- Runs a BPF program on the event until the event is closed.
---@param program perfbpf.Program|integer a program, or its file descriptor
---@return true?, string?, integer?
function Event:set_bpf(program)
  local has_fileno = type(program) == "table" and type(program.fileno) == "function"
  local fd = has_fileno and (program --[[@as perfbpf.Program]]):fileno() or program
  local attached, message, code = check_open(self).event:set_bpf(fd --[[@as integer]])
  if not attached then
    return nil, message, code
  end
  local spec = events.from_attr(self.attr)
  local batches = precision.note_on_batches(spec)
  if batches then
    notes.add(self.notes, batches)
  end
  return true
end

--- Pauses or resumes writing to the event's ring. Records that arrive during a pause count as lost.
---@param paused? boolean true, the default, pauses; false resumes
---@return true?, string?, integer?
function Event:pause_output(paused)
  return check_open(self).event:pause_output(paused)
end

--- The ids of the BPF programs that are attached to the event's tracepoint or probe.
---@return integer[]?, string?, integer?
function Event:query_bpf()
  return check_open(self).event:query_bpf()
end

--- Moves a breakpoint to the address, length and type in `attr`.
---@param attr any an attr, or any event that `pb.attr` takes
---@return true?, string?, integer?
function Event:modify_attributes(attr)
  check_open(self)
  local parsed, message, code = events.attr(attr)
  if not parsed then
    return nil, message, code
  end
  return self.event:modify_attributes(parsed)
end

---@param self perfbpf.RawEvent
---@return perfbpf.perf.Descriptor
local function descriptor_of(self)
  local spec = events.from_attr(self.attr)
  return {
    event = self.event, attr = self.attr, spec = spec, variant = spec.variants[1],
    cpu = self.cpu, tid = self.pid == 0 and core.gettid() or self.pid,
  }
end

--- Maps the event's ring and gives a reader for it. Records from before this call are not kept.
---@param options? perfbpf.ReaderOptions
---@return perfbpf.Reader?, string?, integer?
function Event:reader(options)
  local descriptors = { descriptor_of(check_open(self)) }
  for input in pairs(self.inputs) do
    if not input.closed then
      descriptors[#descriptors + 1] = descriptor_of(input)
    end
  end
  local sampling = require "perfbpf.perf.sampling"
  local reader, message, code = sampling.reader_of(descriptors, options)
  if not reader then
    return nil, message, code
  end
  self.last_reader = reader
  return reader
end

---@package
function Event:release()
  handle.close_all { self.event, self.last_reader }
end

---@package
---@return string
function Event:describe()
  local name = events.from_attr(self.attr).name
  return ("event %s (descriptor %d, pid %d, cpu %d): %s"):format(
    name, self.event:fileno(), self.pid, self.cpu, self.event:read() or "no count")
end

handle.enclose(Event, "reader", "set_filter", "modify_attributes")

--- The descriptor of an open event; nil for any other value.
---@param value any
---@return perfbpf.perf.Descriptor?
function raw_event.descriptor_of(value)
  return getmetatable(value) == Event and descriptor_of(check_open(value)) or nil
end

--- Calls perf_event_open(2) with the attr unchanged. The file descriptor is always close-on-exec.
---@param attr any an attr, or any event that `pb.attr` takes
---@param pid? integer a thread's id, 0 for the calling thread (the default) or -1 for all
---@param cpu? integer a CPU's number, or -1 (the default) for any CPU
---@param group? perfbpf.RawEvent|-1 the group's leader
---@param flags? integer|string|string[] the kernel's `PERF_FLAG_*` bits, or their names: "fd_no_group",
--- "fd_output", "pid_cgroup"
---@return perfbpf.RawEvent? event
---@return string? message
---@return integer? errno
function raw_event.open(attr, pid, cpu, group, flags)
  pid = pid == nil and 0 or check.integer(pid, "pid", -1, LARGEST_INT)
  cpu = cpu == nil and -1 or check.integer(cpu, "cpu", -1, LARGEST_INT)
  local leader = optional_event(group)
  local bits = raw_event.flags(flags)
  local own, message, code = events.attr(attr)
  if not own then
    return nil, message, code
  end
  own = own:clone()
  local probe = type(own.uprobe_path) == "string" and events.from_attr(own)
  if probe then
    local is_safe, refusal, vet_code = events.vet(probe)
    if not is_safe then
      return nil, refusal, vet_code
    end
  end
  local event, _, reason = core.perf_event_open(own, pid, cpu, leader and leader.event, bits)
  if not event then
    ---@cast reason integer
    local spec = events.from_attr(own)
    local explain = require("perfbpf.perf.diagnose").explain
    return nil, explain(spec, own, pid, cpu, leader and leader.event, reason, bits), reason
  end
  local self = setmetatable({
    event = event, attr = own, pid = pid, cpu = cpu, leader = leader, notes = {},
    inputs = setmetatable({}, { __mode = "k" }),
  }, Event)
  notes.add_all(self.notes, probe and probe.fallbacks or {})
  redirect(self, bits & abi.OPEN_FLAG.fd_output ~= 0 and leader or nil)
  return self
end

return raw_event
