-- The source lines and inlined calls at a finished profile's addresses.
--
-- Reading DWARF is slow, and printing needs none. But a file may be gone by the time that its calls
-- are asked for, and a profile holds nothing open. So small files are copied and wait; large ones are
-- read at once.
local binaries = require "perfbpf.symbols.binaries"
local core = require "perfbpf.native"
local dwarf = require "perfbpf.symbols.dwarf"
local notes = require "perfbpf.util.notes"
local shelf = require "perfbpf.symbols.shelf"

local source_lines = {}

local MOST_BYTES_COPIED = 16 << 20

--- One function's part in a location: the line at which it runs, or calls the next.
---@class perfbpf.tools.SourceLine
---@field frame perfbpf.Frame
---@field file string?
---@field line integer?

---@class perfbpf.tools.SourceLines
---@field private inline boolean
---@field private notes string[]
---@field private addresses table<perfbpf.symbols.Binary, integer[]> of the binaries that are still unread
---@field private copies table<perfbpf.symbols.Binary, perfbpf.symbols.Dwarf>
---@field private positions table<perfbpf.symbols.Binary, table<integer, perfbpf.symbols.Position>>
---@field private inlined table<string, perfbpf.Frame> by module and name
---@field private frame_of table<string[], perfbpf.Frame> by a call's names
local SourceLines = {}
SourceLines.__index = SourceLines

---@param tree perfbpf.tools.SampleTree
---@return table<perfbpf.symbols.Binary, integer[]>
local function addresses_by_binary(tree)
  local addresses, seen = {}, {}
  for node = 1, tree.size do
    local location = tree.location[node]
    local binary = location.binary
    if binary and not seen[location] then
      seen[location], addresses[binary] = true, addresses[binary] or {}
      table.insert(addresses[binary], location.address)
    end
  end
  return addresses
end

---@private
---@param binary perfbpf.symbols.Binary
---@param found perfbpf.symbols.Dwarf?
function SourceLines:read(binary, found)
  local addresses, by_address = self.addresses[binary], {}
  self.positions[binary], self.addresses[binary], self.copies[binary] = by_address, nil, nil
  if not found then
    return
  end
  local has_libdw, reason = core.has_libdw()
  if not has_libdw then
    return notes.add(self.notes, "native code has no lines and no inlined calls: " .. reason)
  end
  table.sort(addresses, math.ult)
  local positions, problem = found:positions(addresses, self.inline)
  for index, address in ipairs(addresses) do
    by_address[address] = positions[index]
  end
  if problem then
    notes.add(self.notes, ("lines or inlined calls are missing for %s: %s"):format(binary.path, problem))
  end
end

---@private
---@param gone perfbpf.symbols.Binary[]
function SourceLines:note_gone(gone)
  local first, count = nil, 0
  for _, binary in ipairs(gone) do
    if not binary.problem and not binary.stripped then
      first, count = first or binary.path, count + 1
    end
  end
  if first then
    notes.add(self.notes, ("lines and inlined calls are unknown for %s%s, deleted or changed before they "
      .. "were read; leave files in place for longer"):format(first, count > 1 and " and others" or ""))
  end
end

--- Reads or copies all the DWARF that there is.
---@private
function SourceLines:secure()
  local room, gone = MOST_BYTES_COPIED, {}
  for binary in pairs(self.addresses) do
    local file = binaries.file_of(binary)
    local found <close> = file and dwarf.of(file)
    if found and found.size <= room then
      self.copies[binary], room = found:copy(), room - found.size
    else
      self:read(binary, found)
    end
    gone[#gone + 1] = not file and binary or nil
  end
  self:note_gone(gone)
end

--- Must be called while the run's files are open.
---@param tree perfbpf.tools.SampleTree
---@param list string[] for notes
---@param inline boolean if not, files are opened again when lines are asked for
---@return perfbpf.tools.SourceLines
function source_lines.new(tree, list, inline)
  local self = setmetatable({
    inline = inline, notes = list, addresses = addresses_by_binary(tree), copies = {}, positions = {},
    inlined = {}, frame_of = {},
  }, SourceLines)
  if inline then
    self:secure()
  end
  return self
end

---@private
---@param binary perfbpf.symbols.Binary
function SourceLines:read_late(binary)
  if self.copies[binary] then
    return self:read(binary, self.copies[binary])
  end
  local files <close> = shelf.new()
  local file = binaries.file_of(binary, files)
  local found <close> = file and dwarf.of(file)
  self:read(binary, found)
  if not file then
    self:note_gone { binary }
  end
end

---@private
---@param call perfbpf.symbols.InlinedCall
---@param module string
---@return perfbpf.Frame
function SourceLines:inlined_frame(call, module)
  if not self.frame_of[call.names] then
    local name = dwarf.name_of(call)
    local key = module .. "\0" .. name
    self.inlined[key] = self.inlined[key] or { kind = "user", module = module, name = name, inlined = true }
    self.frame_of[call.names] = self.inlined[key]
  end
  return self.frame_of[call.names]
end

--- The functions at a location, from the innermost inlined one out to the real one.
---@param location perfbpf.symbols.Location
---@return perfbpf.tools.SourceLine[]
function SourceLines:at(location)
  local binary, list = location.binary, {}
  if binary and not self.positions[binary] then
    self:read_late(binary)
  end
  local position = binary and self.positions[binary][location.address] or {}
  while binary and position.within do
    local frame = self:inlined_frame(position.within, binary.path)
    list[#list + 1], position = { frame = frame, file = position.file, line = position.line }, position.within
  end
  list[#list + 1] = { frame = location.frame, file = position.file, line = position.line }
  return list
end

--- The real function at a location, then the inlined ones inwards.
---@param location perfbpf.symbols.Location
---@return perfbpf.Frame[]
function SourceLines:frames_at(location)
  if not self.inline then
    return { location.frame }
  end
  local list, frames = self:at(location), {}
  for index = #list, 1, -1 do
    frames[#frames + 1] = list[index].frame
  end
  return frames
end

return source_lines
