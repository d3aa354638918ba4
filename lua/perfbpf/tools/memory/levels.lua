-- Where in the memory hierarchy a sample's data was found, from its data_src.
local core = require "perfbpf.native"

local levels = {}

---@class perfbpf.memory.Level
---@field name string
---@field is_hit boolean? it was in, or on its way to, this core's own caches

---@type table<string, perfbpf.memory.Level>
local LEVELS = {
  l0 = { name = "L0", is_hit = true }, l1 = { name = "L1", is_hit = true },
  l2 = { name = "L2", is_hit = true }, l3 = { name = "L3", is_hit = true },
  lfb = { name = "L1 fill buffer", is_hit = true }, l2_mhb = { name = "L2 fill buffer", is_hit = true },
  any_cache = { name = "cache", is_hit = true }, l4 = { name = "L4" }, msc = { name = "memory-side cache" },
  ram = { name = "RAM" }, pmem = { name = "persistent memory" }, cxl = { name = "CXL" },
  io = { name = "I/O" }, unc = { name = "uncached" },
}

-- The older field, mem_lvl, in the order in which its flags count: AMD marks its own L3 with both
-- l3 and rem_cce1, and Intel some remote RAM with both rem_ram1 and the number of L3.
local FLAGS = {
  { "l1", LEVELS.l1 }, { "lfb", LEVELS.lfb }, { "l2", LEVELS.l2 }, { "l3", LEVELS.l3 },
  { "loc_ram", LEVELS.ram }, { "rem_ram", { name = "remote RAM" } }, { "rem_cce", { name = "remote cache" } },
  { "io", LEVELS.io }, { "unc", LEVELS.unc },
}

---@param source table
---@return perfbpf.memory.Level?
local function level_in(source)
  for _, flag in ipairs(FLAGS) do
    if source.mem_lvl:find(flag[1], 1, true) then
      return flag[2]
    end
  end
  local level = LEVELS[source.mem_lvl_num]
  return level and source.mem_remote and { name = "remote " .. level.name } or level
end

---@param word integer
---@return perfbpf.memory.Level
function levels.of(word)
  local source = core.data_source(word)
  local level = level_in(source)
  if level and source.mem_lvl:find("miss") and not source.mem_lvl:find("hit") then
    return { name = "beyond " .. level.name }
  end
  -- IBS gives no level for a store that missed L2.
  return level or { name = "unknown" }
end

return levels
