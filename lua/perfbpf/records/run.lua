-- pb.run: the loop over readers, timers and children.
local STOP = require "perfbpf.records.stop"
local check = require "perfbpf.util.check"
local chores = require "perfbpf.util.chores"
local clock = require "perfbpf.records.clock"
local core = require "perfbpf.native"
local notes = require "perfbpf.util.notes"
local passes = require "perfbpf.records.passes"
local reader = require "perfbpf.records.reader"
local reviews = require "perfbpf.util.reviews"
local timer = require "perfbpf.records.timer"

local run = {}

--- What `pb.run` takes: a list of readers, timers and children.
---@class perfbpf.RunOptions
---@field [integer] perfbpf.Reader|perfbpf.Timer|perfbpf.Child
---@field timeout? number The most seconds to run for.

--- What a run starts, and lasts for. A child is one.
---@class perfbpf.records.Awaited
---@field start fun(self): true?, string?, integer?
---@field poll fun(self): boolean whether it has ended
---@field pollfd fun(self): integer readable by then; -1 if `poll` must be asked at each turn
---@field closed? boolean

---@class perfbpf.records.Loop
---@field readers perfbpf.records.State[]
---@field timers perfbpf.Timer[]
---@field children perfbpf.records.Awaited[]
---@field fds integer[]
---@field deadline integer
---@field inflows table<perfbpf.records.State, perfbpf.records.Inflow>
---@field reads_on? boolean the caller reads what is left after the run
---@field has_chores? boolean
---@field watch perfbpf.core.InterruptWatch

-- Ctrl-C interrupts the wait of only one thread, and none if it comes just before the wait.
local LONGEST_WAIT = 50 * clock.MILLISECOND
-- A long run tells of a probe's losses while there is still time to act on them.
local REVIEW_INTERVAL = 1000 * clock.MILLISECOND

---@param loop perfbpf.records.Loop
---@param item any
---@param index integer
local function add(loop, item, index)
  local meta = getmetatable(item)
  local name = type(meta) == "table" and rawget(meta, "__name")
  local state = name == "perfbpf.reader" and reader.state_of(item)
  if state then
    table.insert(loop.readers, state)
  elseif timer.is_timer(item) then
    table.insert(loop.timers, timer.check_open(item))
  elseif name == "perfbpf.child" and item:pollfd() then
    table.insert(loop.children, item)
  else
    local has_reader = type(item) == "table" and type(item.reader) == "function"
    check.wrong_type(item, "run: item " .. index,
      "a reader, a timer or a child" .. (has_reader and " (call its reader method)" or ""))
  end
end

---@param loop perfbpf.records.Loop
local function note_missing_callbacks(loop)
  for _, state in ipairs(loop.readers) do
    if not next(state.callbacks) then
      notes.add(state.notes, ("the reader of %s has no callback, so pb.run "
        .. "only counts its records; set one with reader:on"):format(state.name))
    end
  end
end

--- Whether all the children have exited or, without any, nothing can happen any more.
---@param loop perfbpf.records.Loop
---@return boolean
local function is_over(loop)
  for _, child in ipairs(loop.children) do
    if not child.closed and not child:poll() then
      return false
    end
  end
  if #loop.children > 0 then
    return true
  end
  local has_timeout = loop.deadline < clock.NEVER
  if has_timeout or #loop.readers + #loop.timers == 0 then
    return false
  end
  for _, state in ipairs(loop.readers) do
    if not state.closed and state.waker.live > 0 then
      return false
    end
  end
  for _, each in ipairs(loop.timers) do
    if not each.closed then
      return false
    end
  end
  return true
end

---@param loop perfbpf.records.Loop
---@param now integer
---@return integer
local function next_deadline(loop, now)
  local deadline = loop.deadline
  for _, each in ipairs(loop.timers) do
    deadline = math.min(deadline, timer.due(each, now))
  end
  return deadline
end

---@param loop perfbpf.records.Loop
local function wait(loop)
  local fds, count = loop.fds, 0
  for _, state in ipairs(loop.readers) do
    if not state.closed and not state.overwrite then
      count = count + 1
      fds[count] = state.waker.bell.fd
    elseif not state.closed then
      state.waker:collect()
    end
  end
  for _, child in ipairs(loop.children) do
    if not child.closed and not child:poll() then
      count = count + 1
      fds[count] = child:pollfd()
    end
  end
  for index = #fds, count + 1, -1 do
    fds[index] = nil
  end
  if not is_over(loop) then
    local now = core.now()
    local longest = loop.has_chores and chores.INTERVAL_MILLISECONDS * clock.MILLISECOND or LONGEST_WAIT
    core.wait(fds, math.max(0, math.min(next_deadline(loop, now) - now, longest)))
  end
