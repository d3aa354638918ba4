-- pb.run, whose items may include a target from pb.target.
local check = require "perfbpf.util.check"
local loop = require "perfbpf.records.run"
local targets = require "perfbpf.system.target"

local run = {}

--- Processes that the script did not start.
---@param ids integer[]
---@return perfbpf.records.Awaited
local function others(ids)
  return {
    start = function() return true end,
    poll = require("perfbpf.system.lineage").watch(ids),
    pollfd = function() return -1 end,
  }
end

--- What tells the loop that the target has gone; nothing for CPUs and cgroups, which stay.
---@param target perfbpf.RunTarget
---@return table?, string?, integer?
local function ending_of(target)
  local shared_target = require "perfbpf.system.shared_target"
  if target.command then
    return shared_target.take_child(target)
  elseif not (target.pid or target.process or target.tid) then
    return nil
  end
  local resolved, message, code = shared_target.resolve(target)
  if not resolved then
    return nil, message, code
  end
  return others(resolved.tid and { resolved.tid } or targets.processes(resolved))
end

---@param items perfbpf.RunOptions
---@param index integer of the target
---@return string?, string?, integer?
local function run_with_target(items, index)
  local list = check.options(items, "run", { "any", timeout = check.seconds })
  local target = list[index]
  if target.duration then
    list.timeout = math.min(check.seconds(target.duration, "target: duration"), list.timeout or math.huge)
  end
  local awaited, message, code = ending_of(target)
  if message then
    return nil, message, code
  end
  local child <close> = target.command and awaited
  local ending, reason, run_code = loop.with_target(list, index, awaited)
  if child then
    require("perfbpf.system.child").finish(child)
  end
  if not ending then
    return nil, reason, run_code
  end
  return ending
end

--- Runs the event loop, which calls the callbacks of readers and timers. It first starts the children that
--- are held. It ends when all the children have exited, the timeout is up, Ctrl-C or SIGTERM comes, or a
--- callback returns `pb.STOP`. One item may be a `pb.target`: its command or its processes count as children,
--- and its duration as a timeout. See docs/running.md.
---@param items perfbpf.RunOptions
---@return "exit"|"timeout"|"interrupt"|"stop"|nil ending why the loop ended; nil if a child could not be
--- started
---@return string? message
---@return integer? errno
function run.run(items)
  local found
  for index, item in ipairs(check.type(items, "run: items", "table")) do
    if targets.is_shared(item) then
      if found then
        check.raise("run: items %d and %d are both targets; give one, and any children", found, index)
      end
      found = index
    end
  end
  if found then
    return run_with_target(items, found)
  end
  return loop.run(items)
end

return run
