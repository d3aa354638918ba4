-- BPF iterators. The kernel runs such a program on each of its tasks, files, map entries or the like, and
-- hands over what the program writes.
local Link = require "perfbpf.bpf.link"
local Map = require "perfbpf.bpf.map"
local cgroup = require "perfbpf.system.cgroup"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local handle = require "perfbpf.util.handle"
local linux = require "perfbpf.system.linux"
local named_types = require "perfbpf.types.named"
local refusal = require "perfbpf.bpf.refusal"
local targets = require "perfbpf.system.target"

local iterator = {}

local CGROUP_BEFORE_DESCENDANTS = 2

-- Each makes the `union bpf_iter_link_info` that narrows an iterator to a target.
---@alias perfbpf.bpf.Scope fun(target: any, guard: perfbpf.Guard): string?, string?, integer?

---@type perfbpf.bpf.Scope
local function map_scope(target)
  if getmetatable(target) ~= Map then
    return nil, "an iterator over a map's entries takes a map as its target, as in program:attach(map)",
      errno.EINVAL
  end
  return ("I4"):pack(target:fileno())
end

---@type perfbpf.bpf.Scope
local function task_scope(given)
  if given == nil then
    return ""
  end
  local target, message, code = targets.resolve(given)
  if not target then
    return nil, message, code
  elseif target.cpus or not (target.tid or target.pid) then
    return nil, "an iterator over tasks takes one process or one thread as its target, or none",
      errno.EOPNOTSUPP
  elseif linux.is_older_than("6.1") then -- it would ignore a thread's id
    return nil, "an iterator over tasks takes a target from Linux 6.1 on; give none, and filter in the "
      .. "program", errno.EOPNOTSUPP
  end
  return ("I4I4"):pack(target.tid or 0, target.tid and 0 or target.pid)
end

---@type perfbpf.bpf.Scope
local function cgroup_scope(target, guard)
  local name = check.options(target, "a cgroup iterator's target", { cgroup = check.text }).cgroup
  if not name then
    return ("I4I4"):pack(CGROUP_BEFORE_DESCENDANTS, 0)
  end
  local directory, message, code = guard:hold(cgroup.open_version_2(name))
  if not directory then
    return nil, message, code
  end
  return ("I4I4"):pack(CGROUP_BEFORE_DESCENDANTS, directory:fileno())
end

local SCOPES = {
  bpf_map_elem = map_scope, bpf_sk_storage_map = map_scope, sockmap = map_scope,
  task = task_scope, task_file = task_scope, task_vma = task_scope, cgroup = cgroup_scope,
}

local ATTACH_REMEDIES = {
  [errno.EACCES] = "the program reads past the end of this map's keys or values",
  [errno.EINVAL] = "the iterator does not take this kind of target",
}

---@param program perfbpf.Program
---@param subject string what it iterates over, such as "task"
---@param target any
---@return perfbpf.Link?, string?, integer?
function iterator.attach(program, subject, target)
  local guard <close> = handle.guard()
  local scope, message, code = "", nil, nil ---@type string?, string?, integer?
  if SCOPES[subject] then
    scope, message, code = SCOPES[subject](target, guard)
  elseif target ~= nil then
    return nil, ("an iterator over %s takes no target"):format(subject), errno.EOPNOTSUPP
  end
  if not scope then
    return nil, message, code
  end
  local fd, _, attach_code = core.bpf_attach_iterator(program.fd, scope ~= "" and scope or nil)
  if not fd then
    return refusal.of(("cannot attach program '%s' to %s"):format(program.name, program.place), attach_code,
      ATTACH_REMEDIES)
  end
  return Link.new {
    name = program.place, programs = { program }, owned = { fd }, iterator = fd,
    uncounted = "it is an iterator; use link:lines() or link:records()",
  }
end

local READ_REMEDIES = {
  [errno.E2BIG] = "the program writes more for one object than the kernel's buffer holds",
  [errno.EAGAIN] = "the program keeps returning 1, which asks for the same object again; return 0",
}

--- The link itself, or the only iterator among its parts.
---@param link perfbpf.Link
---@return perfbpf.Link
local function only_iterator(link)
  local found = {}
  for _, part in ipairs(link[1] and link or { link }) do
    found[#found + 1] = part.iterator and part or nil
  end
  if found[2] then
    check.raise("this link has %d iterators; read one of its parts, such as link[1]", #found)
  end
  return found[1]
    or check.raise('the link to %s has no output; that of a SEC("iter/...") program has', link.name)
end

--- Runs the iterator. It raises for a failure, as a `for` loop has no way to take a refusal.
---@param link perfbpf.Link
---@return string
local function output_of(link)
  local output, _, code = core.bpf_read_iterator(link.iterator)
  if not output then
    local _, message = refusal.of("cannot read the link to " .. link.name, code, READ_REMEDIES)
    check.raise("%s", message)
  end
  return output --[[@as string]]
end

---@param link perfbpf.Link
---@return fun(): string?
function iterator.lines(link)
  local output = output_of(only_iterator(link))
  if output ~= "" and output:sub(-1) ~= "\n" then
    output = output .. "\n"
  end
  return output:gmatch("([^\n]*)\n")
end

---@param whole perfbpf.Link
---@param data perfbpf.TypeSpec
---@return fun(): any
function iterator.records(whole, data)
  local link = only_iterator(whole)
  local record = named_types.resolve(data, "link:records: the type", link.programs[1].object.btf)
  local layout, output, position = core.layout(record), output_of(link), 1
  if record.size == 0 or #output % record.size ~= 0 then
    check.raise("the iterator wrote %d bytes, which are no whole number of records of %d bytes; give the "
      .. "type that it passes to bpf_seq_write, or read text with link:lines()", #output, record.size)
  end
  return function()
    if position <= #output then
      position = position + record.size
      return layout:decode(output:sub(position - record.size, position - 1))
    end
  end
end

return iterator
