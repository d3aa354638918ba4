-- The locations of one process's generated code, over a run. A perf map's lines have no times, so the
-- file is read before each batch of samples. When an address gets a new name, the samples so far keep
-- the old one, and those of about that moment get a location of their own, which is marked as doubtful.
local core = require "perfbpf.native"
local runtimes = require "perfbpf.symbols.runtimes"

local jit_locations = {}

local PAGE_SHIFT = 12
-- How often to look for a file that is not there, and to see whether the process has exited.
local SLOW_LOOK_NS = 50000000

---@class perfbpf.symbols.JitLocations
---@field process perfbpf.symbols.Process
---@field map perfbpf.symbols.PerfMap
---@field has_ended boolean?
---@field private frame_of fun(name: string?): perfbpf.Frame
---@field private pages table<integer, table<integer, perfbpf.symbols.Location>> for samples to come
---@field private page_count integer
---@field private known table<string, perfbpf.symbols.Location> so that code that comes back adds none
---@field private count integer how many entries have been read
---@field private settled integer how many of them are older than any sample that is still to come
---@field private looks { time: integer, count: integer }[] at which there were more than that
---@field private slow_look_at integer
local Locations = {}
Locations.__index = Locations

---@param process perfbpf.symbols.Process
---@param map perfbpf.symbols.PerfMap
---@param frame_of fun(name: string?): perfbpf.Frame
---@param delivered_until integer the time up to which all samples have been seen
---@return perfbpf.symbols.JitLocations
function jit_locations.new(process, map, frame_of, delivered_until)
  map:read()
  local now, count, status = core.now(), map.index:count(), map.file.status
  local is_old = status and status.modified - core.wall_time() + now < delivered_until
  return setmetatable({
    process = process, map = map, frame_of = frame_of, pages = {}, page_count = 0, known = {}, count = count,
    settled = is_old and count or 0, looks = { { time = now, count = count } }, slow_look_at = now,
  }, Locations)
end

---@private
---@param address integer
---@param current perfbpf.symbols.Location?
---@return string? name
---@return perfbpf.symbols.Doubt? doubt
function Locations:name_at(address, current)
  local name, _, doubt = self.map:own_name(address, self.settled)
  if not name and current and not current.frame.unnamed then
    return current.frame.name, current.doubt -- whatever the parent has put there since
  elseif not name then
    name, _, doubt = self.map:inherited_name(address)
  end
  return name, doubt
end

---@private
---@param address integer
---@param name string?
---@param doubt perfbpf.symbols.Doubt?
---@return perfbpf.symbols.Location
function Locations:location(address, name, doubt)
  local key = ("%x %s %s"):format(address, doubt or "", name or "")
  self.known[key] = self.known[key] or {
    frame = self.frame_of(name), address = address, doubt = doubt, process = self.process,
    frame_size = runtimes.frame_size(name),
  }
  return self.known[key]
end

--- The location for the samples that come now.
---@param address integer
---@return perfbpf.symbols.Location
function Locations:at(address)
  local page = self.pages[address >> PAGE_SHIFT]
  if not page then
    page, self.page_count = {}, self.page_count + 1
    self.pages[address >> PAGE_SHIFT] = page
  end
  page[address] = page[address] or self:location(address, self:name_at(address))
  return page[address]
end

--- The pages that the entries after the first `skipped` touch; all of them if that is less work.
---@private
---@param skipped integer
---@return table<integer, table<integer, perfbpf.symbols.Location>>
function Locations:pages_under(skipped)
  local touched, work = {}, 0
  for number = skipped + 1, self.count do
    local start, size = self.map.index:extent(number)
    local first, last = start >> PAGE_SHIFT, (start + size - 1) >> PAGE_SHIFT
    work = work + math.abs(last - first) + 1
    if work > self.page_count * 16 then
      return self.pages
    end
    for page = first, last do
      touched[page] = self.pages[page]
    end
  end
  return touched
end

---@private
---@param pages table<integer, table<integer, perfbpf.symbols.Location>>
---@return boolean has_changed whether an address has another location now
function Locations:rename(pages)
  local has_changed = false
  for _, page in pairs(pages) do
    for address, old in pairs(page) do
      local name, doubt = self:name_at(address, old)
      if name and old.frame.unnamed then -- the line came after the samples
        old.frame, old.doubt = self.frame_of(name), doubt
      end
      if name and name ~= old.frame.name and self.map.file.lags then
        old.doubt = "reused"
      end
      local is_same = name == old.frame.name and doubt == old.doubt
      if name and not (is_same and runtimes.frame_size(name) == old.frame_size) then
        page[address], has_changed = self:location(address, name, doubt), true
      end
    end
  end
  return has_changed
end

--- Catches up with the file.
---@param delivered_until integer the time up to which all samples have been seen
---@param is_replaced boolean whether the pid has passed to another program, whose file it is now
---@return boolean has_changed whether an address has another location now
function Locations:refresh(delivered_until, is_replaced)
  local map, now, was_read, was_settled = self.map, core.now(), self.count, self.settled
  local is_slow_look = now >= self.slow_look_at and not self.has_ended
  if is_slow_look then
    self.slow_look_at = now + SLOW_LOOK_NS
  end
  if is_replaced and map.file.status then
    self.has_ended = true
    map:close()
  elseif is_slow_look and map:has_exited() then
    self.has_ended = true
    map:complete()
  elseif is_slow_look or map.file.status then
    map:read()
  end
  self.count = map.index:count()
  if self.count > was_read then
    table.insert(self.looks, { time = now, count = self.count })
  end
  while self.looks[1] and self.looks[1].time <= delivered_until do
    self.settled = table.remove(self.looks, 1).count
  end
  local has_news = self.count > was_read or self.settled > was_settled
  return has_news and self:rename(self:pages_under(was_settled))
end

--- Whether `refresh` has nothing more to do.
---@return boolean
function Locations:is_at_rest()
  return self.has_ended == true and not self.looks[1]
end

--- Names what has no name yet, since a JIT may write its map late.
function Locations:finish()
  self.map:complete()
  self:rename(self.pages)
end

return jit_locations
