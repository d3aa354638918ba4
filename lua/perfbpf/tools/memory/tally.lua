-- Adds samples up by region, variable, block, function, thread and level. They must come in order
-- of time with the changes to their process's mappings.
local binaries = require "perfbpf.symbols.binaries"
local demangle = require "perfbpf.symbols.demangle"
local levels = require "perfbpf.tools.memory.levels"
local regions = require "perfbpf.tools.memory.regions"
local timeline = require "perfbpf.tools.memory.timeline"

local tally = {}

---@class perfbpf.memory.RegionTotals
---@field region perfbpf.memory.Region as it last was
---@field binary perfbpf.symbols.Binary? whose variables lie in it
---@field timeline perfbpf.memory.Timeline
---@field unnamed { samples: integer } those in no variable

--- The samples of one program in one process.
---@class perfbpf.memory.Totals
---@field process perfbpf.symbols.Process
---@field regions table<string, perfbpf.memory.RegionTotals> by key
---@field variables table<string, { name: string, module: string, address: integer, samples: integer }>
---@field blocks table<integer, integer> by address over granularity
---@field functions table<perfbpf.symbols.Location, integer>
---@field kernel_ips table<integer, integer> by address, as naming them is slow and often not wanted
---@field threads table<integer, integer>
---@field package place perfbpf.memory.Spot the last one used
---@field package places table<integer, perfbpf.memory.Spot> by the start of their extent
---@field package version integer of the process's mappings, when those were found

---@class perfbpf.memory.Spot: perfbpf.memory.Place
---@field of_region perfbpf.memory.RegionTotals

---@class perfbpf.memory.Tally
---@field samples integer
---@field granularity integer
---@field began integer? the time of the first sample, unless it is set
---@field totals table<perfbpf.symbols.Process, perfbpf.memory.Totals>
---@field levels table<string, { samples: integer, timed: integer, cycles: integer }> by name
---@field private namer perfbpf.symbols.Namer
---@field private level_of table<integer, perfbpf.memory.Level> by data_src
---@field private slice integer the last one used
---@field private slice_end integer
local Tally = {}
Tally.__index = Tally

local NOWHERE = { start = 0, stop = 0 }

---@param namer perfbpf.symbols.Namer whose mappings go through `regions.assign`
---@param granularity integer
---@return perfbpf.memory.Tally
function tally.new(namer, granularity)
  return setmetatable({
    namer = namer, granularity = granularity, samples = 0, totals = {}, levels = {},
    level_of = {}, slice = 0, slice_end = 0,
  }, Tally)
end

--- The totals that samples of a process at a time go to.
---@param pid integer
---@param time integer
---@return perfbpf.memory.Totals
function Tally:enter(pid, time)
  self.began = self.began or time
  local elapsed = time - self.began
  if elapsed < self.slice or elapsed >= self.slice_end then
    self.slice = timeline.slice_of(math.max(elapsed, 0))
    self.slice_end = timeline.end_of(self.slice)
  end
  local process = self.namer.processes:get(pid)
  local totals = self.totals[process]
  if not totals then
    totals = {
      process = process, regions = {}, variables = {}, blocks = {}, functions = {}, kernel_ips = {},
      threads = {}, place = NOWHERE, places = {}, version = process.space.version,
    }
    self.totals[process] = totals
    self.namer.processes:name_of(pid) -- while /proc still has it
  end
  if totals.version ~= process.space.version then
    totals.place, totals.places, totals.version = NOWHERE, {}, process.space.version
  end
  return totals
end

---@private
---@param totals perfbpf.memory.Totals
---@param address integer
---@return perfbpf.memory.Spot
function Tally:find_place(totals, address)
  local _, extent = totals.process.space:at(address)
  local place = totals.places[extent] or NOWHERE
  if address >= place.start and address < place.stop then
    return place
  end
  place = regions.place_of(self.namer.processes, totals.process, address) --[[@as perfbpf.memory.Spot]]
  local of_region = totals.regions[place.region.key] or { timeline = {}, unnamed = { samples = 0 } }
  of_region.region, of_region.binary = place.region, place.binary or place.unread or of_region.binary
  place.of_region, totals.regions[place.region.key] = of_region, of_region
  totals.places[extent] = place
  return place
end

