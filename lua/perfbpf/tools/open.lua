-- pb.open. It lies above `perf` and `bpf` because counting a probe in a whole process takes both.
local Set = require "perfbpf.perf.set"
local check = require "perfbpf.util.check"
local event = require "perfbpf.event"
local probe_counter = require "perfbpf.bpf.probe_counter"
local ring_size = require "perfbpf.records.ring_size"
local targets = require "perfbpf.system.target"

local open = {}

--- How `pb.open` opens events.
---@class perfbpf.OpenOptions
---@field enabled? boolean false opens the events without starting them, until `set:enable()`
---@field strict? boolean refuse instead of falling back
---@field group? boolean open all the events as one group
---@field inherit? boolean whether the threads and children that the target starts are counted too; true by
--- default for a process or a `Child`
---@field user_reads? boolean false always reads counters with a system call, and never from user space
---@field pages? integer the size of each ring in pages, for sampled events
---@field overwrite? boolean make each ring a flight recorder, which keeps the newest records instead of the
--- oldest
---@field returns? perfbpf.Returns how a `uretprobe` detects its function's return

local RULES = {
  enabled = "boolean", strict = "boolean", group = "boolean", inherit = "boolean", user_reads = "boolean",
  pages = ring_size.check_pages, overwrite = "boolean", returns = event.check_returns,
}

--- Opens events and metrics on a target, starts them, and returns at once. The call is refused if any event
--- or metric cannot be opened. A metric group is refused only if none of its metrics can be opened.
---@param events perfbpf.Events events and metrics
---@param target? "self"|perfbpf.Child|perfbpf.TargetOptions the calling thread unless given
---@param options? perfbpf.OpenOptions
---@return perfbpf.Set? set
---@return string? message
---@return integer? errno
function open.open(events, target, options)
  local checked = check.options(options, "open", RULES)
  local resolved, reason, target_code = targets.resolve(target, "self")
  local specs, message, code =
    event.parse(events, { target = resolved, returns = checked.returns, metrics = "target" })
  if not specs then
    return nil, message, code
  elseif not resolved then
    return nil, reason, target_code
  end
  if checked.group then
    for _, spec in ipairs(specs) do
      spec.group = 1
    end
  end
  checked.probe_counter, checked.metrics = probe_counter, specs.metrics
  return targets.bind(resolved, Set.open(specs, resolved, checked))
end

return open
