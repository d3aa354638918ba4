-- At the interpreter's prompt, `l = pb.probe(...)` prints nothing, so a refusal would go unseen.
local text = require "perfbpf.util.text"
local undump = require "perfbpf.compiler.front.undump"

local prompt = {}

-- `child:wait()` gives these after nil for a command that failed, which is no refusal.
local ENDINGS = { exit = true, signal = true }

--- Whether a typed line calls a function of that name, and keeps too few results to have its message.
---@param line function
---@param name string?
---@return boolean
local function drops_message(line, name)
  local names = {}
  for _, operation in ipairs(undump.prototype(line).code) do
    local keeps_few = operation.results == 0 or operation.results == 1
    if operation.name == "call" and keeps_few and name and names[operation.first] == name then
      return true
    elseif operation.to then
      names[operation.to] = type(operation.y) == "table" and operation.y.value or nil
    end
  end
  return false
end

--- The line typed at the prompt, if that made this call itself, and its name for the function.
---@param level integer of the wrapper, as the caller counts
---@return function?, string?
local function typed_call(level)
  local called, caller = debug.getinfo(level + 1, "n"), debug.getinfo(level + 2, "Snf")
  if caller and caller.what == "C" then -- the boundary
    called, caller = caller, debug.getinfo(level + 3, "Sf")
  end
  local is_typed = caller and caller.source == "=stdin" and caller.what == "main"
  return is_typed and caller.func or nil, called.name
end

--- Wraps a function, so that it prints any refusal that the typed line would drop.
---@param fn function
---@return function
function prompt.watch(fn)
  return function(...)
    local results = table.pack(fn(...))
    local message = results[1] == nil and results[2]
    if type(message) == "string" and not ENDINGS[message] then
      local line, name = typed_call(1)
      if line and drops_message(line, name) then
        io.stderr:write("perfbpf: ", text.message(message), "\n")
      end
    end
    return table.unpack(results, 1, results.n)
  end
end

return prompt
