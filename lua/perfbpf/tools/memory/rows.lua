-- Turns a finished tally into rows, in each of the ways that they can be asked for.
local nameless = require "perfbpf.symbols.nameless"
local timeline = require "perfbpf.tools.memory.timeline"

local rows = {}

--- The samples of one region, variable, function, thread, level or block.
---@class perfbpf.MemoryRow
---@field name string
---@field samples integer
---@field share number the row's fraction of all the samples, from 0 to 1
---@field pid integer? the process that the samples are from; nil in rows by "level"
---@field process string? that process's name
---@field address integer? where a block, a variable or an anonymous region starts
---@field size integer? the size of a block or an anonymous region, in bytes
---@field module string? the file that a variable or a function is in
---@field unnamed boolean? true for a row that collects what no symbol names, such as `[heap]` or
--- `[libc.so.6]`
---@field tid integer? in rows by "thread"
---@field latency number? in rows by "level": the mean latency in cycles, if the samples report it
---@field slices integer[]? in rows by "region": the samples in each of 64 equal parts of the run

local SLICES = 64

---@class perfbpf.memory.Rows
---@field samples integer
---@field granularity integer
---@field has_levels boolean
---@field private totals table<perfbpf.symbols.Process, perfbpf.memory.Totals>
---@field private levels table<string, { samples: integer, timed: integer, cycles: integer }>
---@field private namer perfbpf.symbols.Namer
---@field elapsed integer nanoseconds
local Rows = {}
Rows.__index = Rows

---@param tally perfbpf.memory.Tally
---@param namer perfbpf.symbols.Namer
---@param elapsed integer nanoseconds
---@param has_levels boolean
---@return perfbpf.memory.Rows
function rows.new(tally, namer, elapsed, has_levels)
  return setmetatable({
    samples = tally.samples, granularity = tally.granularity, totals = tally.totals, levels = tally.levels,
    namer = namer, elapsed = elapsed, has_levels = has_levels,
  }, Rows)
end

--- Gives the rows of one program in one process.
---@alias perfbpf.memory.RowMaker fun(whole: table, totals: perfbpf.memory.Totals, by: any): table[]

---@type table<string|integer, perfbpf.memory.RowMaker>
local OF_PROCESS = {}

function OF_PROCESS.region(whole, totals)
  local list = {}
  for _, sums in pairs(totals.regions) do
    list[#list + 1] = {
      name = sums.region.name, address = sums.region.address, size = sums.region.size,
      samples = timeline.total(sums.timeline),
      slices = timeline.resample(sums.timeline, whole.elapsed, SLICES),
    }
  end
  return list
end

function OF_PROCESS.symbol(_, totals)
  local list, unnamed = {}, {}
  for _, found in pairs(totals.variables) do
    list[#list + 1] =
      { name = found.name, samples = found.samples, address = found.address, module = found.module }
  end
  for _, sums in pairs(totals.regions) do
    unnamed[sums.region.kind] = (unnamed[sums.region.kind] or 0) + sums.unnamed.samples
  end
  for kind, samples in pairs(unnamed) do
    if samples > 0 then
      list[#list + 1] = { name = kind, unnamed = true, samples = samples }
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
  for address, samples in pairs(totals.kernel_ips) do
    add((whole.namer.in_kernel[address] or whole.namer:kernel_location(address)).frame, samples)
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

--- A thread stays the same when it starts another program.
---@private
---@return perfbpf.MemoryRow[]
function Rows:of_threads()
  local list, of_ids, names = {}, {}, self.namer.processes.thread_names
  for process, totals in pairs(self.totals) do
    for tid, samples in pairs(totals.threads) do
      local pid = process.pid
      local ids = pid << 32 | tid
      if not of_ids[ids] then
        of_ids[ids] = {
          name = names[tid] or "[unknown]", tid = tid, pid = pid, process = names[pid] or process.name,
          samples = 0,
        }
        list[#list + 1] = of_ids[ids]
      end
      of_ids[ids].samples = of_ids[ids].samples + samples
    end
  end
  return list
end

---@private
---@param by string|integer
---@return perfbpf.MemoryRow[]
function Rows:of_processes(by)
  local list = {}
  for process, totals in pairs(self.totals) do
    for _, row in ipairs((OF_PROCESS[by] or OF_PROCESS.block)(self, totals, by)) do
      row.pid, row.process = process.pid, process.name or self.namer.processes.thread_names[process.pid]
      list[#list + 1] = row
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

---@private
---@return string[]
function Rows:on_nameless_functions()
  local samples_at = {}
  for _, totals in pairs(self.totals) do
    for location, samples in pairs(totals.functions) do
      samples_at[location] = (samples_at[location] or 0) + samples
    end
  end
  return nameless.functions(samples_at, self.samples, self.namer)
end

---@private
---@param variables perfbpf.MemoryRow[]
---@return string[]
function Rows:on_nameless_variables(variables)
  local samples_in = {}
  for _, totals in pairs(self.totals) do
    for _, sums in pairs(totals.regions) do
      if sums.binary then
        samples_in[sums.binary] = (samples_in[sums.binary] or 0) + sums.unnamed.samples
      end
    end
  end
  return nameless.variables(samples_in, self.samples, variables)
end

--- Fresh rows, the largest first.
---@param by string|integer
---@return perfbpf.MemoryRow[] rows
---@return string[] caveats why some of them have no name
function Rows:by(by)
  local list
  if by == "level" then
    list = self:of_levels()
  elseif by == "thread" then
    list = self:of_threads()
  else
    list = self:of_processes(by)
  end
  for _, row in ipairs(list) do
    row.share = row.samples / self.samples
  end
  table.sort(list, is_larger)
  if by == "function" then
    return list, self:on_nameless_functions()
  elseif by == "symbol" then
    return list, self:on_nameless_variables(list)
  end
  return list, {}
end

return rows
