-- Code that is typed, at the interpreter's prompt or after -e. There `l = pb.probe(...)` prints nothing, so
-- a refusal would go unseen, and the interpreter would follow each mistake with the library's frames.
local check = require "perfbpf.util.check"
local hooks = require "perfbpf.util.hooks"
local text = require "perfbpf.util.text"
local traceback = require "perfbpf.tools.traceback"

local prompt = {}

--- The chunk name of code that is given with -e.
prompt.COMMAND_LINE = "=(command line)"

--- The messages of the refusals that code given with -e has met. They have been printed.
---@type table<string, true>
prompt.refusals = {}

-- `child:wait()` gives these after nil for a command that failed, which is no refusal.
local ENDINGS = { exit = true, signal = true }

--- Whether a call's first two results are those of a refusal.
---@param result any
---@param message any
---@return boolean
function prompt.is_refusal(result, message)
  return result == nil and type(message) == "string" and not ENDINGS[message]
end

--- Whether a typed line calls a function of that name, and keeps too few results to have a message.
---@param line function
---@param name string?
---@return boolean
local function drops_message(line, name)
  local names = {}
  for _, operation in ipairs(require("perfbpf.compiler.front.undump").prototype(line).code) do
    if operation.name == "call" and name and names[operation.first] == name then
      if operation.results == 0 or operation.results == 1 then
        return true
      end
    elseif operation.to then
      names[operation.to] = type(operation.y) == "table" and operation.y.value
    end
  end
  return false
end

--- Whether a wrapper was called by the boundary, which is a C function that holds it as an upvalue.
---@param level integer of the wrapper, as the caller counts
---@return boolean
local function is_enclosed(level)
  local caller = debug.getinfo(level + 2, "Sf")
  return caller ~= nil and caller.what == "C"
    and select(2, debug.getupvalue(caller.func, 1)) == debug.getinfo(level + 1, "f").func
end

--- Whether a line at the prompt made this call itself, and will not see its message.
---@param level integer of the wrapper, as the caller counts
---@return boolean
local function is_unseen(level)
  level = level + (is_enclosed(level + 1) and 2 or 1)
  local called, caller = debug.getinfo(level, "n"), debug.getinfo(level + 1, "Sf")
  return caller ~= nil and caller.source == "=stdin" and caller.what == "main"
    and drops_message(caller.func, called.name)
end

---@param message string
function prompt.complain(message)
  io.stdout:flush()
  io.stderr:write("perfbpf: ", message, "\n")
end

---@param message string
local function remember(message)
  if not prompt.refusals[message] then
    prompt.refusals[message] = true
    prompt.complain(text.message(message))
  end
end

---@param raised any
---@return { raised: any, frames: string }
local function with_frames(raised)
  return { raised = raised, frames = traceback.of_script() }
end

--- Wraps a function, so that it prints the refusals that could go unseen, and raises briefly.
---@param fn function
---@return function
local function watch(fn)
  return function(...)
    local results = table.pack(xpcall(fn, with_frames, ...))
    if not results[1] then
      local failure = results[2]
      if type(failure) ~= "table" then -- Lua calls no handler when it is out of memory
        error(failure, 0)
      end
      error(traceback.for_prompt(failure.raised, failure.frames, is_enclosed(1) and 1 or 0), 0)
    elseif prompt.is_refusal(results[2], results[3]) then
      if check.caller().source == prompt.COMMAND_LINE then
        remember(results[3])
      elseif is_unseen(1) then
        prompt.complain(text.message(results[3]))
      end
    end
    return table.unpack(results, 2, results.n)
  end
end

--- Watches the functions of `pb` that have yet to be loaded.
function prompt.watch_functions()
  hooks.watch_function = watch
end

--- For the prompt: watches the methods of handles too, which slows those that are called for each event.
function prompt.watch_all()
  hooks.watch_function, hooks.watch_method = watch, watch
  hooks.to_raise = function(message) return traceback.for_prompt(message, traceback.of_script(), 0) end
end

return prompt
