-- Records for what was there before the events were opened: BPF programs, processes and mappings.
-- They have the fields of the kernel's own, so that one callback serves both.
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local notes = require "perfbpf.util.notes"

local existing = {}

local PROT_READ, PROT_WRITE, PROT_EXEC, MAP_SHARED, MAP_PRIVATE = 1, 2, 4, 1, 2

---@class perfbpf.records.Survey
---@field records perfbpf.Record[]
---@field askers table<string, string> by attr bit, the name of the first event that has it set
---@field symbol_names? table<integer, string> by address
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
---@param info perfbpf.ProgramInfo|table
local function add_program(survey, info)
  for _, symbol in ipairs(survey.askers.ksymbol and info.symbols or {}) do
    local suffix = info.name ~= "" and "_" .. info.name or ""
    add(survey, "ksymbol", {
      kind = "ksymbol", addr = symbol.address, len = symbol.size, ksym_type = "bpf", flags = 0,
      unregister = false,
      name = survey.symbol_names[symbol.address] or ("bpf_prog_" .. info.tag .. suffix),
    })
  end
  if survey.askers.bpf_event then
    add(survey, "bpf_event",
      { kind = "bpf_event", type = "prog_load", flags = 0, id = info.id, tag = info.tag })
  end
end

--- The kernel's names, which are longer than a program's own and cover its subprograms.
---@return table<integer, string>
local function bpf_symbol_names()
  local names, text = {}, file.read("/proc/kallsyms") or ""
  local first = text:find(" bpf_prog_%x%x%x%x%x%x%x%x%x%x%x%x%x%x%x%x")
  for address, name in text:gmatch("\n(%x+) t (bpf_prog_%S+)\t%[bpf%]", math.max(1, (first or #text) - 32)) do
    names[tonumber(address, 16)] = name
  end
  return names
end

---@param survey perfbpf.records.Survey|table
---@return string? why_not
local function add_programs(survey)
  local ids, message = core.bpf_ids("program")
  survey.symbol_names = ids and ids[1] and survey.askers.ksymbol and bpf_symbol_names() or nil
  for _, id in ipairs(ids or {}) do
    local program <close>, why_not, code = core.bpf_program_by_id(id)
    local info = program and core.bpf_program_info(program)
    if info then
      add_program(survey, info)
    elseif code ~= errno.ENOENT then
      message = why_not
    end
  end
  return message
end

--- The numbers that name a directory's entries, in order.
---@param path string
---@return integer[]
local function numbered(path)
  local numbers = {}
  for _, name in ipairs(core.list_directory(path) or {}) do
    numbers[#numbers + 1] = name:find("^%d+$") and math.tointeger(tonumber(name)) or nil
  end
  table.sort(numbers)
  return numbers
end

---@param tid integer
---@param key string
---@return integer?
local function status_of(tid, key)
  local status = file.read(("/proc/%d/status"):format(tid)) or ""
  return math.tointeger(tonumber(status:match("\n" .. key .. ":%s*(%d+)") or ""))
end

---@param survey perfbpf.records.Survey
---@param pid integer
---@param tids table<integer, boolean>? the threads that are measured; nil for all
local function add_threads(survey, pid, tids)
  local parent = survey.askers.task and status_of(pid, "PPid")
  for _, tid in ipairs(numbered(("/proc/%d/task"):format(pid))) do
    local comm = (not tids or tids[tid]) and file.read(("/proc/%d/task/%d/comm"):format(pid, tid))
    if comm and parent then
      local creator = tid == pid and parent or pid
      add(survey, "task", { kind = "fork", pid = pid, tid = tid, ppid = creator, ptid = creator, time = 0 })
    end
    if comm and survey.askers.comm then
      add(survey, "comm", { kind = "comm", pid = pid, tid = tid, comm = comm:sub(1, -2), exec = false })
    end
  end
end

local MAPS_LINE = "(%x+)%-(%x+) (.)(.)(.)(.) (%x+) (%x+):(%x+) (%d+) *([^\n]*)"

---@param survey perfbpf.records.Survey
---@param pid integer
local function add_mappings(survey, pid)
  local askers = survey.askers
  local text, _, code = file.read(require("perfbpf.system.proc").directory_of(pid) .. "/maps")
  if code == errno.EACCES or code == errno.EPERM then
    survey.hidden = survey.hidden + 1
  end
  for first, last, r, w, x, sharing, offset, major, minor, inode, path in (text or ""):gmatch(MAPS_LINE) do
    local bit = x ~= "x" and "mmap_data" or askers.mmap2 and "mmap2" or "mmap"
    if askers[bit] then
      local address = tonumber(first, 16)
      local record = {
        kind = askers.mmap2 and "mmap2" or "mmap", pid = pid, tid = pid, addr = address,
        len = tonumber(last, 16) - address, pgoff = tonumber(offset, 16), mmap_data = x ~= "x",
        filename = path == "" and "//anon" or path:gsub("\\012", "\n"),
      }
      if askers.mmap2 then
        record.maj, record.min = tonumber(major, 16), tonumber(minor, 16)
        record.ino, record.ino_generation = tonumber(inode, 10), 0
        record.prot = (r == "r" and PROT_READ or 0) | (w == "w" and PROT_WRITE or 0)
          | (x == "x" and PROT_EXEC or 0)
        record.flags = sharing == "s" and MAP_SHARED or MAP_PRIVATE
      end
      add(survey, bit, record)
    end
  end
end

---@param path string
---@param pids integer[]
---@return integer[]
local function cgroup_processes(path, pids)
  for pid in (file.read(path .. "/cgroup.procs") or ""):gmatch("%d+") do
    pids[#pids + 1] = math.tointeger(tonumber(pid))
  end
  for _, name in ipairs(core.list_directory(path) or {}) do
    if core.stat(path .. "/" .. name .. "/cgroup.procs") then
      cgroup_processes(path .. "/" .. name, pids)
    end
  end
  return pids
end

--- What the events measure.
---@param members table[]
---@param target table?
---@return integer[] pids
---@return table<integer, boolean>? tids
local function scope(members, target)
  if target and target.cgroup then
    return cgroup_processes(target.cgroup, {})
  end
  local pids, seen, tids = {}, {}, {}
  for _, member in ipairs(members) do
    local tid = member.tid == 0 and core.gettid() or member.tid
    if tid < 0 then
      return numbered("/proc")
    end
    -- Before its exec a child is a copy of this process, and after it the kernel tells all.
    local pid = not tids[tid] and not member.attr.enable_on_exec and status_of(tid, "Tgid")
    if pid and not seen[pid] then
      seen[pid], pids[#pids + 1] = true, pid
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
      askers[bit] = askers[bit] or member.attr[bit] and member.spec.name or nil
    end
  end
  local survey = { records = {}, askers = askers, hidden = 0 }
  local why_not = (askers.bpf_event or askers.ksymbol) and add_programs(survey)
  gaps[#gaps + 1] = why_not
    and ("the BPF programs, as listing them takes CAP_SYS_ADMIN (%s)"):format(why_not) or nil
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
  gaps[#gaps + 1] = survey.hidden > 0 and "the mappings of processes that this user may not trace" or nil
  gaps[#gaps + 1] = not next(askers) and "everything, as no event sets " .. table.concat(BITS, ", ") or nil
  for _, gap in ipairs(gaps) do
    local allowed, message, code =
      notes.fallback(reading.notes, reading.options.strict, "existing = true leaves out " .. gap)
    if not allowed then
      return nil, message, code
    end
  end
  return survey.records
end

return existing
