-- Where a USDT probe goes: each site that the file's notes list under its name.
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local numbers = require "perfbpf.util.numbers"
local suggest = require "perfbpf.util.suggest"

local usdt = {}

local PT_LOAD, PF_W = 1, 2

--- Turns "counter+8(%rip)" into a displacement from the site, which is where the probe's ip points.
--- A name that is missing or ambiguous stays, so that only reading that argument is refused.
---@param elf perfbpf.symbols.Elf
---@param note perfbpf.symbols.Usdt
---@return string
local function resolve_symbols(elf, note)
  return (note.arguments:gsub("@([%w_.+-]+)%(%%rip%)", function(sum)
    local displacement = -note.address
    for sign, term in sum:gmatch("([+-]?)([%w_.]+)") do
      local symbols = elf:symbols(term)
      local value = numbers.unsigned(term) or #symbols == 1 and symbols[1].address
      if not value then
        return nil
      end
      displacement = displacement + (sign == "-" and -value or value)
    end
    return ("@%d(%%rip)"):format(displacement)
  end))
end

--- The kernel sets a semaphore in the first writable mapping of its page of the file. lld lets two
--- segments share a page, and the first is writable until the program has been relocated.
---@param elf perfbpf.symbols.Elf
---@param offset integer the semaphore's
---@return boolean
local function is_shadowed(elf, offset)
  local page_start = offset & -core.page_size()
  for _, segment in ipairs(elf.segments) do
    local limit = segment.offset + segment.size
    if segment.type == PT_LOAD and segment.flags & PF_W ~= 0 and limit > page_start
      and limit <= offset then
      return true
    end
  end
  return false
end

--- DTrace writes gc-start for gc__start.
---@param name string
---@return string
function usdt.canonical(name)
  return (name:gsub("%-", "__"))
end

--- The note of a function that the linker dropped points at nothing.
---@param note perfbpf.symbols.Usdt
---@return boolean
function usdt.is_live(note)
  return note.offset ~= nil and note.address ~= 0
end

---@param path string
---@return nil, string, integer
function usdt.refuse_none(path)
  return nil, ("%s has no USDT probes; use a uprobe on a function"):format(path), errno.ENOENT
end

---@param elf perfbpf.symbols.Elf
---@param markers perfbpf.symbols.Usdt[] the live notes of one probe
---@param request perfbpf.event.Request
---@return perfbpf.event.Site[]?, string?, integer?
function usdt.sites_of(elf, markers, request)
  local sites, seen = {}, {}
  for _, note in ipairs(markers) do
    if note.semaphore and not note.semaphore_offset then
      return nil, "its semaphore is not in the file, so the kernel cannot set it", errno.ENOEXEC
    elseif not seen[note.offset] then
      seen[note.offset], request.provider, request.name = true, note.provider, note.name
      sites[#sites + 1] = {
        offset = note.offset, semaphore = note.semaphore_offset,
        arguments = resolve_symbols(elf, note),
      }
    end
  end
  if sites[1].semaphore and is_shadowed(elf, sites[1].semaphore) then
    request.notes[1] = ("the kernel cannot set the semaphore of '%s' in processes that start from "
      .. "now on, so it may not fire there; attach to a running one, or link %s with "
      .. "-z separate-loadable-segments"):format(request.name, elf.path)
  end
  return sites
end

--- The name is "PROVIDER:NAME", or "NAME" for any provider.
---@param elf perfbpf.symbols.Elf
---@param request perfbpf.event.Request
---@return perfbpf.event.Site[]?, string?, integer?
function usdt.find(elf, request)
  local wanted, markers, known = usdt.canonical(request.name), {}, {}
  for _, note in ipairs(elf:usdt()) do
    local full_name = note.provider .. ":" .. note.name
    known[full_name] = true
    local is_wanted = usdt.canonical(full_name) == wanted or usdt.canonical(note.name) == wanted
    markers[#markers + 1] = is_wanted and usdt.is_live(note) and note or nil
  end
  if markers[1] then
    return usdt.sites_of(elf, markers, request)
  elseif not next(known) then
    return usdt.refuse_none(elf.path)
  end
  return nil, ("%s has no USDT probe '%s'%s")
    :format(elf.path, request.name, suggest.hint(request.name, suggest.keys(known))), errno.ENOENT
end

return usdt
