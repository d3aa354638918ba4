-- Checks a command and its options, and finds its program.
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"

local command = {}

--- How to run a command. These may also be named keys of the argument list itself: `{ "ls", cwd = "/tmp" }`.
---@class perfbpf.SpawnOptions
---@field cwd? string the command's working directory
---@field env? table<string, string|number|false>|string[] variables to set, as `{ NAME = value }` or
--- `{ "NAME=value" }`; `NAME = false` removes one
---@field clear_env? boolean start from an empty environment instead of the caller's
---@field stdin? string a file to read standard input from
---@field stdout? string a file to write standard output to, which is truncated
---@field stderr? string a file to write standard error to, which is truncated; it may be the same path as
--- `stdout`

---@class perfbpf.system.Command: perfbpf.SpawnOptions
---@field arguments string[]
---@field environment string[]? nil: the caller's
---@field search_path string? nil: the caller's PATH

local DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"

---@param value any
---@param what string
---@return string
local function word(value, what)
  return type(value) == "number" and tostring(value) or check.text(value, what)
end

command.OPTIONS = {
  cwd = check.text, env = "table", clear_env = "boolean",
  stdin = check.text, stdout = check.text, stderr = check.text,
}
local WITH_ARGUMENTS = check.join_rules({ word }, command.OPTIONS)

---@param env table
---@param clear boolean?
---@return table<string, string>
local function variables_of(env, clear)
  local variables = {}
  if not clear then
    for _, entry in ipairs(core.environment()) do
      local name, value = entry:match("^([^=]*)=?(.*)")
      variables[name] = variables[name] or value
    end
  end
  for name, value in pairs(env) do
    if math.type(name) == "integer" then
      name, value = check.text(value, "spawn: an item of env"):match("^([^=]*)=(.*)")
    end
    if type(name) ~= "string" or not name:find("^[^=\0]+$") then
      check.raise("spawn: env must map names to values, or list 'NAME=value' strings")
    end
    variables[name] = value ~= false and word(value, "spawn: env." .. name) or nil
  end
  return variables
end

---@param checked table
local function add_environment(checked)
  local variables = variables_of(checked.env or {}, checked.clear_env)
  checked.environment, checked.search_path = {}, variables.PATH
  for name, value in pairs(variables) do
    table.insert(checked.environment, name .. "=" .. value)
  end
  table.sort(checked.environment)
end

---@param arguments any
---@param options any
---@return perfbpf.system.Command
function command.check(arguments, options)
  if type(arguments) ~= "table" then
    check.wrong_type(arguments, "the command", 'a list of arguments, such as { "ls", "-l" }')
  end
  local checked, words = check.options(options, "spawn", command.OPTIONS), {}
  for key, value in pairs(check.options(arguments, "spawn", WITH_ARGUMENTS)) do
    if type(key) == "string" then
      checked[key] = value
    else
      words[key] = value
    end
  end
  if #check.list(words, "the command") == 0 then
    check.raise("the command is empty: give the program, then its arguments")
  end
  checked.arguments = words
  if checked.env or checked.clear_env then
    add_environment(checked)
  end
  return checked
end

--- How to look for a program. An empty entry of PATH is usually an accident, and would let any file in
--- the current directory pose as clang, so it counts only for a command of the script's.
---@class perfbpf.system.Search
---@field search_path? string in place of this process's PATH
---@field cwd? string in place of this process's directory
---@field as_shell? boolean an empty entry of PATH means the current directory

---@param name string
---@param where perfbpf.system.Search
---@return string[]
local function candidates(name, where)
  if name:find("/", 1, true) then
    return { name }
  end
  local paths = {}
  local search_path = where.search_path or os.getenv("PATH") or DEFAULT_PATH
  for directory in (search_path .. ":"):gmatch("([^:]*):") do
    if directory ~= "" then
      paths[#paths + 1] = directory .. "/" .. name
    elseif where.as_shell then
      paths[#paths + 1] = "./" .. name
    end
  end
  return name == "" and {} or paths
end

--- Finds a program by its path, or else in the directories of PATH.
---@param name string
---@param where? perfbpf.system.Search
---@return string? path which may be relative to `cwd`
---@return string? unusable if there is no program, a file of that name that cannot be run
function command.search(name, where)
  where = where or {}
  local unusable
  for _, path in ipairs(candidates(name, where)) do
    local is_in_cwd = where.cwd and path:sub(1, 1) ~= "/"
    local status = core.stat(is_in_cwd and where.cwd .. "/" .. path or path)
    if status and status.kind == "file" and status.executable then
      return path
    elseif status then
      unusable = unusable or path
    end
  end
  return nil, unusable
end

--- The path to exec, as the child will see it from its own directory.
---@param checked perfbpf.system.Command
---@return string? path
---@return string? message
---@return integer? errno
function command.find_program(checked)
  local name = checked.arguments[1]
  local where = { search_path = checked.search_path, cwd = checked.cwd, as_shell = true }
  local path, unusable = command.search(name, where)
  if path then
    return path
  elseif unusable then
    return nil, ("cannot run '%s': %s is not an executable file"):format(name, unusable), errno.EACCES
  end
  local cause = name:find("/", 1, true) and "no such file" or "not found on PATH"
  local hint = name:find(" ") and '; give each argument as its own item, as in { "ls", "-l" }' or ""
  return nil, ("cannot run '%s': %s%s"):format(name, cause, hint), errno.ENOENT
end

return command
