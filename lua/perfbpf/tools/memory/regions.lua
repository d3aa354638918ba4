-- Names the memory at an address: its region, and the loaded file whose variables lie there.
local proc = require "perfbpf.system.proc"
local processes = require "perfbpf.symbols.processes"
local text = require "perfbpf.util.text"

local regions = {}

--- What a programmer would call one piece of memory. It may be several mappings, side by side or
--- one after another.
---@class perfbpf.memory.Region
---@field key string the same for all of them
---@field name string
---@field kind string what stands for it among variables, such as "[heap]"
---@field address integer? of anonymous memory
---@field size integer?
---@field is_reservation boolean? it was mapped with no access, to be opened up in parts

---@class perfbpf.symbols.Mapping
---@field region? perfbpf.memory.Region
---@field stands_alone? boolean the kernel chose its place, so it is no file's .bss

--- A stretch of addresses that all mean the same.
---@class perfbpf.memory.Place
---@field start integer
---@field stop integer
---@field region perfbpf.memory.Region
---@field binary perfbpf.symbols.Binary? whose variables lie here
---@field unread perfbpf.symbols.Binary? whose variables may lie here, but which cannot be read
---@field bias integer? what the loader added to that file's addresses

-- Faults grow a stack, and come before the record of its growth. The kernel keeps at least this
-- much free below it.
local STACK_ROOM = 128 << 20
-- How many mappings and gaps may lie between a file's code and its variables.
local MOST_NEIGHBOURS = 10

local HIDDEN_FILES = {
  ["/dev/zero (deleted)"] = "shared anonymous", ["/anon_hugepage (deleted)"] = "anonymous huge pages",
}

---@param name string
---@return perfbpf.memory.Region
local function named(name)
  return { key = name, name = name, kind = name:match("^%[.*%]$") or ("[%s]"):format(text.base_name(name)) }
end

local KERNEL = named("[kernel]")
regions.UNKNOWN = named("[unknown]")

---@param mapping perfbpf.symbols.Mapping
---@return boolean
local function is_anonymous(mapping)
  return mapping.name == "//anon" or mapping.name == ""
end

