-- The perfbpf command: defines three globals, and runs what it is given as Lua's interpreter would.
local command_line = require "perfbpf.tools.command_line"
local core = require "perfbpf.native"
local notes = require "perfbpf.util.notes"
local prompt = require "perfbpf.tools.prompt"
local reviews = require "perfbpf.util.reviews"
local text = require "perfbpf.util.text"
local traceback = require "perfbpf.tools.traceback"

local command = {}

---@param message string
---@param frames? string
local function fail(message, frames)
  local unplaced = message:match("^%(command line%):%d+: (.*)") -- `assert` adds the place
  if not (prompt.refusals[message] or prompt.refusals[unplaced]) then
    prompt.complain(text.message(message) .. (frames or ""))
  end
  os.exit(1, true)
end

--- Calls a function, and gives its results. An error or a refusal ends the process.
---@param fn function
---@param ... any
---@return table results as `table.pack` gives them
local function call(fn, ...)
  local frames
  local results = table.pack(xpcall(fn, function(raised)
    frames = traceback.of_script()
    return tostring(raised)
  end, ...))
  if not results[1] then
    fail(tostring(results[2]), frames)
  elseif prompt.is_refusal(results[2], results[3]) then
    fail(results[3])
  end
  return table.pack(table.unpack(results, 2, results.n))
end

--- Prints results. A report repeats its notes only if it goes elsewhere than they went, as to a file.
---@param first any
---@param ... any
local function print_results(first, ...)
  if type(first) == "table" and core.read_link("/proc/self/fd/1") == core.read_link("/proc/self/fd/2") then
    first = notes.without_printed(tostring(first))
  elseif type(first) == "string" then
    first = first:gsub("\n$", "") -- as CSV would gain an empty row
  end
  print(first, ...)
end

---@param fn function
---@param ... any
local function call_and_print(fn, ...)
  local results = call(fn, ...)
  local meta = debug.getmetatable(results[1])
  -- A trace has printed its lines, and its summary would spoil a pipe.
  if results.n > 0 and not (meta and meta.__shown) then
    call(print_results, table.unpack(results, 1, results.n))
  end
end

--- Compiles code as the prompt does: as an expression if it is one.
---@param code string
---@return function
local function load_code(code)
  local chunk, message = load("return " .. code, prompt.COMMAND_LINE, "t")
  if not chunk then
    chunk, message = load(code, prompt.COMMAND_LINE, "t")
  end
  return chunk or fail(message --[[@as string]]) --[[@as function]]
end

---@param request perfbpf.tools.Request
---@return function
local function load_script(request)
  local chunk, message = loadfile(request.script ~= "-" and request.script or nil)
  if not chunk then
    local is_missing = request.script ~= "-" and not core.stat(request.script)
    fail(message .. (is_missing and "; code goes after -e, and a command to measure after --" or ""))
  end
  return chunk --[[@as function]]
end

--- The script's `arg`: its own words, with the interpreter's and the command's before them.
---@param words string[]
---@param request perfbpf.tools.Request
---@return string[]
local function script_words(words, request)
  local own = table.move(request.arguments, 1, #request.arguments, 1, { [0] = request.script or words[0] })
  local shift, index = request.script and 1 or 0, 0
  while words[index] do
    own[index - shift], index = words[index], index - 1
  end
  return own
end

---@param pb perfbpf
---@param request perfbpf.tools.Request
---@param target perfbpf.RunTarget
local function run(pb, request, target)
  -- First, as a "script" may be a command whose -- was forgotten, and the code would measure all CPUs.
  local script = request.script and request.script ~= "-" and load_script(request)
  if request.pattern then
    call_and_print(pb.list, request.pattern, not target.cpu and target or nil)
  end
  for _, code in ipairs(request.codes) do
    call_and_print(load_code(code))
  end
  if request.script then
    call(script or load_script(request), table.unpack(request.arguments))
  end
end

--- Only the interpreter has the prompt and its line editing, and only if it was started with -i.
---@param words string[]
---@param interpreter string
local function restart_with_prompt(words, interpreter)
  local _, message = core.exec(table.move(words, 0, #words, 3, { interpreter, "-i" }))
  fail(message)
end

---@param words string[] the interpreter's `arg`
---@param interpreter string its path
function command.main(words, interpreter)
  local pb = package.loaded.perfbpf
  local request, message = command_line.parse(words)
  if not request then
    return fail(message .. "\nperfbpf --help lists the options")
  elseif request.help or request.version then
    return print(request.help and command_line.HELP or ("perfbpf %s (%s)"):format(pb.VERSION, _VERSION))
  end
  local has_prompt, is_idle = words[-1] == "-i", not (request.script or request.codes[1] or request.pattern)
  if not has_prompt and (request.prompt or is_idle and core.is_terminal(0)) then
    return restart_with_prompt(words, interpreter)
  elseif not has_prompt and is_idle then
    request.script = "-"
  elseif request.codes[1] then
    prompt.watch_functions()
  end
  local target = pb.target(request.target)
  for name, value in pairs { arg = script_words(words, request), pb = pb, k = pb.kernel, target = target } do
    rawset(_G, name, value)
  end
  if has_prompt then
    print(("perfbpf %s: pb is the library, k is pb.kernel, and target is %s"):format(pb.VERSION, target))
  end
  run(pb, request, target)
  if has_prompt then
    return
  elseif next(prompt.refusals) then
    os.exit(1, true)
  end
  call(reviews.run) -- which tells of a command that has links, and was never run
  if core.has_output_failed() then
    fail("standard output did not take all that was written to it; its disk may be full")
  end
end

return command
