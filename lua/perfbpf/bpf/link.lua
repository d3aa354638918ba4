-- A program's attachment. It lasts until it, its program or the Lua state is closed.
local check = require "perfbpf.util.check"
local errno = require "perfbpf.util.errno"
local format = require "perfbpf.util.format"
local handle = require "perfbpf.util.handle"
local hidden_hits = require "perfbpf.perf.hidden_hits"
local json = require "perfbpf.util.json"
local link_review = require "perfbpf.bpf.link_review"
local notes = require "perfbpf.util.notes"
local owner = require "perfbpf.util.owner"
local pretty = require "perfbpf.util.pretty"
local reviews = require "perfbpf.util.reviews"

--- An attachment. It stays until it, its program or its object is closed, even if dropped.
---@class perfbpf.Link: perfbpf.Handle
---@field name string What it is attached to.
---@field notes string[]
---@field package programs perfbpf.Program[]
---@field package owned table[] the attachment: closed with it, the last first
---@field package served_by table[] closed after that
---@field package checks (fun())[]? each leaves a note if something has gone wrong; they run while it is open
---@field package whole perfbpf.Link? the gathered link that lists it
---@field package filter perfbpf.bpf.Filter?
---@field package set perfbpf.Set? the one that may have rings
---@field package sets perfbpf.Set[] what `read` reads
---@field package hits perfbpf.bpf.HitCounts? and what the programs count themselves
---@field package specs perfbpf.event.Spec[]? the events, if they have specs
---@field package is_public boolean? the script asked for it
---@field package uncounted string? the remedy when there is no set
---@field package has_records boolean? whether `reader` has anything to read
---@field package iterator perfbpf.core.Fd? the kernel's link, if the program is an iterator
---@field package statistics (fun(): table)?
---@field package included { link: perfbpf.Link, count_dropped: (fun(): integer)? }[] their losses are its own
---@field package is_included boolean? another link answers for it
local Link = {}
local check_open = handle.define(Link, "link")

local MOST_NAMED = 8 -- parts of a gathered link

-- Keeps the collector from detaching a link that the script has dropped.
---@type table<perfbpf.Link, integer> the order in which they were made
local attached = {}
local links_made = 0

---@param link perfbpf.Link
local function adopt_notes(link)
  for _, set in ipairs(link.sets) do
    notes.adopt_all(link.notes, set.notes)
  end
end

---@param link perfbpf.Link
---@return perfbpf.Child? child if that is its target
local function child_of(link)
  local measurer = link.filter or link.set
  return measurer and measurer.target.child
end

--- Leaves the notes on what went wrong so far.
---@param link perfbpf.Link not a gathered one
---@param has_run_ended boolean?
---@return integer missed
---@return integer? throttled
local function review(link, has_run_ended)
  local throttled = link_review.events(link, has_run_ended)
  local missed = link.closed and 0 or link_review.programs(link, has_run_ended)
  notes.adopt_all(link.whole and link.whole.notes or {}, link.notes)
  return missed, throttled
end

--- A run that ends while the link's child is still held was some other child's.
---@type perfbpf.Review
local function review_unasked(link, has_run_ended)
  local child = child_of(link)
  review(link, has_run_ended and not (child and not child.closed and child:is_held()))
end

--- Whether the script's own code may be running in the kernel through this link.
---@package
---@return boolean
function Link:may_run()
  local child = child_of(self)
  local is_idle = child and (child.closed or child:is_held() or child:poll())
  return not (self.closed or self.programs[1].quiet or is_idle)
end

--- The cheap part of a review: the runs that failed or dropped a write.
---@package
function Link:note_losses()
  for _, program in ipairs(self.programs) do
    if not self.closed then
      link_review.losses(self, program)
    end
  end
end

-- An attached link is collected only when the script ends, and then before the maps that it reads.
function Link:__gc()
  if not self.closed and self.programs[1] then
    review(self, true)
  end
end

---@package
---@param fields table name, programs and owned, and any of the optional fields
---@return perfbpf.Link
function Link.new(fields)
  local self = setmetatable(fields, Link)
  self.notes, self.sets, self.served_by = self.notes or {}, self.sets or { self.set }, {}
  self.included = {}
  adopt_notes(self)
  links_made = links_made + 1
  attached[self] = links_made
  for _, program in ipairs(self.programs) do
    program:own(self)
    for map, is_updated in pairs(program:maps_in_use()) do
      map.links[self] = map.links[self] or is_updated
    end
  end
  reviews.enrol(self, review_unasked)
  return self
