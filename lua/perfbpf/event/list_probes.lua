-- pb.list for probes: the functions and static probes that a pattern matches, with their arguments.
local PROBE_KINDS = require "perfbpf.event.probe_kinds"
local PROGRAM_KINDS = require "perfbpf.event.program_kinds"
local c = require "perfbpf.types.c"
local errno = require "perfbpf.util.errno"
local glob = require "perfbpf.event.glob"
local library = require "perfbpf.event.sites.library"
local matches = require "perfbpf.event.sites.matches"
local sites = require "perfbpf.event.sites"
local suggest = require "perfbpf.util.suggest"
local sysfs = require "perfbpf.event.sysfs"
local usdt_arguments = require "perfbpf.compiler.usdt"

local list_probes = {}

--- One call of `pb.list`.
---@class perfbpf.event.Listing
---@field kind string
---@field prefix string what precedes the pattern
---@field pattern string
---@field target? perfbpf.system.Target
---@field rows table<string, perfbpf.ListedEvent> by name
---@field notes string[]
---@field miss? string why nothing matches

---@param listing perfbpf.event.Listing
---@param match perfbpf.event.Match
---@param remarks string[] which make its description
---@param arguments string[]?
local function add_row(listing, match, remarks, arguments)
  local name = listing.prefix .. match.name
  if match.aliases and match.aliases[1] then
    remarks[#remarks + 1] = "also named " .. table.concat(match.aliases, ", ")
  end
  listing.rows[name] = listing.rows[name]
    or { name = name, kind = listing.kind, description = table.concat(remarks, "; "), arguments = arguments }
end

---@param listing perfbpf.event.Listing
---@param match perfbpf.event.Match
---@param prototypes perfbpf.Prototype[] of each function of that name
---@param remark string?
local function add_function(listing, match, prototypes, remark)
  local remarks, is_said, arguments = {}, {}, prototypes[1] and {}
  for _, prototype in ipairs(prototypes) do
    local spelt = c.spell_prototype(prototype)
    if not is_said[spelt] then
      remarks[#remarks + 1], is_said[spelt] = spelt, true
    end
  end
  for index, parameter in ipairs(prototypes[1] and prototypes[1].parameters or {}) do
    arguments[index] = c.spell(parameter.type, parameter.name)
  end
  remarks[#remarks + 1] = remark
  add_row(listing, match, remarks, arguments)
end

---@param elf perfbpf.symbols.Elf
---@param listing perfbpf.event.Listing
---@param found perfbpf.event.FunctionMatch[]
local function add_functions(elf, listing, found)
  local info, reason = require("perfbpf.symbols.debug_info").of(elf)
  if not info then
    table.insert(listing.notes, "the functions' types are not shown: " .. reason)
  end
  for _, match in ipairs(found) do
    local prototypes = {}
    for _, symbol in ipairs(match.symbols) do
      -- At an IFUNC's address lies its resolver, which takes other arguments.
      if info and symbol.type ~= "ifunc" then
        prototypes[#prototypes + 1] = info:prototype_at(symbol.address)
      end
    end
    add_function(listing, match, prototypes)
  end
end

--- A note gives each argument's size and sign, and nothing more of its type.
---@param spec string such as "-4@%edi"
---@return string
local function usdt_type(spec)
  local sign, size, float = spec:match("^(%-?)(%d%d?)(f?)@")
  local letter = float == "f" and "f" or sign == "-" and "s" or "u"
  return letter .. 8 * (tonumber(size) or 8)
end

---@param _ perfbpf.symbols.Elf
---@param listing perfbpf.event.Listing
---@param found perfbpf.event.UsdtMatch[]
local function add_usdt(_, listing, found)
  for _, match in ipairs(found) do
    local arguments = {}
    for index, spec in ipairs(usdt_arguments.split(match.markers[1].arguments)) do
      arguments[index] = usdt_type(spec)
    end
    local remarks = { arguments[1] and "Arguments: " .. table.concat(arguments, ", ") or "No arguments" }
    if match.markers[2] then
      remarks[2] = ("%d sites"):format(#match.markers)
    end
    add_row(listing, match, remarks, arguments)
  end
end

---@param elf perfbpf.symbols.Elf
---@param listing perfbpf.event.Listing
---@return true
local function add_file(elf, listing)
  local matcher = require("perfbpf.event.sites.globs").matcher_of(PROBE_KINDS[listing.kind])
  local found = matcher.find(elf, listing.pattern)
  if not found[1] then
    listing.miss = listing.miss or select(2, matcher.refuse(elf, listing.pattern))
  elseif listing.kind == "usdt" then
    add_usdt(elf, listing, found)
  else
    add_functions(elf, listing, found)
  end
  return true
end

---@param listing perfbpf.event.Listing
---@return true?, string?, integer?
local function list_in_files(listing)
  local rest = listing.pattern:find(":", 1, true) and listing.pattern or listing.pattern .. ":"
  local file_name, pattern = library.split(rest)
  if file_name == "" or glob.is_pattern(file_name) and not file_name:find("/", 1, true) then
    return nil, ("name one file, as in '%slibc:*'"):format(listing.prefix), errno.EINVAL
  end
  listing.prefix, listing.pattern = listing.prefix .. file_name .. ":", pattern == "" and "*" or pattern
  local files, message, code = library.find(file_name, listing.target, listing.notes)
  if not files then
    return nil, message, code
  end
  return sites.each_file(files, function(elf) return add_file(elf, listing) end, listing.notes, "listed")
end

---@param listing perfbpf.event.Listing
---@return true?, string?, integer?
local function list_kprobes(listing)
  local found, message, code = require("perfbpf.event.sites.kernel_matches").find(listing.pattern)
  if code == errno.ENOENT then
    listing.miss = message
    return true
  elseif not found then
    return nil, message, code
  end
  local names = {}
  for index, match in ipairs(found) do
    names[index] = match.name:match("[^:]*$")
  end
  local prototypes, reason = require("perfbpf.types.kernel").prototypes(names)
  if reason then
    table.insert(listing.notes, "the functions' types are not shown: " .. reason)
  end
  for index, match in ipairs(found) do
    if not match.obstacle then
      add_function(listing, match, { prototypes and prototypes[names[index]] },
        match.module and "in the module " .. match.module)
    end
  end
  listing.miss = "the kernel allows no probe on the functions that match"
  if not sysfs.type_of("kprobe") then
    table.insert(listing.notes, "this kernel has no kprobes (CONFIG_KPROBE_EVENTS), so none of these opens")
  end
  return true
end

local DESCRIBED = { ["function"] = "function of the kernel", tracepoint = "raw tracepoint" }

--- The names in the kernel's BTF that match. Unlike a probe, a list may have any number.
---@param listing perfbpf.event.Listing
---@param kind "function"|"tracepoint"
---@return string[]?, string?, integer?
local function described_names(listing, kind)
  local kernel, is_match = require "perfbpf.types.kernel", glob.compile_symbol(listing.pattern)
  local candidates, message, code = kernel.names(kind, glob.longest_text(listing.pattern))
  if not candidates then
    return nil, message, code
  end
  local names = {}
  for _, name in ipairs(candidates) do
    if is_match(name) then
      names[#names + 1] = name
    end
  end
  if not names[1] then
    listing.miss = select(2, matches.refuse_none(listing.pattern, kernel.names(kind) or {}, DESCRIBED[kind]))
  end
  return names
end

---@param listing perfbpf.event.Listing
---@return true?, string?, integer?
local function list_fentries(listing)
  local names, message, code = described_names(listing, "function")
  local prototypes = names and require("perfbpf.types.kernel").prototypes(names) or {}
  for _, name in ipairs(names or {}) do
    add_function(listing, { name = name }, { prototypes[name] })
  end
  return names and true, message, code
end

---@param listing perfbpf.event.Listing
---@return true?, string?, integer?
local function list_raw_tracepoints(listing)
  local names, message, code = described_names(listing, "tracepoint")
  for _, name in ipairs(names or {}) do
    add_function(listing, { name = name }, { (require("perfbpf.types.kernel").tracepoint(name)) })
  end
  return names and true, message, code
end

-- By the `sites` of a kind.
local LISTERS = {
  functions = list_in_files, usdt = list_in_files, kernel_functions = list_kprobes,
  described_functions = list_fentries, raw_tracepoints = list_raw_tracepoints,
}

--- Sorted rows, with notes.
---@param kind string of probe
---@param rest string what follows it and its colon
---@param target perfbpf.system.Target?
---@return perfbpf.EventList?, string?, integer?
function list_probes.rows(kind, rest, target)
  local listing = {
    kind = kind, prefix = kind .. ":", pattern = rest, target = target, rows = {}, notes = {},
  }
  local lister = LISTERS[(PROBE_KINDS[kind] or PROGRAM_KINDS[kind]).sites]
  if rest == "" and lister ~= list_in_files then
    listing.pattern = "*"
  end
  local listed, message, code = lister(listing)
  if not listed then
    return nil, ("%s:%s: %s"):format(kind, rest, message), code
  end
  local rows = {}
  for index, name in ipairs(suggest.keys(listing.rows)) do
    rows[index] = listing.rows[name]
  end
  if not rows[1] then
    listing.notes[#listing.notes + 1] = listing.miss
  end
  rows.notes = listing.notes[1] and listing.notes
  return rows
end

return list_probes
