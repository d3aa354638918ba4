-- Where a function's code came from, for messages, line information and listings.
local source = {}

local LONGEST_NAME = 40

--- The name that Lua's own messages give a chunk, but with a file's whole path.
---@param chunk string
---@return string
function source.file(chunk)
  if chunk:find("^[@=]") then
    return chunk:sub(2)
  end
  local start = chunk:match("[^\r\n]*"):sub(1, LONGEST_NAME)
  return ('[string "%s%s"]'):format(start, start == chunk and "" or "...")
end

---@param site perfbpf.compiler.Site
---@return string
function source.where(site)
  return ("%s:%s"):format(source.file(site.source), site.line > 0 and site.line or "?")
end

---@type table<function, perfbpf.compiler.Site>
local attributed = setmetatable({}, { __mode = "k" })

--- Has all of a library function's code count as one line of the script's, on whose behalf it runs.
---@param fn function
---@param site perfbpf.compiler.Site
---@return function fn
function source.attribute(fn, site)
  attributed[fn] = site
  return fn
end

---@param fn function?
---@return perfbpf.compiler.Site? site what `attribute` gave it
function source.attributed(fn)
  return attributed[fn]
end

--- Where a function counts as defined.
---@param fn function
---@return perfbpf.compiler.Site
function source.site_of(fn)
  local info = debug.getinfo(fn, "S")
  return attributed[fn] or { source = info.source, line = info.linedefined }
end

--- A script may have been read from a pipe, which must not be read again.
---@param path string
---@return string?
local function read_file(path)
  local stream <close> = not path:find("^/dev/") and not path:find("^/proc/") and io.open(path, "rb")
  return stream and stream:read("a") or nil
end

--- Gives a function that finds a line's text, or "" when the source is gone.
---@return fun(site: perfbpf.compiler.Site): string
function source.reader()
  local chunks = {}
  return function(site)
    local chunk, mark = chunks[site.source], site.source:sub(1, 1)
    if not chunk then
      local text = mark == "@" and read_file(site.source:sub(2))
        or mark ~= "@" and mark ~= "=" and site.source or ""
      chunk = { next_line = text:gmatch("[^\n]*") }
      chunks[site.source] = chunk
    end
    for line = #chunk + 1, site.line do
      chunk[line] = chunk.next_line() or ""
    end
    return (chunk[site.line] or ""):match("%S.*%f[%s\0]") or ""
  end
end

return source