end

--- Makes a link for each item. Several become one link that lists them, and closes them together.
---@package
---@generic T
---@param items T[]
---@param attach fun(item: T): perfbpf.Link?, string?, integer?, string?
---@return perfbpf.Link?, string?, integer?, string? log
function Link.gather(items, attach)
  if #items == 1 then
    return attach(items[1])
  end
  local guard <close> = handle.guard()
  local whole, names = { programs = {}, notes = {}, served_by = {} }, {}
  for index, item in ipairs(items) do
    local link, message, code, log = guard:hold(attach(item))
    if not link then
      return nil, message, code, log
    end
    whole[index], names[index], link.whole = link, link.name, whole
    notes.adopt_all(whole.notes, link.notes)
  end
  if #names > MOST_NAMED then
    names = { names[1], ("and %d more"):format(#names - 1) }
  end
  whole.name, whole.owned = table.concat(names, "; "), guard:release()
  -- Each part is kept attached by itself, so the whole need not be.
  return setmetatable(whole, Link)
end

--- Has `pb.links` list a link, unless it is a tool's. A refusal passes through.
---@package
---@param link perfbpf.Link?
---@param ... any
---@return perfbpf.Link?, any ...
function Link.publish(link, ...)
  if link then
    link.is_public = link.programs[1] and not link.programs[1].quiet
    for _, part in ipairs(link) do
      Link.publish(part)
    end
  end
  return link, ...
end

---@param links perfbpf.Link[]
---@return string
local function tabulate(links)
  local rows = { { "", "program", "events", "attached to" } }
  for index, link in ipairs(links) do
    local name = link.closed and link.name .. " (closed)" or link.name
    rows[index + 1] = { index, link.programs[1].name, link.specs and #link.specs or 1, name }
  end
  return links[1] and format.table(rows, "rlrl") or "no links"
end

--- The script's open links, the oldest first. The list prints as a table.
---@return perfbpf.Link[]
function Link.list()
  local links = {}
  for link in pairs(attached) do
    if link.is_public then
      links[#links + 1] = link
    end
  end
  table.sort(links, function(a, b) return attached[a] < attached[b] end)
  return setmetatable(links, { __tostring = handle.enclose_function(tabulate) })
end

--- Adds up, key by key, what a method gives for each part of a gathered link.
---@param whole perfbpf.Link
---@param method function
---@return table?, string?, integer?
local function total_of_parts(whole, method)
  local total = {}
  for _, part in ipairs(whole) do
    local values, message, code = method(part)
    if not values then
      return nil, message, code
    end
    for name, value in pairs(values) do
      total[name] = (total[name] or 0) + value
    end
  end
  return total
end

---@param link perfbpf.Link
---@return perfbpf.Counts?, string?, integer?
local function read_counts(link)
  local all, names = link.hits and link.hits.read(link.specs) or {}, {}
  for _, set in ipairs(link.sets) do
    local values, message, code = set:read()
    adopt_notes(link)
    notes.add_all(link.notes, set.notes_on_reading or {})
    if not values then
      return nil, message, code
    end
    for name, value in pairs(values) do
      all[name] = value
    end
  end
  for index, spec in ipairs(link.specs or link.set.specs) do
    names[index] = spec.name
  end
  local program = link.programs[1]
  if program.can_return_zero and program.type ~= "perf_event" then
    notes.add(link.notes, hidden_hits.sentence(names[1], program.name))
  end
  return (require("perfbpf.perf.counts").named(all, names))
end

--- The counts of the link's events, as `set:read()` gives them.
---@return table<string, integer>? counts
---@return string? message
---@return integer? errno
function Link:read()
  if check_open(self)[1] then
    return total_of_parts(self, Link.read)
  elseif self.hits or self.sets[1] then
    return read_counts(self)
  end
  local why = self.uncounted or "it is no perf event"
  return nil, ("the link to %s has no count: %s"):format(self.name, why), errno.ENODATA
end

--- Reads the samples that a perf_event program lets through, and the other records that its event asks for.
---@param options? perfbpf.ReaderOptions
---@return perfbpf.Reader? reader
---@return string? message
---@return integer? errno
function Link:reader(options)
  if check_open(self).has_records then
    return self.set:reader(options)
  end
  return nil, ("the link to %s has no samples: only a perf_event program that can return true "
    .. "lets them through; write to a ringbuf instead"):format(self.name), errno.ENODATA
end

--- Runs the link's iterator, a program in `SEC("iter/...")`, and iterates over the lines that it prints.
--- Each call runs it anew.
---@return fun(): string?
function Link:lines()
  return require("perfbpf.bpf.iterator").lines(check_open(self))
end

--- Runs the link's iterator, and iterates over the records that it writes with `bpf_seq_write`.
---@param data perfbpf.TypeSpec The records' type: one of the object's, or a field list.
---@return fun(): any
function Link:records(data)
  return require("perfbpf.bpf.iterator").records(check_open(self), data)
end

--- What went wrong while a link's programs ran.
---@class perfbpf.LinkStats
---@field errors integer? Runs that ended where Lua would raise, as on a division by zero (Lua programs).
---@field dropped integer? Writes that a full map or ring refused (Lua programs).
---@field missed integer Runs that the kernel skipped, as another program was running on that CPU.
---@field throttled integer? How often the kernel paused a sampled event that fired too fast.
local LinkStats = { __name = "perfbpf.link_stats" }
LinkStats.__index = LinkStats

local check_stats = check.instance_of(LinkStats, "stats")

---@return string
function LinkStats:__tostring()
  return tostring(pretty {
    errors = self.errors, dropped = self.dropped, missed = self.missed, throttled = self.throttled,
  })
end

--- Its fields, as JSON.
---@return string
function LinkStats:json()
  return json.encode(json.object(check_stats(self)))
end

--- What went wrong while the programs ran. Each cause also leaves a note, whether or not this is called.
---@return perfbpf.LinkStats
function Link:stats()
  if check_open(self)[1] then
    return setmetatable(assert(total_of_parts(self, Link.stats)), LinkStats)
  end
  local first = self.programs[1]
  local statistics = self.statistics or first and first.statistics
  local stats = statistics and statistics() or {}
  for _, included in ipairs(self.included) do
    local lost = included.link:stats()
    for _, name in ipairs { "errors", "dropped", "missed" } do
      stats[name] = (stats[name] or 0) + lost[name]
    end
    if included.count_dropped then
      stats.dropped = stats.dropped + included.count_dropped()
    end
  end
  local missed, throttled = review(self, true)
  stats.missed, stats.throttled = (stats.missed or 0) + missed, throttled
  return setmetatable(stats, LinkStats)
end

---@package
---@param held table|userdata
function Link:own(held)
  -- What a link is given serves its programs, so it must outlast the attachment.
  table.insert(check_open(self).served_by, 1, held)
end

--- Owns a link that works for this one, and counts its losses in `stats`.
---@package
---@param other perfbpf.Link
---@param count_dropped? fun(): integer the runs that are lost between the two
function Link:include_losses(other, count_dropped)
  self:own(other)
  other.is_included = true
  table.insert(self.included, { link = other, count_dropped = count_dropped })
end

---@package
function Link:release()
  attached[self] = nil
  local _ <close> = handle.finally(function()
    owner.close_all(self)
    handle.close_all(self.served_by)
  end)
  -- Events can be reviewed only while they are open, and programs have lost all once they are detached.
  link_review.events(self, true)
  owner.close_all(self)
  link_review.programs(self, true)
  notes.adopt_all(self.whole and self.whole.notes or {}, self.notes)
end

---@package
---@return string
function Link:describe()
  local names, is_named = {}, {}
  for _, part in ipairs(self[1] and self or { self }) do
    part:note_losses()
    notes.adopt_all(self.notes, part.notes)
  end
  if self[1] then
    return ("%d links: %s"):format(#self, self.name)
  end
  for _, program in ipairs(self.programs) do
    if not is_named[program.name] then
      is_named[program.name] = true
      names[#names + 1] = "'" .. program.name .. "'"
    end
  end
  return ("link: program %s on %s"):format(table.concat(names, ", "), self.name)
end

setmetatable(Link, nil) -- a gathered link is a list of its parts, so a number may index a link
handle.enclose(Link, "reader", "lines", "records")

return Link
