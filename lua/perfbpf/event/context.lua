-- What one call has learnt of the machine. Nothing outlives the call, since PMUs and tracepoints
-- come and go; within it, nothing is read twice.
local errno = require "perfbpf.util.errno"

local MOST_EVENTS = 100000

--- Takes a probe's whole name, with its kind in lower case. Gives a spec, or for a glob a list of them.
---@alias perfbpf.event.Parser fun(text: string, target: perfbpf.system.Target?): table?, string?, integer?

---@class perfbpf.event.Options: perfbpf.event.SiteOptions
---@field keep_going? boolean a member that fails stays in the list, as `{ name, error, errno }`
---@field quiet? boolean an unknown name is expected, so no time is spent on suggestions
---@field metrics? "target"|"thread" metrics are names too, and will be given for this
---@field defers_ids? boolean a glob of system calls leaves its ids to `event.read_ids`
---@field parsers? table<string, perfbpf.event.Parser> for kinds of probe that are not perf events

---@class perfbpf.event.Context
---@field options perfbpf.event.Options
---@field groups integer how many groups have been numbered
---@field events integer how many events have been produced
---@field hints integer how many unknown names have had suggestions
---@field metrics perfbpf.metrics.Metric[] those that have been named
---@field mount? perfbpf.core.Fd tracefs, where it had to be mounted
---@field private known table<string, table>
local Context = {}
Context.__index = Context

---@param options? perfbpf.event.Options
---@return perfbpf.event.Context
function Context.new(options)
  local context = { options = options or {}, groups = 0, events = 0, hints = 0, metrics = {}, known = {} }
  return setmetatable(context, Context)
end

--- Gives what `compute(...)` gave the first time that this key was asked for.
---@param key string
---@param compute function
---@param ... any
---@return any ...
function Context:once(key, compute, ...)
  local results = self.known[key] or table.pack(compute(...))
  self.known[key] = results
  return table.unpack(results, 1, results.n)
end

---@return integer
function Context:new_group()
  self.groups = self.groups + 1
  return self.groups
end

--- Globs and nested lists multiply, so the size of the input does not bound the number of events.
---@param more integer
---@return true? allowed
---@return string? message
---@return integer? errno
function Context:count(more)
  self.events = self.events + more
  if self.events > MOST_EVENTS then
    return nil, ("the list names more than %d events"):format(MOST_EVENTS), errno.E2BIG
  end
  return true
end

function Context:__close()
  if self.mount then
    self.mount:close()
  end
end

return Context
