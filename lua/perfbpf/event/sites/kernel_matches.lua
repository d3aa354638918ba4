-- The kernel's functions that a glob matches.
local Context = require "perfbpf.event.context"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local glob = require "perfbpf.event.glob"
local kallsyms = require "perfbpf.symbols.kallsyms"
local lines = require "perfbpf.util.lines"
local matches = require "perfbpf.event.sites.matches"
local tracefs = require "perfbpf.event.tracefs"

local kernel_matches = {}

local BLACKLIST = "/sys/kernel/debug/kprobes/blacklist"
-- Padding before a function, the pieces that it jumps to, and trampolines that are patched as it runs.
local NO_FUNCTIONS = { "^__pfx_", "^__cfi_", "%.cold", "%.part%.", "^__SCT__", "^[^%a_]" }

---@class perfbpf.event.KernelMatch: perfbpf.event.Match
---@field addresses integer[] of each function of that name; 0 where the kernel hides them
---@field module? string
---@field first_name string of all those of its address, which is the one that the kernel's other lists have
---@field obstacle? string why it cannot be probed

--- Gives a test of whether a file has a line for a function; nil if it is empty or cannot be read.
---@param path string
---@param part string which most of the names that are asked for hold
---@param name_pattern string captures a line's name
---@return (fun(name: string): boolean)?
local function test_of_file(path, part, name_pattern)
  local listing, is_listed = file.read(path) or "", {}
  local function add_lines(text)
    for line in lines.with(listing, text) do
      is_listed[line:match(name_pattern) or ""] = true
    end
  end
  add_lines(part)
  return listing ~= "" and function(name)
    if not name:find(part, 1, true) then
      add_lines(name)
    end
    return is_listed[name] == true
  end or nil
end

---@param name string
---@return boolean
local function is_function(name)
  for _, pattern in ipairs(NO_FUNCTIONS) do
    if name:find(pattern) then
      return false
    end
  end
  return true
end

---@return string[]
local function all_names()
  local names = {}
  for _, name in ipairs(kallsyms.names() or {}) do
    if is_function(name) then
      names[#names + 1] = name
    end
  end
  return names
end

--- Where there is ftrace, the kernel refuses probes on the functions that it does not trace.
---@param list perfbpf.event.KernelMatch[]
---@param part string
local function mark_obstacles(list, part)
  local context <close> = Context.new()
  local events = tracefs.events(context)
  local is_traced = events and test_of_file(events .. "../available_filter_functions", part, "^%S+")
  local is_forbidden = test_of_file(BLACKLIST, part, "^%S+%s+(%S+)")
  for _, match in ipairs(list) do
    local name = match.name:match("[^:]*$")
    local is_untraced = is_traced and not is_traced(name) and not is_traced(match.first_name)
    if is_untraced or is_forbidden and is_forbidden(name) then
      match.obstacle = "the kernel allows no probe there"
    elseif match.addresses[2] and match.addresses[1] == 0 then
      match.obstacle = "several functions have the name, and this user may not see their addresses"
    end
  end
end

--- Gives each address to one name.
---@param list perfbpf.event.KernelMatch[]
---@return perfbpf.event.KernelMatch[]
local function without_aliases(list)
  table.sort(list, function(a, b)
    if (a.obstacle == nil) ~= (b.obstacle == nil) then
      return a.obstacle == nil
    end
    return #a.name < #b.name or #a.name == #b.name and a.name < b.name
  end)
  local kept, owners = {}, {}
  for _, match in ipairs(list) do
    local owner = not match.addresses[2] and owners[match.addresses[1]]
    if owner then
      table.insert(owner.aliases, match.name)
    else
      kept[#kept + 1] = match
      for _, address in ipairs(match.addresses) do
        if address ~= 0 then
          owners[address] = match
        end
      end
    end
  end
  return kept
end

---@param written string a pattern, which may begin with a pattern of modules and a colon
---@return perfbpf.event.KernelMatch[]?, string?, integer?
function kernel_matches.find(written)
  local modules, pattern = written:match("^([^:]+):(.+)$")
  pattern = pattern or written
  local is_match, is_module = glob.compile_symbol(pattern), modules and glob.compile(modules)
  local function is_wanted(name, module)
    if module == "bpf" or modules and not (module and is_module(module)) then
      return false
    end
    return (is_match(name) or is_match(name:match("^[^.]*"))) and is_function(name)
  end
  local part, list, by_name = glob.longest_text(pattern), {}, {}
  local found, message, code = kallsyms.functions_with(part, is_wanted)
  if not found then
    return nil, message, code
  end
  for _, listed in ipairs(found) do
    local name = modules and listed.module .. ":" .. listed.name or listed.name
    if not by_name[name] then
      by_name[name] = {
        name = name, addresses = {}, aliases = {}, module = listed.module, first_name = listed.first_name,
      }
      list[#list + 1] = by_name[name]
    end
    table.insert(by_name[name].addresses, listed.address)
  end
  if not list[1] then
    return nil, ("no function of the kernel matches '%s'%s")
      :format(written, matches.hint(pattern, all_names())), errno.ENOENT
  end
  mark_obstacles(list, part)
  return without_aliases(list)
end

--- A name that several functions share would get only one of them, or be refused.
---@param match perfbpf.event.KernelMatch
---@return perfbpf.event.Site[]
function kernel_matches.sites(match)
  if not match.addresses[2] then
    local address = match.addresses[1]
    return { { symbol = match.name, offset = 0, address = address ~= 0 and address or nil } }
  end
  local sites = {}
  for index, address in ipairs(match.addresses) do
    sites[index] = { offset = address }
  end
  return sites
end

return kernel_matches
