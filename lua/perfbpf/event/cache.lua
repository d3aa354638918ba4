-- Generic cache events: a cache, then an operation and a result in either order, both optional.
local abi = require "perfbpf.event.abi"

local cache = {}

local LOAD, STORE = abi.CACHE_OPERATION.read, abi.CACHE_OPERATION.write
local PREFETCH = abi.CACHE_OPERATION.prefetch
local ACCESS, MISS = abi.CACHE_RESULT.access, abi.CACHE_RESULT.miss

-- In the kernel's order. `lacks` holds the operations that make no sense for that cache.
local CACHES = {
  { "L1-dcache", "l1-d", "l1d", "l1-data", what = "Level 1 data cache", lacks = {} },
  { "L1-icache", "l1-i", "l1i", "l1-instruction", what = "Level 1 instruction cache",
    lacks = { [STORE] = true } },
  { "LLC", "l2", what = "Last-level cache", lacks = {} },
  { "dTLB", "d-tlb", "data-tlb", what = "Data TLB", lacks = {} },
  { "iTLB", "i-tlb", "instruction-tlb", what = "Instruction TLB",
    lacks = { [STORE] = true, [PREFETCH] = true } },
  { "branch", "bpu", "btb", "bpc", what = "Branch predictor",
    lacks = { [STORE] = true, [PREFETCH] = true } },
  { "node", what = "Local memory", lacks = {} },
}

local OPERATIONS = {
  load = LOAD, loads = LOAD, read = LOAD, store = STORE, stores = STORE, write = STORE,
  prefetch = PREFETCH, prefetches = PREFETCH,
}
local RESULTS = {
  refs = ACCESS, reference = ACCESS, ops = ACCESS, access = ACCESS, misses = MISS, miss = MISS,
}

-- As `perf list` spells them, by operation and then by result.
local SPELLINGS = {
  [LOAD] = { [ACCESS] = "loads", [MISS] = "load-misses" },
  [STORE] = { [ACCESS] = "stores", [MISS] = "store-misses" },
  [PREFETCH] = { [ACCESS] = "prefetches", [MISS] = "prefetch-misses" },
}

---@param id integer
---@param suffix string such as "-load-misses", or empty
---@return integer? config
local function encode_suffix(id, suffix)
  local operation, result
  suffix = suffix:gsub("speculative%-read", "prefetch"):gsub("speculative%-load", "prefetch")
  for word in suffix:gmatch("%-([^-]*)") do
    if OPERATIONS[word] and not operation then
      operation = OPERATIONS[word]
    elseif RESULTS[word] and not result then
      result = RESULTS[word]
    else
      return nil
    end
  end
  if CACHES[id + 1].lacks[operation] then
    return nil
  end
  return id | (operation or LOAD) | (result or ACCESS)
end

---@param folded string
---@return integer? config
function cache.encode(folded)
  -- A slip for "branch-misses" must not pass as another event, the predictor's load misses.
  if folded == "branch" or folded == "branch-miss" then
    return nil
  end
  for index, spellings in ipairs(CACHES) do
    for _, spelling in ipairs(spellings) do
      local follower = folded:sub(#spelling + 1, #spelling + 1)
      if folded:sub(1, #spelling) == spelling:lower() and (follower == "" or follower == "-") then
        return encode_suffix(index - 1, folded:sub(#spelling + 1))
      end
    end
  end
  return nil
end

--- Every cache event, under its usual name.
---@return { name: string, config: integer, description: string }[]
function cache.all()
  local events = {}
  for index, entry in ipairs(CACHES) do
    for _, operation in ipairs { LOAD, STORE, PREFETCH } do
      for _, result in ipairs { ACCESS, MISS } do
        local spelling = SPELLINGS[operation][result]
        if not entry.lacks[operation] then
          events[#events + 1] = {
            name = entry[1] .. "-" .. spelling, config = index - 1 | operation | result,
            description = entry.what .. " " .. spelling:gsub("%-", " "),
          }
        end
      end
    end
  end
  return events
end

return cache
