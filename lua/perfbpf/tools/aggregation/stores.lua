-- The maps in which the kernel adds up one layout of an aggregation's keys, and the code that does it.
--
-- Keyed maps are shared by the CPUs and added to atomically: a per-CPU hash of the same room takes some
-- thirty times as long to make. With no keys every hit would meet at one entry, so those maps are per CPU.
local buckets = require "perfbpf.tools.aggregation.buckets"
local k = require "perfbpf.compiler.k"
local map_entries = require "perfbpf.bpf.map_entries"

local stores = {}

--- How one kind of aggregation is kept.
---@class perfbpf.tools.Store
---@field maps fun(key_size: integer, settings: perfbpf.tools.Settings): perfbpf.MapOptions[] 0 for no keys
---@field add function runs in the kernel, with the arguments of `add_to_histogram` and its own maps
---@field read fun(maps: perfbpf.Map[], take: function, visit: fun(key: string, value: any))

local WORD = 8
local MIN, ult = math.mininteger, math.ult
--- A key has this many powers of two on average before the room for cells runs out.
local CELLS_FOR_A_KEY, SPARE_CELLS = 12, 1024

---@param size integer
---@return string
local function bytes(size)
  return ("byte[%d]"):format(size)
end

---@type perfbpf.tools.Store
stores.sum = {
  maps = function(key_size, settings)
    if key_size == 0 then
      return { { name = "pb_sum", type = "percpu_array", key = "u32", value = "s64", max_entries = 1 } }
    end
    local key = bytes(key_size)
    return { { name = "pb_sums", type = "hash", key = key, value = "s64", max_entries = settings.max_keys } }
  end,
  add = function(key, _, amount, _, sums)
    return sums:add(key, amount)
  end,
  read = function(maps, take, visit)
    for key, values in take(maps[1]) do
      visit(maps[1].per_cpu and "" or key, map_entries.total(maps[1], values))
    end
  end,
}
stores.count = stores.sum

-- The extremes are kept so that both only grow, as unsigned numbers, and an entry of zeros has seen nothing.
local EXTREMES = { { "low", "u64" }, { "high", "u64" } }
local CELL = {
  EXTREMES[1], EXTREMES[2], { "sum", "s64" }, { "counts", ("u64[%d]"):format(buckets.FINE_IN_CELL) },
}

---@param entry table
---@param low integer
---@param high integer
local function widen(entry, low, high)
  if ult(entry.low, low) then
    entry.low = low
  end
  if ult(entry.high, high) then
    entry.high = high
  end
end

--- Linux 5.10 cannot compare and swap, so the true extremes are kept for each CPU. A cell's own only spare
--- most runs that second lookup: a race can leave them too narrow, which does no harm.
---@param key any the keys' bytes; 0 if there are none
---@param with_cell table the same, and a word for the cell's number
---@param value integer
---@param steps perfbpf.tools.Steps?
---@param cells any
---@param extremes any
---@return boolean added
local function add_to_histogram(key, with_cell, value, steps, cells, extremes)
  local number, slot = buckets.locate(value, steps)
  with_cell.cell = number
  local cell, high = cells:get(with_cell), value ~ MIN
  if not cell or ult(cell.high, high) or ult(cell.low, ~high) then
    local ends = extremes:ensure(key)
    cell = ends and cells:ensure(with_cell)
    if not cell then
      return false
    end
    widen(ends, ~high, high)
    widen(cell, ~high, high)
  end
  k.add(cell, "sum", value)
  k.add(cell.counts, slot, 1)
  return true
end

---@param maps perfbpf.Map[]
---@param take fun(map: perfbpf.Map): function
---@param visit fun(key: string, tally: perfbpf.tools.Tally)
local function read_histograms(maps, take, visit)
  local tallies = {}
  for whole, values in take(maps[1]) do
    local key, cell = whole:sub(1, -WORD - 1), map_entries.total(maps[1], values)
    local tally = tallies[key] or { sum = 0, counts = {} }
    tally.sum = tally.sum + cell.sum
    for slot, count in ipairs(cell.counts) do
      tally.counts[buckets.place(("j"):unpack(whole, -WORD), slot)] = count > 0 and count or nil
    end
    tallies[key] = next(tally.counts) and tally or nil
  end
  -- Read last, they cover all that the cells had counted.
  for key, by_cpu in take(maps[2]) do
    key = type(key) == "string" and key or ""
    local tally, ends = tallies[key], { low = 0, high = 0 }
    for _, each in pairs(by_cpu) do
      widen(ends, each.low, each.high)
    end
    if tally then
      tally.min, tally.max = ~ends.low ~ MIN, ends.high ~ MIN
      visit(key, tally)
    end
  end
end

---@type perfbpf.tools.Store
stores.hist = {
  maps = function(key_size, settings)
    local linear, cell_key = settings.steps and buckets.count(settings.steps) + 2 or 0, bytes(key_size + WORD)
    if key_size == 0 then
      local for_one = buckets.GROUPS + linear
      return {
        { name = "pb_cells", type = "percpu_hash", key = cell_key, value = CELL, max_entries = for_one },
        { name = "pb_extremes", type = "percpu_array", key = "u32", value = EXTREMES, max_entries = 1 },
      }
    end
    local room = settings.max_keys * CELLS_FOR_A_KEY + SPARE_CELLS + linear * math.min(settings.max_keys, 32)
    return {
      { name = "pb_cells", type = "hash", key = cell_key, value = CELL, max_entries = room },
      {
        name = "pb_extremes", type = "percpu_hash", key = bytes(key_size), value = EXTREMES,
        max_entries = settings.max_keys,
      },
    }
  end,
  add = add_to_histogram,
  read = read_histograms,
}

return stores
