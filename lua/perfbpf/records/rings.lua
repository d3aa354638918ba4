-- Maps perf rings. Events share a ring wherever the kernel allows it and their records can be told
-- apart, which for the events of pb.open means one ring for each CPU.
local abi = require "perfbpf.event.abi"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local format = require "perfbpf.util.format"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local ring_size = require "perfbpf.records.ring_size"
local traits = require "perfbpf.event.traits"

---@class perfbpf.records.Ring
---@field native perfbpf.core.Ring
---@field cpu integer
---@field size integer in bytes
---@field chatty boolean it wakes its reader for every few records
---@field members table[] the descriptors that write to it, its owner first
---@field counted_before? integer the members' total count when it was mapped; see `Rings.hits`

---@class perfbpf.records.Rings
---@field name string
---@field list perfbpf.records.Ring[]
---@field pages integer
---@field overwrite boolean
---@field reader perfbpf.Reader?
---@field private helper perfbpf.core.Event?
local Rings = {}
Rings.__index = Rings

local MOST_NAMES_SHOWN = 4

---@param descriptors table[]
---@return string
local function name_of(descriptors)
  local names, seen = {}, {}
  for _, descriptor in ipairs(descriptors) do
    local name = descriptor.spec.name
    if not seen[name] then
      seen[name] = true
      names[#names + 1] = name
    end
  end
  return format.some_of(names, MOST_NAMES_SHOWN)
end

--- Descriptors with equal keys can share a ring.
---@param descriptor table
---@return string
local function sharing_key(descriptor)
  local attr = descriptor.attr
  -- The kernel shares a ring only within one CPU, or else within one thread, and only on one clock.
  local tid = descriptor.cpu < 0 and descriptor.tid or 0
  local clock = attr.use_clockid and attr.clockid or -1
  local variant
  if not traits.is_identified(attr) then
    variant = descriptor.variant -- its records could not be told from another event's
  end
  return ("%d %d %d %p"):format(descriptor.cpu, tid, clock, variant)
end

---@param descriptors table[]
---@return perfbpf.records.Ring[] list
---@return boolean unbounded
local function group(descriptors)
  local list, by_key, unbounded = {}, {}, false
  for _, descriptor in ipairs(descriptors) do
    local key = sharing_key(descriptor)
    if not by_key[key] then
      by_key[key] = { cpu = descriptor.cpu, members = {}, chatty = false }
      list[#list + 1] = by_key[key]
    end
    table.insert(by_key[key].members, descriptor)
    by_key[key].chatty = by_key[key].chatty or traits.is_chatty(descriptor.attr)
    unbounded = unbounded or traits.is_unbounded(descriptor.attr)
  end
  return list, unbounded
end

--- The sum of the counts of a ring's events, if each of those is a sample and the kernel keeps no
--- count of their losses.
---@param ring perfbpf.records.Ring
---@return integer?
function Rings.hits(ring)
  local total = 0
  for _, member in ipairs(ring.members) do
    local is_plain = member.attr.read_format & (abi.FORMAT.lost | abi.FORMAT.group) == 0
    -- These tracepoints add nanoseconds to their counts.
    local counts_time = (member.spec.tracepoint or member.spec.name):find("^sched:sched_stat_")
    local counts_samples = is_plain and not counts_time and traits.samples_every_hit(member.attr)
    if not counts_samples or member.event:is_closed() then
      return nil
    end
    local count = member.event:read()
    if not count then
      return nil
    end
    total = total + count
  end
  return total
end

---@private
function Rings:unmap()
  for _, ring in ipairs(self.list) do
    if ring.native then
      ring.native:close()
    end
  end
end

---@private
---@return integer? errno
function Rings:try_to_map()
  for _, ring in ipairs(self.list) do
    local size, fd = self.pages * core.page_size(), ring.members[1].event:fileno()
    local native, _, code = core.map_perf_ring(fd, size, ring.cpu, self.overwrite)
    if not native then
      self:unmap()
      return code
    end
    ring.native, ring.size = native, size
  end
end

--- Maps the size that was asked for. The default shrinks until it fits.
---@private
---@param options table
---@param list string[] notes
---@return true?, string?, integer?
function Rings:map(options, list)
  local code = self:try_to_map()
  local fewest = options.pages or ring_size.pages_for(ring_size.watermark() * 2)
  while (code == errno.EPERM or code == errno.ENOMEM) and self.pages // 2 >= fewest do
    self.pages = self.pages // 2
    code = self:try_to_map()
  end
  if code then
    return nil, ring_size.explain(self.name, #self.list, self.pages, code), code
  elseif options.pages and options.pages ~= self.pages then
    notes.add(list, ("a ring's size is a power of two, so pages = %d was rounded up to %d")
      :format(options.pages, self.pages))
  elseif not options.pages and self.pages < ring_size.pages_for(ring_size.SMALL_BYTES) then
    return notes.fallback(list, options.strict, ("the rings for %s have only %d pages, to fit in %s")
      :format(self.name, self.pages, ring_size.limits()), errno.EPERM)
  end
  return true
end

---@private
---@return true?, string?, integer?
function Rings:redirect()
  for _, ring in ipairs(self.list) do
    for index = 2, #ring.members do
      local member = ring.members[index]
      local done, message, code = member.event:set_output(ring.members[1].event)
      if not done then
        return nil, ("%s cannot share a ring with %s: %s")
          :format(member.spec.name, ring.members[1].spec.name, message), code
      end
    end
    ring.counted_before = Rings.hits(ring)
  end
  return true
end

--- The kernel reports no mapping at all, not even for `mmap2`, unless some event has `mmap` set. An
--- attr that the script made must stay as it is, so an idle event of our own sets it.
---@private
---@param descriptors table[]
function Rings:switch_mappings_on(descriptors)
  for _, descriptor in ipairs(descriptors) do
    if descriptor.attr.mmap2 and not descriptor.attr.mmap and not self.helper then
      local attr = core.attr()
      attr.type, attr.config, attr.mmap = abi.TYPE.software, abi.SOFTWARE.dummy, true
      attr.disabled, attr.exclude_kernel, attr.exclude_hv = true, true, true
      self.helper = core.perf_event_open(attr, 0, -1, nil, 0)
    end
  end
end

--- Closes the rings' reader too.
function Rings:close()
  if self.reader then
    self.reader:close()
  end
  self:unmap()
  if self.helper then
    self.helper:close()
  end
end

---@param descriptors table[] at least one
---@param options { pages: integer?, strict: boolean? }
---@param list string[] notes
---@return perfbpf.records.Rings?, string?, integer?
function Rings.open(descriptors, options, list)
  local name, overwrite = name_of(descriptors), descriptors[1].attr.write_backward
  for _, descriptor in ipairs(descriptors) do
    if descriptor.attr.write_backward ~= overwrite then
      return nil, ("only some of %s have write_backward set; open those on their own"):format(name),
        errno.EINVAL
    end
  end
  local rings, unbounded = group(descriptors)
  local pages = options.pages and ring_size.round_up(options.pages)
    or ring_size.default(#rings, unbounded and not overwrite)
  local guard <close> = handle.guard()
  local self = guard:hold(setmetatable({
    name = name, list = rings, pages = pages, overwrite = overwrite,
  }, Rings))
  local done, message, code = self:map(options, list)
  if not done then
    return nil, message, code
  end
  done, message, code = self:redirect()
  if not done then
    return nil, message, code
  end
  self:switch_mappings_on(descriptors)
  guard:release()
  return self
end

return Rings
