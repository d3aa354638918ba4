-- Text that a program has copied to other memory at the same address, as is done to get huge pages. It
-- keeps its file's names and unwind tables.
local Space = require "perfbpf.symbols.space"
local binaries = require "perfbpf.symbols.binaries"
local proc = require "perfbpf.system.proc"

local remapped = {}

local PT_LOAD, PF_X = 1, 1
local SMALLEST_PAGE = 4096
-- Segments that are aligned for huge pages lie up to this far apart.
local LARGEST_GAP = 4 << 20
-- A copy may differ from its file where it holds a breakpoint.
local COMPARED_BYTES, MOST_DIFFERENCES = 64, 8

---@class perfbpf.symbols.Process
---@field covered perfbpf.symbols.Space? files' code that other mappings have replaced
---@field is_surveyed boolean? it has been searched for text that was copied before we came

---@class perfbpf.symbols.Mapping
---@field is_loaded? boolean its file is known to be still loaded around the copy
---@field copy_of? table<perfbpf.symbols.Mapping, boolean> whether its bytes were last seen to be that one's

--- Whether memory is of a kind that text is copied to: anonymous, or a file that has no name any more.
---@param mapping perfbpf.symbols.Mapping
---@return boolean
function remapped.may_be_copy(mapping)
  return mapping.path == "[jit]" or mapping.name:find(" %(deleted%)$") ~= nil
end

--- Remembers a file's code that a new mapping hides.
---@param process perfbpf.symbols.Process
---@param hidden perfbpf.symbols.Mapping
function remapped.cover(process, hidden)
  -- One copy may replace another, as when it is first filled and then protected.
  local is_copy = remapped.may_be_copy(hidden) and not (hidden.binary and hidden.binary.elf)
  if hidden.path:find("^/") and not is_copy then
    process.covered = process.covered or Space.new()
    process.covered:put(hidden)
  end
end

--- The mapping that a segment of code would have, if that overlaps the copy.
---@param segment perfbpf.symbols.Segment?
---@param bias integer
---@param neighbour perfbpf.symbols.Mapping of the same file
---@param copy perfbpf.symbols.Mapping
---@return perfbpf.symbols.Mapping?
local function text_under(segment, bias, neighbour, copy)
  if not segment or segment.type ~= PT_LOAD or segment.flags & PF_X == 0 then
    return nil
  end
  local slack = segment.address % SMALLEST_PAGE
  local start, size = bias + segment.address - slack, segment.size + slack
  return start < copy.start + copy.size and copy.start < start + size and {
    start = start, size = size, offset = segment.offset - slack, is_code = true, is_loaded = true,
    name = neighbour.name, path = neighbour.path, inode = neighbour.inode, major = neighbour.major,
    minor = neighbour.minor, mapped_at = neighbour.mapped_at, binary = neighbour.binary,
  } or nil
end

--- Segments may share a page of the file, so each that the neighbour may be is tried.
---@param file perfbpf.symbols.Elf
---@param neighbour perfbpf.symbols.Mapping
---@param copy perfbpf.symbols.Mapping
---@return perfbpf.symbols.Mapping?
local function text_beside(file, neighbour, copy)
  local towards_copy = neighbour.start < copy.start and 1 or -1
  for index, segment in ipairs(file.segments) do
    if segment.type == PT_LOAD and (segment.flags & PF_X ~= 0) == neighbour.is_code
      and neighbour.offset < segment.offset + segment.size
      and segment.offset < neighbour.offset + neighbour.size then
      local bias = neighbour.start - neighbour.offset + segment.offset - segment.address
      local text = text_under(segment, bias, neighbour, copy)
        or text_under(file.segments[index + towards_copy], bias, neighbour, copy)
      if text then
        return text
      end
    end
  end
  return nil
end

---@param known perfbpf.symbols.Binaries
---@param process perfbpf.symbols.Process
---@param copy perfbpf.symbols.Mapping
---@param neighbour perfbpf.symbols.Mapping?
---@return boolean is_found
local function try_neighbour(known, process, copy, neighbour)
  if not neighbour or not neighbour.path:find("^/") or neighbour.is_shared
    or math.max(neighbour.start - copy.start - copy.size, copy.start - neighbour.start - neighbour.size)
      > LARGEST_GAP then
    return false
  end
  local file = known:get(neighbour, process).elf
  local text = file and text_beside(file, neighbour, copy)
  if text then
    remapped.cover(process, text)
  end
  return text ~= nil
end

--- Finds text that was copied before we came, by the file's other segments, which are still mapped.
---@param known perfbpf.symbols.Binaries
---@param process perfbpf.symbols.Process
---@param mappings perfbpf.symbols.Mapping[] all that may be accessed, in order
function remapped.survey(known, process, mappings)
  for index, copy in ipairs(mappings) do
    if copy.is_code and remapped.may_be_copy(copy)
      and not try_neighbour(known, process, copy, mappings[index - 1]) then
      try_neighbour(known, process, copy, mappings[index + 1])
    end
  end
end

--- Gives nil if the process has exited, or has yet to fill the memory.
---@param process perfbpf.symbols.Process
---@param original perfbpf.symbols.Mapping
---@param file perfbpf.symbols.Elf?
---@param address integer
---@return boolean?
local function has_same_bytes(process, original, file, address)
  address = address - address % COMPARED_BYTES
  local theirs = process.is_recorded and "" or proc.memory(process.pid, address, COMPARED_BYTES)
  local ours = file and file:read(address - original.start + original.offset, COMPARED_BYTES)
  if not (ours and theirs:find("[^%z]")) then
    return nil
  end
  local differences = 0
  for at = 1, COMPARED_BYTES do
    differences = differences + (theirs:byte(at) == ours:byte(at) and 0 or 1)
  end
  return differences <= MOST_DIFFERENCES
end

--- Whether a file is the process's program, or a library that the program is linked to.
---@param known perfbpf.symbols.Binaries
---@param process perfbpf.symbols.Process
---@param original perfbpf.symbols.Mapping
---@return boolean
local function is_never_unloaded(known, process, original)
  local program = process.first_file
  if not program or program.path == original.path then
    return program ~= nil
  end
  local file = binaries.file_of(known:get(program, process))
  local stem = original.path:match("([^/]*%.so)[^/]*$")
  return stem ~= nil and (file and file:section_bytes(".dynstr") or ""):find("\0" .. stem, 1, true) ~= nil
end

--- The mapping whose code a copy holds at an address. No record tells of an unmapping, so what looks like
--- a copy may be a JIT's code where a library once lay.
---@param known perfbpf.symbols.Binaries
---@param process perfbpf.symbols.Process
---@param copy perfbpf.symbols.Mapping
---@param address integer
---@return perfbpf.symbols.Mapping?
function remapped.original_of(known, process, copy, address)
  local original = process.covered and process.covered:at(address)
  if not original then
    return nil
  end
  local verdicts = copy.copy_of or {}
  copy.copy_of = verdicts
  if not verdicts[original] then
    local is_same = has_same_bytes(process, original, binaries.file_of(known:get(original, process)), address)
    if is_same ~= nil then
      verdicts[original] = is_same
    elseif verdicts[original] == nil then
      if original.is_loaded == nil then
        original.is_loaded = is_never_unloaded(known, process, original)
      end
      return original.is_loaded and original or nil
    end
  end
  return verdicts[original] and original or nil
end

return remapped
