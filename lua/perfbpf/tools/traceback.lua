-- Errors as the command and the prompt show them: with the script's frames, and none of the library's.
local check = require "perfbpf.util.check"
local text = require "perfbpf.util.text"

local traceback = {}

local MOST_FRAMES = 20

---@param frame debuginfo
---@return string
local function name_of(frame)
  if frame.what == "main" then
    return "main chunk"
  end
  return frame.name and ("function '%s'"):format(frame.name)
    or ("function <%s:%d>"):format(frame.short_src, frame.linedefined)
end

--- The lines that follow an error's message. There are none if the message has named the only frame.
---@return string
function traceback.of_script()
  local lines, level = {}, 1
  local frame = debug.getinfo(level, "Sln")
  while frame and #lines < MOST_FRAMES do
    if frame.currentline > 0 and not check.is_library(frame.source) then
      lines[#lines + 1] = ("\n\t%s:%d: in %s"):format(frame.short_src, frame.currentline, name_of(frame))
    end
    level = level + 1
    frame = debug.getinfo(level, "Sln")
  end
  if not lines[2] then
    return ""
  end
  return text.lines("\nstack traceback:" .. table.concat(lines) .. (frame and "\n\t..." or ""))
end

--- Whether an error raised now goes to the interpreter. Only a C function can catch one, and the outermost
--- is the interpreter's own.
---@param passing integer how many others are known to pass it on
---@return boolean
local function reaches_interpreter(passing)
  local c_functions, level = 0, 1
  local frame = debug.getinfo(level, "S")
  while frame do
    c_functions, level = c_functions + (frame.what == "C" and 1 or 0), level + 1
    frame = debug.getinfo(level, "S")
  end
  return c_functions == passing + 1 and select(2, coroutine.running())
end

--- What to raise in place of a message. The interpreter adds its own traceback to a string, and none to an
--- object. A script that catches the error still gets the string.
---@param message any
---@param lines string from `of_script`
---@param passing integer as for `reaches_interpreter`
---@return any
function traceback.for_prompt(message, lines, passing)
  if type(message) ~= "string" or not reaches_interpreter(passing) then
    return message
  end
  local shown = message:match("interrupted!$") or text.message(message) .. lines
  return setmetatable({}, { __tostring = function() return shown end })
end

return traceback