---@param totals perfbpf.memory.Totals
---@param place perfbpf.memory.Spot
---@param address integer
---@return { samples: integer }?
local function find_variable(totals, place, address)
  local binary = place.binary --[[@as perfbpf.symbols.Binary]]
  local name, start = binaries.variable_at(binary, address - place.bias)
  if not name then
    return nil
  end
  local key = binary.path .. "\0" .. start
  totals.variables[key] = totals.variables[key]
    or { name = demangle.full(name), module = binary.path, address = start + place.bias, samples = 0 }
  return totals.variables[key]
end

---@param of_region perfbpf.memory.RegionTotals
---@param variable { samples: integer }?
---@param slice integer
---@param count integer
local function charge(of_region, variable, slice, count)
  variable = variable or of_region.unnamed
  variable.samples = variable.samples + count
  of_region.timeline[slice] = (of_region.timeline[slice] or 0) + count
end

--- Gives an anonymous region's samples to the one that it has become.
---@param process perfbpf.symbols.Process
---@param old perfbpf.memory.Region
---@param new perfbpf.memory.Region
function Tally:carry_over(process, old, new)
  local by_key = self.totals[process] and self.totals[process].regions or {}
  local carried = by_key[old.key]
  by_key[old.key] = nil
  if carried and by_key[new.key] then
    for slice, count in pairs(carried.timeline) do
      charge(by_key[new.key], nil, slice, count)
    end
  elseif carried then
    by_key[new.key], carried.region = carried, new
  end
end

--- Counts samples by the memory that they touched.
---@param totals perfbpf.memory.Totals
---@param address integer
---@param count integer
function Tally:add_data(totals, address, count)
  local place = totals.place
  if address < place.start or address >= place.stop then
    place = self:find_place(totals, address)
    totals.place = place
  end
  local blocks, block = totals.blocks, address // self.granularity
  blocks[block] = (blocks[block] or 0) + count
  charge(place.of_region, place.binary and find_variable(totals, place, address), self.slice, count)
end

--- As `add_data`, for one address in each of some pages. Most lie in one place, and then only
--- their blocks differ.
---@param totals perfbpf.memory.Totals
---@param first integer
---@param stride integer
---@param counts integer[]
---@return integer sum
function Tally:add_pages(totals, first, stride, counts)
  local place, blocks, granularity, sum = totals.place, totals.blocks, self.granularity, 0
  local is_plain = not place.binary and first >= place.start and first + (#counts - 1) * stride < place.stop
  for index = 1, #counts do
    local count = counts[index]
    if count > 0 then
      local address = first + (index - 1) * stride
      sum = sum + count
      if is_plain then
        local block = address // granularity
        blocks[block] = (blocks[block] or 0) + count
      else
        self:add_data(totals, address, count)
      end
    end
  end
  if is_plain then
    charge(place.of_region, nil, self.slice, sum)
  end
  return sum
end

--- Counts the same samples by the thread and the code that took them.
---@param totals perfbpf.memory.Totals
---@param tid integer
---@param ip integer
---@param count integer
function Tally:add_code(totals, tid, ip, count)
  local namer, process, threads = self.namer, totals.process, totals.threads
  if not threads[tid] then
    namer.processes:name_of(tid) -- while /proc still has it
  end
  self.samples, threads[tid] = self.samples + count, (threads[tid] or 0) + count
  if ip < 0 then
    totals.kernel_ips[ip] = (totals.kernel_ips[ip] or 0) + count
    return
  end
  process.memo[ip] = process.memo[ip] or namer:user_location(process, ip)
  local location = process.memo[ip] or namer:discover_location(process, tid, ip)
  totals.functions[location] = (totals.functions[location] or 0) + count
end

---@param word integer a data_src
---@return perfbpf.memory.Level
function Tally:level(word)
  self.level_of[word] = self.level_of[word] or levels.of(word)
  return self.level_of[word]
end

---@param level perfbpf.memory.Level
---@param cycles integer 0 if the sample has no latency
function Tally:add_level(level, cycles)
  local sums = self.levels[level.name] or { samples = 0, timed = 0, cycles = 0 }
  self.levels[level.name], sums.samples = sums, sums.samples + 1
  sums.timed, sums.cycles = sums.timed + math.min(cycles, 1), sums.cycles + cycles
end

return tally
