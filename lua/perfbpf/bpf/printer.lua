-- Delivers the lines that kernel functions print. All of a script's programs share one ring buffer, which
-- keeps their lines in order of time. It is open while any of them is.
local Map = require "perfbpf.bpf.map"
local STOP = require "perfbpf.records.stop"
local chores = require "perfbpf.util.chores"
local core = require "perfbpf.native"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local reviews = require "perfbpf.util.reviews"
local unpacking = require "perfbpf.bpf.unpacking"

local printer = {}

local RING_SIZE = 8 << 20
local LOST = "printed lines were lost, as they came faster than the script took them (stats().dropped counts "
  .. "them); print less, use an aggregation, or let pb.run or pb.trace wait for the target"
local UNWRITTEN = "printed lines were lost, as standard output did not take them: %s"

--- Where the lines of one compiled function go.
---@class perfbpf.bpf.Outlet
---@field output? fun(line: string): any in place of standard output
---@field notes string[]
---@field has_stopped? boolean `output` has raised or given pb.STOP, or standard output has failed

--- One call of `print`.
---@alias perfbpf.bpf.Line { outlet: perfbpf.bpf.Outlet, read: perfbpf.bpf.Unpacker }

---@class perfbpf.bpf.Channel
---@field ring perfbpf.Map
---@field reader perfbpf.Reader
---@field lines table<integer, perfbpf.bpf.Line> by the first word of their records
---@field is_busy? boolean its lines are being delivered
---@field unflushed table<perfbpf.bpf.Outlet, true> those with lines in the buffer of standard output
---@field closed? boolean
local Channel = {}
Channel.__index = Channel

---@type perfbpf.Share
local channels
local lines_numbered = 0

---@param outlet perfbpf.bpf.Outlet
---@param problem string
local function give_up(outlet, problem)
  outlet.has_stopped = true
  notes.add(outlet.notes, UNWRITTEN:format(problem))
end

---@param outlet perfbpf.bpf.Outlet
---@param line string
---@return any stop
function Channel:write(outlet, line)
  if outlet.output and outlet.has_stopped then
    return nil
  elseif outlet.output then
    outlet.has_stopped = true -- which stays if it raises
    outlet.has_stopped = core.call_script(outlet.output, line) == STOP
  elseif not outlet.has_stopped then
    self.unflushed[outlet] = true
    local written, problem = io.stdout:write(line, "\n")
    if not written then
      give_up(outlet, problem --[[@as string]])
    end
  end
  if outlet.has_stopped then
    return STOP
  end
  return nil
end

---@param bytes string
---@return any stop
function Channel:deliver(bytes)
  local line = self.lines[("j"):unpack(bytes)]
  return self:write(line.outlet, line.read(bytes))
end

function Channel:flush()
  local outlets = self.unflushed
  if not next(outlets) then
    return
  end
  self.unflushed = {}
  local flushed, problem = io.stdout:flush()
  if not flushed then
    for outlet in pairs(outlets) do
      give_up(outlet, problem --[[@as string]])
    end
  end
end

--- Delivers the lines that are waiting, unless a run has the reader.
function Channel:catch_up()
  if self.is_busy or self.closed then
    return
  end
  local _ <close> = handle.finally(function() self.is_busy = false end)
  self.is_busy = true
  local _ <close> = channels.subject and channels.lease()
  self.reader:poll()
  self:flush()
end

---@return perfbpf.bpf.Channel?, string?, integer?
local function open_channel()
  local guard <close> = handle.guard()
  local ring, message, code = guard:hold(Map.open { type = "ringbuf", name = "pb_print", size = RING_SIZE })
  if not ring then
    return nil, message, code
  end
  local reader, reason, reader_code = ring:reader()
  if not reader then
    return nil, reason, reader_code
  end
  guard:release()
  local self = setmetatable({ ring = ring, reader = reader, lines = {}, unflushed = {} }, Channel)
  reader:on("sample", function(record) return self:deliver(record.raw) end)
  reader.state.on_pass = function() self:flush() end
  chores.enrol(self, Channel.catch_up)
  reviews.enrol(self, Channel.catch_up)
  return self
end

---@param channel perfbpf.bpf.Channel
local function close_channel(channel)
  channel.closed = true
  channel.ring:close()
end

channels = handle.shared(open_channel, close_channel, Channel.catch_up)

--- Lends the reader to a run, which can then keep up with a flood, and be stopped by an `output`.
---@return { reader: perfbpf.Reader, close: function }? loan nil if no program prints, or a run has it already
function printer.lend()
  local channel = channels.subject
  if not channel or channel.is_busy then
    return nil
  end
  local loan = { reader = channel.reader }
  function loan.close()
    if loan.reader then
      loan.reader, channel.is_busy = nil, false
    end
  end
  channel.is_busy = true
  return loan
end

--- For one compilation. Nothing is opened unless the finished program prints.
---@return perfbpf.compiler.Printer
function printer.new()
  local outlet, lines = { notes = {} }, {}
  local ring = { type = "ringbuf", name = "pb_print", max_entries = RING_SIZE }

  function ring.open(guard)
    local lease, message, code = guard:hold(channels.lease())
    if not lease then
      return nil, message, code
    end
    for number, line in pairs(lines) do
      lease.subject.lines[number] = line
    end
    return lease.subject.ring
  end

  function ring.companion(attachment)
    outlet.output, outlet.notes = attachment.options.output, attachment.link.notes
    return true
  end

  function ring.note_refusal()
    notes.add(outlet.notes, LOST)
    return LOST
  end

  local function number(node, size)
    lines_numbered = lines_numbered + 1
    local read = unpacking.reader(node, { notes = outlet.notes, size = size, escapes = true })
    lines[lines_numbered] = { outlet = outlet, read = read }
    return lines_numbered
  end

  return { ring = ring, number = number }
end

return printer
