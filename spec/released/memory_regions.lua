-- Which regions of a command's memory cause the most last-level cache misses?
--
--     lua5.4 examples/memory_regions.lua sort big.txt
--
-- A Lua function in the kernel adds each sample to its page. The kernel also reports every mapping
-- that the command makes, which names the pages even after the command has exited.
local pb = require "perfbpf"
local k = pb.kernel

local PAGE_SHIFT, ROWS = 12, 12
-- Only a precise event knows the address that missed. The first that this machine has is used.
local EVENTS = {
  { "mem_load_retired.l3_miss:pp", sample_period = 101 },
  { "mem_load_uops_retired.l3_miss:pp", sample_period = 101 },
  { "mem_load_uops_retired.llc_miss:pp", sample_period = 101 },
  { "ibs_op/l3missonly=1/", sample_period = 16384 },
  { "page-faults", sample_period = 1 },
}
local DEFAULT_COMMAND = { "sh", "-c", "seq 500000 | sort -r | gzip >/dev/null" }

local command = #arg > 0 and { table.unpack(arg) } or DEFAULT_COMMAND
local child <close> = assert(pb.spawn(command))
local pages = assert(pb.map {
  type = "hash", max_entries = 1 << 19,
  key = { { "pid", "u32" }, { "page", "u64" } }, value = "u64",
})

local function count_page(ctx)
  if ctx.addr ~= 0 then
    pages:add({ pid = k.pid(), page = ctx.addr >> PAGE_SHIFT }, 1)
  end
end

local link, event, refusal
for _, candidate in ipairs(EVENTS) do
  event, link, refusal = candidate, pb.probe(candidate, count_page, child)
  if link then
    break
  end
end
assert(link, refusal)

-- Each process's mappings, oldest first. A child starts with its parent's.
local mappings, names = {}, {}
local changes <close> = assert(pb.open({
  "dummy", mmap = true, mmap2 = true, mmap_data = true, comm = true, task = true,
}, child))
local reader <close> = assert(changes:reader { ordered = true })
reader:on("comm", function(record)
  names[record.pid] = record.pid == record.tid and record.comm or names[record.pid]
end)
reader:on("fork", function(record)
  if record.pid ~= record.ppid then
    local inherited = mappings[record.ppid] or {}
    mappings[record.pid] = table.move(inherited, 1, #inherited, 1, {})
    names[record.pid] = names[record.ppid]
  end
end)
reader:on("mmap2", function(record)
  mappings[record.pid] = mappings[record.pid] or {}
  table.insert(mappings[record.pid], record)
end)
pb.run { reader, child }

-- An address that was mapped several times goes by its last mapping.
local function region_name(pid, address)
  local list = mappings[pid] or {}
  for index = #list, 1, -1 do
    local mapping = list[index]
    if math.ult(address - mapping.addr, mapping.len) then
      return mapping.filename ~= "//anon" and mapping.filename
        or ("[anonymous, %d KiB at %x]"):format(mapping.len // 1024, mapping.addr)
    end
  end
  return address < 0 and "[kernel]" or "[moved by mremap, or not mapped]"
end

local regions, by_name, total = {}, {}, 0
for key, samples in pairs(pages) do
  local name = region_name(key.pid, key.page << PAGE_SHIFT)
  local region = by_name[key.pid .. name]
  if not region then
    region = { pid = key.pid, name = name, samples = 0, pages = 0 }
    by_name[key.pid .. name], regions[#regions + 1] = region, region
  end
  region.samples, region.pages, total = region.samples + samples, region.pages + 1, total + samples
end
table.sort(regions, function(a, b) return a.samples > b.samples end)

print("Command: " .. table.concat(command, " "))
if event == EVENTS[#EVENTS] then
  print("This machine has no precise cache-miss event, so these are page faults.")
else
  print(("Last-level cache misses, sampled with %s."):format(event[1]))
end
print(("%10s %7s %8s  %-24s %s"):format("SAMPLES", "SHARE", "PAGES", "PROCESS", "REGION"))
for index = 1, math.min(#regions, ROWS) do
  local region = regions[index]
  print(("%10d %6.1f%% %8d  %-24s %s"):format(region.samples, 100 * region.samples / total,
    region.pages, region.pid .. " " .. (names[region.pid] or "?"), region.name))
end
print(("%d samples in %d regions; %d samples dropped, %d mappings lost")
  :format(total, #regions, link:stats().dropped, reader:stats().lost))