---@param mapping perfbpf.symbols.Mapping
---@param noun string? if it is not plain anonymous memory
---@return perfbpf.memory.Region
local function anonymous(mapping, noun)
  noun = noun or "anonymous"
  local name = ("[%s, %d KiB at %x]"):format(noun, mapping.size // 1024, mapping.start)
  return {
    key = name, name = name, kind = "[" .. noun .. "]", address = mapping.start, size = mapping.size,
    is_reservation = mapping.is_reserved,
  }
end

--- Files may share a name, as do all the hidden ones behind shared anonymous memory.
---@param mapping perfbpf.symbols.Mapping
---@return perfbpf.memory.Region
local function of_file(mapping)
  local noun = HIDDEN_FILES[mapping.name]
  local region = noun and anonymous(mapping, noun) or named((proc.unmarked(mapping.name)))
  region.key = noun and region.key or region.name .. "\0" .. mapping.inode
  return region
end

--- Gives a new mapping its region, before it is added to its process.
---@param process perfbpf.symbols.Process
---@param mapping perfbpf.symbols.Mapping
function regions.assign(process, mapping)
  if mapping.region then
    return
  end
  local old = process.space:at(mapping.start)
  local former = old and old.region or regions.UNKNOWN
  if not is_anonymous(mapping) then
    local is_same_file = old and old.inode == mapping.inode and old.name == mapping.name
    mapping.region = is_same_file and former or of_file(mapping)
    -- The kernel calls the heap anonymous until it has grown once.
    if mapping.name == "[heap]" and old and old.start == mapping.start then
      mapping.region.key = former.key
    end
  elseif former.is_reservation and mapping.start + mapping.size <= former.address + former.size then
    mapping.region = former
  else
    mapping.region = anonymous(mapping)
  end
end

--- A copy of a mapping at another place.
---@param mapping perfbpf.symbols.Mapping
---@param from integer an address in it
---@param to integer where that comes to lie
---@param size integer
---@return perfbpf.symbols.Mapping
local function relocated(mapping, from, to, size)
  return {
    start = to, size = size, offset = mapping.offset + from - mapping.start, inode = mapping.inode,
    name = mapping.name, is_code = mapping.is_code, is_reserved = mapping.is_reserved, major = mapping.major,
    minor = mapping.minor, mapped_at = mapping.mapped_at,
  }
end

--- Adds what lies of a mapping between two addresses.
---@param known perfbpf.symbols.Processes
---@param process perfbpf.symbols.Process
---@param mapping perfbpf.symbols.Mapping
---@param low integer
---@param high integer
local function map_part(known, process, mapping, low, high)
  local start, stop = math.max(mapping.start, low), math.min(mapping.start + mapping.size, high)
  if start < stop then
    known:map(process, relocated(mapping, start, start, stop - start))
  end
end

--- Takes the kernel's record of a mapping, where `regions.allocate` hears of each mmap too. Known
--- anonymous memory then keeps its region; what exec or brk made lies at an end of the record.
---@param known perfbpf.symbols.Processes
---@param record table
function regions.add_unjoined(known, record)
  local process, mapping = known:get(record.pid), processes.mapping_in(record)
  if mapping.is_code or not is_anonymous(mapping) then
    return known:map(process, mapping)
  end
  for _, address in ipairs { mapping.start, mapping.start + mapping.size - 1 } do
    local old, start, stop = process.space:at(address)
    if not (old and is_anonymous(old)) then
      map_part(known, process, mapping, start, stop)
    end
  end
end

--- Follows an mmap. It makes a region of its own, unless it opens up part of a reservation.
---@param known perfbpf.symbols.Processes
---@param process perfbpf.symbols.Process
---@param call perfbpf.memory.Call
function regions.allocate(known, process, call)
  local mapping = {
    start = call.start, size = call.size, offset = 0, inode = 0, name = "//anon", is_code = false,
    is_reserved = call.is_reserved,
  }
  if not call.is_fixed then
    mapping.region, mapping.stands_alone = anonymous(mapping), true
  end
  known:map(process, mapping)
end

--- Follows an mremap.
---@param known perfbpf.symbols.Processes
---@param process perfbpf.symbols.Process
---@param call perfbpf.memory.Call
---@return perfbpf.memory.Region? old if it is anonymous, and all of it has moved
---@return perfbpf.memory.Region? new
function regions.move(known, process, call)
  local old = process.space:at(call.from)
  if not old then
    return nil
  end
  local new = relocated(old, call.from, call.start, call.size)
  new.region = is_anonymous(old) and anonymous(new) or old.region
  known:map(process, new)
  local is_whole = old.region.address == call.from and old.region.size == call.from_size
  if is_whole and is_anonymous(old) then
    return old.region, new.region
  end
  return nil, new.region
end

--- Asks /proc about an address that no record told of. It may know of later mappings, so only the
--- gap is filled in.
---@param known perfbpf.symbols.Processes
---@param process perfbpf.symbols.Process
---@param address integer
local function discover(known, process, address)
  local _, gap_start, gap_stop = process.space:at(address)
  for _, mapping in ipairs(processes.mappings_of(process.pid, false) or {}) do
    map_part(known, process, mapping, gap_start, gap_stop)
  end
end

--- Goes from one mapping to the next until it finds code from the same file. Downwards, that is the
--- first file on the way, as .bss is anonymous. Between a file's segments may lie gaps, or other memory.
---@param space perfbpf.symbols.Space
---@param address integer
---@param downwards boolean
---@return perfbpf.symbols.Mapping?
local function find_code(space, address, downwards)
  local inode
  for _ = 1, MOST_NEIGHBOURS do
    local mapping, start, stop = space:at(address)
    if not inode and mapping and mapping.inode ~= 0 then
      inode = mapping.inode
    end
    if mapping and mapping.inode == inode and mapping.is_code then
      return mapping
    elseif not inode and not (mapping and downwards) then
      return nil
    end
    address = downwards and start - 1 or stop
  end
  return nil
end

--- Narrows a place to what is the loaded file's, or to what lies beyond that.
---@param known perfbpf.symbols.Processes
---@param process perfbpf.symbols.Process
---@param mapping perfbpf.symbols.Mapping
---@param address integer
---@param place perfbpf.memory.Place
local function find_variables(known, process, mapping, address, place)
  local code = find_code(process.space, address, true) or find_code(process.space, address, false)
  local binary = code and known.binaries:get(code, process)
  if binary and binary.problem then
    place.unread = binary
    return
  end
  local loaded = code and binary and binary.elf:placement(code.start, code.offset)
  if not (code and loaded) then
    return
  end
  local is_bss = mapping.inode == 0
  local starts_before_bss = is_bss and mapping.start < loaded.zeros
  if starts_before_bss or address < loaded.start then
    return
  elseif address >= loaded.stop then
    -- The kernel joins .bss to any anonymous memory that follows it.
    place.start = math.max(place.start, loaded.stop)
    return
  end
  place.binary, place.bias, place.stop = binary, loaded.bias, math.min(place.stop, loaded.stop)
  if is_bss then
    place.region = named(code.region.name .. " (bss)")
    place.region.kind = code.region.kind
  end
end

---@param known perfbpf.symbols.Processes
---@param process perfbpf.symbols.Process
---@param address integer
---@return perfbpf.memory.Place
function regions.place_of(known, process, address)
  if address < 0 then
    return { start = math.mininteger, stop = 0, region = KERNEL }
  end
  local mapping, start, stop = process.space:at(address)
  if not mapping then
    local above = process.space:at(stop)
    if above and above.name == "[stack]" and stop - address <= STACK_ROOM then
      return { start = address, stop = stop, region = above.region }
    end
    known.ration(function() discover(known, process, address) end)
    mapping, start, stop = process.space:at(address)
  end
  if not mapping then
    return { start = address, stop = address + 1, region = regions.UNKNOWN }
  end
  local place = { start = start, stop = stop, region = mapping.region }
  if not mapping.stands_alone then
    find_variables(known, process, mapping, address, place)
  end
  return place
end

return regions
