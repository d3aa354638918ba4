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

--- The functions of all loaded modules, by their shortest name, such as "string.rep".
---@return table<function, string>
local function find_exported()
  local names = {}
  for prefix, module in next, package and package.loaded or {} do
    for key, value in next, type(module) == "table" and type(prefix) == "string" and module or {} do
      if type(value) == "function" and type(key) == "string" then
        local name = prefix == "_G" and key or prefix .. "." .. key
        names[value] = names[value] and #names[value] <= #name and names[value] or name
      end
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
    local status, lines = core.stat(path), {}
    for line in (status and status.kind == "file" and file.read(path) or ""):gmatch("[^\n]*") do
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
  local name = self.exported[info.func] or info.name ~= "?" and info.name or nil
  if info.what == "C" then
    return { kind = "lua", module = "[lua]", name = (name or "function") .. " [C]" }
  end
  local path = info.source:match("^@([^%z]*)$")
  name = info.what == "main" and "main chunk" or path and self:defined_at(path, info.linedefined)
    or name or "function"
  return {
    kind = "lua", module = "[lua]", file = path or info.short_src, line = info.linedefined,
    name = ("%s (%s:%d)"):format(name, info.short_src, info.linedefined),
  }
end

return lua_names
