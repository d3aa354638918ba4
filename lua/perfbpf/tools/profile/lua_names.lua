-- Names for Lua's functions, which have none of their own.
local core = require "perfbpf.native"
local file = require "perfbpf.system.file"

local lua_names = {}

---@class perfbpf.tools.LuaNames
---@field sources table<string, string[]> the lines of each file
---@field exported table<function, string>?
local LuaNames = {}
LuaNames.__index = LuaNames

---@return perfbpf.tools.LuaNames
function lua_names.new()
  return setmetatable({ sources = {} }, LuaNames)
end

---@param names table<function, string>
---@param prefix string
---@param module table
local function add_exported(names, prefix, module)
  for key, value in next, module do
    if type(value) == "function" and type(key) == "string" then
      local name = prefix == "_G" and key or prefix .. "." .. key
      if not names[value] or #name < #names[value] then
        names[value] = name
      end
    end
  end
end

--- The functions of all loaded modules, by their shortest name, such as "string.rep".
---@return table<function, string>
local function find_exported()
  local names = {}
  if not package then -- a host may have taken it away
    return names
  end
  for prefix, module in next, package.loaded or {} do
    if type(prefix) == "string" and type(module) == "table" then
      add_exported(names, prefix, module)
    end
  end
  return names
end

--- The name in a function's definition. It beats a call site's, which may be `callback` or absent.
---@param path string
---@param number integer
---@return string?
function LuaNames:defined_at(path, number)
  if not self.sources[path] then
    local status = core.stat(path)
    local source = status and status.kind == "file" and file.read(path)
    local lines = {}
    for line in (source or ""):gmatch("[^\n]*") do
      lines[#lines + 1] = line
    end
    self.sources[path] = lines
  end
  local line = self.sources[path][number] or ""
  if select(2, line:gsub("%f[%w_]function%f[^%w_]", "")) ~= 1 then
    return nil
  end
  return line:match("%f[%w_]function%s+([%w_.:]+)%s*%(")
    or line:match("%f[%w_]([%a_][%w_.]*)%s*=%s*function%s*%(")
end

---@param info debuginfo with the fields of "S", "f" and perhaps "n"
---@return perfbpf.Frame
function LuaNames:frame(info)
  self.exported = self.exported or find_exported()
  local name = self.exported[info.func]
  if not name and info.name ~= "?" then
    name = info.name
  end
  if info.what == "C" then
    return { kind = "lua", module = "[lua]", name = (name or "function") .. " [C]" }
  end
  local path = info.source:match("^@([^%z]*)$")
  if info.what == "main" then
    name = "main chunk"
  elseif path then
    name = self:defined_at(path, info.linedefined) or name
  end
  return {
    kind = "lua", module = "[lua]", file = path or info.short_src, line = info.linedefined,
    name = ("%s (%s:%d)"):format(name or "function", info.short_src, info.linedefined),
  }
end

return lua_names
