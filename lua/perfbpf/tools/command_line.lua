-- The words that the perfbpf command is given.
local check = require "perfbpf.util.check"
local suggest = require "perfbpf.util.suggest"

local command_line = {}

command_line.HELP = [=[
usage: perfbpf [options] [script.lua [arguments]] [-- command [arguments]]

Lua 5.4, with these globals: pb, the library; k, which is pb.kernel; and target, which
is the command after --, or the processes of -p, or else all CPUs.

  -e CODE         run the code, and print its results if it is an expression
  -p PID[,PID]    make running processes the target
  -d SECONDS      end each run on the target after this long
  -l [PATTERN]    list the events that match
  -i              show the prompt after the code or the script
  -               read the script from standard input
  -h, --help      print this
  -v, --version   print the version

With nothing to run, it shows Lua's prompt. -p, -d and -- may also follow the script.
Ctrl-C ends a run, which still gives its result. It exits with 1 after an error or a refusal.

  perfbpf -e 'pb.count("syscalls:sys_enter_*", k.probe, target)' -- ls /
  perfbpf -e 'pb.profile(target)' -p 42 -d 5
  perfbpf -l 'sched:*']=]

---@class perfbpf.tools.Request
---@field codes string[] of each -e
---@field script string? a path, or "-"
---@field arguments string[] the script's own
---@field target perfbpf.RunTarget
---@field pattern string? of -l; "" for every event
---@field prompt boolean?
---@field help boolean?
---@field version boolean?

---@class perfbpf.tools.Option
---@field takes? string what its value is, if it has one
---@field is_optional? boolean the value may be left out
---@field follows_script? boolean it is the command's even after the script's name
---@field read fun(request: perfbpf.tools.Request, value: string): boolean? false if the value is wrong

local LARGEST_PID = (1 << 31) - 1

---@param request perfbpf.tools.Request
---@param value string
---@return boolean
local function read_pids(request, value)
  local given = request.target.pid
  local pids = type(given) == "table" and given or { given }
  for word in (value .. ","):gmatch("([^,]*),") do
    local pid = math.tointeger(tonumber(word:match("^%d+$") or ""))
    if not pid or pid < 1 or pid > LARGEST_PID then
      return false
    end
    pids[#pids + 1] = pid
  end
  request.target.pid = pids[2] and pids or pids[1]
  return true
end

---@param request perfbpf.tools.Request
---@param value string
---@return boolean
local function read_duration(request, value)
  request.target.duration = tonumber(value)
  return request.target.duration ~= nil and request.target.duration >= 0
end

---@param name string
---@return perfbpf.tools.Option
local function flag(name)
  return { read = function(request) request[name] = true end }
end

-- Options of other tracers.
local INSTEAD = { ["-c"] = "; a command to measure goes after --, as in -- ls /" }

---@type table<string, perfbpf.tools.Option>
local OPTIONS = {
  ["-e"] = { takes = "Lua code", read = function(request, code) table.insert(request.codes, code) end },
  ["-p"] = { takes = "process ids, such as 42 or 41,42", follows_script = true, read = read_pids },
  ["-d"] = { takes = "a number of seconds, such as 5 or 0.5", follows_script = true, read = read_duration },
  ["-l"] = {
    takes = "a pattern", is_optional = true, read = function(request, text) request.pattern = text end,
  },
  ["-i"] = flag("prompt"),
  ["-h"] = flag("help"), ["--help"] = flag("help"),
  ["-v"] = flag("version"), ["--version"] = flag("version"),
}

--- Reads the option at an index. As with lua, its value may be part of the same word.
---@param request perfbpf.tools.Request
---@param words string[]
---@param index integer
---@return integer? last the index of its last word
---@return string? message
local function read_option(request, words, index)
  local name, value = words[index], nil
  local short = OPTIONS[name:sub(1, 2)]
  if short and short.takes and #name > 2 then
    name, value = name:sub(1, 2), name:sub(3)
  end
  local option = OPTIONS[name]
  if not option then
    local hint = INSTEAD[name] or suggest.hint(name, suggest.keys(OPTIONS))
    return nil, "unknown option " .. check.describe(name) .. hint
  elseif option.takes and not value then
    local following = words[index + 1]
    if option.is_optional and (following or "-"):find("^%-") then
      value = ""
    elseif following and following ~= "--" then
      value, index = following, index + 1
    else
      return nil, ("%s needs %s"):format(name, option.takes)
    end
  end
  if option.read(request, value or "") == false then
    return nil, ("%s needs %s, got %s"):format(name, option.takes, check.describe(value))
  end
  return index
end

---@param request perfbpf.tools.Request
---@param word string
---@return boolean
local function is_option(request, word)
  if not request.script then
    return word:find("^%-.") ~= nil
  end
  local option = OPTIONS[word:match("^(%-.)[%d.,]*$")] -- so that the script may have a -print of its own
  return option ~= nil and option.follows_script == true
end

---@param words string[]
---@return perfbpf.tools.Request? request
---@return string? message
function command_line.parse(words)
  local request, index = { codes = {}, arguments = {}, target = {} }, 1
  while words[index] and words[index] ~= "--" do
    if is_option(request, words[index]) then
      local last, message = read_option(request, words, index)
      if not last then
        return nil, message
      end
      index = last
    elseif request.script then
      table.insert(request.arguments, words[index])
    else
      request.script = words[index]
    end
    index = index + 1
  end
  if words[index] and not words[index + 1] then
    return nil, "-- needs a command after it"
  elseif words[index] then
    request.target.command = table.move(words, index + 1, #words, 1, {})
  elseif not request.target.pid then
    request.target.cpu = "all"
  end
  return request
end

return command_line
