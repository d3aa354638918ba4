-- Code that is typed, at the interpreter's prompt or after -e. There `l = pb.probe(...)` prints nothing, so
-- a refusal would go unseen, and the interpreter would follow each mistake with the library's frames.
local check = require "perfbpf.util.check"
local handle = require "perfbpf.util.handle"
local text = require "perfbpf.util.text"
local traceback = require "perfbpf.tools.traceback"

local prompt = {}

--- The chunk name of code that is given with -e.
prompt.COMMAND_LINE = "=(command line)"

--- Whether a refusal has been printed that the typed code cannot have read.
prompt.has_dropped_refusal = false

local TYPED = { ["=stdin"] = true, [prompt.COMMAND_LINE] = true }

-- `child:wait()` gives these after nil for a command that failed, which is no refusal.
local ENDINGS = { exit = true, signal = true }

--- Whether a call's first two results are those of a refusal.
---@param result any
---@param message any
---@return boolean
function prompt.is_refusal(result, message)
  return result == nil and type(message) == "string" and not ENDINGS[message]
end

--- Counts the calls that a typed line makes to a function of that name.
---@param line function
---@param name string?
---@return integer dropping those that keep too few results to have a message
---@return integer all
local function count_calls(line, name)
  local names, dropping, all = {}, 0, 0
  for _, operation in ipairs(require("perfbpf.compiler.front.undump").prototype(line).code) do
    if operation.name == "call" and name and names[operation.first] == name then
      local keeps_few = operation.results == 0 or operation.results == 1
      dropping, all = dropping + (keeps_few and 1 or 0), all + 1
    elseif operation.to then
      names[operation.to] = type(operation.y) == "table" and operation.y.value or nil
    end
  end
  return dropping, all
end

--- Whether a wrapper was called by the boundary, which is a C function that holds it as an upvalue.
---@param level integer of the wrapper, as the caller counts
---@return boolean
local function is_enclosed(level)
  local caller = debug.getinfo(level + 2, "Sf")
  return caller ~= nil and caller.what == "C"
    and select(2, debug.getupvalue(caller.func, 1)) == debug.getinfo(level + 1, "f").func
end

--- The typed line, if that made this call itself, and its name for the function.
---@param level integer of the wrapper, as the caller counts
---@return function?, string?
local function typed_call(level)
  level = level + (is_enclosed(level + 1) and 2 or 1)
  local called, caller = debug.getinfo(level, "n"), debug.getinfo(level + 1, "Sf")
  local is_typed = caller and TYPED[caller.source] and caller.what == "main"
  return is_typed and caller.func or nil, called.name
end

---@param line function
---@param name string?
---@param message string
local function print_if_dropped(line, name, message)
  local dropping, all = count_calls(line, name)
  if dropping > 0 then
    io.stderr:write("perfbpf: ", text.message(message), "\n")
    prompt.has_dropped_refusal = prompt.has_dropped_refusal or dropping == all
  end
end

---@param raised any
---@return { raised: any, frames: string }
local function with_frames(raised)
  return { raised = raised, frames = traceback.of_script() }
end

--- Wraps a function, so that it prints any refusal that the typed line would drop, and raises briefly.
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
      local line, name = typed_call(1)
      if line then
        print_if_dropped(line, name, results[3])
      end
    end
    return table.unpack(results, 2, results.n)
  end
end

--- Watches the functions of `pb` that have yet to be loaded.
function prompt.watch_functions()
  handle.watch_function = watch
end

--- For the prompt: watches the methods of handles too, which slows those that are called for each event.
function prompt.watch_all()
  handle.watch_function, handle.watch_method = watch, watch
  check.to_raise = function(message) return traceback.for_prompt(message, traceback.of_script(), 0) end
end

return prompt
