-- pb.trace: runs a kernel function that prints, to the end.
local check = require "perfbpf.util.check"
local format = require "perfbpf.util.format"
local json = require "perfbpf.util.json"
local notes = require "perfbpf.util.notes"
local probing = require "perfbpf.tools.probing"
local session = require "perfbpf.tools.session"

local trace = {}

--- The options of `pb.trace`.
---@class perfbpf.TraceOptions: perfbpf.ProbingOptions
---@field output? fun(line: string): any Is called with each line, without its newline, instead of writing the
--- line to standard output.

local RULES = check.join_rules(probing.OPTIONS, { output = "function" })

--- How a run of `pb.trace` went.
---@class perfbpf.Trace: perfbpf.ProbingResult
local Trace = { __name = "perfbpf.trace" }
Trace.__index = Trace
Trace.__shown = true -- tells `perfbpf -e` that the answer has already been printed

local check_self = check.instance_of(Trace, "result")

--- The fields, as JSON.
---@return string
function Trace:json()
  return json.encode(json.object(check_self(self), session.FIELDS .. " stats notes"))
end

---@param self perfbpf.ProbingResult
---@return string
function Trace.__tostring(self)
  local failure = session.failure_of(self)
  return ("traced for %s: %s%s%s"):format(format.duration(self.elapsed * 1e9), self.stats,
    failure and "\n" .. failure or "", notes.render(self.notes))
end

--- Runs a Lua function in the kernel on each event, and shows the lines that it prints. The call returns when
--- the target ends, the duration is up, Ctrl-C is pressed, or the option `output` returns `pb.STOP`.
---@param events perfbpf.Events
---@param fn fun(ctx: table) The kernel-side function; see docs/kernel-lua.md.
---@param target? perfbpf.RunTarget|perfbpf.Child|function All CPUs by default.
---@param options? perfbpf.TraceOptions
---@return perfbpf.Trace? result
---@return string? message
---@return integer? errno
function trace.trace(events, fn, target, options)
  local result, message, code = probing.run {
    events = events, fn = check.type(fn, "trace: the second argument", "function"), target = target,
    options = check.options(options, "trace", RULES),
  }
  if not result then
    return nil, message, code
  end
  return setmetatable(result, Trace) --[[@as perfbpf.Trace]]
end

return trace
