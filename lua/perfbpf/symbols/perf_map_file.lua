-- Finds a process's /tmp/perf-PID.map, and reads what is new in it. JITs append to that file, write it
-- anew in place, rename another over it, or write it only as they exit.
local core = require "perfbpf.native"
local proc = require "perfbpf.system.proc"

local perf_map_file = {}

local CHUNK, LARGEST = 4 << 20, 1 << 30
-- A file that has grown is taken to have been appended to if this much at each end is as it was.
local PROOF = 16 << 10
-- The times of files and of processes both go in ticks.
local CLOCK_SLACK_NS = 30000000

---@class perfbpf.symbols.PerfMapFile
---@field name string as the process knows it
---@field problem string? why a file of that name is not read
---@field lags boolean? it is written anew or in blocks, so a line may come long after its code
---@field tail string what follows the last newline
---@field status perfbpf.core.FileStatus? when it was last read
---@field private paths string[] where it may be
---@field private owner integer?
---@field private born integer nanoseconds since 1970
---@field private directory perfbpf.core.Fd? another mount namespace's /tmp, held so as to outlive that
---@field private held perfbpf.core.Fd? the file, which may get deleted
---@field private chunks string[] all that has been read of it
---@field private offset integer their length
---@field private is_recent boolean? a write may since have left its time as it was
---@field private is_rewritten boolean? so most of its lines have been seen before
local File = {}
File.__index = File

---@param fd perfbpf.core.Fd
---@return string
local function path_of(fd)
  return "/proc/self/fd/" .. fd:fileno()
end

---@param a perfbpf.core.FileStatus?
---@param b perfbpf.core.FileStatus?
---@return boolean
local function is_same_file(a, b)
  return a ~= nil and b ~= nil and a.device == b.device and a.inode == b.inode
end

---@param pid integer
---@param is_alive boolean whether /proc still shows that process
---@param born integer nanoseconds since 1970; an older file is that of an earlier process
---@return perfbpf.symbols.PerfMapFile
function perf_map_file.new(pid, is_alive, born)
  local status = is_alive and proc.status(pid) or nil
  local base = ("/perf-%d.map"):format(status and status.inner_pid or pid)
  local self = setmetatable({
    name = "/tmp" .. base, paths = {}, owner = status and status.user, born = born, chunks = {}, offset = 0,
    tail = "",
  }, File)
  local its_tmp = proc.directory_of(pid) .. "/root/tmp"
  local found = status and core.stat(its_tmp)
  if is_same_file(found, core.stat("/tmp")) then
    self.paths[1] = self.name
  elseif found and found.kind == "directory" then
    self.directory = core.open_path(its_tmp)
    self.paths[1] = self.directory and path_of(self.directory) .. base
  end
  local outer = ("/tmp/perf-%d.map"):format(pid) -- where a container's map is copied to for perf
  self.paths[#self.paths + 1] = outer ~= self.paths[1] and outer or nil
  return self
end

--- A file that the script has pointed to, and so vouches for.
---@param path string? nil for none
---@return perfbpf.symbols.PerfMapFile
function perf_map_file.at(path)
  return setmetatable({ name = path, paths = { path }, born = 0, chunks = {}, offset = 0, tail = "" }, File)
end

--- Anyone can write to /tmp, and nothing clears it when a process ends.
---@private
---@param status perfbpf.core.FileStatus
---@return string?
function File:objection_to(status)
  if status.kind ~= "file" then
    return "is not a regular file"
  elseif status.uid ~= 0 and self.owner and status.uid ~= self.owner then
    return ("belongs to user %d, not to root or the process's user"):format(status.uid)
  elseif status.modified < self.born - CLOCK_SLACK_NS and not is_same_file(status, self.status) then
    return "is older than the process, so an earlier one with that pid left it"
  elseif status.size > LARGEST then
    return "is larger than 1 GiB"
  end
  return nil
end

---@private
---@param path string
---@return perfbpf.core.FileStatus?
---@return string? objection
function File:hold(path)
  local opened, _, code = core.open_path(path)
  if not opened then
    return nil, "cannot be read: " .. core.strerror(code --[[@as integer]])
  end
  local status = core.stat(path_of(opened)) -- it may have been swapped meanwhile
  local objection = status and self:objection_to(status)
  if status and not objection then
    self.held, opened = opened, self.held
  end
  local _ <close> = opened
  return status, objection
end

--- Holds the file that now has the name, or else keeps the one that had it.
---@return perfbpf.core.FileStatus?
function File:find()
  for _, path in ipairs(self.paths) do
    local status = core.stat(path)
    local objection = status and self:objection_to(status)
    if status and not objection and not (self.held and is_same_file(status, self.status)) then
      status, objection = self:hold(path)
    end
    if objection then
      self.problem = self.name .. " " .. objection
    elseif status then
      self.problem = nil
      return status
    end
  end
  local status = self.held and core.stat(path_of(self.held))
  return status and not self:objection_to(status) and status or nil
end

--- Whether the file still begins with what has been read.
---@private
---@param stream file*
---@param is_thorough boolean
---@return boolean
function File:is_intact(stream, is_thorough)
  local function has(text, offset)
    return stream:seek("set", offset) and stream:read(#text) == text
  end
  local head, tail = 0, self.offset
  for _, chunk in ipairs(self.chunks) do
    if not is_thorough and head >= PROOF then
      break
    elseif not has(is_thorough and chunk or chunk:sub(1, PROOF), head) then
      return false
    end
    head = head + #chunk
  end
  for index = is_thorough and 0 or #self.chunks, 1, -1 do
    local ending = self.chunks[index]:sub(-PROOF)
    if self.offset - tail >= PROOF then
      break
    elseif not has(ending, tail - #ending) then
      return false
    end
    tail = tail - #self.chunks[index]
  end
  return true
end

--- Adds the whole lines that are new.
---@param index perfbpf.core.PerfMapIndex
---@param is_last? boolean look at all of it, whatever its size and time say
function File:read_into(index, is_last)
  local old, new = self.status, self:find()
  local is_unchanged = old and new and is_same_file(old, new) and old.size == new.size
    and old.changed == new.changed and not self.is_recent
  if not new or is_unchanged and not is_last then
    return
  end
  local stream <close>, _, code = io.open(path_of(self.held), "rb")
  if not stream then
    self.problem = ("%s cannot be read: %s"):format(self.name, core.strerror(code --[[@as integer]]))
    return
  end
  self.status, self.is_recent = new, core.wall_time() - new.changed < CLOCK_SLACK_NS
  local may_be_appended = old ~= nil and is_same_file(old, new)
    and (new.size > old.size or new.changed == old.changed)
  if not self:is_intact(stream, is_last or not may_be_appended) then
    self.chunks, self.offset, self.lags, self.is_rewritten = {}, 0, true, true
  end
  self.tail = ""
  while self.offset < new.size do
    stream:seek("set", self.offset)
    local bytes = stream:read(math.min(CHUNK, new.size - self.offset)) or ""
    local chunk = bytes:match("^.*\n") or #bytes == CHUNK and bytes
    if not chunk then
      self.tail, self.lags = bytes, true
      break
    end
    index:add(chunk, self.is_rewritten)
    self.chunks[#self.chunks + 1], self.offset = chunk, self.offset + #chunk
  end
end

--- What is in this process's own /tmp can still be found afterwards.
function File:close()
  local _ <close> = self.held
  local _ <close> = self.directory
  if self.directory then
    table.remove(self.paths, 1)
  end
  self.held, self.directory = nil, nil
end

return perf_map_file
