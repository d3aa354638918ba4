-- Turns a finished tally into rows, in each of the ways that they can be asked for.
local timeline = require "perfbpf.tools.memory.timeline"

local rows = {}

--- The samples of one region, variable, function, thread, level or block.
---@class perfbpf.MemoryRow
---@field name string
---@field samples integer
---@field share number of all the samples, from 0 to 1
---@field pid integer? of its process; a level has none
---@field process string? that process's name
---@field address integer? where a block, a variable or an anonymous region starts
---@field size integer? of a block or an anonymous region, in bytes
---@field module string? the file that a variable or a function is in
---@field unnamed boolean? true for a row of all that has no name in a file, the heap and so on
---@field tid integer? of a thread
---@field latency number? a level's mean, in cycles, if its samples have one
---@field slices integer[]? a region's samples in each of 64 equal parts of the run

local SLICES = 64

---@class perfbpf.memory.Rows
---@field samples integer
---@field granularity integer
---@field has_levels boolean
---@field private totals table<perfbpf.symbols.Process, perfbpf.memory.Totals>
---@field private levels table<string, { samples: integer, timed: integer, cycles: integer }>
---@field private thread_names table<integer, string>
---@field elapsed integer nanoseconds
---@field private kernel perfbpf.tools.Namer? once the kernel's functions are wanted
local Rows = {}
Rows.__index = Rows

---@param tally perfbpf.memory.Tally
---@param thread_names table<integer, string>
---@param elapsed integer nanoseconds
---@param has_levels boolean
---@return perfbpf.memory.Rows
function rows.new(tally, thread_names, elapsed, has_levels)
  return setmetatable({
    samples = tally.samples, granularity = tally.granularity, totals = tally.totals, levels = tally.levels,
    thread_names = thread_names, elapsed = elapsed, has_levels = has_levels,
  }, Rows)
end

--- Gives the rows of one program in one process.
---@alias perfbpf.memory.RowMaker fun(whole: table, totals: perfbpf.memory.Totals, by: any): table[]

---@type table<string|integer, perfbpf.memory.RowMaker>
local OF_PROCESS = {}

function OF_PROCESS.region(whole, totals)
  local list = {}
  for _, row in pairs(totals.regions) do
    list[#list + 1] = {
      name = row.region.name, address = row.region.address, size = row.region.size,
      samples = timeline.total(row.timeline), slices = timeline.resample(row.timeline, whole.elapsed, SLICES),
    }
  end
  return list
end

function OF_PROCESS.symbol(_, totals)
  local list, of_kind = {}, {}
  for _, row in pairs(totals.variables) do
    list[#list + 1] = { name = row.name, samples = row.samples, address = row.address, module = row.module }
  end
  for _, row in pairs(totals.regions) do
    local kind = row.region.kind
    if row.unnamed.samples > 0 then
      list[#list + 1] = not of_kind[kind] and { name = kind, unnamed = true, samples = 0 } or nil
      of_kind[kind] = of_kind[kind] or list[#list]
      of_kind[kind].samples = of_kind[kind].samples + row.unnamed.samples
    end
  end
  return list
end

OF_PROCESS["function"] = function(whole, totals)
  local list, of_frame = {}, {}
  local function add(frame, samples)
    if not of_frame[frame] then
      of_frame[frame] = { name = frame.name, module = frame.module, unnamed = frame.unnamed, samples = 0 }
      list[#list + 1] = of_frame[frame]
    end
    of_frame[frame].samples = of_frame[frame].samples + samples
  end
  for location, samples in pairs(totals.functions) do
    add(location.frame, samples)
  end
  for address, samples in pairs(totals.in_kernel) do
    whole.kernel = whole.kernel or require("perfbpf.tools.profile.namer").new()
    add(whole.kernel:kernel_location(address).frame, samples)
  end
  return list
end

function OF_PROCESS.thread(whole, totals)
  local list = {}
  for tid, samples in pairs(totals.threads) do
    list[#list + 1] = { name = whole.thread_names[tid] or "[unknown]", tid = tid, samples = samples }
  end
  return list
end

function OF_PROCESS.block(whole, totals, size)
  local list, of_index, blocks_in_each = {}, {}, size // whole.granularity
  for block, samples in pairs(totals.blocks) do
    local index = block // blocks_in_each
    if not of_index[index] then
      local address = index * size
      of_index[index] = { name = ("0x%x"):format(address), address = address, size = size, samples = 0 }
      list[#list + 1] = of_index[index]
    end
    of_index[index].samples = of_index[index].samples + samples
  end
  return list
end

---@private
---@return perfbpf.MemoryRow[]
function Rows:of_levels()
  local list = {}
  for name, row in pairs(self.levels) do
    local latency = row.timed > 0 and row.cycles / row.timed or nil
    list[#list + 1] = { name = name, samples = row.samples, latency = latency }
  end
  return list
end

---@private
---@param by string|integer
---@return perfbpf.MemoryRow[]
function Rows:of_processes(by)
  local list, of_thread = {}, {}
  for process, totals in pairs(self.totals) do
    for _, row in ipairs((OF_PROCESS[by] or OF_PROCESS.block)(self, totals, by)) do
      row.pid, row.process = process.pid, process.name or self.thread_names[process.pid]
      -- A thread stays the same when it starts another program.
      local earlier = row.tid and of_thread[row.pid << 32 | row.tid]
      if earlier then
        earlier.samples = earlier.samples + row.samples
      else
        list[#list + 1] = row
      end
      if row.tid and not earlier then
        of_thread[row.pid << 32 | row.tid], row.process = row, self.thread_names[row.pid] or row.process
      end
    end
  end
  return list
end

---@param a perfbpf.MemoryRow
---@param b perfbpf.MemoryRow
---@return boolean
local function is_larger(a, b)
  if a.samples ~= b.samples then
    return a.samples > b.samples
  elseif a.pid ~= b.pid then
    return a.pid < b.pid
  elseif a.tid ~= b.tid then
    return a.tid < b.tid
  end
  return #a.name < #b.name or #a.name == #b.name and a.name < b.name
end

--- Fresh rows, the largest first.
---@param by string|integer
---@return perfbpf.MemoryRow[]
function Rows:by(by)
  local list = by == "level" and self:of_levels() or self:of_processes(by)
  for _, row in ipairs(list) do
    row.share = row.samples / self.samples
  end
  table.sort(list, is_larger)
  return list
end

--- The stripped files in which samples found no variable, or no function.
---@param by string "symbol" or "function"
---@return string[] paths the one with the most such samples first
---@return integer samples
function Rows:stripped(by)
  local of_path, paths, sum = {}, {}, 0
  local function add(binary, samples)
    if binary and binary.stripped and samples > 0 then
      paths[#paths + 1] = not of_path[binary.path] and binary.path or nil
      of_path[binary.path], sum = (of_path[binary.path] or 0) + samples, sum + samples
    end
  end
  for _, totals in pairs(self.totals) do
    if by == "symbol" then
      for _, row in pairs(totals.regions) do
        add(row.binary, row.unnamed.samples)
      end
    else
      for location, samples in pairs(totals.functions) do
        add(location.frame.unnamed and location.binary, samples)
      end
    end
  end
  table.sort(paths, function(a, b) return of_path[a] > of_path[b] end)
  return paths, sum
end

return rows
