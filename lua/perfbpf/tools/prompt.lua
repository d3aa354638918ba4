-- At the interpreter's prompt and after -e, `l = pb.probe(...)` prints nothing, so a refusal would go unseen.
local handle = require "perfbpf.util.handle"
local text = require "perfbpf.util.text"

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

--- The typed line, if that made this call itself, and its name for the function.
---@param level integer of the wrapper, as the caller counts
---@return function?, string?
local function typed_call(level)
  local called, caller = debug.getinfo(level + 1, "n"), debug.getinfo(level + 2, "Snf")
  if caller and caller.what == "C" then -- the boundary
    called, caller = caller, debug.getinfo(level + 3, "Sf")
  end
  local is_typed = caller and TYPED[caller.source] and caller.what == "main"
  return is_typed and caller.func or nil, called.name
end

--- Wraps a function, so that it prints any refusal that the typed line would drop.
---@param fn function
---@return function
local function watch(fn)
  return function(...)
    local results = table.pack(fn(...))
    if prompt.is_refusal(results[1], results[2]) then
      local line, name = typed_call(1)
      local dropping, all = 0, 0
      if line then
        dropping, all = count_calls(line, name)
      end
      if dropping > 0 then
        io.stderr:write("perfbpf: ", text.message(results[2]), "\n")
        prompt.has_dropped_refusal = prompt.has_dropped_refusal or dropping == all
      end
    end
    return table.unpack(results, 1, results.n)
  end
end

--- Watches the functions of `pb` that have yet to be loaded.
function prompt.watch_functions()
  handle.watch_function = watch
end

--- Watches the methods of handles too, which slows those that are called for each event.
function prompt.watch_all()
  handle.watch_function, handle.watch_method = watch, watch
end

return prompt
