-- Small tools that many specs share.
local support = {}

support.BUILD = os.getenv("PERFBPF_BUILD") or "build"
support.LUA = os.getenv("PERFBPF_LUA") or "lua5.4"

--- The path of a program built from spec/support/workloads/NAME.c.
function support.workload(name)
  return support.BUILD .. "/workloads/" .. name
end

function support.quote(word)
  return "'" .. tostring(word):gsub("'", [['\'']]) .. "'"
end

--- Runs a shell command. Gives its output, standard error included, and its exit status.
function support.shell(command)
  local pipe = assert(io.popen("(" .. command .. ") 2>&1"))
  local output = pipe:read("a")
  local _, how, code = pipe:close()
  return output, how == "exit" and code or 128 + code
end

--- Runs Lua source in a new process, after an optional command prefix such as "unshare -m".
function support.lua(source, prefix)
  return support.shell(("%s %s -e %s"):format(prefix or "", support.LUA, support.quote(source)))
end

--- A new directory, for `local dir <close> = support.directory()`; `dir.path` names it.
function support.directory()
  local path = support.shell("mktemp -d"):match("[^\n]+")
  return setmetatable({ path = path }, {
    __close = function() support.shell("rm -rf " .. support.quote(path)) end,
  })
end

--- A directory with a copy of the library that anyone can read: the checkout may be in a home of mode 0700.
--- Lua uses the copy after the shell words in its field `prefix`.
function support.readable_library()
  local directory = support.directory()
  local path = support.quote(directory.path)
  support.shell(("cp -rL lua %s && mkdir %s/perfbpf && cp %s/perfbpf/core.so %s/perfbpf && chmod -R "
    .. "a+rX %s"):format(path, path, support.quote(support.BUILD), path, path))
  directory.prefix = ("cd %s && LUA_PATH='lua/?.lua;lua/?/init.lua' LUA_CPATH='./?.so' "):format(path)
  return directory
end

--- One field of each row.
function support.column(rows, key)
  local values = {}
  for index, row in ipairs(rows) do
    values[index] = row[key]
  end
  return values
end

--- Asserts that `text` contains each of the plain strings that follow.
function support.contains(text, ...)
  for _, part in ipairs { ... } do
    if not tostring(text):find(part, 1, true) then
      error(("expected %q in:\n%s"):format(part, tostring(text)), 2)
    end
  end
end

--- Asserts that `fn` raises, at a line of a spec, with each of the plain strings that follow.
function support.raises(fn, ...)
  local succeeded, message = pcall(fn)
  if succeeded then
    error("expected an error", 2)
  end
  support.contains(message, "_spec.lua:", ...)
end

--- Asserts that a call gave nil, message, errno. Gives the message and the errno.
function support.refusal(result, message, code)
  if result ~= nil or type(message) ~= "string" or math.type(code) ~= "integer" then
    error(("expected a refusal, got %s, %s, %s"):format(result, message, code), 2)
  end
  return message, code
end

return support
