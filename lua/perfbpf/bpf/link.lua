-- A program's attachment. It lasts until it, its program or the Lua state is closed.
local errno = require "perfbpf.util.errno"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local owner = require "perfbpf.bpf.owner"

--- An attachment. It stays until it or its program or object is closed, even if the script drops it.
---@class perfbpf.Link: perfbpf.Handle
---@field name string What it is attached to.
---@field notes string[]
local Link = {}
local check_open = handle.define(Link, "link")

-- Keeps the collector from detaching a link that the script has dropped.
local attached = {}

---@package
---@param fields { name: string, programs: perfbpf.Program[], owned: table[], set: perfbpf.Set?, notes: string[]?, uncounted: string? }
---@return perfbpf.Link
function Link.new(fields)
  local self = setmetatable(fields, Link)
  self.notes = self.notes or {}
  for _, sentence in ipairs(self.set and self.set.notes or {}) do
    notes.adopt(self.notes, sentence)
  end
  attached[self] = true
  for _, program in ipairs(self.programs) do
    program:own(self)
  end
  return self
end

--- The counts of the link's events, as `set:read()` gives them.
---@return table<string, integer>? counts
---@return string? message
---@return integer? errno
function Link:read()
  if check_open(self).set then
    return self.set:read()
  end
  local why = self.uncounted or "it is no perf event"
  return nil, ("the link to %s has no count: %s"):format(self.name, why), errno.ENODATA
end

--- Reads the samples that a perf_event program lets through.
---@param options? table As for `set:reader`.
---@return perfbpf.Reader? reader
---@return string? message
---@return integer? errno
function Link:reader(options)
  if check_open(self).samples then
    return self.set:reader(options)
  end
  return nil, ("the link to %s has no samples: only a perf_event program that can return true "
    .. "lets them through; write to a ringbuf instead"):format(self.name), errno.ENODATA
end

--- What went wrong while a link's programs ran.
---@class perfbpf.LinkStats
---@field errors integer? Runs ended by a division by zero or an index out of range (Lua programs).
---@field dropped integer? Writes that a full map or ring refused (Lua programs).
---@field missed integer Runs that the kernel skipped, as another program was running on that CPU.

--- What went wrong while the programs ran.
---@return perfbpf.LinkStats
function Link:stats()
  local first = check_open(self).programs[1]
  local statistics = self.statistics or first and first.statistics
  local stats = statistics and statistics() or {}
  stats.missed = 0
  for _, program in ipairs(self.programs) do
    local info = program.descriptor and program:info()
    stats.missed = stats.missed + (info and info.recursion_misses or 0)
  end
  return stats
end

---@package
---@param held table|userdata
function Link:own(held)
  -- What a link is given serves its programs, so it must outlast the attachment.
  table.insert(check_open(self).owned, 1, held)
end

---@package
function Link:release()
  attached[self] = nil
  owner.close_all(self)
end

---@package
---@return string
function Link:describe()
  local names = {}
  for index, program in ipairs(self.programs) do
    names[index] = "'" .. program.name .. "'"
  end
  return ("link: program %s on %s"):format(table.concat(names, ", "), self.name)
end

return Link