end

--- Gives each reader a turn, and then the timers, which should see all that came before them.
---@param loop perfbpf.records.Loop
---@return boolean stop
local function serve(loop)
  for _, state in ipairs(loop.readers) do
    if not state.closed and not state.overwrite then
      local inflow = passes.follow_inflow(state, loop.inflows[state])
      local slice_end = core.now() + passes.SLICE
      if slice_end > loop.deadline and passes.is_flooded(state, inflow) then
        slice_end = loop.deadline
      end
      loop.inflows[state] = inflow
      local _, outcome = passes.dispatch(state, slice_end)
      if outcome == "stop" then
        return true
      end
    end
  end
  for _, each in ipairs(loop.timers) do
    if timer.fire(each, math.min(core.now(), loop.deadline)) == STOP then
      return true
    end
  end
  return false
end

--- Delivers what is still buffered.
---@param loop perfbpf.records.Loop
---@param ending string
---@return string ending
local function flush(loop, ending)
  local deadline = ending == "exit" and clock.NEVER or math.min(core.now(), loop.deadline)
  for _, state in ipairs(loop.readers) do
    local outcome = not state.closed
      and select(2, passes.drain(state, deadline, true, loop.watch, loop.inflows[state]))
    if outcome == "stop" then
      return "stop"
    elseif outcome then
      if not loop.reads_on then
        notes.add(state.notes, ("pb.run ended before its callbacks caught up "
          .. "with %s; the rest is still in the reader"):format(state.name))
      end
      if ending == "exit" then -- without a deadline, only Ctrl-C cuts the delivery short
        ending = "interrupt"
      end
    end
  end
  return ending
end

--- Turns the loop until the run is over.
---@param loop perfbpf.records.Loop
---@return string ending
local function turn(loop)
  local review_at = core.now() + REVIEW_INTERVAL
  while true do
    wait(loop)
    loop.has_chores = chores.run()
    local is_last = core.now() >= loop.deadline
    -- A tool stops its clock and its events before it reads what is left.
    if not (loop.reads_on and is_over(loop)) and serve(loop) then
      return "stop"
    end
    -- Ctrl-C ends the children too. Checking for it after them keeps that from being reported as "exit".
    local over = is_over(loop)
    if loop.watch:pressed() then
      return flush(loop, "interrupt")
    elseif over then
      return loop.reads_on and "exit" or flush(loop, "exit")
    elseif is_last then
      return flush(loop, "timeout")
    elseif core.now() >= review_at then
      reviews.run()
      review_at = core.now() + REVIEW_INTERVAL
    end
  end
end

---@param items perfbpf.RunOptions
---@param reads_on boolean
---@param target? { index: integer, awaited: perfbpf.records.Awaited? } what an item stands for
---@return string?, string?, integer?
local function run_loop(items, reads_on, target)
  local options = check.options(check.type(items, "run: items", "table"), "run",
    { "any", timeout = check.seconds })
  local timeout = clock.nanoseconds(options.timeout or math.huge)
  options.timeout = nil
  local loop = { readers = {}, timers = {}, children = {}, fds = {}, inflows = {}, reads_on = reads_on }
  for index, item in ipairs(check.list(options, "run: items")) do
    if target and index == target.index then
      loop.children[#loop.children + 1] = target.awaited
    else
      add(loop, item, index)
    end
  end
  note_missing_callbacks(loop)
  local watch <close> = core.watch_interrupt()
  for _, child in ipairs(loop.children) do
    local started, message, code = child:start()
    if not started then
      return nil, message, code
    end
  end
  local start = core.now()
  loop.watch, loop.deadline = watch, start + timeout
  next_deadline(loop, start) -- starts the timers
  local ending = turn(loop)
  reviews.run(true)
  return ending
end

--- Starts the children that are held, and calls back for records and timers until all the children
--- have exited, the timeout is up, Ctrl-C or SIGTERM comes, or a callback returns `pb.STOP`.
---@param items perfbpf.RunOptions
---@return "exit"|"timeout"|"interrupt"|"stop"|nil ending Nil if a child could not be started.
---@return string? message
---@return integer? errno
function run.run(items)
  return run_loop(items, false)
end

--- `pb.run` with an item that is a target.
---@param items perfbpf.RunOptions
---@param index integer of that item
---@param awaited perfbpf.records.Awaited? its processes, if it has any
---@return string?, string?, integer?
function run.with_target(items, index, awaited)
  return run_loop(items, false, { index = index, awaited = awaited })
end

--- `pb.run` for a tool, which goes on to read all that is left in its readers.
---@param items perfbpf.RunOptions
---@return string?, string?, integer?
function run.before_reading_on(items)
  return run_loop(items, true)
end

return run
