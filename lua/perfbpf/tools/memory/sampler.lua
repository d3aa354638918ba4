-- Opens what pb.memory reads: the chosen event, the records of mappings, and the kernel's programs.
local Set = require "perfbpf.perf.set"
local attach_rules = require "perfbpf.bpf.attach_rules"
local change_watch = require "perfbpf.tools.memory.changes"
local choice = require "perfbpf.tools.memory.choice"
local compile = require "perfbpf.bpf.compile"
local event = require "perfbpf.event"
local filters = require "perfbpf.bpf.filter"
local gaps = require "perfbpf.tools.gaps"
local handle = require "perfbpf.util.handle"
local linux = require "perfbpf.system.linux"
local sample_counter = require "perfbpf.tools.memory.counter"
local targets = require "perfbpf.system.target"

local sampler = {}

---@class perfbpf.memory.Sampler: perfbpf.memory.Inputs
---@field set perfbpf.Set
---@field program perfbpf.Program? that runs on each sample
---@field shortfalls string[] the fallbacks taken
---@field notes string[] on the target

-- An event of their own, so that core types which are not sampled report their mappings too.
local MAPPINGS = { "dummy:u", mmap2 = true, mmap_data = true, comm = true, comm_exec = true, task = true }

--- BPF cannot see data_src. Before Linux 6.3 it also sees a stale address where IBS gave none.
---@param chosen perfbpf.memory.Choice
---@return boolean
local function can_count_in_kernel(chosen)
  return not chosen.has_levels and not (chosen.is_ibs and linux.is_older_than("6.3"))
end

--- Loads the programs that help. Without them the ring carries every sample.
---@param opened perfbpf.memory.Sampler
---@param chosen perfbpf.memory.Choice
---@param target perfbpf.system.Target
---@param guard perfbpf.Guard
local function load_helpers(opened, chosen, target, guard)
  local held <close> = handle.guard()
  local changes, message = change_watch.watch(target, held)
  local counter
  if changes and can_count_in_kernel(chosen) then
    counter, message = sample_counter.open(changes, held)
  end
  if message then
    opened.shortfalls[1] = "without BPF every sample goes through a ring, anonymous mappings that lie "
      .. "side by side are joined, and memory that mremap moves may get the wrong region: " .. message
    return
  end
  opened.changes, opened.counter, opened.program = changes, counter, counter and counter.program
  for _, each in ipairs(held:release()) do
    guard:hold(each)
  end
end

--- A program that lets only the target's samples through.
---@param target perfbpf.system.Target
---@param guard perfbpf.Guard
---@return perfbpf.Program?, string?, integer?
local function load_filter(target, guard)
  local filter, message, code = guard:hold(filters.open(target))
  if not filter then
    return nil, message, code
  end
  return guard:hold(compile.program("perf_event",
    function(ctx) return ctx.addr ~= 0 end, { name = "pb_memory", filter = filter.test }))
end

--- Everything is left disabled, unless it waits for a child's exec.
---@param chosen perfbpf.memory.Choice
---@param target perfbpf.system.Target
---@param options perfbpf.MemoryOptions
---@param guard perfbpf.Guard
---@return perfbpf.memory.Sampler?, string?, integer?
function sampler.open(chosen, target, options, guard)
  local opened = { shortfalls = {}, notes = {} }
  local message, code
  local is_new = targets.is_held(target)
  load_helpers(opened, chosen, target, guard)
  if choice.needs_whole_cpus(chosen) and target.kind ~= "cpus" then
    opened.program, message, code = load_filter(target, guard)
    if not opened.program then
      return nil, message, code
    end
    opened.notes = targets.notes(target) -- which a set on whole CPUs will not give
    target = assert(targets.resolve { cpu = target.cpus or "all" })
  end
  local function attach(descriptor)
    local is_sampled = descriptor.spec == chosen.spec
    return not is_sampled or attach_rules.set_program(opened.program,
      descriptor.spec, descriptor.event)
  end
  opened.set, message, code = guard:hold(Set.open({ chosen.spec, assert(event.parse_one(MAPPINGS)) },
    target, {
      strict = options.strict, inherit = options.inherit, pages = options.pages, per_cpu = true,
      enabled = is_new and target.child ~= nil, prepare = opened.program and attach,
    }))
  if not opened.set then
    return nil, message, code
  end
  opened.reader, message, code = gaps.open_reader(opened.set, { ordered = true, existing = not is_new })
  return opened.reader and opened, message, code
end

return sampler
