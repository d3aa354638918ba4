-- Names for Lua's functions, which have none of their own.
local core = require "perfbpf.native"
local file = require "perfbpf.system.file"

local lua_names = {}

---@class perfbpf.tools.LuaNames
---@field sources table<string, string[]> the lines of each chunk, by its `source`
---@field frames table<string, perfbpf.Frame> of the functions that their place alone identifies
---@field uses table<string, integer> how many functions have each name
---@field exported table<function, string>?
local LuaNames = {}
LuaNames.__index = LuaNames

---@return perfbpf.tools.LuaNames
function lua_names.new()
  return setmetatable({ sources = {}, frames = {}, uses = {} }, LuaNames)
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

--- The line on which a function begins, if no other does.
---@private
---@param info debuginfo
---@param path string? of its file
---@return string?
function LuaNames:own_line(info, path)
  if not self.sources[info.source] then
    local status = path and core.stat(path)
    local source = path and status and status.kind == "file" and file.read(path)
      or info.source:match("^[^@=].*")
    local lines = {}
    for line in (source or ""):gmatch("[^\n]*") do
      lines[#lines + 1] = line
    end
    self.sources[info.source] = lines
  end
  local line = self.sources[info.source][info.linedefined] or ""
  return select(2, line:gsub("%f[%w_]function%f[^%w_]", "")) == 1 and line or nil
end

--- The name in a function's definition. It beats a call site's, which may be `callback` or absent.
---@param line string
---@return string?
local function defined_in(line)
  return line:match("%f[%w_]function%s+([%w_.:]+)%s*%(")
    or line:match("%f[%w_]([%a_][%w_.]*)%s*=%s*function%s*%(")
end

--- Functions that share a line and a name are numbered, or folded stacks would join them.
---@private
---@param name string
---@param info debuginfo
---@return string
function LuaNames:label(name, info)
  local label = ("%s (%s:%d)"):format(name, info.short_src, info.linedefined)
  self.uses[label] = (self.uses[label] or 0) + 1
  if self.uses[label] == 1 then
    return label
  end
  return ("%s #%d (%s:%d)"):format(name, self.uses[label], info.short_src, info.linedefined)
end

--- Takes each function once. The copies that loading a chunk again makes share a frame, where the
--- source shows that they are one.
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
  local line = self:own_line(info, path)
  local place = (line or info.what == "main") and info.linedefined .. ":" .. info.source
  name = info.what == "main" and "main chunk" or line and defined_in(line) or name or "function"
  local frame = self.frames[place] or {
    kind = "lua", module = "[lua]", file = path or info.short_src, line = info.linedefined,
    name = self:label(name, info),
  }
  if place then
    self.frames[place] = frame
  end
  return frame
end

return lua_names
