-- Source lines for a finished profile. Reading DWARF is slow, so it waits until they are asked
-- for, and opens the files again.
local elf = require "perfbpf.symbols.elf"

local lines = {}

---@class perfbpf.tools.Lines
---@field wanted boolean
---@field debug_directories string[]?
---@field files table<perfbpf.symbols.Binary, perfbpf.symbols.Elf|false>
local Lines = {}
Lines.__index = Lines

---@param wanted boolean whether to look up native code
---@param debug_directories string[]?
---@return perfbpf.tools.Lines
function lines.new(wanted, debug_directories)
  return setmetatable({ wanted = wanted, debug_directories = debug_directories, files = {} }, Lines)
end

--- Only the same build id shows that the path still holds the file that was profiled.
---@param binary perfbpf.symbols.Binary
---@return perfbpf.symbols.Elf|false
function Lines:reopen(binary)
  local file = binary.elf.build_id and binary.path:find("^/")
    and elf.open(binary.path, { debug_directories = self.debug_directories })
  if file and file.build_id ~= binary.elf.build_id then
    file:close()
    return false
  end
  return file or false
end

---@param location perfbpf.symbols.Location
---@return string? file
---@return integer? line
function Lines:of(location)
  local binary = location.binary
  if not binary or not self.wanted then
    return location.frame.file, location.frame.line
  elseif self.files[binary] == nil then
    self.files[binary] = self:reopen(binary)
  end
  local file = self.files[binary]
  if file then
    return file:source_line(location.address --[[@as integer]])
  end
  return nil
end

function Lines:__close()
  for _, file in pairs(self.files) do
    if file then
      file:close()
    end
  end
end

return lines
