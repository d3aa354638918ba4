-- Records for what was there before the events were opened: BPF programs, processes and mappings.
-- They have the fields of the kernel's own, so that one callback serves both.
local cgroup = require "perfbpf.system.cgroup"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local kallsyms = require "perfbpf.symbols.kallsyms"
local kernel = require "perfbpf.symbols.kernel"
local notes = require "perfbpf.util.notes"
local proc = require "perfbpf.system.proc"
local traits = require "perfbpf.event.traits"

local existing = {}

local MAP_SHARED, MAP_PRIVATE = 1, 2

---@class perfbpf.records.Survey
---@field records perfbpf.Record[]
---@field askers table<string, string> by attr bit, the name of the first event that has it set
---@field hidden integer the processes whose mappings could not be read

---@param survey perfbpf.records.Survey
---@param bit string
---@param record table
local function add(survey, bit, record)
  record.event, record.existing = survey.askers[bit], true
  record.sample_id = { pid = record.pid, tid = record.tid, time = 0 }
  survey.records[#survey.records + 1] = record
end

---@param survey perfbpf.records.Survey
---@return string? problem why some are left out
local function add_programs(survey)
  local programs, problem = kernel.programs()
  if not programs or not programs[1] then
    return problem
  end
  local names = survey.askers.ksymbol and kallsyms.read_programs()
  for _, program in ipairs(programs) do
    if names then
      for _, symbol in ipairs(program.symbols) do
        add(survey, "ksymbol", {
          kind = "ksymbol", addr = symbol.address, len = symbol.size, ksym_type = "bpf", flags = 0,
          unregister = false, name = kallsyms.name_of_program(names, program, symbol.address),
        })
      end
    end
    if survey.askers.bpf_event then
      add(survey, "bpf_event",
        { kind = "bpf_event", type = "prog_load", flags = 0, id = program.id, tag = program.tag })
    end
  end
  return problem
end

---@param survey perfbpf.records.Survey
---@param pid integer
---@param tids table<integer, boolean>? the threads that are measured; nil for all
local function add_threads(survey, pid, tids)
  local status = survey.askers.task and proc.status(pid)
  for _, tid in ipairs(proc.threads(pid)) do
    local comm = (not tids or tids[tid]) and proc.comm(tid)
    if comm and status then
      local creator = tid == pid and status.parent or pid
      add(survey, "task", { kind = "fork", pid = pid, tid = tid, ppid = creator, ptid = creator, time = 0 })
    end
    if comm and survey.askers.comm then
      add(survey, "comm", { kind = "comm", pid = pid, tid = tid, comm = comm, exec = false })
    end
  end
end

---@param survey perfbpf.records.Survey
---@param pid integer
local function add_mappings(survey, pid)
  local askers = survey.askers
  local mappings, _, code = proc.mappings(pid, not askers.mmap_data)
  if code == errno.EACCES or code == errno.EPERM then
    survey.hidden = survey.hidden + 1
  end
  local kind = askers.mmap2 and "mmap2" or "mmap"
  for _, mapping in ipairs(mappings or {}) do
    local is_data = mapping.prot & proc.PROT.exec == 0
    local record = {
      kind = kind, pid = pid, tid = pid, addr = mapping.start, len = mapping.size, pgoff = mapping.offset,
      mmap_data = is_data, filename = mapping.name == "" and "//anon" or mapping.name,
    }
    if kind == "mmap2" then
      record.maj, record.min, record.ino, record.ino_generation =
        mapping.major, mapping.minor, mapping.inode, 0
      record.prot, record.flags = mapping.prot, mapping.is_shared and MAP_SHARED or MAP_PRIVATE
    end
    local bit = is_data and "mmap_data" or kind
    if askers[bit] then
      add(survey, bit, record)
    end
  end
end

--- What the events measure.
---@param members table[]
---@param target table?
---@return integer[] pids
---@return table<integer, boolean>? tids
local function scope(members, target)
  if target and target.cgroup then
    return cgroup.processes(target.cgroup)
  end
  local pids, seen, tids = {}, {}, {}
  for _, member in ipairs(members) do
    local tid = member.tid == 0 and core.gettid() or member.tid
    if tid < 0 and traits.has_side_band(member.attr) then
      return proc.processes()
    end
    -- Before its exec a child is a copy of this process, and after it the kernel tells all.
    local status = tid > 0 and not tids[tid] and not member.attr.enable_on_exec and proc.status(tid)
    if status and not seen[status.pid] then
      seen[status.pid] = true
      pids[#pids + 1] = status.pid
    end
    tids[tid] = true
  end
  return pids, tids
end

local BITS = { "bpf_event", "ksymbol", "comm", "task", "mmap", "mmap2", "mmap_data" }

---@param members table[] the descriptors
---@param reading perfbpf.records.PerfReading
---@return perfbpf.Record[]?, string?, integer?
function existing.records(members, reading)
  local askers, gaps = {}, {}
  for _, member in ipairs(members) do
    for _, bit in ipairs(BITS) do
      if member.attr[bit] then
        askers[bit] = askers[bit] or member.spec.name
      end
    end
  end
  local survey = { records = {}, askers = askers, hidden = 0 }
  local function leave_out(what)
    gaps[#gaps + 1] = "existing = true leaves out " .. what
  end
  local why_not = (askers.bpf_event or askers.ksymbol) and add_programs(survey)
  if why_not then
    leave_out(("the BPF programs, as listing them takes CAP_SYS_ADMIN (%s)"):format(why_not))
  end
  local wants_mappings = askers.mmap or askers.mmap2 or askers.mmap_data
  if askers.comm or askers.task or wants_mappings then
    local pids, tids = scope(members, reading.target)
    for _, pid in ipairs(pids) do
      add_threads(survey, pid, tids)
      if wants_mappings then
        add_mappings(survey, pid)
      end
    end
  end
  if survey.hidden > 0 then
    leave_out("the mappings of processes that this user may not trace")
  elseif not next(askers) then
    leave_out("everything, as no event sets " .. table.concat(BITS, ", "))
  end
  local allowed, message, code = notes.fallbacks(reading.notes, reading.options.strict, gaps)
  if not allowed then
    return nil, message, code
  end
  return survey.records
end

return existing
