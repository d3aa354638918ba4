-- clang leaves a type out of BTF unless a global variable or a function's signature uses it, and a ring's
-- record is used by neither. So clang is first asked which types the source defines, and then compiles
-- it with a *keeper* for each: a variable that points to that type.
local clang_types = {}

--- With these, clang prints its syntax tree and compiles nothing.
clang_types.LISTING_FLAGS = { "-fsyntax-only", "-Xclang", "-ast-dump" }

local KEEPER = '#undef %s\nstatic %s *perfbpf_keep_%d __attribute__((used));'

--- Iterates over the lines of the declarations at file scope. The last one is drawn with another branch.
---@param tree string
---@return fun(): string?
local function declarations(tree)
  local position = 1
  return function()
    local start = tree:find("\n|-", position, true) or tree:find("\n`-", position, true)
    if not start then
      return nil
    end
    position = start + 3
    return tree:match("^[^\n]*", position)
  end
end

--- The type that a declaration defines.
---@param line string
---@return string? name as C spells it, such as "struct event"
local function defined_by(line)
  if line:find("^RecordDecl") then
    return line:match(" (struct [%w_]+) definition$") or line:match(" (union [%w_]+) definition$")
  elseif line:find("^TypedefDecl") and not line:find("<invalid sloc>", 1, true) then
    return line:match(":%d+ ([%w_]+) '") or line:match(" referenced ([%w_]+) '")
  elseif line:find("^EnumDecl") then
    local tag = line:gsub(" '.*'$", ""):match(" ([%a_][%w_]*)$")
    return tag and "enum " .. tag
  end
  return nil
end

---@param path string
---@return boolean
local function is_others_header(path)
  local name = path:match("[^/]*$")
  return path:find("^/usr/include/") ~= nil or path:find("/lib/clang/", 1, true) ~= nil
    or name == "vmlinux.h" or name == "vmlinux_types.h" or name:find("^vmlinux[_-]%d") ~= nil
end

--- C that keeps the types of the source and of its own headers. It goes at the source's end.
---@param tree string what clang printed
---@return string? keepers nil if it has no types of its own
function clang_types.keepers(tree)
  local keepers, is_own = { '\n\n#pragma clang diagnostic ignored "-Weverything"' }, true
  for line in declarations(tree) do
    -- A place names its file only if the place before it was in another.
    for path in line:gmatch("[<,>] ?([^<>,]+):%d+:%d+") do
      if path ~= "line" then
        is_own = not is_others_header(path)
      end
    end
    local name = is_own and defined_by(line)
    if name then
      keepers[#keepers + 1] = KEEPER:format(name:match("[%w_]+$"), name, #keepers)
    end
  end
  return keepers[2] and table.concat(keepers, "\n") .. "\n"
end

return clang_types
