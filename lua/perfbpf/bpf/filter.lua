-- A target as a kernel-side test. The kernel runs a program on a tracepoint or a probe for every
-- task, so the program itself must ask whether the current one is wanted.
local Map = require "perfbpf.bpf.map"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local family = require "perfbpf.bpf.family"
local handle = require "perfbpf.util.handle"
local k = require "perfbpf.compiler.k"

local filter = {}

---@class perfbpf.bpf.Membership
---@field test? fun(): boolean runs in the kernel; nil when every task belongs
---@field untracked? fun(): integer how many new tasks found no room
---@field notes? string[] on what it leaves out
---@field handles? table[]
---@field users? integer

---@class perfbpf.bpf.Filter: perfbpf.Handle
---@field test? fun(): boolean runs in the kernel; nil when everything passes
---@field notes string[] for its user to add to its own
---@field membership perfbpf.bpf.Membership
---@field target perfbpf.system.Target
---@field package shared table<table, perfbpf.bpf.Membership>
local Filter = {}
handle.define(Filter, "filter")

-- All that is attached to one child, or opened with one target, shares one set of hooks.
---@type table<table, perfbpf.bpf.Membership>, table<table, perfbpf.bpf.Membership>
local with_children, without_children = setmetatable({}, { __mode = "k" }), setmetatable({}, { __mode = "k" })

---@param target perfbpf.system.Target
---@param guard perfbpf.Guard
---@return perfbpf.bpf.Membership?, string?, integer?
local function of_cgroup(target, guard)
  if not core.stat(target.cgroup .. "/cgroup.controllers") then
    return nil, "BPF can filter only by cgroup v2; give a directory under a cgroup2 mount",
      errno.EOPNOTSUPP
  end
  local directory <close>, message, code = core.open_path(target.cgroup)
  if not directory then
    return nil, message, code
  end
  local groups, reason, map_code =
    guard:hold(Map.open { type = "cgroup_array", name = "pb_cgroup", max_entries = 1 })
  if not groups then
    return nil, reason, map_code
  end
  local stored, refusal, store_code = groups:set(0, directory:fileno())
  return stored and { test = function() return k.in_cgroup(groups) end }, refusal, store_code
end

---@type table<string, fun(target: table, guard: perfbpf.Guard, inherit: boolean): table?, string?, integer?>
local MEMBERSHIPS = {
  cpus = function() return {} end,
  self = function(target)
    local _, is_thread = family.id_tests(target.tid)
    return { test = is_thread }
  end,
  thread = family.follow, process = family.follow, child = family.follow, cgroup = of_cgroup,
}

---@param test? fun(): boolean
---@param cpus? integer[]
---@return (fun(): boolean)?
local function on_cpus(test, cpus)
  if not cpus then
    return test
  end
  local wanted, last = {}, cpus[#cpus]
  for cpu = 0, last do
    wanted[cpu + 1] = 0
  end
  for _, cpu in ipairs(cpus) do
    wanted[cpu + 1] = 1
  end
  return function()
    local cpu = k.cpu()
    return cpu <= last and wanted[cpu + 1] == 1 and (not test or test())
  end
end

--- How many of the target's tasks could not be followed, because too many were alive at once.
---@return integer
function Filter:untracked()
  local count = self.membership.untracked
  return count and count() or 0
end

---@package
function Filter:release()
  local membership = self.membership
  membership.users = membership.users - 1
  if membership.users == 0 then
    self.shared[self.target.child or self.target] = nil
    handle.close_all(membership.handles)
  end
end

---@package
---@return string
function Filter:describe()
  return "filter for " .. tostring(self.target)
end

---@param target perfbpf.system.Target
---@param inherit? boolean false leaves out the processes that it starts later, but not the threads
---@return perfbpf.bpf.Filter?, string?, integer?
function filter.open(target, inherit)
  local shared = inherit == false and without_children or with_children
  local membership = shared[target.child or target]
  if not membership then
    local guard <close> = handle.guard()
    local opened, message, code = MEMBERSHIPS[target.kind](target, guard, inherit ~= false)
    if not opened then
      return nil, ("cannot follow %s: %s"):format(target, message), code
    end
    membership, opened.users, opened.handles = opened, 0, guard:release()
    shared[target.child or target] = membership
  end
  membership.users = membership.users + 1
  return setmetatable({
    target = target, membership = membership, test = on_cpus(membership.test, target.cpus),
    notes = membership.notes or {}, shared = shared,
  }, Filter)
end

return filter
