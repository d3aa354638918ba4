-- Which program a profile is of. The command does not tell, since it may be only a launcher.
local main_program = {}

--- The lowest code that is in a file and not in a library, as what exec loaded may be only ld.so. Samples
--- need not have fallen in it.
---@param process perfbpf.symbols.Process
---@return perfbpf.symbols.Mapping?
local function program_of(process)
  local address = 0
  while address < math.maxinteger do
    local mapping, _, stop = process.space:at(address)
    local path = mapping and mapping.is_code and mapping.path
    if path and path:find("^/") and not path:find("%.so[.%d]*$") then
      return mapping
    end
    address = stop
  end
  return nil
end

---@class perfbpf.tools.Program
---@field mapping perfbpf.symbols.Mapping
---@field process perfbpf.symbols.Process one that ran it
---@field weight integer
---@field samples integer
---@field started table<perfbpf.tools.Program, true> the programs of its children

---@param processes perfbpf.symbols.Processes
---@param threads perfbpf.ProfiledThread[]
---@param weighed_by "samples"|"events"
---@return table<perfbpf.tools.Program, true>
local function weigh_programs(processes, threads, weighed_by)
  local by_path, programs = {}, {}
  local function program_in(process)
    local mapping = process and program_of(process)
    if mapping and not by_path[mapping.path] then
      by_path[mapping.path] = { mapping = mapping, process = process, weight = 0, samples = 0, started = {} }
    end
    return mapping and by_path[mapping.path]
  end
  for _, thread in ipairs(threads) do
    local process = processes.by_pid[thread.pid]
    local program = program_in(process)
    if program then
      programs[program] = true
      program.weight, program.samples = program.weight + thread[weighed_by], program.samples + thread.samples
      local launcher = program_in(process.parent)
      if launcher and launcher ~= program then
        launcher.started[program] = true
      end
    end
  end
  return programs
end

---@param programs table<perfbpf.tools.Program, true>
---@return perfbpf.tools.Program?
local function heaviest(programs)
  local best
  for program in pairs(programs) do
    if not best or program.weight > best.weight
      or program.weight == best.weight and program.mapping.path < best.mapping.path then
      best = program
    end
  end
  return best
end

--- The program with the most weight. Must be called while the run's files are open.
---@param processes perfbpf.symbols.Processes
---@param threads perfbpf.ProfiledThread[]
---@param weighed_by "samples"|"events"
---@param counts_waiting boolean a launcher then weighs much with few samples, and is passed over
---@return { path: string, build_id: string? }?
function main_program.find(processes, threads, weighed_by, counts_waiting)
  local best, passed = heaviest(weigh_programs(processes, threads, weighed_by)), {}
  while best and counts_waiting do
    local child = heaviest(best.started)
    passed[best] = true
    if not child or passed[child] or child.weight < best.weight // 2 and child.samples < best.samples then
      break
    end
    best = child
  end
  local binary = best and processes.binaries:get(best.mapping, best.process)
  return binary and { path = binary.path, build_id = binary.elf and binary.elf.build_id }
end

return main_program
