-- Where a breakpoint goes that is given a name: a variable or a function, in its target's memory.
local binaries = require "perfbpf.symbols.binaries"
local core = require "perfbpf.native"
local demangle = require "perfbpf.symbols.demangle"
local elf = require "perfbpf.symbols.elf"
local errno = require "perfbpf.util.errno"
local handle = require "perfbpf.util.handle"
local library = require "perfbpf.event.sites.library"
local proc = require "perfbpf.system.proc"
local processes = require "perfbpf.symbols.processes"
local suggest = require "perfbpf.util.suggest"
local targets = require "perfbpf.system.target"
local text = require "perfbpf.util.text"

local variables = {}

local IS_WATCHABLE = { object = true, ["function"] = true }
local MOST_LISTED = 4

---@class perfbpf.event.Watched
---@field address integer in the process
---@field size integer
---@field is_code boolean
---@field path string

---@class perfbpf.event.Search
---@field name string
---@field found perfbpf.event.Watched[]
---@field program? perfbpf.symbols.Elf whose names are suggested

--- A C compiler numbers the static variables of functions, as in "count.0".
---@param symbol perfbpf.symbols.Symbol
---@return string
local function written_name(symbol)
  return demangle.short((symbol.name:gsub("%.%d+$", "")))
end

---@param file perfbpf.symbols.Elf
---@param name string
---@return perfbpf.symbols.Symbol[]
local function symbols_named(file, name)
  local symbols, word = file:symbols(name), name:match("[^:]*$")
  for _, symbol in ipairs(symbols[1] and {} or file:symbols()) do
    if symbol.name:find(word, 1, true) and written_name(symbol) == name then
      symbols[#symbols + 1] = symbol
    end
  end
  return symbols
end

---@param search perfbpf.event.Search
---@param file perfbpf.symbols.Elf
---@param bias integer
local function add_matches(search, file, bias)
  local seen = {}
  for _, symbol in ipairs(symbols_named(file, search.name)) do
    if IS_WATCHABLE[symbol.type] and not seen[symbol.address] then
      seen[symbol.address] = true
      table.insert(search.found, {
        address = symbol.address + bias, size = symbol.size, is_code = symbol.type == "function",
        path = file.path,
      })
    end
  end
end

---@param search perfbpf.event.Search
---@param where string
---@return nil, string, integer
local function refuse_missing(search, where)
  local names, program = {}, search.program
  for _, symbol in ipairs(program and program:symbols() or {}) do
    if symbol.type == "object" then
      names[#names + 1] = written_name(symbol)
    end
  end
  local near = suggest.nearest(search.name, names)
  local remedy = suggest.phrase(near)
    or program and program:is_stripped() and (program.debug_problem or "the program is stripped")
      .. ", so install its debug symbols or give an address"
    or "it may be thread-local, or optimised away"
  return nil, ("a breakpoint needs an address or a variable, and %s has no '%s'; %s")
    :format(where, search.name, remedy), errno.EINVAL
end

---@param search perfbpf.event.Search
---@param where string
---@return perfbpf.event.Watched?, string?, integer?
local function only_match(search, where)
  local found, places = search.found, {}
  if not found[1] then
    return refuse_missing(search, where)
  elseif not found[2] then
    return found[1]
  end
  for index = 1, math.min(#found, MOST_LISTED) do
    places[index] = ("%#x in %s"):format(found[index].address, text.base_name(found[index].path))
  end
  return nil, ("%s has %d of that name; give the address of one: %s")
    :format(where, #found, table.concat(places, ", ")), errno.EINVAL
end

--- The program's own come first: it holds the copy in use of any library's variable that it refers to.
---@param name string
---@param pid integer
---@return perfbpf.event.Watched?, string?, integer?
local function in_process(name, pid)
  local known = processes.new()
  local _ <close> = handle.finally(function() known:close() end)
  local done, message, code = known:read_maps(pid)
  if not done then
    return nil, ("the variables of process %d cannot be found: %s"):format(pid, message), code
  end
  local process, program = known:get(pid), proc.unmarked(proc.program(pid) or "")
  local search, is_searched = { name = name, found = {} }, {}
  for _, wants_program in ipairs { true, false } do
    for _, mapping in ipairs(search.found[1] and {} or processes.files_of(process)) do
      local is_due = (mapping.path == program) == wants_program and not is_searched[mapping.path]
      local file = is_due and binaries.file_of(known.binaries:get(mapping, process))
      local loaded = file and file:placement(mapping.start, mapping.offset)
      if file and loaded then
        is_searched[mapping.path], search.program = true, wants_program and file or search.program
        add_matches(search, file, loaded.bias)
      end
    end
  end
  search.program = search.program and not search.program.closed and search.program or nil
  return only_match(search, "process " .. pid)
end

--- Before a command starts, only a program that is linked for a fixed place has addresses.
---@param name string
---@param target perfbpf.system.Target
---@return perfbpf.event.Watched?, string?, integer?
local function in_command(name, target)
  local program = library.files_of(target)[1]
  local file <close> = program and elf.open(program.path, { root = program.root })
  local search = { name = name, found = {}, program = file }
  if file then
    add_matches(search, file, 0)
  end
  if not file or file.kind ~= "executable" and search.found[1] then
    return nil, ("'%s' has no address until the command runs; watch it in a running process, or link the "
      .. "program with -no-pie"):format(name), errno.EOPNOTSUPP
  end
  return only_match(search, file.path)
end

---@param name string
---@param target perfbpf.system.Target? this process if nil
---@return perfbpf.event.Watched?, string?, integer?
function variables.find(name, target)
  if not target then
    return in_process(name, core.getpid())
  elseif target.command or targets.is_held(target) then
    return in_command(name, target)
  end
  local pids = target.tid and { target.tid } or target.pids and targets.processes(target)
  if not (pids and pids[1]) then
    return nil, "a variable has an address only in a process; give one as the target", errno.EINVAL
  end
  local first
  for _, pid in ipairs(pids) do
    local found, message, code = in_process(name, pid)
    if not found then
      return nil, message, code
    elseif first and first.address ~= found.address then
      return nil, ("'%s' has different addresses in processes %d and %d; watch each by itself")
        :format(name, pids[1], pid), errno.EINVAL
    end
    first = found
  end
  return first
end

return variables
